"""Choosing the *levels* of a deep grey picture: the two values that become 0 and 255.

Percentiles alone withstand only a few stray pixels. A fire, rows of telemetry or a blank border can be a
tenth of the picture, and so far out that the scene is left a few shades. Such outliers are set aside first.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Levels = tuple[float, float]

PERCENTILES = (0.5, 99.5)

_ENOUGH_SAMPLES = 100_000
# The *core* is the narrow range that holds most of the picture. These are the shares that it may leave out at
# either end, and their price: leaving out a tenth must make it e^0.6 times narrower.
_SHARES_LEFT_OUT = np.linspace(0, 0.3, 61)
_PRICE = 6
_WIDE_GAP = 2  # times the range of all the values that are nearer the core
_GAP_SHARE = 0.001  # of the pixels, which may lie in a gap
# In widths of the core. People in a cold street may lie further than _NEAR from it, but seldom past _FAR, or
# past _FAR_RANGES times the range of the near values.
_NEAR, _FAR, _FAR_RANGES = 2.5, 8, 3
_NOISES_IN_A_CORE = 16

_FOLLOWED_SHARE = 0.04  # of the way to a frame's own levels
_LARGEST_STEP = 0.005  # of the range between the levels, which is about one shade a frame
# Where held levels begin to spoil a frame, and where it is plainly of another scene.
_CLIPPED = (0.15, 0.6)  # the share of its pixels that they clip and its own levels do not
_FLATTENED = (3, 8)  # how many times wider they are than its own


def levels_of(image: NDArray[Any], percentiles: Levels, missing: NDArray[np.bool_] | None = None) -> Levels:
    """Percentiles other than the usual ones are the user's own choice, and are taken of all the pixels."""
    values = (image if missing is None else image[~missing]).reshape(-1)
    if image.dtype.kind == "f":
        values = values[np.isfinite(values)]
    if not values.size:
        return 0, 1
    step = (values.size // _ENOUGH_SAMPLES) | 1
    ordered = np.sort(values[::step].astype(np.float32))
    if percentiles == PERCENTILES:
        ordered = _without_outliers(ordered, _noise(image))
    low, high = _quantiles(ordered, np.divide(percentiles, 100))
    if high <= low:  # a flat picture but for a few pixels
        low, high = values.min(), values.max()
    return float(low), float(high) if high > low else float(low) + 1


def _without_outliers(ordered: NDArray[Any], noise: float) -> NDArray[Any]:
    # A blank wall has no contrast to keep, only noise. Whoever stands before it is the scene, and no outlier.
    low, high = _core(ordered)
    width = max(high - low, _NOISES_IN_A_CORE * noise)
    if not width:
        return ordered
    below, above = ordered[ordered < low][::-1].astype(float), ordered[ordered > high].astype(float)
    start = _count_of_outliers((low - below) / width, len(ordered))
    end = len(ordered) - _count_of_outliers((above - high) / width, len(ordered))
    return ordered[start:end]


def _count_of_outliers(distances: NDArray[Any], total: int) -> int:
    """`distances` are of the values past one end of the core, in its widths and in rising order."""
    step = max(1, round(total * _GAP_SHARE))
    marks = np.append(0, distances[::step])
    gaps = np.flatnonzero(np.diff(marks) > _WIDE_GAP * (1 + marks[:-1]))
    before_gap = distances[distances <= marks[gaps[0]]] if gaps.size else distances
    usually_clipped = total * PERCENTILES[0] / 100
    # A fire's glow, or telemetry of random values, fades into the scene with no gap.
    near = before_gap[before_gap <= _NEAR]
    edge = near[-1 - int(usually_clipped)] if len(near) > usually_clipped else 0
    if np.count_nonzero(before_gap > min(_FAR, edge + _FAR_RANGES * (1 + edge))) > usually_clipped:
        return len(distances) - len(near)
    count = len(distances) - len(before_gap)
    return count if count > usually_clipped / 2 else 0


def _core(ordered: NDArray[Any]) -> Levels:
    lows, highs = _quantiles(ordered, _SHARES_LEFT_OUT), _quantiles(ordered, 1 - _SHARES_LEFT_OUT)
    left_out = np.add.outer(_SHARES_LEFT_OUT, _SHARES_LEFT_OUT)
    costs = (highs - lows[:, None]) * np.exp(_PRICE * left_out)
    low, high = np.unravel_index(costs.argmin(), costs.shape)
    return float(lows[low]), float(highs[high])


def _quantiles(ordered: NDArray[Any], shares: NDArray[Any]) -> NDArray[np.float64]:
    """As np.quantile gives them, which would put the values in order again."""
    places = shares * (len(ordered) - 1)
    below, above = (ordered[rounded(places).astype(int)].astype(float) for rounded in (np.floor, np.ceil))
    return np.asarray(below + (above - below) * (places % 1))


def _noise(image: NDArray[Any]) -> float:
    """The usual difference between neighbouring pixels."""
    with np.errstate(invalid="ignore", over="ignore"):
        return _median(np.abs(_thinned(image[:, 1:]) - _thinned(image[:, :-1])))


def _thinned(image: NDArray[Any]) -> NDArray[np.float32]:
    step = 1 + max(image.shape[:2]) // 64
    return image[::step, ::step].astype(np.float32)


def _median(values: NDArray[Any]) -> float:
    values = values[np.isfinite(values)]
    return float(np.median(values)) if values.size else 0


class SteadyLevels:
    """The levels of a video's frames, which must come in order.

    Each frame's own levels would make the whole picture flicker as warm things come and go, so they are
    followed slowly. What changes the whole picture is followed at once: a shutter calibration, or a cut.
    """

    def __init__(self) -> None:
        self._levels = np.zeros(2)
        self._last: NDArray[Any] | None = None

    def next(self, image: NDArray[Any]) -> Levels:
        own, pixels = np.array(levels_of(image, PERCENTILES)), _thinned(image)
        if self._last is None or self._last.shape != pixels.shape:
            self._levels = own
        else:
            with np.errstate(invalid="ignore", over="ignore"):
                held = self._levels + _median(pixels - self._last)
            limit = _LARGEST_STEP * np.ptp(held)
            held += np.clip(_FOLLOWED_SHARE * (own - held), -limit, limit)
            self._levels = own + (1 - _urgency(pixels, own, held)) * (held - own)
        self._last = pixels
        return float(self._levels[0]), float(self._levels[1])


def _urgency(pixels: NDArray[Any], own: NDArray[Any], held: NDArray[Any]) -> float:
    """From 0 where the held levels serve, to 1 at a cut. It rises gradually, so that a pan makes no jump."""
    shown_by_own, shown_by_held = (np.mean((low <= pixels) & (pixels <= high)) for low, high in (own, held))
    clipped = np.interp(shown_by_own - shown_by_held, _CLIPPED, (0, 1))
    flattened = np.interp(np.ptp(held) / np.ptp(own), _FLATTENED, (0, 1))
    return float(max(clipped, flattened)) ** 2
