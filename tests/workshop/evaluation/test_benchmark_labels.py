"""The labels of KITTI, VisDrone and MOTChallenge."""

import pytest

from flowdet import FlowdetError
from flowdet.media.labels import ImageLabels, LabelledBox, load_labels
from tests.workshop.evaluation.exports import KITTI, MOT, VISDRONE
from tests.workshop.evaluation.test_labels import loaded

BOX, OTHER, REGION = (10, 20, 40, 60), (50, 20, 80, 60), (0, 70, 90, 99)


def as_tracks(text, frame):
    comma = "," if "," in text else " "
    return "".join(f"{frame}{comma}{track}{comma}{line}\n" for track, line in enumerate(text.splitlines()))


def test_kitti_ignores_its_dont_care_regions_and_vans_taken_for_cars(tmp_path):
    files = {"label_2/000007.txt": KITTI, "label_2/000006.txt": "", "calib/000007.txt": "P0: 7.2e+02 0 0"}
    labels = loaded(tmp_path / "objects", files)
    objects = [LabelledBox("Car", BOX), LabelledBox("Van", OTHER), LabelledBox("Car", OTHER, crowd=True)]
    expected = ImageLabels(objects, ignored=[REGION])
    assert (labels.kind, labels.images[labels.find("image_2/000007")]) == ("KITTI", expected)

    tracks = loaded(tmp_path / "tracks", {"0003.txt": as_tracks(KITTI, 1), "0004.txt": as_tracks(KITTI, 0)})
    keys = tracks.find_all(["0003/000000", "0003/000001"])
    assert keys["0003/000000"] is None and tracks.images[keys["0003/000001"]] == expected


@pytest.mark.parametrize(
    ("files", "frame"),
    [({"0001_d_2.txt": VISDRONE}, "0001_d_2"), ({"uav_v.txt": as_tracks(VISDRONE, 1)}, "uav_v/0000001")],
)
def test_visdrone_ignores_its_regions_and_others(tmp_path, files, frame):
    labels = loaded(tmp_path, files)
    objects = [LabelledBox("car", BOX), LabelledBox("people", OTHER, crowd=True)]
    assert labels.kind == "VisDrone"
    assert labels.images[labels.find_all([frame])[frame]] == ImageLabels(objects, ignored=[REGION, OTHER])


def test_mot_counts_pixels_from_1_and_ignores_what_only_looks_like_a_pedestrian(tmp_path):
    files = {"a/gt/gt.txt": MOT, "a/det/det.txt": "1,-1,5,5,9,9,0.5", "b/gt/gt.txt": "1,1,1,1,5,5"}
    labels = loaded(tmp_path, files)
    assert {key: image.objects for key, image in labels.images.items()} == {
        "a/000001": [LabelledBox("person", BOX), LabelledBox("person", OTHER, crowd=True)],
        "a/000002": [LabelledBox("person", BOX, crowd=True)],
        "b/000001": [LabelledBox("person", (0, 0, 5, 5))],
    }
    frames = ["a/img1/000001", "b/img1/000001", "b/img1/000002", "c/img1/000001"]
    assert list(labels.find_all(frames).values()) == ["a/000001", "b/000001", None, None]
    one = load_labels(tmp_path / "a/gt/gt.txt")
    assert list(one.find_all(frames).values()) == ["a/000001", None, None, None]


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"yard.txt": "1,5,11.000,21.000,30.000,40.000,0.900000,-1,-1,-1"}, "person"),
        ({"gt.txt": "1, 5, 11, 21, 30, 40, 1, 4, 7.5, 0"}, "person"),
        ({"gt.txt": "1,5,11,21,30,40,1,2,1.0", "labels.txt": "hen\nfox"}, "fox"),
        ({"a/gt/gt.txt": "1,5,11,21,30,40,1,1,1.0", "classes.txt": "hen\nfox"}, "person"),
    ],
)
def test_mot_as_other_tools_write_it(tmp_path, files, name):
    (image,) = loaded(tmp_path, files).images.values()
    assert image.objects == [LabelledBox(name, BOX)]


@pytest.mark.parametrize(
    "frames",
    [
        {"000001": 1, "000002": 2},
        {"00000002": 2},
        {"img0": 1, "img1": 2},
        {"frame_000001": 1, "frame_000002": 2},
        {"clip_000000": 1, "clip_000002": 3},
        {"clip_000002": 3},
    ],
)
def test_pictures_and_videos_find_their_frame_of_a_sequence(tmp_path, frames):
    labels = loaded(tmp_path, {"a/gt.txt": "".join(f"{n},1,11,21,30,40,1,1,1\n" for n in (1, 2, 3))})
    assert labels.find_all(frames) == {name: f"a/{number:06d}" for name, number in frames.items()}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": KITTI + "Car 0 0 0 1 2 3 4"}, "a.txt:4: a KITTI label has 15 to 16 fields, but .* 8"),
        ({"a.txt": VISDRONE + "1,2,3,4,1,12,0,0"}, "a.txt:5: VisDrone's categories are 0 to 11"),
        ({"gt.txt": MOT + "-1,1,1,1,5,5,1,1,1"}, "gt.txt:5: the line should start with a frame's number"),
        ({"gt.txt": MOT, "labels.txt": "hen"}, "gt.txt:2: there is no class 7"),
        ({"x/a/gt/gt.txt": MOT, "y/a/gt/gt.txt": MOT}, 'both label "a"'),
        ({"a.txt": "0 10 20 40 20 40 60 10 60"}, "look like pixels"),
    ],
)
def test_wrong_lines_say_where(tmp_path, files, message):
    with pytest.raises(FlowdetError, match=message):
        loaded(tmp_path, files)
