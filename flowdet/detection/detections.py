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
    },
    total=False,
)


class Boxes(NamedTuple):
    """The same columns while they are worked on, before they have labels."""

    box: NDArray[Any]
    score: NDArray[Any]
    kind: NDArray[Any]  # the class number
    keypoints: NDArray[Any] | None = None

    def take(self, rows: NDArray[Any]) -> "Boxes":
        keypoints = None if self.keypoints is None else self.keypoints[rows]
        return Boxes(self.box[rows], self.score[rows], self.kind[rows], keypoints)

    def columns(self, labels: Sequence[str] | None = None) -> Detections:
        found: Detections = {"box": self.box, "score": self.score, "class": self.kind}
        if labels is not None:
            found["label"] = labels
        if self.keypoints is not None:
            found["keypoints"] = self.keypoints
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


def as_boxes(detections: Detections) -> Boxes:
    score, kind = np.asarray(detections["score"]), np.asarray(detections["class"], np.int64)
    return Boxes(detections["box"], score, kind, keypoints_of(detections))


def joined(parts: Sequence[Boxes]) -> Boxes:
    """One after another. Keypoints are kept if all have the same ones."""
    box, score, kind = (np.concatenate(column) for column in zip(*(part[:3] for part in parts), strict=True))
    points = [part.keypoints for part in parts if part.keypoints is not None]
    alike = len(points) == len(parts) and len({own.shape[1:] for own in points}) == 1
    return Boxes(box, score, kind, np.concatenate(points) if alike else None)
