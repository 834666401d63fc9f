import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdet.detection.suppression import suppress
from tests import dense

TWINS = np.array([[0, 0, 10, 10], [0, 0, 10, 9]], float)
SCORES = np.array([0.9, 0.8])


def test_overlapping_boxes_of_two_classes_both_survive():
    assert suppress(TWINS, SCORES, np.array([0, 1]), iou=0.45).tolist() == [0, 1]
    assert suppress(TWINS, SCORES, np.array([1, 1]), iou=0.45).tolist() == [0]
    assert suppress(TWINS, SCORES, None, iou=0.45).tolist() == [0]


def test_a_box_goes_only_when_iou_is_strictly_above():
    half = np.array([[0, 0, 10, 10], [0, 0, 10, 5]], float)
    assert suppress(half, SCORES, None, iou=0.5).tolist() == [0, 1]
    assert suppress(half, SCORES, None, iou=0.4999).tolist() == [0]


def test_only_the_best_candidates_are_considered():
    boxes = np.arange(50)[:, None] * 10 + np.array([0, 0, 5, 5.0])
    assert suppress(boxes, np.arange(50) / 50, None, iou=0.5, max_candidates=3).tolist() == [49, 48, 47]


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(0, 300), st.floats(0, 1), st.integers(1, 200), st.booleans())
def test_it_equals_nested_loops_ties_and_empty_boxes_included(seed, count, iou, max_boxes, agnostic):
    random = np.random.default_rng(seed)
    corners = random.integers(0, 30, (count, 2))
    boxes = np.hstack([corners, corners + random.integers(0, 15, (count, 2))]).astype(float)
    scores, classes = random.integers(1, 9, count) / 10, random.integers(0, 3, count)
    found = list(zip(boxes.tolist(), scores.tolist(), classes.tolist(), strict=True))
    kept = suppress(boxes, scores, None if agnostic else classes, iou=iou, max_boxes=max_boxes)
    assert [found[row] for row in kept] == dense.nms(found, iou, max_boxes, agnostic)
