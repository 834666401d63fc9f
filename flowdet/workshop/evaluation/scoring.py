"""mAP by pycocotools, over frames held in memory.

Its defaults stand: IoU from 0.5 to 0.95, 101 recall points, the 100 best boxes of a class in a frame.
That limit alone is lifted, for labels on which a perfect detector could run into it.
Only the figures for all object sizes together are worked out, which takes a quarter of the time.
"""

import contextlib
import copy
import io
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.detection.formats import rows_of
from flowdet.errors import FlowdetError
from flowdet.media.labels import ImageLabels, Labels
from flowdet.media.labels.shapes import Box
from flowdet.workshop.evaluation.limits import COCO_MAX_BOXES
from flowdet.workshop.evaluation.matching import ClassMatch, match_classes, match_frames


@dataclass
class Scores:
    map50: float
    map: float
    classes: dict[str, dict[str, Any]]
    """For each class: ap50 and ap (None without a labelled object), labels and detections."""
    curves: dict[str, list[float]]
    """Precision at IoU 0.5, at recall 0, 0.01 and so on to 1."""
    frames: list[str]
    """The frames that were scored."""
    unmatched: dict[str, list[str]]
    every_box_counts: bool
    """Whether pycocotools' limit on the boxes of a class in a frame was lifted."""
    _evaluation: Any = field(repr=False, compare=False)

    def map50_of(self, frames: Sequence[int] | NDArray[Any]) -> float:
        """mAP50 over these positions in `frames`, which may repeat. The matching is not done again."""
        drawn = copy.copy(self._evaluation)
        drawn.params = drawn._paramsEval = copy.copy(drawn.params)
        drawn.params.imgIds, drawn.params.iouThrs = list(range(len(frames))), drawn.params.iouThrs[:1]
        at_half = [
            one and {**one, "dtMatches": one["dtMatches"][:1], "dtIgnore": one["dtIgnore"][:1]}
            for one in drawn.evalImgs
        ]
        starts = range(0, len(at_half), len(self.frames))
        drawn.evalImgs = [at_half[start + frame] for start in starts for frame in frames]
        with contextlib.redirect_stdout(io.StringIO()):
            drawn.accumulate()
        return _mean(drawn.eval["precision"]) or 0.0

    def interval(self, minus: "Scores | None" = None, draws: int = 500, seed: int = 0) -> tuple[float, float]:
        """A 95% bootstrap interval over frames: of mAP50, or of its lead over another model's."""
        if minus is not None and minus.frames != self.frames:
            raise ValueError("a difference needs the same frames on both sides")
        picks = np.random.default_rng(seed).integers(len(self.frames), size=(draws, len(self.frames)))
        values = [self.map50_of(pick) - (minus.map50_of(pick) if minus else 0) for pick in picks]
        low, high = np.percentile(values, (2.5, 97.5))
        return float(low), float(high)


def score(
    frames: Iterable[Mapping[str, Any]],
    labels: Labels,
    names: Sequence[str] = (),
    mapping: Mapping[str, str] | None = None,
) -> Scores:
    """Scores frames like the lines of detections.jsonl: name, width, height and detections.

    `detections` is a list of rows or a dict of columns, and None for a frame that failed, whose objects
    count as missed. `names` are the model's classes: without them, one that was never detected is taken
    for one that the model lacks.
    """
    found = [(frame, _rows(frame["detections"], names)) for frame in frames]
    seen = dict.fromkeys([*names, *(row["label"] for _, rows in found for row in rows)])
    classes = match_classes(labels, list(seen), mapping or {})
    keys = match_frames(labels, (frame["name"] for frame, _ in found))
    unmatched = {
        "classes_only_in_labels": classes.only_in_labels,
        "classes_only_in_model": classes.only_in_model,
        "frames_without_labels": [name for name, key in keys.items() if key is None],
        "labels_without_frames": sorted(labels.images.keys() - keys.values()),
        "frames_without_results": [frame["name"] for frame, _ in found if frame["detections"] is None],
        "frames_of_another_size": [],
        "frames_with_sides_swapped": [],
    }
    scored: list[str] = []
    labelled: list[dict[str, Any]] = []
    detected: list[dict[str, Any]] = []
    for frame, rows in found:
        key = keys[frame["name"]]
        if key is None and labels.lists_every_image:
            continue
        image = ImageLabels() if key is None else labels.images[key]
        scale = _scale(image, frame)
        if scale != (1, 1) and image.size != (1, 1):
            unmatched["frames_of_another_size"].append(frame["name"])
        if _has_sides_swapped(image, frame):
            unmatched["frames_with_sides_swapped"].append(frame["name"])
        for category, box, crowd in _truths(image, classes):
            scaled = [value * factor for value, factor in zip(box, scale * 2, strict=True)]
            _add(labelled, len(scored), category, scaled, iscrowd=int(crowd))
        for row in rows:
            if row["label"] in classes.of_model:
                _add(detected, len(scored), classes.of_model[row["label"]], row["box"], score=row["score"])
        scored.append(frame["name"])
    # An ignored region may hold any number of objects, whose boxes would use up the limit.
    has_regions = any(image.ignored for image in labels.images.values())
    every_box_counts = has_regions or _most_of_a_class(labelled) > COCO_MAX_BOXES
    return _evaluate(labelled, detected, scored, classes, unmatched, every_box_counts)


def _truths(image: ImageLabels, classes: ClassMatch) -> list[tuple[int, Box, bool]]:
    """The class, box and crowd flag of all that is scored. Merged classes can make two labels one."""
    known = (one for one in image.objects if one.name in classes.of_label)
    objects = dict.fromkeys((classes.of_label[one.name], one.box, one.crowd) for one in known)
    regions = ((category, box, True) for box in image.ignored for category in range(len(classes.scored)))
    return [*objects, *regions]


def _most_of_a_class(entries: list[dict[str, Any]]) -> int:
    """In one frame."""
    return max(Counter((one["image_id"], one["category_id"]) for one in entries).values(), default=0)


def _rows(detections: Any, names: Sequence[str]) -> list[dict[str, Any]]:
    rows = rows_of(detections) if isinstance(detections, Mapping) else detections or []

    def label(row: Mapping[str, Any]) -> str:
        index = int(row.get("class") or 0)
        return str(row.get("label", names[index] if 0 <= index < len(names) else index))

    return [
        {"box": row["box"], "score": row.get("score", 1) or 0, "label": label(row)}
        for row in rows
        if None not in row["box"]
    ]


def _scale(image: ImageLabels, frame: Mapping[str, Any]) -> tuple[float, float]:
    """From the labels' units to the frame's pixels."""
    width, height = frame.get("width"), frame.get("height")
    if width and height:
        return image.scale_to(width, height)
    if image.size == (1, 1) and frame["detections"] is not None:
        raise FlowdetError(
            f'Labels in shares of the image need the size of the frame "{frame["name"]}":'
            ' connect the writer\'s input "geometry" or "image".'
        )
    return 1, 1


def _has_sides_swapped(image: ImageLabels, frame: Mapping[str, Any]) -> bool:
    width, height = frame.get("width"), frame.get("height")
    return bool(width and height and image.has_sides_swapped(width, height))


def _add(entries: list[dict[str, Any]], image: int, category: int, box: Sequence[float], **more: Any) -> None:
    width, height = box[2] - box[0], box[3] - box[1]
    entry = {"image_id": image, "category_id": category, "bbox": [box[0], box[1], width, height]}
    # Ids start at 1: pycocotools takes a match with id 0 for none.
    entries.append({"id": len(entries) + 1, "area": abs(width * height), "iscrowd": 0, **entry, **more})


def _evaluate(
    labelled: list[dict[str, Any]],
    detected: list[dict[str, Any]],
    frames: list[str],
    classes: ClassMatch,
    unmatched: dict[str, list[str]],
    every_box_counts: bool,
) -> Scores:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def indexed(annotations: list[dict[str, Any]]) -> Any:
        coco = COCO()
        coco.dataset = {
            "images": [{"id": image} for image in range(len(frames))],
            "categories": [{"id": category} for category in range(len(classes.scored))],
            "annotations": annotations,
        }
        coco.createIndex()
        return coco

    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(indexed(labelled), indexed(detected), "bbox")
        params = evaluation.params
        params.areaRng, params.areaRngLbl = params.areaRng[:1], ["all"]
        params.maxDets = [_most_of_a_class(detected) if every_box_counts else COCO_MAX_BOXES]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0, 0]  # IoU threshold, recall, class
    map50, overall = _mean(precision[0]), _mean(precision)
    if map50 is None or overall is None:
        raise FlowdetError(
            f"These frames have no labelled object of the classes {', '.join(classes.scored)}."
        )
    rows = {
        name: {
            "ap50": _mean(precision[0, :, index]),
            "ap": _mean(precision[:, :, index]),
            "labels": sum(one["category_id"] == index and not one["iscrowd"] for one in labelled),
            "detections": sum(one["category_id"] == index for one in detected),
        }
        for index, name in enumerate(classes.scored)
    }
    curves = {
        name: precision[0, :, index].tolist() for index, name in enumerate(rows) if rows[name]["labels"]
    }
    return Scores(map50, overall, rows, curves, frames, unmatched, every_box_counts, evaluation)


def _mean(precision: NDArray[Any]) -> float | None:
    """pycocotools marks a class without labelled objects by -1."""
    known = precision[precision > -1]
    return float(known.mean()) if known.size else None
