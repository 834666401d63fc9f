"""The before-and-after picture: the thermal camera's edges, drawn on the colour camera's picture."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.media.alignment.edges import Matrix, Pyramid, Size, fitting_canvas, in_centred
from flowdet.media.alignment.estimate import Estimate, Pair

_PANEL = 640  # pixels along the longer side
_ROWS = 3
_EDGE_COLOUR = (0, 140, 255)  # BGR


def preview(found: Estimate) -> NDArray[Any]:
    """A row for each of a few pairs: on the left only resized, on the right aligned."""
    sizes = found.pairs[0].sizes
    matrices = {"before": in_centred(None, *sizes), "after": in_centred(found.homography, *sizes)}
    rows = [[_panel(pair, *one) for one in matrices.items()] for pair in _clearest(found.pairs)]
    return np.vstack([np.hstack(row) for row in rows])


def _clearest(pairs: Sequence[Pair]) -> list[Pair]:
    """The one with the most contrast from each stretch of the input."""
    stretches = np.array_split(np.arange(len(pairs)), min(_ROWS, len(pairs)))
    return [max((pairs[index] for index in one), key=lambda pair: pair.colour.contrast) for one in stretches]


def _panel(pair: Pair, caption: str, matrix: Matrix) -> NDArray[Any]:
    size, to_panel = fitting_canvas(pair.colour.size, _PANEL)
    colour, thermal = (
        _drawn(picture, placed, size)
        for picture, placed in zip(pair, (to_panel, to_panel @ matrix), strict=True)
    )
    panel = cv2.cvtColor(colour, cv2.COLOR_GRAY2BGR)
    panel[cv2.Canny(cv2.GaussianBlur(thermal, (0, 0), 1.5), 30, 70) > 0] = _EDGE_COLOUR
    panel[:30, :90] = 0
    cv2.putText(panel, caption, (8, 22), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 1, cv2.LINE_AA)
    return cv2.copyMakeBorder(panel, 2, 2, 2, 2, cv2.BORDER_CONSTANT, value=(255, 255, 255))


def _drawn(picture: Pyramid, to_panel: Matrix, size: Size) -> NDArray[Any]:
    """Brightened, so that a night scene can be judged too."""
    level, matrix = picture.level_for(to_panel)
    shares = (level - level.min()) / (np.ptp(level) or 1)
    return cv2.warpPerspective((shares**0.7 * 255).astype(np.uint8), matrix, size)
