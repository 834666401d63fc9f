"""The column `mask`: making it from a model's maps, moving it with its boxes, and COCO's run lengths.

A mask is a boolean array of its box's size, so it costs what the object covers and not what the picture does.
A user's own may also cover the whole picture.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.detection.letterbox import Geometry
from flowdet.node import note

Mask = NDArray[np.bool_]
Size = tuple[int, int]  # height, width

_ROUNDING = 2  # pixels by which a mask's side may differ from its box's, as people round in many ways


class Patch(NamedTuple):
    """A mask at its place in the picture."""

    pixels: Mask
    left: int
    top: int


def window(box: Iterable[float]) -> tuple[int, int, int, int]:
    """The left, top, width and height of the pixels whose centres lie in the box."""
    x1, y1, x2, y2 = (round(float(side)) if math.isfinite(side) else 0 for side in box)
    return x1, y1, max(x2 - x1, 0), max(y2 - y1, 0)


def from_maps(
    choices: NDArray[Any], maps: NDArray[Any], boxes: NDArray[Any], geometry: Geometry
) -> list[Mask]:
    """The masks of boxes in the original picture. `choices` and `maps` are as in `Candidates`.

    Only the cells under a box are mixed, and they are enlarged before the threshold, for a smooth outline.
    """
    down, across = maps.shape[1] / geometry["padded_height"], maps.shape[2] / geometry["padded_width"]
    step_x = across * geometry["resized_width"] / geometry["width"]  # cells for each of the picture's pixels
    step_y = down * geometry["resized_height"] / geometry["height"]
    masks = []
    for choice, box in zip(choices, boxes.tolist(), strict=True):
        left, top, width, height = window(box)
        if not width or not height:
            masks.append(np.zeros((height, width), bool))
            continue
        columns, x = _cells(across * geometry["left"] + step_x * left, step_x, width, maps.shape[2])
        rows, y = _cells(down * geometry["top"] + step_y * top, step_y, height, maps.shape[1])
        under = maps[:, rows, columns]
        logits = np.einsum("k,kyx->yx", choice.astype(np.float32), under) if choice.ndim else under[choice]
        enlarged = cv2.warpAffine(
            np.ascontiguousarray(logits, np.float32),
            np.array([[step_x, 0, x], [0, step_y, y]]),
            (width, height),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        # Ultralytics leaves out the pixels that begin before the box, which tells on small objects.
        enlarged[: math.ceil(box[1]) - top] = enlarged[:, : math.ceil(box[0]) - left] = 0
        masks.append(enlarged > 0)
    return masks


def _cells(edge: float, step: float, pixels: int, cells: int) -> tuple[slice, float]:
    """Along one axis: the cells that pixels from this edge on need, and where in them the first one lies."""
    centre = edge + step / 2 - 0.5
    first = min(max(math.floor(centre), 0), cells - 1)
    return slice(first, max(math.floor(centre + step * pixels), first) + 2), centre - first


def placed(mask: Mask, box: Sequence[float], picture: Size | None = None) -> Patch:
    """A mask of the whole picture is brought to the picture's size, and any other to its box's."""
    if _covers_picture(mask, box, picture):
        return Patch(_resized(mask, picture or mask.shape), 0, 0)
    left, top, width, height = window(box)
    if picture and not _is_about(mask, height, width):
        # A mask that was cut out of the picture lacks what its box has beyond the edges.
        inside = window(np.clip(box, 0, picture[::-1] * 2))
        if _is_about(mask, inside[3], inside[2]):
            left, top, width, height = inside
    return Patch(_resized(mask, (height, width)), left, top)


def _is_about(mask: Mask, height: int, width: int) -> bool:
    return bool(abs(mask.shape[0] - height) <= _ROUNDING and abs(mask.shape[1] - width) <= _ROUNDING)


def _covers_picture(mask: Mask, box: Sequence[float], picture: Size | None) -> bool:
    left, top, width, height = window(box)
    if mask.shape == picture:
        return True
    if _is_about(mask, height, width) or not mask.size:
        return False
    if picture is None:
        return bool(mask.shape[0] > top + height / 2 and mask.shape[1] > left + width / 2)
    # It may be of a reduced picture. Then it has the picture's shape, and lies where its box does.
    scale = mask.shape[1] / picture[1]
    if abs(mask.shape[0] - picture[0] * scale) > _ROUNDING:
        return False
    in_box = cut([Patch(mask, 0, 0)], [side * scale for side in box])
    return bool(2 * np.count_nonzero(in_box) >= np.count_nonzero(mask))


def _resized(mask: Mask, size: Sequence[int]) -> Mask:
    height, width = size
    if mask.shape == (height, width):
        return mask
    if not (mask.size and height and width):
        return np.zeros((height, width), bool)
    pixels = np.ascontiguousarray(mask).view(np.uint8)
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT) > 0


def scaled(patch: Patch, across: float, down: float) -> Patch:
    """For the same picture at another size."""
    bottom, right = patch.top + patch.pixels.shape[0], patch.left + patch.pixels.shape[1]
    left, top, width, height = window((patch.left * across, patch.top * down, right * across, bottom * down))
    return Patch(_resized(patch.pixels, (height, width)), left, top)


def within(patch: Patch, left: int, top: int, width: int, height: int) -> Patch:
    """The part of it in that window, with its place counted from the window's corner."""
    x, y = patch.left - left, patch.top - top
    pixels = patch.pixels[max(-y, 0) : max(height - y, 0), max(-x, 0) : max(width - x, 0)]
    return Patch(pixels, max(x, 0), max(y, 0))


def cut(patches: Iterable[Patch], box: Iterable[float]) -> Mask:
    """The box's mask of all that these cover."""
    left, top, width, height = window(box)
    mask = np.zeros((height, width), bool)
    for patch in patches:
        pixels, x, y = within(patch, left, top, width, height)
        mask[y : y + pixels.shape[0], x : x + pixels.shape[1]] |= pixels
    return mask


def as_run_lengths(masks: Iterable[Mask | None], boxes: NDArray[Any], picture: Size | None) -> list[Any]:
    """COCO's compressed form of each, over the whole picture."""
    patches = [
        None if mask is None else placed(mask, box, picture)
        for mask, box in zip(masks, boxes.tolist(), strict=True)
    ]
    if picture is None:
        ends = [(top + mask.shape[0], left + mask.shape[1]) for mask, left, top in filter(None, patches)]
        picture = tuple(np.max([(1, 1), *ends], axis=0).tolist())
        if any(patch and patch.pixels.shape != picture for patch in patches):
            note(
                "The picture's size is not known, so the size of its masks ends with the furthest box. "
                'Connect the writer\'s input "geometry" or "image".'
            )
    return [patch and _run_lengths(patch, picture) for patch in patches]


def _run_lengths(patch: Patch, picture: Size) -> dict[str, Any]:
    """The runs go down the columns. They are found in the patch alone, without making the whole picture."""
    from pycocotools.mask import frPyObjects

    height, width = picture
    pixels, left, top = within(patch, 0, 0, width, height)
    changes = np.diff(pixels.T, axis=1, prepend=False, append=False)
    x, y = np.divmod(np.flatnonzero(changes), changes.shape[1])
    # A run that ends at the foot of one column and goes on at the head of the next gives one place twice.
    places, times = np.unique((x + left) * height + y + top, return_counts=True)
    places = places[(times == 1) & (places < height * width)]
    runs = {"size": [height, width], "counts": np.diff(places, prepend=0, append=height * width).tolist()}
    return {"size": [height, width], "counts": frPyObjects(runs, height, width)["counts"].decode()}
