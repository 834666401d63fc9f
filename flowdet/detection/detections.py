"""What travels on a `detections` port: a dict of columns, each with a value for every box."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Required, TypedDict

from flowdet.errors import FlowdetError
from flowdet.node.callables import is_torch

# A node may add columns of its own.
Detections = TypedDict(
    "Detections",
    {
        "box": Required[NDArray[Any]],  # [n,4]: x1, y1, x2, y2 in the original picture's pixels
        "score": NDArray[Any],
        "class": NDArray[Any],
        "label": Sequence[str],
        "keypoints": NDArray[Any],  # [n,k,2 or 3]: x, y and perhaps visibility
        "mask": Sequence[NDArray[np.bool_] | None],  # each of its box's size
    },
    total=False,
)


class Boxes(NamedTuple):
    """The same columns while they are worked on, before they have labels."""

    box: NDArray[Any]
    score: NDArray[Any]
    kind: NDArray[Any]  # the class number
    keypoints: NDArray[Any] | None = None
    masks: NDArray[Any] | None = None  # an array of masks, or until those are made `Candidates.masks`

    def take(self, rows: NDArray[Any]) -> "Boxes":
        keypoints = None if self.keypoints is None else self.keypoints[rows]
        masks = None if self.masks is None else self.masks[rows]
        return Boxes(self.box[rows], self.score[rows], self.kind[rows], keypoints, masks)

    def with_masks(self, masks: Iterable[NDArray[np.bool_] | None] | None) -> "Boxes":
        return self._replace(masks=None if masks is None else np.fromiter(masks, object))

    def columns(self, labels: Sequence[str] | None = None) -> Detections:
        found: Detections = {"box": self.box, "score": self.score, "class": self.kind}
        if labels is not None:
            found["label"] = labels
        if self.keypoints is not None:
            found["keypoints"] = self.keypoints
        if self.masks is not None:
            found["mask"] = list(self.masks)
        return found


_USUAL_COLUMNS = (np.ndarray, list)
_NUMPYS_OWN = (np.ndarray, np.generic)


def checked(value: Any, needs: Iterable[str] = (), *, every_column: bool = False) -> Detections:
    """The value with `box` as an array, if it has the columns in `needs` and they are as long as `box`.

    A node's own columns are checked only with `every_column`, as most readers pass over them.
    """
    needs = ["box", *needs]
    if not isinstance(value, Mapping) or any(name not in value for name in needs):
        found = f"has {', '.join(map(str, value))}" if isinstance(value, Mapping) else "is not a dict"
        raise FlowdetError(
            f"detections should be a dict of columns, with {', '.join(needs)}, but it {found}."
        )
    value = {name: as_numpy(column) for name, column in value.items()}
    try:
        box = np.asarray(value["box"])
        box = (box if box.dtype.kind in "fiu" else box.astype(np.float64)).reshape(len(box), 4)
    except (TypeError, ValueError):
        raise FlowdetError('The column "box" should have four numbers a row: x1, y1, x2, y2.') from None
    for name in value if every_column else value.keys() & {*needs, "score", "class", "label"}:
        column = value[name]
        is_column = type(column) in _USUAL_COLUMNS or (
            isinstance(column, Sized) and not isinstance(column, str | bytes | Mapping)
        )
        if not is_column or getattr(column, "ndim", 1) == 0 or len(column) != len(box):
            raise FlowdetError(f'The column "{name}" should have a value for each of the {len(box)} boxes.')
    return cast(Detections, {**value, "box": box})


def as_numpy(value: Any) -> Any:
    """Another library's array, such as a torch tensor or a pandas Series, as numpy's. The rest are kept."""
    if isinstance(value, _NUMPYS_OWN) or not hasattr(value, "__array__"):
        return value
    if is_torch(value, "Tensor"):
        return (value.float() if "bfloat" in str(value.dtype) else value).numpy(force=True)
    array = np.asarray(value)
    return array.tolist() if array.dtype.hasobject else array


def keypoints_of(detections: Detections) -> NDArray[Any] | None:
    """None also where a user's column of that name holds something else."""
    points = detections.get("keypoints")
    is_points = isinstance(points, np.ndarray) and points.ndim == 3 and points.shape[2] in (2, 3)
    return points if is_points else None


def masks_of(detections: Mapping[str, Any]) -> list[NDArray[np.bool_] | None] | None:
    """None also where a user's column of that name holds something else, such as flags or polygons."""
    column = detections.get("mask")
    if not isinstance(column, list | tuple | np.ndarray) or getattr(column, "ndim", 1) == 0:
        return None
    given = [as_numpy(value) for value in column]
    if len(given) != len(detections["box"]) or not all(one is None or _is_mask(one) for one in given):
        return None
    masks = [None if one is None else one.reshape(one.shape[-2:]) for one in given]
    return [one if one is None or one.dtype == bool else one > 0.5 for one in masks]


def _is_mask(value: Any) -> bool:
    """One plane of flags or of probabilities. Two numbers a row are a polygon's points."""
    if not isinstance(value, np.ndarray) or value.ndim < 2 or value.shape[:-2] not in ((), (1,)):
        return False
    return value.dtype in (bool, np.uint8) or (value.dtype.kind in "fiu" and value.shape[-1] != 2)


def as_boxes(detections: Detections) -> Boxes:
    score, kind = np.asarray(detections["score"]), np.asarray(detections["class"], np.int64)
    return Boxes(detections["box"], score, kind, keypoints_of(detections)).with_masks(masks_of(detections))


def joined(parts: Sequence[Boxes]) -> Boxes:
    """One after another. Keypoints are kept if all have the same ones, and masks if any has them."""
    box, score, kind = (np.concatenate(column) for column in zip(*(part[:3] for part in parts), strict=True))
    points = [part.keypoints for part in parts if part.keypoints is not None]
    alike = len(points) == len(parts) and len({own.shape[1:] for own in points}) == 1
    found = Boxes(box, score, kind, np.concatenate(points) if alike else None)
    # A part without boxes does not show whether its column of that name is for masks.
    if all(part.masks is None for part in [part for part in parts if len(part.box)] or parts):
        return found
    masks = ([None] * len(part.box) if part.masks is None else part.masks for part in parts)
    return found.with_masks(mask for own in masks for mask in own)
