"""Moves an estimate from the scene as a whole onto the people and cars in it.

Cameras that stand apart line up at one distance only. Most edges belong to the background, but a detector
needs its objects lined up. So the edges inside each object's box are matched on their own, which is several
times more exact than comparing the boxes that a detector gives for each camera.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.media.alignment.edges import (
    Matrix,
    Size,
    as_channels,
    edge_fields,
    fitting_canvas,
    in_centred,
    in_pixels,
    moved,
    resizing,
)
from flowdet.media.alignment.estimate import Estimate, Pair, distance
from flowdet.media.alignment.tiles import motion_by_entry

FindObjects = Callable[[NDArray[np.uint8]], NDArray[Any]]
"""From a grey thermal picture to a row of x1, y1, x2, y2 for each object in it."""

# Lengths are in pixels of a canvas, on which the colour picture's longer side is _CANVAS.
_CANVAS = 640
_REACH = 16
_OUTLINE = 2  # around a box, so that the object's outline lies within it
_SHIFTS = np.mgrid[-_REACH : _REACH + 1, -_REACH : _REACH + 1][::-1].reshape(2, -1).T  # rows of x and y
_CLEAR_PEAK = 3.5  # standard deviations, which an object that the colour camera cannot see seldom reaches
_LEAST_OBJECTS = 8
_WINDOWS = (12, 8, 8, 6, 4, 4, 3, 3, 2, 2, 2, 2)  # how far an object looks for its peak, at each step
_STRAY_SHARE = 0.1  # an object with this share of its peaks in the window counts half
_SMALLEST_BOX = 10
_VARIANCE_BY_LENGTH = 4 / 30  # an object 30 pixels wide is taken to be known to 2 pixels across
_EXPECTED_CHANGE = np.tile([0.016, 0.016, 0.014], 2)  # of each entry of an affine matrix
_NEARLY_ALIGNED = 0.015  # as a `distance`
_CLEAR_MOVE = 3  # times the objects' scatter


class _Matches(NamedTuple):
    """A row for each object."""

    centres: NDArray[Any]  # in centred coordinates
    sizes: NDArray[Any]
    peaks: NDArray[Any]  # for each of _SHIFTS, its share of the evidence


def refined_on_objects(found: Estimate, find_objects: FindObjects) -> Estimate:
    """With too few objects that both cameras see, the estimate is returned as it is."""
    sizes = found.pairs[0].sizes
    matrix = in_centred(found.homography, *sizes)
    canvas, to_canvas = fitting_canvas(sizes[0], _CANVAS)
    rows = [row for pair in found.pairs for row in _matched(pair, matrix, to_canvas, canvas, find_objects)]
    if len(rows) < _LEAST_OBJECTS:
        return found
    matches = _Matches(*map(np.array, zip(*rows, strict=True)))
    unit = to_canvas[0, 0]
    refined = _correction(matches, unit) @ matrix

    # Published pairs are aligned already, but each a little differently, and have their labels where they
    # lie. A move that is lost in that scatter gains a detector nothing, and takes it off those labels.
    in_thermal = moved(matches.centres, np.linalg.inv(matrix))
    in_colour = matches.centres + _SHIFTS[matches.peaks.argmax(axis=1)] / unit
    placed, resized = moved(in_thermal, refined), in_centred(None, *sizes)
    scatter = np.median(np.linalg.norm(in_colour - placed, axis=1))
    move = np.median(np.linalg.norm(moved(in_thermal, resized) - placed, axis=1))
    if move < _CLEAR_MOVE * scatter and distance(refined, resized, sizes) < _NEARLY_ALIGNED:
        return found._replace(homography=resizing(sizes[1], sizes[0]), objects=len(rows))
    return found._replace(homography=in_pixels(refined, *sizes), objects=len(rows))


def _matched(
    pair: Pair, matrix: Matrix, to_canvas: Matrix, canvas: Size, find_objects: FindObjects
) -> Iterator[tuple[NDArray[Any], ...]]:
    """A row of `_Matches` for each object of the thermal picture that shows in the colour one too."""
    placed = to_canvas @ matrix
    boxes = find_objects(pair.thermal.drawn(placed, canvas).astype(np.uint8))
    (thermal,) = as_channels(edge_fields([pair.thermal], placed, canvas))
    (colour,) = as_channels(edge_fields([pair.colour], to_canvas, canvas))
    colour = cv2.copyMakeBorder(colour, _REACH, _REACH, _REACH, _REACH, cv2.BORDER_CONSTANT)
    for box in boxes:
        corners = np.rint([box[:2] - _OUTLINE, box[2:] + _OUTLINE]).clip(0, canvas).astype(int)
        (left, top), (right, bottom) = corners
        surroundings = colour[top : bottom + 2 * _REACH, left : right + 2 * _REACH]
        correlation = cv2.matchTemplate(surroundings, thermal[top:bottom, left:right], cv2.TM_CCORR).ravel()
        if correlation.max() > _CLEAR_PEAK * correlation.std() > 0:
            peaks = np.maximum(correlation / correlation.max(), 0) ** 4
            (centre,) = moved(corners.mean(axis=0)[None], np.linalg.inv(to_canvas))
            yield centre, corners[1] - corners[0], peaks / peaks.sum()


def _correction(matches: _Matches, unit: float) -> Matrix:
    """The affine matrix that puts the most objects on their peaks, by least squares in narrowing windows.

    Small objects count for more, as a few pixels take them off themselves. Whatever the objects leave open,
    as when all stand in one row, stays as the scene had it.
    """
    motion = motion_by_entry(matches.centres)[..., :6] * unit
    precision = 1 / (_VARIANCE_BY_LENGTH * np.maximum(matches.sizes, _SMALLEST_BOX))
    change = np.zeros(6)
    for window in _WINDOWS:
        offsets = _SHIFTS - (motion @ change)[:, None]
        seen = matches.peaks * np.exp(-np.square(offsets).sum(axis=2) / (2 * window**2))
        share = seen.sum(axis=1, keepdims=True) + 1e-12
        wanted, weights = seen @ _SHIFTS / share, precision * share / (share + _STRAY_SHARE)
        stiffness = np.einsum("oa,oai,oaj->ij", weights, motion, motion) + np.diag(_EXPECTED_CHANGE**-2)
        change = np.linalg.solve(stiffness, np.einsum("oa,oai,oa->i", weights, motion, wanted))
    return np.eye(3) + np.pad(change, (0, 3)).reshape(3, 3)
