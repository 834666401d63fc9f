"""An event's still: the pictures of its moment, side by side, with its box."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from flowdet.detection.drawing import annotate
from flowdet.site.timeline import Stretch

_HEIGHT, _QUALITY = 720, 85


def still_of(event: Mapping[str, Any], pictures: Sequence[NDArray[Any]]) -> bytes:
    """A JPEG."""
    marked: Any = {"box": np.reshape(event.get("box", []), (-1, 4))}
    if "box" in event:
        marked |= {column: [event[column]] for column in ("label", "track") if event.get(column) is not None}
    still = annotate(list(pictures), marked, max_height=_HEIGHT)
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
