"""What the families share whose output is a table, with a row or a column for each candidate.

A row is a box, then scores, then perhaps a pose model's keypoints or a segmentation model's mask weights.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from flowdet.model.families.base import Arrays, Family, OtherModel, Size, TrialRun
from flowdet.model.families.candidates import Candidates, are_probabilities, corners
from flowdet.model.families.grids import anchor_free_strides, is_grid, stride_of
from flowdet.model.records import table_records

_USUAL_MASK_WEIGHTS = 32
_MOST_QUERIES = 1000
_FAINT = 0.002


@dataclass(frozen=True)
class FoundTable:
    heads: tuple[str, ...]  # several where the export left its columns apart
    rows: NDArray[Any]
    transposed: bool


@dataclass(frozen=True, kw_only=True)
class TableFamily(Family):
    first_class: ClassVar[int] = 4  # the column where the classes begin

    depth: int  # numbers for each candidate
    transposed: bool = False  # a column for each candidate
    normalised: bool = False  # boxes are shares of the input, as TensorFlow's are
    xyxy: bool = False  # and not cxcywh
    keypoints: tuple[int, int] | None = None  # how many, and the numbers for each
    masks: int = 0  # weights for each candidate
    prototypes_last: bool = False  # they are [h,w,m], as TensorFlow's are

    @classmethod
    def of(cls, trial: TrialRun, table: FoundTable, **more: Any) -> Iterator[Self]:
        """The decoder of a table whose classes have a column each, if it has room for any."""
        keypoints, masks = extras(trial, table.rows, cls.first_class)
        depth = table.rows.shape[1]
        classes = depth - cls.first_class - masks - (keypoints[0] * keypoints[1] if keypoints else 0)
        on_grid = is_grid(trial.size, len(table.rows)) and not are_queries(trial, table.rows)
        # A faint objectness would hide from the check on scores that these columns are no classes.
        if classes > 0 and (cls.first_class == 4 or are_probabilities(table.rows[:, 5 : 5 + classes])):
            yield cls(
                **mask_fields(trial, table, masks),
                classes=classes,
                depth=depth,
                transposed=table.transposed,
                normalised=on_grid and is_normalised(table.rows),
                xyxy=on_grid and has_corners(table.rows),
                keypoints=keypoints,
                **more,
            )

    def select(self, heads: Arrays, conf: float) -> list[NDArray[Any]]:
        heads, prototypes = self.parted(heads)
        rows = _joined(heads, self.transposed)
        if rows is None or rows.shape[1:] != (self.depth,):
            raise OtherModel
        return [table_records(rows, self.best_score(rows), conf), *prototypes]

    def best_score(self, rows: NDArray[Any]) -> NDArray[Any]:
        """What each row's score cannot exceed."""
        return rows[:, 4]

    def decode(self, records: Arrays, size: Size) -> Candidates:
        if len(records) not in (1, 1 + self.mask_heads) or records[0].shape[-1] != self.depth + 1:
            raise OtherModel
        rows = records[0][0, 0].astype(np.float64)
        found = self.decode_rows(rows[:, :-1], rows[:, -1], size)
        unit = np.array(size[::-1]) if self.normalised else np.ones(2)
        points = None
        if self.keypoints:
            points = rows[:, -1 - self.keypoints[0] * self.keypoints[1] : -1].reshape(-1, *self.keypoints)
            points[..., :2] *= unit
        if len(records) > 1:
            prototypes = records[1].transpose(2, 0, 1) if self.prototypes_last else records[1]
            found = found._replace(masks=rows[:, -1 - self.masks : -1], mask_maps=prototypes)
        return found._replace(box=found.box * np.tile(unit, 2), keypoints=points)

    def decode_rows(self, rows: NDArray[Any], numbers: NDArray[Any], size: Size) -> Candidates:
        """`numbers` says where in the table each row stood."""
        scores = rows[:, self.first_class : self.first_class + self.classes]
        return Candidates(self.boxes(rows), scores * rows[:, 4:5] if self.first_class > 4 else scores)

    def boxes(self, rows: NDArray[Any]) -> NDArray[Any]:
        return rows[:, :4] if self.xyxy else corners(rows[:, :4])

    def lacks_objectness(self, trial: TrialRun, rows: NDArray[Any]) -> bool:
        """Whether the supposed objectness is the first class of a transposed YOLOv8.

        Beside an objectness, classes are trained on objects alone, so some class is likely in every cell.
        """
        if trial.named or trial.classes == self.classes or not anchor_free_strides(trial.size, len(rows)):
            return False
        first, best = rows[:, 4], rows[:, 5 : 5 + self.classes].max(axis=1)
        return bool(0 < np.median(first) < _FAINT > np.median(best) and (first * best).max() < 0.1)

    def metadata(self) -> dict[str, Any]:
        return {"kpt_shape": self.keypoints and list(self.keypoints), "flowdet_mask_weights": self.masks}

    def details(self) -> dict[str, str]:
        if self.keypoints:
            return {"pose": f"{self.keypoints[0]} keypoints, in the column keypoints"}
        if self.mask_heads:
            return {"masks": f"mixed from {self.masks} prototypes, in the column mask"}
        return {"masks": "none, as the file lacks their prototypes"} if self.masks else {}


@dataclass(frozen=True, kw_only=True)
class LabelledTable(TableFamily):
    """Rows of a box, a score and a class number."""

    xyxy: bool = True

    def decode_rows(self, rows: NDArray[Any], numbers: NDArray[Any], size: Size) -> Candidates:
        return Candidates(self.boxes(rows), rows[:, 4], rows[:, 5])


def tables(trial: TrialRun, least_depth: int) -> Iterator[FoundTable]:
    """The model's one table, each way round that could be right. Maps beside it are passed over."""
    names = [name for name, output in trial.outputs.items() if output.ndim < 3]
    if len(names) != 1 or (table := trial.outputs[names[0]]).ndim != 2 or table.dtype.kind != "f":
        return
    for rows, transposed in ((table, False), (table.T, True)):
        count, depth = rows.shape
        likely = is_grid(trial.size, count) or not is_grid(trial.size, depth) or count > depth
        if depth >= least_depth and (likely or trial.named):
            yield FoundTable((names[0],), rows, transposed)


def split_tables(trial: TrialRun) -> Iterator[FoundTable]:
    """A table of every cell whose boxes, scores and perhaps class numbers are outputs of their own."""

    def boxes_first_and_labels_last(name: str) -> tuple[bool, bool, bool]:
        output = trial.outputs[name]
        return 4 not in output.shape or are_probabilities(output), output.dtype.kind != "f", is_whole(output)

    heads = tuple(sorted(trial.outputs, key=boxes_first_and_labels_last))
    parts = [trial.outputs[name] for name in heads]
    for transposed in (False, True) if len(heads) in (2, 3) else ():
        rows = _joined(parts, transposed)
        if rows is None or parts[0].size != 4 * len(rows) or are_probabilities(parts[0]):
            continue
        if is_grid(trial.size, len(rows)) and not are_queries(trial, rows):
            yield FoundTable(heads, rows, transposed)


def _joined(heads: Arrays, transposed: bool) -> NDArray[Any] | None:
    parts = [head.T if transposed else head for head in heads]
    if any(part.ndim not in (1, 2) or len(part) != len(parts[0]) for part in parts):
        return None
    return np.column_stack(parts) if len(parts) > 1 else parts[0]


def centred_tables(trial: TrialRun, least_depth: int) -> Iterator[FoundTable]:
    """Those that can hold a centre and a size for every cell."""
    for table in tables(trial, least_depth):
        rows = table.rows
        on_grid, filled = is_grid(trial.size, len(rows)), 2 * len(_filled(rows)) > len(rows)
        if not on_grid and len(rows) < rows.shape[1] and not trial.named:
            continue
        if not (is_end_to_end(trial) or (is_labelled(rows) and (filled or not on_grid))):
            yield table


def is_end_to_end(trial: TrialRun) -> bool:
    return trial.has_nms or trial.metadata.get("end2end") is True


def are_queries(trial: TrialRun, rows: NDArray[Any]) -> bool:
    """Whether there are as many rows as a DETR has, rather than as a grid has cells."""
    return len(rows) <= _MOST_QUERIES and (len(rows) % 100 == 0 or not is_grid(trial.size, len(rows)))


def _filled(rows: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(rows[rows[:, :4].any(axis=1)])


def has_corners(rows: NDArray[Any]) -> bool:
    """Whether rows start x1, y1, x2, y2. A width is seldom greater than the centre's x, as x2 is than x1."""
    boxes = _filled(rows)
    return len(boxes) > 0 and bool((boxes[:, 2:4] > boxes[:, :2]).all(axis=1).mean() >= 0.9)


def is_whole(values: NDArray[Any]) -> bool:
    return bool(np.all(values == values.round()))


def is_labelled(rows: NDArray[Any]) -> bool:
    """Whether a class number follows the score. Behind cxcywh, only its changing in empty cells shows it."""
    if rows.shape[1] < 6 or not is_whole(rows[:, 5]):
        return False
    return has_corners(rows) or len(np.unique(rows[rows[:, 4] < _FAINT, 5])) > 1


def is_normalised(rows: NDArray[Any]) -> bool:
    """Whether centres sweep from 0 to 1. YOLOX's offsets are as small, but go further and can be negative."""
    centres, sides = rows[:, :2], rows[:, 2:4]
    return bool(np.abs(centres - 0.5).max() < 0.9 and np.ptp(centres) > 0.5 and 0 < sides.min() < 0.5)


def extras(trial: TrialRun, rows: NDArray[Any], start: int) -> tuple[tuple[int, int] | None, int]:
    """The keypoints' shape and the number of mask weights that end each row. Scores begin at `start`."""
    stated, room = trial.metadata, rows.shape[1] - start
    match stated.get("kpt_shape"):
        case [int(count), 2 | 3 as each] if count > 0:
            return (count, each), 0
    maps = [output.shape for output in trial.outputs.values() if output.ndim == 3]
    if len(maps) == 1:  # the prototypes that the weights mix
        weights = maps[0][0] if stride_of(trial.size, maps[0][1:]) else maps[0][2]
        return None, weights if weights <= room else 0
    if isinstance(weights := stated.get("flowdet_mask_weights"), int):
        return None, weights
    if stated.get("task") == "segment":
        return None, _USUAL_MASK_WEIGHTS
    return _keypoint_shape(_filled(rows), start), 0


def mask_fields(trial: TrialRun, table: FoundTable, weights: int) -> dict[str, Any]:
    """A decoder's heads and its fields on masks, for rows that end in this many weights."""
    maps = [name for name, output in trial.outputs.items() if output.ndim == 3]
    if not weights or len(maps) != 1:
        return {"heads": table.heads, "masks": weights}
    last = not stride_of(trial.size, trial.outputs[maps[0]].shape[1:])
    return {"heads": (*table.heads, *maps), "masks": weights, "mask_heads": 1, "prototypes_last": last}


def _keypoint_shape(rows: NDArray[Any], start: int) -> tuple[int, int] | None:
    """Where nothing is stated: the columns after the scores, if they are points near their boxes."""
    if are_probabilities(rows[:, start:]):
        return None
    first = next(n for n in range(start, rows.shape[1]) if not are_probabilities(rows[:, n]))
    rest = rows[:, first:]
    each = 3 if rest.shape[1] % 3 == 0 and are_probabilities(rest[:, 2::3]) else 2
    if rest.shape[1] % each:
        return None
    points = rest.reshape(len(rows), -1, each)[..., :2]
    # Near its own box, a point moves across the picture with it.
    moves_along = np.median(np.abs(points - rows[:, None, :2])) < np.median(np.abs(points))
    return (points.shape[1], each) if moves_along else None
