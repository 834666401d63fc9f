"""Scoring a real run: the plan with accuracy thresholds, then its detections.jsonl against the labels.

Whatever can be wrong with the labels is found before the run, which may be long.
"""

import fnmatch
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from flowdet.errors import FlowdetError
from flowdet.evaluation.labels import load_labels
from flowdet.evaluation.matching import likely_mapping, match_classes, match_frames
from flowdet.evaluation.pr_curves import curves_svg
from flowdet.evaluation.scoring import score
from flowdet.files import write_whole, writing
from flowdet.graph.plan import NodePlan, Plan
from flowdet.text import some

METRICS_VERSION = 1
CURVES = "precision-recall.svg"
ACCURACY: dict[str, dict[str, Any]] = {
    "detpost": {"conf": 0.001},
    "nms": {"conf": 0.001, "iou": 0.6, "multi_label": True, "max_boxes": 300},
    "fuse": {"conf": 0.001},
}
_REMARKS = {
    "classes_only_in_labels": "Classes of the labels that the model lacks, not scored (--map matches them)",
    "classes_only_in_model": "Classes of the model that the labels lack, not scored",
    "frames_without_results": "Frames that failed or gave no result, whose objects count as missed",
    "labels_without_frames": "Labels whose frames were not read, not scored",
    "frames_of_another_size": "Frames of another size than their labels state, which were scaled to fit",
}


class Evaluation:
    def __init__(
        self,
        plan: Plan,
        settings: Iterable[str],
        labels: str | Path,
        names: Sequence[str] | None = None,
        mapping: Mapping[str, str] | None = None,
    ) -> None:
        """`settings` are those that made the plan: a threshold that they set is left as it is."""
        self._given = [setting.partition("=")[0].replace(".options.", ".") for setting in settings]
        self._writer = _writer_of(plan)
        nodes = {name: self._for_accuracy(node) for name, node in self._without_drawing(plan).items()}
        self.plan = replace(plan, nodes=nodes)
        splits = (node.options.get("split", "val") for node in nodes.values() if node.type == "reader")
        self._labels = load_labels(labels, names, next(splits, "val"))
        self._mapping = dict(mapping or {})
        self._built = {name: node.build() for name, node in nodes.items() if node.type in ACCURACY}
        self._names = list(dict.fromkeys(name for node in self._built.values() for name in _classes(node)))

        self._sources = plan.sources_of[self._writer.name]
        if self._sources <= plan.listings.keys():
            match_frames(self._labels, self._listed().values())
        # Another node before the writer may rename the classes.
        if self._names and all(
            nodes[port.node].type in ACCURACY for port in self._writer.inputs["detections"]
        ):
            match_classes(self._labels, self._names, self._mapping)

    def _is_given(self, node: str, option: str) -> bool:
        keys = (key.rpartition(".") for key in self._given)
        return any(last == option and fnmatch.fnmatchcase(node, first or "*") for first, _, last in keys)

    def _for_accuracy(self, node: NodePlan) -> NodePlan:
        wanted = {k: v for k, v in ACCURACY.get(node.type, {}).items() if not self._is_given(node.name, k)}
        if node is self._writer:
            formats = list(dict.fromkeys(["jsonl", *node.options.get("formats", ())]))
            wanted = {"formats": formats, "rotate_mb": None, "rotate_s": None}
        return replace(node, options={**node.options, **wanted})

    def _without_drawing(self, plan: Plan) -> dict[str, NodePlan]:
        """Hundreds of faint boxes make no picture, and drawing them would be counted in the rate."""
        nodes = dict(plan.nodes)
        if not any(key.split(".")[0] == "draw" for key in self._given):
            for node in reversed([*plan.nodes.values()]):
                read = {
                    port.node for other in nodes.values() for ports in other.inputs.values() for port in ports
                }
                if node.type in ("draw", "video") and node.name not in read:
                    del nodes[node.name]
        return nodes

    def _listed(self) -> dict[tuple[str, int], str]:
        listings = {name: listing for name, listing in self.plan.listings.items() if name in self._sources}
        return {(name, n): listing[n].name for name, listing in listings.items() for n in range(len(listing))}

    def finish(self, folder: Path, report: Mapping[str, Any]) -> dict[str, Any]:
        """Scores the run in `folder`, writes metrics.json and the curves there, and returns the metrics."""
        failed = {
            (f["source"], f["index"]): f["name"] for f in report["failures"] if f["source"] in self._sources
        }
        frames = {key: {"name": name, "detections": None} for key, name in (self._listed() | failed).items()}
        with open(folder / self._writer.options.get("folder", "") / "detections.jsonl", "rb") as lines:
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
                name: {option: getattr(node, option) for option in ACCURACY[self.plan.nodes[name].type]}
                for name, node in self._built.items()
            },
            "remarks": self._remarks(scores.unmatched),
            "unmatched": scores.unmatched,
            "curves": scores.curves,
        }
        with writing(folder):
            write_whole(folder / CURVES, curves_svg(scores).encode())
            write_whole(folder / "metrics.json", json.dumps(metrics, indent=1).encode() + b"\n")
        return metrics

    def _remarks(self, unmatched: Mapping[str, list[str]]) -> list[str]:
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
        return remarks


def _writer_of(plan: Plan) -> NodePlan:
    writers = [node for node in plan.nodes.values() if node.type == "writer"]
    if not writers:
        raise FlowdetError('eval scores what a "writer" node writes, and this graph has none. Add one.')
    if len(on_top := [node for node in writers if not node.options.get("folder")] or writers) > 1:
        names = " and ".join(node.name for node in on_top)
        raise FlowdetError(f'eval scores one writer, but there are {names}. Give all but one a "folder".')
    return on_top[0]


def _classes(node: Any) -> list[str]:
    """Those that an nms node can give."""
    wanted = getattr(node, "classes", None)
    names = getattr(node, "labels", []) if hasattr(node, "multi_label") else []
    return [name for n, name in enumerate(names) if wanted is None or {name, n, str(n)} & set(wanted)]
