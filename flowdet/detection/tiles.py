from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from flowdet.detection.detections import Detections, as_boxes, checked, joined
from flowdet.detection.tiling import merge_tiles, tile_places
from flowdet.detection.with_model import Count, Share
from flowdet.node import LONG_SIDE, Frame, Node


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

    Its other columns, such as `keypoints`, are those of the tile that saw it best.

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
        found = joined(parts)
        found = found._replace(box=found.box + np.tile(places[tile, :2], 2))
        rows, boxes = merge_tiles(found, tile, places, iou=self.iou, max_boxes=self.max_boxes)
        found = found.take(rows)._replace(box=boxes)
        if found.keypoints is not None:
            found.keypoints[..., :2] += places[tile[rows], None, :2]
        merged = dict(found.columns())
        tables: Sequence[Mapping[str, Any]] = detections
        for column in [name for name in tables[0] if name not in merged]:
            values = [value for own in tables for value in own[column]]
            merged[column] = [values[row] for row in rows]
        return {"detections": merged}
