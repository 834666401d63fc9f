"""From pairs to a homography: the search's best guesses are refined, and one must clearly beat the rest."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from flowdet.errors import FlowdetError
from flowdet.media.alignment.edges import Matrix, Pyramid, Size, in_pixels, moved
from flowdet.media.alignment.search import Grid, search
from flowdet.media.alignment.tiles import TileMatches, shared_view

FINEST_SIDE = 480  # of the pyramids that `estimate` takes
_LEAST_CONFIDENCE = 0.5
LEAST_COVERAGE = 0.2
_CHANCE_MARGIN = 3  # unrelated pairs seldom reach more
_COARSE_SIDES = (120, 120, 160)
_FINE_SIDES = (200, 320)
# Perspective also follows the parallax of these scenes, and swings the corners, so it must earn its place.
_PERSPECTIVE_GAIN = 1.1
_GRID = Grid(side=88, step=0.06, turns=(-4, 0, 4), aspect_steps=(-1, 0, 1))
_SEARCHED_PAIRS = 8
_DISTINCT = 0.06  # the `distance` from which two matrices are different answers


class Undetermined(FlowdetError):
    """The pairs do not show how the cameras line up."""


class Pair(NamedTuple):
    colour: Pyramid
    thermal: Pyramid

    @property
    def sizes(self) -> tuple[Size, Size]:
        return self.colour.size, self.thermal.size

    @property
    def blank(self) -> bool:
        return self.colour.blank or self.thermal.blank


class Fit(NamedTuple):
    margin: float
    coverage: float
    matrix: Matrix


class Estimate(NamedTuple):
    homography: Matrix  # from thermal pixels to colour pixels
    confidence: float
    pairs: list[Pair]  # those that it rests on
    objects: int = 0  # that it was refined on


def by_size(pairs: Collection[Pair]) -> list[list[Pair]]:
    """The pairs of each size, the commonest first."""
    sizes = dict.fromkeys(pair.sizes for pair in pairs)
    return sorted(([pair for pair in pairs if pair.sizes == one] for one in sizes), key=len, reverse=True)


def estimate(pairs: Sequence[Pair]) -> Estimate:
    """The pairs all have the same sizes. Raises Undetermined."""
    usable = [pair for pair in pairs if not pair.blank]
    if not usable:
        camera = "thermal" if sum(pair.thermal.blank - pair.colour.blank for pair in pairs) > 0 else "colour"
        raise Undetermined(f"the {camera} pictures are blank or too dark to show edges")
    sizes = usable[0].sizes
    few = usable[:: -(-len(usable) // _SEARCHED_PAIRS)]
    guesses = best_guesses(few, _GRID, count=max(4, 24 // len(few)))
    best, *others = sorted(
        (refined(few, guess, _COARSE_SIDES) for guess in guesses), key=lambda fit: -fit.margin
    )
    rivals = [fit.margin for fit in others if distance(fit.matrix, best.matrix, sizes) > _DISTINCT]

    fits = _ever_finer(usable, best, perspective=False)
    in_perspective = _ever_finer(usable, best, perspective=True)
    if _best_margin(in_perspective) > _PERSPECTIVE_GAIN * _best_margin(fits):
        fits = in_perspective
    margin = _best_margin(fits)
    confidence = 1 - max([_CHANCE_MARGIN, *rivals]) / max(margin, _CHANCE_MARGIN)
    if confidence < _LEAST_CONFIDENCE:
        raise Undetermined(
            f"no alignment fits clearly better than another (confidence {max(0, confidence):.2f}, where"
            f" {_LEAST_CONFIDENCE} is needed). The pictures may be too dark or too plain, of different scenes"
            " or moments, mirrored or on their side, or one view may be over twice as wide as the other"
        )
    # A coarse or blurred camera has nothing to show at the finest side.
    final = next(fit for fit in reversed(fits) if fit.margin >= margin / 2)
    if final.coverage < LEAST_COVERAGE:
        raise Undetermined("the pictures match in one small part only, which leaves the rest unknown")
    return Estimate(in_pixels(final.matrix, *sizes), confidence, usable)


def _ever_finer(pairs: Sequence[Pair], coarse: Fit, *, perspective: bool) -> list[Fit]:
    fits = [coarse]
    for side in _FINE_SIDES:
        fits.append(refined(pairs, fits[-1].matrix, (side, side), perspective=perspective))
    return fits


def _best_margin(fits: Sequence[Fit]) -> float:
    return max(fit.margin for fit in fits)


def best_guesses(pairs: Sequence[Pair], grid: Grid, count: int) -> list[Matrix]:
    """The search's best matrices that differ from each other."""
    guesses: list[Matrix] = []
    colour, thermal = zip(*pairs, strict=True)
    for _, matrix in search(colour, thermal, grid):
        if all(distance(matrix, guess, pairs[0].sizes) > _DISTINCT for guess in guesses):
            guesses.append(matrix)
        if len(guesses) == count:
            break
    return guesses


def refined(pairs: Sequence[Pair], matrix: Matrix, sides: Sequence[int], *, perspective: bool = False) -> Fit:
    """The matrix after a step at each side, with the evidence that the last step found."""
    colour, thermal = zip(*pairs, strict=True)
    for side in sides:
        matches = TileMatches(colour, thermal, matrix, side)
        matrix = matches.fitted(perspective=perspective)
    return Fit(matches.margin, matches.coverage, matrix)


def distance(matrix: Matrix, other: Matrix, sizes: tuple[Size, Size]) -> float:
    """How far apart two matrices put the thermal picture: the mean over the view, as a share of its side."""
    first, last = shared_view(other, *sizes)
    points = np.stack(np.meshgrid(*np.linspace(first, last, 9)[1::2].T), axis=-1).reshape(-1, 2)
    return float(np.linalg.norm(moved(points, matrix @ np.linalg.inv(other)) - points, axis=1).mean())
