"""An event's still: the pictures of its moment, side by side, with its box and its zone."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from flowdet.detection.drawing import annotate
from flowdet.detection.zone_shapes import Zone, read_zones
from flowdet.site import scenes
from flowdet.site.timeline import Stretch

_HEIGHT, _QUALITY = 720, 85


class EventZones:
    """Finds an event's zone, as it was at the time, in what the node `zones` has recorded."""

    def __init__(self, run_folder: Path) -> None:
        self._run_folder, self._size_read = run_folder, 0
        self._scenes = scenes.Scenes(run_folder)

    def of(self, event: Mapping[str, Any]) -> list[Zone]:
        """There is none for an event of another node."""
        name, index = event.get("zone"), event.get("index")
        if not isinstance(name, str) or not isinstance(index, int):
            return []
        with contextlib.suppress(FileNotFoundError):
            size = (self._run_folder / scenes.NAME).stat().st_size
            if size != self._size_read:
                self._scenes, self._size_read = scenes.Scenes(self._run_folder), size
        scene = self._scenes.at(event["source"], index)
        return read_zones({name: scene.shapes[name]}) if scene and name in scene.shapes else []


def still_of(
    event: Mapping[str, Any],
    pictures: Sequence[NDArray[Any]],
    zones: Sequence[Zone],
    width: int | None = None,
) -> bytes:
    """A JPEG. `width` is that of the pictures before they were reduced."""
    marked: Any = {"box": np.reshape(event.get("box", []), (-1, 4))}
    if "box" in event:
        marked |= {column: [event[column]] for column in ("label", "track") if event.get(column) is not None}
    still = annotate(list(pictures), marked, zones=zones, max_height=_HEIGHT, box_width=width)
    return bytes(simplejpeg.encode_jpeg(still, _QUALITY, "BGR", "420"))


def as_the_graph_saw(picture: NDArray[Any], port: str, stretch: Stretch) -> NDArray[Any]:
    """Footage is as the camera sent it, but a box refers to the pair once that is lined up."""
    if stretch.size is None:
        return picture
    if port == "ir" and stretch.homography:
        if stretch.thermal_size:
            picture = cv2.resize(picture, stretch.thermal_size, interpolation=cv2.INTER_AREA)
        return cv2.warpPerspective(picture, np.array(stretch.homography), stretch.size)
    return cv2.resize(picture, stretch.size, interpolation=cv2.INTER_AREA)
