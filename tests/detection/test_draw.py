import itertools

import cv2
import numpy as np
import pytest

from flowdet import Frame
from flowdet.detection.draw import Draw
from tests.media.pictures import detections

RGB, IR = np.zeros((100, 120, 3), np.uint8), np.full((50, 60), 90, np.uint8)


def drawn(run, frames, boxes=None, **options):
    node = Draw(**options)
    node.out_dir = run
    return [node.process(frame, boxes or detections(1), rgb=RGB, ir=IR)["picture"] for frame in frames]


def test_the_box_is_on_both_halves_and_the_inputs_are_untouched(tmp_path):
    (picture,) = drawn(tmp_path, [Frame("read", 3, "a")])
    assert picture.shape == (100, 240, 3)
    assert picture[35, 30].tolist() == picture[35, 150].tolist() != [0, 0, 0]
    assert (picture[35, 20].tolist(), picture[35, 140].tolist()) == ([0] * 3, [90] * 3)
    assert not RGB.any()
    saved = cv2.imread(str(tmp_path / "pictures/read.000003.a.jpg"))
    assert np.abs(saved.astype(int) - picture).mean() < 3


def test_boxes_follow_a_scaled_picture(tmp_path):
    (picture,) = drawn(tmp_path, [Frame()], max_height=50)
    assert picture.shape == (50, 120, 3) and picture[18, 15].any() and not picture[18, 10].any()


def test_boxes_follow_a_picture_that_was_decoded_smaller():
    picture = Draw(save="none").process(Frame(), detections(1), {"width": 240}, image=RGB)["picture"]
    assert picture[18, 15].any() and not picture[35, 30].any()


def test_every_frame_has_its_own_file_inside_the_folder(tmp_path):
    drawn(tmp_path / "run", [Frame(source, index, "../../a") for source in ("l", "r") for index in (0, 1)])
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(files) == 4 and {path.parent for path in files} == {tmp_path / "run/pictures"}


@pytest.mark.parametrize("letter", ["a", "門"])
def test_long_names_that_differ_only_at_the_end_share_no_file(tmp_path, letter):
    long = letter * (99 // len(letter.encode()))
    for node_name in (f"{long}1", f"{long}2"):
        node = Draw()
        node.out_dir, node.node_name = tmp_path, node_name
        for source, name in itertools.product((f"{long}1", f"{long}2"), (f"{long * 3}1", f"{long * 3}2")):
            node.process(Frame(source, 0, name), detections(1), rgb=RGB)
    assert len(list((tmp_path / "pictures").iterdir())) == 8


def test_video_does_not_fill_the_disk_with_stills_unless_asked(tmp_path):
    frames = [Frame("read", index, "a", index / 30) for index in range(3)]
    drawn(tmp_path, frames)
    drawn(tmp_path, frames, save="all", folder="all")
    assert [path.name for path in (tmp_path / "pictures").iterdir()] == ["read.latest.jpg"]
    assert len(list((tmp_path / "all").iterdir())) == 3


def test_odd_detections_are_drawn(tmp_path):
    odd = {"box": [[-1e12, np.nan, np.inf, 50]], "label": ["行人\n" * 99]}
    assert drawn(tmp_path, [Frame()], odd)[0][50, 60].any()
    assert not drawn(tmp_path, [Frame()], detections(0))[0][:, :120].any()


def test_only_visible_keypoints_are_drawn(tmp_path):
    points = np.array([[[70, 80, 0.9], [100, 80, 0.1], [np.nan, 1e30, 1]]], np.float32)
    (picture,) = drawn(tmp_path, [Frame()], detections(1, keypoints=points))
    assert picture[80, 70].any() and not picture[80, 100].any()


def test_a_track_has_its_own_colour_and_trail_and_a_zone_shows_only_on_its_source():
    boxes = {"box": [[10, 30, 30, 50], [60, 30, 80, 50]], "class": [0, 0], "track": [1, 2]}
    trails = np.array([[1, 20, 90], [2, 110, 50], [1, 20, 50], [2, 70, 50]])
    node = Draw(save="none", zones={"gate": {"line": [0, 0.95, 1, 0.95], "sources": ["north"]}})
    north, south = (
        node.process(Frame(source), boxes, trails=trails, rgb=RGB, ir=IR)["picture"]
        for source in ("north", "south")
    )
    for left in (0, 120):
        first, second = north[40, left + 10].tolist(), north[40, left + 60].tolist()
        assert north[70, left + 20].tolist() == first != second == north[50, left + 100].tolist()
        assert north[95, left + 90].tolist() == [255] * 3 != south[95, left + 90].tolist()
    own = node.process(Frame("south"), boxes, zones={"door": {"line": [0.9, 0, 0.9, 1]}}, rgb=RGB)["picture"]
    assert own[70, 108].tolist() == [255] * 3


def test_a_caption_has_the_id_unless_that_is_minus_one():
    def caption_width(**more):
        picture = Draw(save="none").process(Frame(), detections(1, **more), image=RGB)["picture"]
        return picture[18].any(axis=1).sum()

    assert caption_width() == caption_width(track=[-1]) < caption_width(track=[3])


@pytest.mark.parametrize("dtype", [np.uint16, np.float64, np.int64])
def test_a_deep_picture_is_stretched_and_a_large_one_is_averaged(dtype):
    stripes = np.tile(np.array([7000, 9000], dtype), (400, 200))
    whole, small = (
        Draw(save="none", max_height=height).process(Frame(), detections(0), ir=stripes)["picture"]
        for height in (400, 80)
    )
    assert whole[0, :2].tolist() == [[0] * 3, [255] * 3] and set(np.unique(small)) <= {127, 128}
