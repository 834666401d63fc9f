import json

import pytest

from flowdet import FlowdetError
from flowdet.media.labels import ImageLabels, Labels
from flowdet.media.labels.coco import ids_of
from tests.media.pictures import listening
from tests.workshop.evaluation.exports import (
    CAR,
    RECTANGLE,
    cvat_images,
    cvat_video,
    labelme,
    studio_min_task,
    studio_task,
)
from tests.workshop.evaluation.test_labels import COCO, loaded


def cars(labels, frame="a"):
    image = labels.images[labels.find(frame)]
    assert image.size == (200, 100) and all(one.name == "car" for one in image.objects)
    return [tuple(round(value, 6) for value in one.box) for one in image.objects]


@pytest.mark.parametrize(
    ("shape", "box"),
    [
        ('box xtl="10" ytl="20" xbr="50" ybr="30"', (10, 20, 50, 30)),
        ('box xtl="10" ytl="20" xbr="50" ybr="30" rotation="90"', (25, 5, 35, 45)),
        ('polygon points="10,25;50,20;30.5,30"', (10, 20, 50, 30)),
        ('ellipse cx="30" cy="25" rx="20" ry="5" rotation="90"', (25, 5, 35, 45)),
        ('mask rle="1, 2" left="10" top="20" width="40" height="10"', (10, 20, 50, 30)),
    ],
)
def test_cvat_s_shapes(tmp_path, shape, box):
    text = cvat_images(f'<{shape} label="car"/><polyline label="car" points="1,2;3,4"/>')
    with listening() as heard:
        labels = loaded(tmp_path, {"annotations.xml": text})
    assert (labels.kind, labels.classes, cars(labels)) == ("CVAT", ["bus", "car"], [box])
    assert "polyline (1)" in heard.text


@pytest.mark.parametrize("clip", ["clip", "day/clip", "frame"])
def test_cvat_s_tracks_label_a_clip_or_its_extracted_frames(tmp_path, clip):
    labels = loaded(tmp_path, {"a.xml": cvat_video([(0, 10, 0), (2, 30, 0), (3, 30, 1)])})
    lefts = [[box[0] for box in cars(labels, f"{clip}_{n:06d}")] for n in range(5)]
    assert lefts == [[10], [20], [30], [], []]
    assert labels.find(f"{clip}_000005") is None and labels.find("other_000000") is None


def test_cvat_s_frames_that_were_stepped_over_are_not_taken_for_empty(tmp_path):
    meta = "<size>2</size><start_frame>10</start_frame><frame_filter>step=5</frame_filter>"
    labels = loaded(tmp_path, {"a.xml": cvat_video([(10, 1, 0), (15, 2, 0)], meta, source="")})
    assert [n for n in range(30) if labels.find(f"any_{n:06d}")] == [10, 15] and labels.lists_every_image


def test_cvat_s_images_of_a_video_label_that_clip(tmp_path):
    labels = loaded(tmp_path, {"a.xml": cvat_images("", "frame_000007", "<source>yard_rgb.mp4</source>")})
    assert cars(labels, "yard_000007") == []


@pytest.mark.parametrize(
    ("shapes", "boxes"),
    [
        ([("rectangle", [[50, 30], [x, 20]]) for x in (10, 11)], [(10, 20, 50, 30), (11, 20, 50, 30)]),
        ([("circle", [[20, 20], [23, 24]]), ("point", [[1, 1]])], [(15, 15, 25, 25)]),
        (
            [("polygon", [[10, 20], [15, 30], [12, 22]]), (None, [[40, 20], [50, 25], [45, 22]])],
            [(10, 20, 50, 30)],
        ),
        ([], []),
    ],
)
def test_labelme_s_shapes(tmp_path, shapes, boxes):
    files = {"a.json": labelme(*shapes), "b.json": labelme(), "settings.json": "{}", "notes.txt": "to do"}
    with listening() as heard:
        labels = loaded(tmp_path, files)
    assert (labels.kind, cars(labels)) == ("labelme", boxes)
    assert "settings.json" in heard.text and "notes.txt" in heard.text


@pytest.mark.parametrize("task", [studio_task, studio_min_task])
@pytest.mark.parametrize(
    ("values", "box"),
    [
        ([CAR], (20, 20, 60, 30)),
        ([CAR | {"rotation": 90}], (10, 20, 20, 60)),
        ([RECTANGLE, RECTANGLE | {"labels": ["car"]}, RECTANGLE | {"choices": ["red"]}], (20, 20, 60, 30)),
        ([{"points": [[10, 20], [30, 25], [15, 30]], "polygonlabels": ["car"]}], (20, 20, 60, 30)),
        ([{"x": 20, "y": 25, "radiusX": 10, "radiusY": 5, "ellipselabels": ["car"]}], (20, 20, 60, 30)),
        ([CAR, {"x": 1, "y": 1, "width": 0.3, "keypointlabels": ["car"]}], (20, 20, 60, 30)),
    ],
)
def test_label_studio_s_regions(tmp_path, task, values, box):
    labels = loaded(tmp_path, {"export.json": json.dumps([task(*values)])})
    assert (labels.kind, cars(labels)) == ("Label Studio", [box])


@pytest.mark.parametrize(
    ("image", "frame"),
    [
        ("/data/upload/3/12345678-my_yard_1.png", "day/my yard (1)"),
        ("/data/local-files/?d=set/day/my%20yard.png", "day/my yard"),
        ("s3://bucket/a.JPG?signature=x.y", "a"),
    ],
)
def test_label_studio_s_ways_to_name_an_image(tmp_path, image, frame):
    assert cars(loaded(tmp_path, {"export.json": json.dumps([studio_task(CAR, image=image)])}), frame)


def test_label_studio_s_skipped_tasks_and_predictions_are_no_labels(tmp_path):
    result = studio_task(CAR)["annotations"][0]
    tasks = [
        studio_task(image="a.png", annotations=[{"result": []}, result | {"ground_truth": True}]),
        studio_task(image="b.png", annotations=[{"result": [], "was_cancelled": True}], predictions=[result]),
    ]
    labels = loaded(tmp_path, {"export.json": json.dumps(tasks)})
    assert cars(labels) and labels.find("b") is None and labels.lists_every_image


def test_an_upload_s_prefix_is_dropped_but_a_date_is_not():
    def labels(*keys):
        return Labels("YOLO", {key: ImageLabels() for key in keys})

    uploads = labels("5c1e9a07-a", "12345678__b", "0a1b2c3d-c", "ffffffff-c")
    assert [uploads.find(name) for name in ("a", "b", "5c1e9a07-a")] == [
        "5c1e9a07-a",
        "12345678__b",
        "5c1e9a07-a",
    ]
    with pytest.raises(FlowdetError, match="could have any of"):
        uploads.find("c")
    assert labels("20240305-a").find("a") is None


def test_a_dji_shot_finds_the_labels_of_its_thermal_picture():
    keys = ["DJI_20230101120001_0001_T", "DJI_20230101130000_0001_T"]
    assert Labels("YOLO", {key: ImageLabels() for key in keys}).find("DJI_20230101120000_0001") == keys[0]


def test_coco_without_annotations_still_gives_ids(tmp_path):
    document = json.loads(COCO)
    del document["annotations"]
    with pytest.raises(FlowdetError, match='has no "annotations"'):
        loaded(tmp_path, {"info.json": json.dumps(document)})
    image_id, categories = ids_of(str(tmp_path / "info.json"))
    assert (image_id("a"), categories) == ("x", {"car": 2, "person": 1})


@pytest.mark.parametrize(
    "shape",
    [
        {"bbox": [], "segmentation": [[25, 5, 35, 9, 30, 45]]},
        {"bbox": [10, 20, 40, 10], "attributes": {"rotation": 90}},
    ],
)
def test_coco_s_polygons_and_rotated_boxes(tmp_path, shape):
    document = json.loads(COCO) | {"annotations": [{"image_id": 0, "category_id": 2, **shape}]}
    (found,) = loaded(tmp_path, {"a.json": json.dumps(document)}).images["b.jpg"].objects
    assert found.box == pytest.approx((25, 5, 35, 45))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xml", cvat_images('<box label="car" xtl="1"/>'), "a.png, ytl: None should be a number"),
        ("a.xml", cvat_video([(9, 1, 0)]), "frame 9 is not among"),
        ("a.xml", cvat_video([], "<size>900000000</size>"), "the most is"),
        ("a.xml", cvat_video([], "</task><task>"), "Export each task alone"),
        ("a.json", labelme(("polygon", [1, 2])), r"shapes\[0\]: the points should be pairs"),
        ("a.json", [studio_task(annotations=[{}, {}])], "task 1 has 2 annotations"),
        ("a.json", [studio_min_task(CAR)] * 2, "labelled twice"),
        ("a.json", [studio_task(data={"video": "a.mp4"})], "has no image"),
        ("a.json", [studio_task(data={"left": "a.png", "right": "b.png"})], "images left and right"),
        ("a.json", [{"image_id": 1, "bbox": [1, 2, 3, 4], "score": 1}], "no COCO annotation file"),
    ],
)
def test_a_wrong_or_ambiguous_export_says_where(tmp_path, name, content, message):
    with pytest.raises(FlowdetError, match=message):
        loaded(tmp_path, {name: content if isinstance(content, str) else json.dumps(content)})
