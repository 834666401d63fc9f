import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from flowdet import FlowdetError
from flowdet.media.labels import ImageLabels, LabelledBox, Labels, load_labels
from flowdet.workshop.evaluation.matching import match_classes
from flowdet.workshop.evaluation.scoring import score

BOX = (10, 10, 30, 50)


def frame(name, *labels, size=100):
    rows = [{"box": list(BOX), "score": 0.9, "label": label} for label in labels]
    return {"name": name, "width": size, "height": size, "detections": rows}


def truth(kind="VOC", **images):
    images = {key: ImageLabels([LabelledBox(name, BOX) for name in names]) for key, names in images.items()}
    return Labels(kind, images, lists_every_image=kind == "COCO")


@pytest.fixture
def noisy(data):
    """M3FD's labels, and detections made from them with noise."""
    path = data / "layouts/M3FD/instances.json"
    document, rng = json.loads(path.read_text()), np.random.default_rng(0)
    names = {category["id"]: category["name"] for category in document["categories"]}
    frames = {
        i["id"]: {**frame(i["file_name"][:-4]), "width": 1024, "height": 768} for i in document["images"]
    }
    results = []
    for one in document["annotations"] * 2:
        x, y, width, height = one["bbox"] + rng.normal(0, 0.1, 4) * (one["bbox"][2:] * 2)
        results.append({**one, "bbox": [x, y, width, height], "score": rng.random()})
        row = {
            "box": [x, y, x + width, y + height],
            "score": results[-1]["score"],
            "label": names[one["category_id"]],
        }
        frames[one["image_id"]]["detections"].append(row)
    return path, list(frames.values()), results


def test_the_figures_are_those_of_pycocotools_with_its_defaults(noisy):
    path, frames, results = noisy
    coco = COCO(path)
    reference = COCOeval(coco, coco.loadRes(results), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    scores = score(frames, load_labels(path))
    assert 0.1 < scores.map < scores.map50 < 0.95
    assert (scores.map, scores.map50) == pytest.approx(reference.stats[:2], abs=1e-12)


def test_a_resample_equals_scoring_those_frames(noisy):
    labels, frames = load_labels(noisy[0]), noisy[1]
    scores, picks = score(frames, labels), [0, 0, 3, 5, 5, 5]
    assert scores.map50_of(picks) == pytest.approx(
        score([frames[i] for i in picks], labels, labels.classes).map50
    )
    low, high = scores.interval(draws=30)
    assert low < scores.map50 < high
    assert scores.interval(scores, draws=5) == (0, 0)


def test_classes_match_by_name_and_the_rest_are_reported():
    labels, frames = truth(a=["Car", "People", "Lamp"]), [frame("a", "car", "person")]
    names = ["person", "car", "kite"]
    assert list(score(frames, labels, names).classes) == ["car"]
    scores = score(frames, labels, names, {"people": "person"})
    assert (list(scores.classes), scores.map50) == (["person", "car"], pytest.approx(1))
    assert (scores.unmatched["classes_only_in_labels"], scores.unmatched["classes_only_in_model"]) == (
        ["Lamp"],
        ["kite"],
    )


def test_a_class_that_the_model_has_but_never_finds_scores_zero():
    assert score([frame("a", "car")], truth(a=["car", "bus"]), ["car", "bus"]).map50 == pytest.approx(0.5)


def test_a_mapping_can_merge_the_models_classes():
    scores = score([frame("a", "truck")], truth(a=["car"]), ["car", "truck"], {"truck": "car"})
    assert scores.map50 == pytest.approx(1)


def grid(count):
    return [(n % 30 * 3, n // 30 * 3, n % 30 * 3 + 2, n // 30 * 3 + 2) for n in range(count)]


def found_in_order(boxes, **size):
    rows = [{"box": box, "score": 1 - n / 1000, "label": "car"} for n, box in enumerate(boxes)]
    return [{**frame("a"), **size, "detections": rows}]


def cars(boxes, **more):
    return Labels("COCO", {"a": ImageLabels([LabelledBox("car", box) for box in boxes], **more)})


def test_only_a_crowded_frame_lifts_the_limit_of_100_boxes():
    assert score(found_in_order(grid(101)), cars(grid(101))).map == pytest.approx(1)
    assert score(found_in_order(grid(101)), cars(grid(101)[100:])).map == 0


def test_any_number_of_boxes_in_an_ignored_region_cost_nothing():
    labels = cars([(10, 50, 30, 90)], ignored=[(0, 0, 100, 20)])
    scores = score(found_in_order([*grid(150), (10, 50, 30, 90)]), labels)
    assert (scores.map, scores.classes["car"]["labels"]) == (pytest.approx(1), 1)


def test_labels_that_a_mapping_makes_equal_are_one_object():
    assert score([frame("a", "car")], truth(a=["car", "taxi"]), [], {"taxi": "car"}).map == pytest.approx(1)


@pytest.mark.parametrize(
    ("box", "stated", "swapped"),
    [
        (BOX, {"size": (60, 100)}, True),
        ((20, 20, 60, 100), {"size": (120, 200)}, True),
        ((10, 20, 30, 100), {"size": (100, 120)}, False),
        ((6, 50 / 3, 18, 250 / 3), {"size": (60, 100), "from_shares": True}, False),
    ],
)
def test_a_stated_size_with_its_sides_swapped_does_not_stretch_the_boxes(box, stated, swapped):
    scores = score(found_in_order([BOX], height=60), cars([box], **stated))
    assert (scores.map, bool(scores.unmatched["frames_with_sides_swapped"])) == (pytest.approx(1), swapped)


def test_a_failed_frame_counts_as_missed():
    scores = score([frame("a", "car"), {"name": "b", "detections": None}], truth(a=["car"], b=["car"]))
    assert scores.map50 == pytest.approx(51 / 101) and scores.unmatched["frames_without_results"] == ["b"]


@pytest.mark.parametrize(("kind", "expected"), [("VOC", 0.5), ("COCO", 1)])
def test_a_frame_without_labels_is_empty_unless_the_format_lists_every_image(kind, expected):
    scores = score([frame("bare", "car"), frame("a", "car")], truth(kind, a=["car"], unseen=["car"]))
    assert scores.map50 == pytest.approx(expected)
    assert (scores.unmatched["frames_without_labels"], scores.unmatched["labels_without_frames"]) == (
        ["bare"],
        ["unseen"],
    )


def test_yolo_labels_scale_to_the_frame_and_bare_numbers_follow_the_model():
    labels = Labels(
        "YOLO", {"a": ImageLabels([LabelledBox("1", (0.05, 0.05, 0.15, 0.25))], (1, 1))}, numbered=True
    )
    columns = {"box": np.float32([BOX]), "score": [0.5], "class": [1]}
    scores = score([{**frame("a", size=200), "detections": columns}], labels, ["person", "car"])
    assert scores.classes["car"]["ap"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("frames", "mapping", "message"),
    [
        ([frame("a", "person")], {}, r"Did you mean --map People=person\?"),
        ([frame("a", "lamp")], {}, "Match them with --map"),
        ([frame("z", "People")], {}, "No frame has labels"),
        ([frame("a", "person")], {"Peple": "person"}, 'Did you mean "People"'),
        ([frame("x/a", "People"), frame("y/a")], {}, "both match"),
    ],
)
def test_what_cannot_be_scored_is_an_error_not_a_zero(frames, mapping, message):
    with pytest.raises(FlowdetError, match=message):
        score(frames, truth(a=["People"]), mapping=mapping)


def test_a_class_is_one_however_its_letters_are_stored():
    labels = Labels("labelme", {}, ["pi\u00e9ton", "pie\u0301ton", "\uff43\uff41\uff52", "CAR\0"])
    assert list(match_classes(labels, ["car", "pi\u00e9ton"], {}).of_label.values()) == [1, 1, 0, 0]
