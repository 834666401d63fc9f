import numpy as np
import pytest

from flowdet.media.synthetic.scenes import NAMES, scene


def test_a_scene_depends_only_on_its_index_and_seed():
    first = scene(3, seed=5)
    others = scene(5, seed=5), scene(3, seed=6)
    again = scene(3, seed=5)
    for field in ("rgb", "ir", "boxes", "classes"):
        assert np.array_equal(getattr(first, field), getattr(again, field))
    assert not any(np.array_equal(first.ir, other.ir) for other in others)


@pytest.mark.parametrize("size", [(640, 480), (1280, 720), (333, 517), (64, 48)])
def test_boxes_lie_inside_a_picture_of_any_size(size):
    for index in range(6):
        drawn = scene(index, size=size)
        assert drawn.rgb.shape == (size[1], size[0], 3)
        assert drawn.ir.shape == (size[1], size[0])
        assert len(drawn.boxes) == len(drawn.classes) > 0
        assert (drawn.boxes >= 0).all() and (drawn.boxes[:, 2:] <= size).all()
        assert (drawn.boxes[:, :2] < drawn.boxes[:, 2:]).all()


def test_nights_are_dark_and_named_so():
    day, night = scene(0), scene(1)
    assert (day.name[-1], night.name[-1]) == ("D", "N")
    assert night.rgb.mean() < day.rgb.mean() / 2


def test_boxes_hug_the_warm_shapes():
    seen = set()
    for index in range(1, 20, 2):
        drawn = scene(index)
        for (left, top, right, bottom), kind in zip(drawn.boxes.astype(int), drawn.classes, strict=True):
            rows, columns = np.nonzero(drawn.ir[top:bottom, left:right] > 95)
            assert max(columns.min(), rows.min()) <= 3
            assert max(right - left - columns.max(), bottom - top - rows.max()) <= 4
            seen.add(NAMES[kind])
    assert seen == set(NAMES)
