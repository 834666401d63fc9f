import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdet import Frame
from flowdet.detection.tiles import Merge, Tile
from tests.dense import assert_same_boxes


@settings(max_examples=50)
@given(st.integers(1, 400), st.integers(1, 400), st.integers(32, 200), st.floats(0, 0.6))
def test_tiles_are_equal_views_that_cover_the_picture_and_overlap(height, width, size, overlap):
    image = np.zeros((height, width), np.uint8)
    result = Tile(size=size, overlap=overlap).process(Frame(), image=image)
    for tile in result["tiles"]:
        assert tile.shape == (min(size, height), min(size, width))
        tile[:] = 1
    assert image.all()
    for starts in result["places"].T[:2]:
        assert (np.diff(np.unique(starts)) <= size * (1 - overlap)).all()


def seen_by_tiles(objects, whole=False):
    """What a faultless detector would report in each tile, then merged."""
    places = Tile(size=100, overlap=0.2, whole=whole).process(Frame(), image=np.zeros((260, 340)))["places"]
    each = []
    for x1, y1, x2, y2 in places:
        parts = [(np.clip(box, [x1, y1] * 2, [x2, y2] * 2) - [x1, y1] * 2, kind) for box, kind in objects]
        parts = [(box, kind) for box, kind in parts if (box[2:] > box[:2]).all()]
        kinds = np.array([kind for _, kind in parts], int)
        each.append(
            {"box": [box for box, _ in parts], "score": kinds * 0 + 0.5, "class": kinds, "id": list(kinds)}
        )
    return Merge().process(Frame(), detections=each, places=places)["detections"]


@settings(max_examples=60)
@given(st.integers(0, 180), st.integers(0, 120), st.integers(5, 160), st.integers(5, 140), st.booleans())
def test_an_object_gives_one_whole_box_wherever_the_seams_fall(x, y, width, height, whole):
    box = [x, y, x + width, y + height]
    found = seen_by_tiles([(box, 0), (box, 1)], whole)
    assert_same_boxes(found, [{"box": box, "score": 0.5, "class": kind} for kind in (0, 1)])
    assert found["id"] == found["class"].tolist()


def test_neighbours_on_a_seam_stay_apart_and_an_empty_picture_is_empty():
    objects = [([70, 10, 92, 50], 0), ([88, 10, 110, 50], 0), ([82, 30, 86, 36], 0)]
    assert_same_boxes(seen_by_tiles(objects), [{"box": box, "score": 0.5, "class": 0} for box, _ in objects])
    assert seen_by_tiles([])["box"].shape == (0, 4)
