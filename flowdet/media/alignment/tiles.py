"""How well each small tile of the shared view matches at each small shift, and what follows from that."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from flowdet.media.alignment.edges import Matrix, Pyramid, Size, corners, edge_fields, moved

_TILE, _REACH = 20, 6  # pixels; a tile and its surroundings make an FFT of 32
_SHIFTS = np.arange(-_REACH, _REACH + 1)
_DISTANCES = np.hypot(*np.meshgrid(_SHIFTS, _SHIFTS))
_SAME_PEAK, _OTHER_PEAK = 1.5, 4  # pixels from no shift
_BLURS = (2.0, 2.0, 1.4, 1.4, 1.4, 1.0, 1.0, 0.7, 0.7, 0.7)  # pixels, for each step of the fit


def shared_view(matrix: Matrix, colour: Size, thermal: Size) -> NDArray[np.float64]:
    """The upper left and lower right corner of the part of the colour picture that the thermal one covers."""
    covered, (first, _, last, _) = moved(corners(thermal), matrix), corners(colour)
    return np.asarray(np.clip([covered.min(axis=0), covered.max(axis=0)], first, last))


def motion_by_entry(points: NDArray[Any]) -> NDArray[Any]:
    """[point, axis, entry]: how each of a homography's eight entries moves the points, near the identity."""
    x, y = points.T
    zero, one = np.zeros_like(x), np.ones_like(x)
    by_entry = [
        [x, y, one, zero, zero, zero, -x * x, -x * y],
        [zero, zero, zero, x, y, one, -x * y, -y * y],
    ]
    return np.array(by_entry).transpose(2, 0, 1)


class TileMatches:
    """The correlations of the pairs' edges, summed, with the thermal pictures placed by `matrix`.

    The shared view is drawn about `side` pixels a side.
    """

    def __init__(
        self, colour: Sequence[Pyramid], thermal: Sequence[Pyramid], matrix: Matrix, side: float
    ) -> None:
        self._matrix = matrix
        first, last = shared_view(matrix, colour[0].size, thermal[0].size)
        extent = np.maximum(last - first, 0.1)
        self._unit = unit = side / math.sqrt(extent.prod())
        columns, rows = np.maximum(1, np.rint(extent * unit / _TILE)).astype(int).tolist()
        middle = (first + last) / 2

        def fields(pictures: Sequence[Pyramid], placed: Matrix, margin: int) -> NDArray[Any]:
            canvas = (columns * _TILE + 2 * margin, rows * _TILE + 2 * margin)
            x, y = (np.array(canvas) - 1) / 2 - middle * unit
            edges = edge_fields(pictures, np.array([[unit, 0, x], [0, unit, y], [0, 0, 1]]) @ placed, canvas)
            window = (_TILE + 2 * margin,) * 2
            return sliding_window_view(edges, window, axis=(1, 2))[:, ::_TILE, ::_TILE]

        span = (_TILE + 2 * _REACH,) * 2
        product = sum(
            np.fft.fft2(tiles, span).conj() * np.fft.fft2(surroundings)
            for tiles, surroundings in zip(
                fields(colour, np.eye(3), 0), fields(thermal, matrix, _REACH), strict=True
            )
        )
        shifts = len(_SHIFTS)
        self.correlations = np.fft.ifft2(product).real[..., :shifts, :shifts].reshape(-1, shifts, shifts)
        steps = np.meshgrid(np.arange(columns) - (columns - 1) / 2, np.arange(rows) - (rows - 1) / 2)
        self._centres = np.stack(steps, axis=-1).reshape(-1, 2) * _TILE / unit + middle

    @property
    def margin(self) -> float:
        """By how many standard deviations the pictures match better as they lie than when shifted.

        Edges that all run one way match as well when shifted along themselves, so they give no margin.
        """
        whole = self.correlations.sum(axis=0)
        elsewhere = _DISTANCES >= _OTHER_PEAK
        noise = math.sqrt(np.square(self.correlations[:, elsewhere]).mean(axis=1).sum())
        return float(whole[_DISTANCES <= _SAME_PEAK].max() - whole[elsewhere].max()) / (noise or 1)

    @property
    def coverage(self) -> float:
        """How widely the matching tiles are spread: 1 if evenly over the view, 0 if along one line."""
        here = self.correlations[:, _DISTANCES <= _SAME_PEAK].max(axis=1)
        weights = np.maximum(0, here - self.correlations[:, _DISTANCES >= _OTHER_PEAK].max(axis=1))
        if np.count_nonzero(weights) < 4:
            return 0
        matching, even = (np.linalg.det(np.cov(self._centres.T, aweights=w, ddof=0)) for w in (weights, None))
        return math.sqrt(max(0, matching) / even) if even > 0 else 0

    def fitted(self, *, perspective: bool) -> Matrix:
        """The nearby matrix that puts the most tiles on their peaks, by Newton's method.

        No tile has to choose a shift of its own, so one that holds a single edge pulls only across it.
        """
        entries = 8 if perspective else 6
        motion = motion_by_entry(self._centres)[..., :entries] * self._unit
        peaks = np.maximum(self.correlations, 0) ** 2
        change = np.zeros(entries)
        for blur in _BLURS:
            slope, curvature = _slope_and_curvature(peaks, motion @ change, blur)
            stiffness = np.einsum("tai,tab,tbj->ij", motion, curvature, motion)
            damping = np.eye(len(change)) * (1e-4 * np.trace(stiffness) + 1e-9)
            step = np.linalg.solve(stiffness + damping, np.einsum("tai,ta->i", motion, slope))
            change += step / max(1, np.abs(motion @ step).max() / blur)  # a parabola holds only nearby
        correction = np.eye(3) + np.pad(change, (0, 9 - len(change))).reshape(3, 3)
        matrix = np.linalg.solve(correction, self._matrix)
        return np.asarray(matrix / matrix[2, 2])


def _slope_and_curvature(
    peaks: NDArray[Any], at: NDArray[Any], blur: float
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Of each tile's blurred peaks at its own shift. The curvature is made positive, so steps go uphill."""
    offsets = (_SHIFTS - at[..., None]) / blur  # [tile, axis, shift]
    bell = np.exp(-(offsets**2) / 2)
    derivatives = np.stack([bell, bell * offsets / blur, bell * (offsets**2 - 1) / blur**2], axis=2)
    table = derivatives[:, 1] @ peaks @ derivatives[:, 0].swapaxes(1, 2)  # [tile, order in y, order in x]
    slope = table[:, [0, 1], [1, 0]]
    values, vectors = np.linalg.eigh(table[:, [[0, 1], [1, 2]], [[2, 1], [1, 0]]])
    return slope, (vectors * np.abs(values)[:, None]) @ vectors.swapaxes(1, 2)
