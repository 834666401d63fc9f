"""The coarse search: every scale, turn and aspect of a grid, and for each, every shift at once by FFT.

The thermal pictures are scaled, and the colour ones turned and stretched. A combination then costs one
product of spectra and one inverse FFT, however many pairs there are.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.media.alignment.edges import Matrix, Pyramid, Size, as_channels, edge_fields, side, to_pixels

_SCALES = (0.5, 2.1)  # the side of the thermal view over that of the colour view
_MOST_SHIFT = 0.3  # of the colour picture's width and height
_CANVAS = 1.35  # times the colour picture, so that little wraps round


class Grid(NamedTuple):
    side: int  # of the colour picture, in pixels
    step: float  # between scales and between aspects, as a logarithm
    turns: tuple[float, ...]  # in degrees
    aspect_steps: tuple[int, ...]  # around square pixels, and around equal views


class Candidate(NamedTuple):
    score: float  # the correlation's peak, in standard deviations
    matrix: Matrix  # from thermal to colour


def search(colour: Sequence[Pyramid], thermal: Sequence[Pyramid], grid: Grid) -> list[Candidate]:
    """The best shift for each point of the grid, best first."""
    width, height = (length * grid.side / side(colour[0].size) for length in colour[0].size)
    canvas = (cv2.getOptimalDFTSize(round(width * _CANVAS)), cv2.getOptimalDFTSize(round(height * _CANVAS)))
    to_canvas = to_pixels(canvas, grid.side)
    across, down = (np.arange(-int(n * _MOST_SHIFT), int(n * _MOST_SHIFT) + 1) for n in (width, height))

    poses = _poses(colour[0].size, thermal[0].size, grid)
    posed = [_spectra(colour, to_canvas @ pose, canvas) for pose in poses]
    candidates = []
    low, high = (round(math.log(scale) / grid.step) for scale in _SCALES)
    for scale in np.exp(np.arange(low, high + 1) * grid.step):
        scaled = _spectra(thermal, to_canvas @ np.diag([scale, scale, 1]), canvas).conj()
        for pose, spectra in zip(poses, posed, strict=True):
            product = (spectra * scaled).sum(axis=0)
            correlation = cv2.idft(as_channels(product))[..., 0]
            near = correlation.take(down, axis=0, mode="wrap").take(across, axis=1, mode="wrap")
            _, peak, _, (x, y) = cv2.minMaxLoc(near)
            placed = np.array([[scale, 0, across[x] / grid.side], [0, scale, down[y] / grid.side], [0, 0, 1]])
            spread = math.sqrt(np.vdot(product, product).real / 2)  # of the correlation, by Parseval
            candidates.append(Candidate(peak / (spread or 1), np.linalg.solve(pose, placed)))
    return sorted(candidates, key=lambda candidate: -candidate.score)


def _poses(colour: Size, thermal: Size, grid: Grid) -> list[Matrix]:
    equal_views = round(math.log(thermal[0] * colour[1] / (thermal[1] * colour[0])) / grid.step)
    steps = sorted({middle + step for middle in (0, equal_views) for step in grid.aspect_steps})
    return [
        np.diag([stretch, 1 / stretch, 1]) @ np.vstack([cv2.getRotationMatrix2D((0, 0), turn, 1), [0, 0, 1]])
        for stretch in np.exp(np.array(steps) * grid.step / 2)
        for turn in grid.turns
    ]


def _spectra(pictures: Sequence[Pyramid], to_canvas: Matrix, canvas: Size) -> NDArray[np.complex64]:
    fields = edge_fields(pictures, to_canvas, canvas)
    for field in map(as_channels, fields):
        cv2.dft(field, field)
    # Whitened, or a long edge such as the horizon would outweigh all the detail.
    power = np.fft.ifftshift(
        cv2.blur(np.fft.fftshift((fields.real**2 + fields.imag**2).mean(axis=0)), (3, 3))
    )
    fields *= 1 / np.sqrt(power + power.mean() + 1e-9)
    return fields
