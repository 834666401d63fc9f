"""Cutting a large picture into overlapping tiles, and putting their boxes together again.

Plain NMS does not mend a seam, since half an object overlaps the whole too little. Two tiles' boxes are
compared only where both tiles can see, and there two views of one object agree.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from flowdet.detection.detections import Boxes, Detections, as_boxes, checked, joined
from flowdet.detection.masks import Mask, cut, placed
from flowdet.detection.with_model import Count, Share
from flowdet.media.image.fed import as_read_or_stacked
from flowdet.node import LONG_SIDE, Frame, Node, Traits


class Tile(Node):
    """Cuts a picture into overlapping tiles, so that small objects are not lost in resizing.

    `tiles` is a list of views of the picture, and `places` holds the xyxy of each. preprocess, imgmake,
    npu, detpost and nms take all the tiles of a frame together. `size` serves as the writer's `geometry`.

    tile:
      type: tile
      inputs: {image: read.image}
      options: {size: 640, overlap: 0.2}
    """

    inputs = ("image",)
    outputs = ("tiles", "places", "size")
    stateless = True
    traits = Traits(from_feed={"image": as_read_or_stacked})

    size: Annotated[int, Field(ge=32)] = 640
    """A tile's side, in the picture's pixels."""

    overlap: Annotated[float, Field(ge=0, le=0.9)] = 0.2
    """The least share of a tile that its neighbour sees too."""

    whole: bool = False
    """Add the whole picture as a last tile, for objects larger than a tile."""

    def input_needs(self) -> dict[str, Any]:
        return {"image": {LONG_SIDE: None}}  # Tiles exist to keep every pixel.

    def process(self, frame: Frame, image: NDArray[Any]) -> dict[str, Any]:
        height, width = image.shape[:2]
        places = tile_places(height, width, self.size, self.overlap)
        if self.whole and len(places) > 1:
            places = np.vstack([places, [0, 0, width, height]])
        tiles = [image[y1:y2, x1:x2] for x1, y1, x2, y2 in places]
        return {"tiles": tiles, "places": places, "size": {"width": width, "height": height}}


class Merge(Node):
    """Joins the detections of a frame's tiles, so that an object on a seam gives one whole box.

    Its other columns, such as `keypoints`, are those of the tile that saw it best. Where no tile saw it
    whole, its `mask` is joined from the pieces.

    merge:
      type: merge
      inputs: {detections: nms.detections, places: tile.places}
    """

    inputs = ("detections", "places")
    outputs = ("detections",)
    accepts = gives = {"detections": "detections"}
    stateless = True

    iou: Share = 0.5
    """Two tiles' boxes of one class are one object if they overlap by more than this where both tiles see."""

    max_boxes: Count = 3000
    """The most boxes in a picture."""

    def process(self, frame: Frame, detections: Sequence[Detections], places: NDArray[Any]) -> dict[str, Any]:
        parts = [as_boxes(checked(own, ("score", "class"), every_column=True)) for own in detections]
        tile = np.repeat(np.arange(len(parts)), [len(own.box) for own in parts])
        in_tiles = joined(parts)
        found = in_tiles._replace(box=in_tiles.box + np.tile(places[tile, :2], 2))
        rows, boxes, pieces = merge_tiles(found, tile, places, iou=self.iou, max_boxes=self.max_boxes)
        found = found.take(rows)._replace(box=boxes)
        if in_tiles.masks is not None:
            found = found.with_masks(
                _joined_mask(in_tiles.take(np.array(own)), places[tile[own]], box)
                for own, box in zip(pieces, boxes, strict=True)
            )
        if found.keypoints is not None:
            found.keypoints[..., :2] += places[tile[rows], None, :2]
        merged = dict(found.columns())
        tables: Sequence[Mapping[str, Any]] = detections
        for column in [name for name in tables[0] if name not in merged]:
            values = [value for own in tables for value in own[column]]
            merged[column] = [values[row] for row in rows]
        return {"detections": merged}


def _joined_mask(pieces: Boxes, places: NDArray[Any], box: NDArray[Any]) -> Mask | None:
    """The box's mask, from pieces that are each in the pixels of their own tile."""
    patches = []
    masks = () if pieces.masks is None else pieces.masks
    for mask, own, (x1, y1, x2, y2) in zip(masks, pieces.box.tolist(), places.tolist(), strict=False):
        if mask is not None:
            patch = placed(mask, own, (y2 - y1, x2 - x1))
            patches.append(patch._replace(left=patch.left + x1, top=patch.top + y1))
    return cut(patches, box) if patches else None


_EDGE = 0.01  # of a tile's side: a box that ends this near a seam may go on beyond it


def tile_places(height: int, width: int, size: int, overlap: float) -> NDArray[np.int64]:
    """xyxy of equal tiles, evenly spread, that cover the picture and overlap by at least that share."""

    def spans(length: int) -> list[tuple[int, int]]:
        side = min(size, length)
        count = 1 + math.ceil((length - side) / max(1, int(side * (1 - overlap))))
        return [(start, start + side) for start in np.linspace(0, length - side, count).round().astype(int)]

    return np.array([(x1, y1, x2, y2) for y1, y2 in spans(height) for x1, x2 in spans(width)], np.int64)


def merge_tiles(
    found: Boxes, tile: NDArray[Any], places: NDArray[Any], *, iou: float, max_boxes: int
) -> tuple[NDArray[np.intp], NDArray[np.float32], list[list[int]]]:
    """Each object's best row and its box, best first, and the rows that the box is made of.

    `tile` says in which of `places` each was found.
    """
    view = places[tile]
    whole = np.concatenate([places[:, :2].min(axis=0), places[:, 2:].max(axis=0)])
    near = np.abs(found.box - view) <= _EDGE * np.tile(view[:, 2:] - view[:, :2], 2)
    is_cut = (near & (view != whole)).any(axis=1)

    free = np.ones(len(tile), bool)
    leaders: list[int] = []
    boxes, pieces = [], []
    for leader in np.argsort(-found.score, kind="stable").tolist():
        if len(leaders) == max_boxes:
            break
        if not free[leader]:
            continue
        group, free[leader] = [leader], False
        for member in group:  # grows as it goes, along an object that spans many tiles
            box = found.box[member]
            touching = (found.box[:, :2] < box[2:]).all(axis=1) & (found.box[:, 2:] > box[:2]).all(axis=1)
            rows = np.flatnonzero(free & touching & (found.kind == found.kind[leader]))
            match = _agreement(box, view[member], found.box[rows], view[rows])
            for row in rows[np.argsort(-match, kind="stable")[: np.count_nonzero(match > iou)]].tolist():
                if tile[row] not in tile[group]:
                    group.append(row)
                    free[row] = False
        uncut = [row for row in group if not is_cut[row]]
        leaders.append(leader)
        pieces.append([max(uncut, key=found.score.__getitem__)] if uncut else group)
        parts = found.box[pieces[-1]]
        boxes.append(np.concatenate([parts[:, :2].min(axis=0), parts[:, 2:].max(axis=0)]))
    return np.array(leaders, np.intp), np.array(boxes, np.float32).reshape(-1, 4), pieces


def _agreement(
    box: NDArray[Any], view: NDArray[Any], boxes: NDArray[Any], views: NDArray[Any]
) -> NDArray[Any]:
    """IoU of a box with each of the others, within what both of their tiles see."""
    both = _common(view, views)
    ours, theirs = _common(box, both), _common(boxes, both)
    shared = _area(_common(ours, theirs))
    return np.asarray(shared / np.maximum(_area(ours) + _area(theirs) - shared, 1e-30))


def _common(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    return np.hstack([np.maximum(first[..., :2], second[:, :2]), np.minimum(first[..., 2:], second[:, 2:])])


def _area(boxes: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.maximum(boxes[:, 2:] - boxes[:, :2], 0).prod(axis=1))
