import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdet.detection.decode import Thresholds, finish
from flowdet.detection.detections import Boxes
from flowdet.detection.letterbox import fit


def kept(boxes, kinds=None, **rule):
    """The rows that NMS keeps, of boxes given best first."""
    count = len(boxes)
    kinds = np.zeros(count, int) if kinds is None else kinds
    found = Boxes(np.array(boxes, float).reshape(-1, 4), count - np.arange(count, dtype=float), kinds)
    return (count - finish(found, fit(640, 640), Thresholds(**rule)).score).astype(int).tolist()


@pytest.mark.parametrize(
    ("boxes", "iou", "exact", "fpga"),
    [
        ([[0, 0, 10, 10], [0, 0, 10, 4.9]], 0.45, [0], [0, 1]),  # truncated, not rounded
        ([[-30, 0, 10, 10], [0, 0, 10, 10]], 0.45, [0, 1], [0]),  # clamped at 0
        ([[0, 0, 10, 10], [0, 0, 10, 6]], 0.6, [0, 1], [0]),  # 0.6 becomes 19660/32768, a little less
        ([[0, 0, 10, 10], [0, 0, 10, 5]], 0.5, [0, 1], [0, 1]),  # and a half stays a half
    ],
)
def test_the_fpgas_nms_differs_where_its_numbers_do(boxes, iou, exact, fpga):
    assert (kept(boxes, iou=iou), kept(boxes, iou=iou, fpga=True)) == (exact, fpga)


def test_the_fpga_gets_3000_candidates_and_its_survivors_keep_their_own_corners():
    boxes = [[0, 0, 9, 9]] * 3000 + [[20, 20, 30, 30]]
    assert (kept(boxes), kept(boxes, fpga=True)) == ([0, 3000], [0])
    one = Boxes(np.array([[0.5, 1.25, 7.75, 9.5]]), np.ones(1), np.zeros(1, int))
    assert finish(one, fit(640, 640), Thresholds(fpga=True)).box.tolist() == one.box.tolist()


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(0, 120), st.floats(0, 0.99))
def test_the_fpgas_nms_equals_one_in_integers(seed, count, iou):
    random = np.random.default_rng(seed)
    corners = random.uniform(-8, 30, (count, 2))
    boxes, kinds = (
        np.hstack([corners, corners + random.uniform(0, 15, (count, 2))]),
        random.integers(0, 2, count),
    )
    whole = [(max(int(x1), 0), max(int(y1), 0), int(x2), int(y2)) for x1, y1, x2, y2 in boxes]

    def clash(a, b):
        shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
        union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
        return shared and shared << 15 > int(iou * 32768) * union

    expected = []
    for row in range(count):
        if not any(kinds[row] == kinds[other] and clash(whole[row], whole[other]) for other in expected):
            expected.append(row)
    assert kept(boxes, kinds, iou=iou, fpga=True) == expected
