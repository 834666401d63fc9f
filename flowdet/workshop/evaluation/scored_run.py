"""Scoring a real run: the plan with accuracy thresholds, then its detections.jsonl against the labels.

Whatever can be wrong with the labels is found before the run, which may be long.
"""

import fnmatch
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from flowdet.api.plans import NodePlan, Plan, writable
from flowdet.errors import FlowdetError
from flowdet.files import write_whole, writing
from flowdet.files.text import some
from flowdet.media.labels import ClassNames, Labels, load_labels
from flowdet.node.options import options_of
from flowdet.workshop.evaluation.limits import COCO_MAX_BOXES, raised_limits
from flowdet.workshop.evaluation.matching import likely_mapping, match_classes, match_frames
from flowdet.workshop.evaluation.pr_curves import curves_svg
from flowdet.workshop.evaluation.scoring import Scores, score

METRICS_VERSION = 1
CURVES = "precision-recall.svg"
_REMARKS = {
    "classes_only_in_labels": "Classes of the labels that the model lacks, not scored (--map matches them)",
    "classes_only_in_model": "Classes of the model that the labels lack, not scored",
    "frames_without_results": "Frames that failed or gave no result, whose objects count as missed",
    "labels_without_frames": "Labels whose frames were not read, not scored",
    "frames_of_another_size": "Frames of another size than their labels state, which were scaled to fit",
    "frames_with_sides_swapped": (
        "Frames whose labels state width and height swapped, with the boxes taken as they are"
        " (wrong if the pictures were turned after labelling)"
    ),
}


class Evaluation:
    def __init__(
        self,
        plan: Plan,
        settings: Iterable[str],
        labels: str | Path,
        names: ClassNames | None = None,
        mapping: Mapping[str, str] | None = None,
    ) -> None:
        """`settings` are those that made the plan: a threshold that they set is left as it is."""
        given = [setting.partition("=")[0].replace(".options.", ".") for setting in settings]
        self._writer = _writer_of(plan)
        split = next((node.traits.split for node in plan.nodes.values() if node.traits.split), "val")
        self._labels = load_labels(labels, names, split)
        self.plan = for_scoring(plan, self._writer, given, self._labels)
        nodes = self.plan.nodes
        self._mapping = dict(mapping or {})
        self._names = list(dict.fromkeys(name for node in nodes.values() for name in node.traits.classes))

        self._sources = plan.sources_of[self._writer.name]
        if self._sources <= plan.listings.keys():
            match_frames(self._labels, self._listed().values())
        # Another node before the writer may rename the classes.
        if self._names and all(
            nodes[port.node].traits.accuracy_options for port in self._writer.inputs["detections"]
        ):
            match_classes(self._labels, self._names, self._mapping)

    def _listed(self) -> dict[tuple[str, int], str]:
        listings = {name: listing for name, listing in self.plan.listings.items() if name in self._sources}
        return {(name, n): listing[n].name for name, listing in listings.items() for n in range(len(listing))}

    def finish(self, folder: Path, report: Mapping[str, Any]) -> dict[str, Any]:
        """Scores the run in `folder`, writes metrics.json and the curves there, and returns the metrics."""
        failed = {
            (f["source"], f["index"]): f["name"] for f in report["failures"] if f["source"] in self._sources
        }
        frames = {key: {"name": name, "detections": None} for key, name in (self._listed() | failed).items()}
        with open(folder / self._writer.traits.results_file, "rb") as lines:
            for record in map(json.loads, lines):
                if (key := (record["source"], record["index"])) not in failed:
                    frames[key] = record
        scores = score((frames[key] for key in sorted(frames)), self._labels, self._names, self._mapping)
        metrics = {
            "version": METRICS_VERSION,
            "map50": scores.map50,
            "map": scores.map,
            "classes": scores.classes,
            "frames": len(scores.frames),
            "fps": report["fps"],
            "labels": self._labels.kind,
            "thresholds": {
                name: {option: writable(_value_of(node, option)) for option in node.traits.accuracy_options}
                for name, node in self.plan.nodes.items()
                if node.traits.accuracy_options and node.traits.role != "writer"
            },
            "remarks": self._remarks(scores),
            "unmatched": scores.unmatched,
            "curves": scores.curves,
        }
        with writing(folder):
            write_whole(folder / CURVES, curves_svg(scores).encode())
            write_whole(folder / "metrics.json", json.dumps(metrics, indent=1).encode() + b"\n")
        return metrics

    def _remarks(self, scores: Scores) -> list[str]:
        unmatched = scores.unmatched
        fate = "not scored" if self._labels.lists_every_image else "taken to hold no object"
        texts = _REMARKS | {"frames_without_labels": f"Frames without labels, {fate}"}
        remarks = [
            f"{texts[kind]} ({len(names)}): {some(names, 8)}" for kind, names in unmatched.items() if names
        ]
        if offer := likely_mapping(unmatched["classes_only_in_labels"], unmatched["classes_only_in_model"]):
            remarks.append(offer)
        if self._labels.numbered:
            remarks.append(
                "The labels have no class names, so their numbers were taken for the model's."
                " If the order differs, give --names."
            )
        if scores.every_box_counts:
            remarks.append(
                "The labels have crowded frames or ignored regions, so every box was scored,"
                f" where pycocotools stops at {COCO_MAX_BOXES} of a class in a frame."
            )
        return remarks


def for_scoring(
    plan: Plan, writer: NodePlan, given: Sequence[str] = (), labels: Labels | None = None
) -> Plan:
    """The plan with its nodes' accuracy options, but for those that the keys in `given` have set.

    With `labels`, limits on boxes are raised to what those need, in nodes whose `max_boxes` is not given.
    """

    def is_given(node: str, option: str) -> bool:
        keys = (key.rpartition(".") for key in given)
        return any(last == option and fnmatch.fnmatchcase(node, first or "*") for first, _, last in keys)

    # Hundreds of faint boxes make no picture, and drawing them would be counted in the rate.
    drawing = {name for name, node in plan.nodes.items() if node.traits.role in ("draw", "video")}
    if any(key.split(".")[0] == "draw" for key in given):
        drawing.clear()
    nodes: dict[str, NodePlan] = {}
    for name, node in reversed([*plan.nodes.items()]):
        options = node.traits.accuracy_options
        if node.traits.role != "writer":
            if labels is not None and not is_given(name, "max_boxes"):
                options = {**options, **raised_limits(labels, _all_options(node.with_options(options)))}
            options = {option: value for option, value in options.items() if not is_given(name, option)}
        elif name != writer.name:
            options = {}
        if name in drawing:
            continue
        nodes[name] = node.with_options(options)
        drawing -= set(node.upstream)
    return replace(plan, nodes=dict(reversed(nodes.items()))).agreed_again()


def _all_options(node: NodePlan) -> dict[str, Any]:
    defaults = {name: option.default for name, option in options_of(node.load_class()).items()}
    return defaults | dict(node.options)


def _value_of(node: NodePlan, option: str) -> Any:
    return getattr(node.build(), option)


def _writer_of(plan: Plan) -> NodePlan:
    writers = [node for node in plan.nodes.values() if node.traits.role == "writer"]
    if not writers:
        raise FlowdetError('eval scores what a "writer" node writes, and this graph has none. Add one.')
    if len(on_top := [node for node in writers if "/" not in node.traits.results_file] or writers) > 1:
        names = " and ".join(node.name for node in on_top)
        raise FlowdetError(f'eval scores one writer, but there are {names}. Give all but one a "folder".')
    return on_top[0]
