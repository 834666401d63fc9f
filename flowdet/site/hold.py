"""The `hold` node, which keeps a detector's boxes until the picture gives a reason to change them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.detection.detections import Detections, checked, keypoints_of, masks_of
from flowdet.detection.masks import cut, placed, scaled
from flowdet.detection.suppression import overlaps
from flowdet.errors import FlowdetError
from flowdet.node import Frame, Node, Outputs, Tensor
from flowdet.site.rest import Box
from flowdet.site.track import resized

Table = Mapping[str, Any]

_SAME_THING_IOU = 0.5

# A thing that comes or goes changes more than this share of its box, and more than this many cells. Noise and
# compression do not.
_NOISY_SHARE = 0.05
_NOISY_CELLS = 2


class Hold(Node):
    """Gives a frame that the detector skipped its source's last boxes.

    It adds the column `held`, which is true for those and false for boxes that were found in the frame.

    With `motion`'s output `changed`, nothing comes or goes where the picture has stayed the same: a box there
    keeps its place, one that the detector has found twice and now misses is held, and one that it finds only
    now is left out. With `geometry`, boxes follow a change of resolution.

    hold:
      type: hold
      inputs: {detections: nms.detections}
    """

    inputs = optional = ("detections", "changed", "geometry")
    outputs = ("detections",)
    accepts = {"detections": "detections", "changed": Tensor("bool", (None, None)), "geometry": "geometry"}
    gives = {"detections": "detections"}
    per_source = True

    def preflight_inputs(self, connected: Mapping[str, Any]) -> None:
        if "changed" in connected and "geometry" not in connected:
            raise FlowdetError('With "changed" it needs the picture\'s size too: connect "geometry".')

    def setup(self) -> None:
        self._last: Table | None = None
        self._size: list[int] | None = None
        self._confirmed: list[bool] = []  # for each of the last boxes: it has been found more than once

    def process(
        self,
        frame: Frame,
        detections: Detections | None = None,
        changed: NDArray[np.bool_] | None = None,
        geometry: Mapping[str, Any] | None = None,
    ) -> Outputs:
        self._size, growth = resized(self._size, geometry)
        if growth and self._last is not None:
            self._last = _scaled(self._last, growth)
        if detections is None:
            if self._last is None:
                return None
            return {"detections": {**self._last, "held": np.ones(len(self._last["box"]), bool)}}
        found: Table = checked(detections)
        fresh = len(found["box"])
        if changed is not None and self._size and self._last is not None:
            found, fresh = self._steadied(checked(found, every_column=True), self._last, changed, self._size)
        else:
            self._confirmed = [False] * fresh
        self._last = found
        return {"detections": {**found, "held": np.arange(len(found["box"])) >= fresh}}

    def _steadied(
        self, found: Table, last: Table, changed: NDArray[np.bool_], size: Sequence[int]
    ) -> tuple[Table, int]:
        """The new boxes where the picture has changed, and elsewhere the old; and how many are not held."""
        found, last = _with_listed_masks(found), _with_listed_masks(last)
        new, old = found["box"].tolist(), last["box"].tolist()
        new_changed, old_changed = ([_cells_under(box, changed, size) for box in own] for own in (new, old))
        twins = _twins(new, old)
        rows = [row for row in range(len(new)) if row in twins or _is_more_than_noise(new_changed[row])]
        missed = [
            row
            for row in sorted(set(range(len(old))) - set(twins.values()))
            if self._confirmed[row]
            and not _is_more_than_noise(old_changed[row])
            and found.keys() <= last.keys()
        ]
        table = {name: _joined(column, rows, last.get(name), missed) for name, column in found.items()}
        has_masks = masks_of(found) and masks_of(last)
        for place, row in enumerate(rows):
            if row in twins and not new_changed[row].any() and not old_changed[twins[row]].any():
                table["box"][place] = old[twins[row]]
                if has_masks:  # a mask belongs to its box
                    table["mask"][place] = last["mask"][twins[row]]
        self._confirmed = [row in twins for row in rows] + [True] * len(missed)
        return table, len(rows)

    def snapshot(self) -> dict[str, Any]:
        return {"version": 2, "last": self._last, "size": self._size, "confirmed": self._confirmed}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._last, self._size = state["last"], state.get("size")
        self._confirmed = state.get("confirmed", [True] * len(self._last["box"]) if self._last else [])


def _scaled(table: Any, growth: tuple[float, float]) -> Table:
    result = {**table, "box": table["box"] * np.array(growth * 2, np.float32)}
    if (keypoints := keypoints_of(table)) is not None:
        result["keypoints"] = keypoints * np.array([*growth, 1][: keypoints.shape[2]], np.float32)
    if masks := masks_of(table):
        result["mask"] = [
            None if mask is None else cut([scaled(placed(mask, old), *growth)], new)
            for mask, old, new in zip(masks, table["box"].tolist(), result["box"], strict=True)
        ]
    return result


def _with_listed_masks(table: Table) -> Table:
    """A user's masks may be one array, which those of other sizes could not join."""
    return {**table, "mask": masks} if (masks := masks_of(table)) is not None else table


def _twins(new: Sequence[Box], old: Sequence[Box]) -> dict[int, int]:
    """For the rows of new boxes that show the same thing as an old one, the row of that."""
    if not new or not old:
        return {}
    twins, iou = {}, np.nan_to_num(overlaps(np.array(new, float), np.array(old, float)))
    for row in range(len(new)):
        twin = int(iou[row].argmax())
        if iou[row, twin] > _SAME_THING_IOU:
            twins[row], iou[:, twin] = twin, 0
    return twins


def _cells_under(box: Box, changed: NDArray[np.bool_], size: Sequence[int]) -> NDArray[np.bool_]:
    """The part of `changed` that the box covers, which is empty for a box that is not in the picture."""
    down, across = changed.shape[0] / size[1], changed.shape[1] / size[0]
    if not math.isfinite(sum(box)):
        return changed[:0]
    left, right = (max(0, int(x * across)) for x in (box[0], box[2]))
    top, bottom = (max(0, int(y * down)) for y in (box[1], box[3]))
    return changed[top : bottom + 1, left : right + 1]


def _is_more_than_noise(cells: NDArray[np.bool_]) -> bool:
    count = np.count_nonzero(cells)
    return bool(count == cells.size or count > max(_NOISY_CELLS, _NOISY_SHARE * cells.size))


def _joined(column: Any, rows: list[int], other: Any, other_rows: list[int]) -> Any:
    """Some rows of one column, and then some of another."""
    if not isinstance(column, np.ndarray):
        return [*(column[row] for row in rows), *(other[row] for row in other_rows)]
    if not other_rows:
        return column[rows]
    held = np.asarray(other)[other_rows]
    return np.concatenate([column[rows], held]) if rows else held
