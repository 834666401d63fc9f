import cv2
import numpy as np
import pytest

from flowdet.media.alignment.edges import Pyramid
from flowdet.media.alignment.estimate import FINEST_SIDE, Estimate, Pair
from flowdet.media.alignment.objects import refined_on_objects
from tests.rigs import SIZE, as_taken, pixels_off, rig_matrix

BOXES = np.array([[x, y, x + 40, y + 80] for x in range(60, 600, 120) for y in (60, 200, 340)])


def texture(seed):
    noise = np.random.default_rng(seed).integers(0, 256, (60, 80), np.uint8)
    return cv2.resize(noise, SIZE, interpolation=cv2.INTER_CUBIC)


def picture(shifts=(0, 0)):
    """The objects before one background, moved by one shift or by a shift each."""
    whole, objects = texture(0), texture(1)
    for (left, top, right, bottom), (x, y) in zip(
        BOXES, np.broadcast_to(shifts, (len(BOXES), 2)), strict=True
    ):
        whole[top + y : bottom + y, left + x : right + x] = objects[top:bottom, left:right]
    return whole


def refined(colour, matrix, boxes=BOXES):
    """The thermal camera sees the objects unmoved, through `matrix`."""
    pair = Pair(Pyramid(colour, FINEST_SIDE), Pyramid(as_taken(255 - picture(), matrix), FINEST_SIDE))
    return refined_on_objects(Estimate(matrix, 1, [pair]), lambda _: boxes)


def shifted(x, y):
    return rig_matrix(1, 0, (x, y))


def test_near_objects_are_lined_up_in_place_of_the_background_and_strays_do_not_pull():
    background = rig_matrix(1.1, 2, (10, -5))
    found = refined(picture([(11, -3)] * 12 + [(-9, 8)] * 3), background)
    assert pixels_off(found.homography, shifted(11, -3) @ background) < 1 and found.objects == len(BOXES)


@pytest.mark.parametrize(
    ("colour", "boxes"),
    [(picture((9, 0)), BOXES[:0]), (picture((9, 0)), BOXES[:3]), (texture(2), BOXES), (0 * picture(), BOXES)],
    ids=["none", "few", "unseen in colour", "dark"],
)
def test_without_enough_objects_the_estimate_stays(colour, boxes):
    found = refined(colour, rig_matrix(), boxes=boxes)
    assert (found.homography == rig_matrix()).all() and found.objects == 0


def test_a_small_move_is_made_only_if_it_stands_out_from_the_objects_scatter():
    scattered = picture([(2, 0), (-2, 0), (0, 2), (0, -2), (0, 0)] * 3)
    assert pixels_off(refined(picture(), shifted(3, 0)).homography, shifted(3, 0)) < 0.5
    assert (refined(scattered, shifted(3, 0)).homography == np.eye(3)).all()
    assert pixels_off(refined(scattered, shifted(12, 0)).homography, shifted(12, 0)) < 1.5
