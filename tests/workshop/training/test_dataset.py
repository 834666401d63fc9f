import json

import cv2
import numpy as np
import pytest

from flowdet.errors import FlowdetError
from flowdet.workshop.training.batches import Batches
from flowdet.workshop.training.dataset import labelled_set
from flowdet.workshop.training.samples import IGNORED
from tests.media.pictures import save
from tests.workshop.evaluation.exports import CAR, studio_task


@pytest.fixture
def folders(tmp_path):
    """Two pairs whose thermal images are half the size, with YOLO labels for the first only."""
    places = [tmp_path / name for name in ("rgb", "ir", "labels")]
    for place in places:
        place.mkdir()
    for name in ("a", "b"):
        cv2.imwrite(places[0] / f"{name}.jpg", np.zeros((100, 200, 3), np.uint8))
        cv2.imwrite(places[1] / f"{name}.png", np.zeros((50, 100), np.uint8))
    (places[2] / "a.txt").write_text("0 0.5 0.5 0.5 0.2\n2 1 0.5 0.5 0.5\n")
    return places


def test_boxes_and_thermal_pixels_are_brought_to_the_rgb_frame(folders, caplog):
    first, second = labelled_set(*folders, ["deer", "fox", "boar"]).samples
    assert first.read().ir.shape == (100, 200)
    assert first.read().labels.round(3).tolist() == [[0, 50, 40, 150, 60], [2, 150, 25, 200, 75]]
    assert len(second.read().labels) == 0
    assert "taken to show no objects: b" in caplog.text


def test_classes_without_names_keep_their_numbers(folders):
    found = labelled_set(*folders)
    assert (found.names, found.samples[0].classes) == (("0", "1", "2"), {0, 2})


def test_names_choose_and_order_the_classes(folders):
    (folders[2] / "classes.txt").write_text("deer\nfox\nboar\n")
    assert labelled_set(*folders, ["Boar", "fox"]).samples[0].read().labels[:, 0].tolist() == [0]
    with pytest.raises(FlowdetError, match='Did you mean "boar"'):
        labelled_set(*folders, ["bear", "fox"])
    with pytest.raises(FlowdetError, match="repeat"):
        labelled_set(*folders, ["fox", "Fox"])


def test_a_coco_crowd_is_ignored_and_an_unlisted_image_left_out(folders, tmp_path):
    box = {"image_id": 1, "category_id": 7, "bbox": [10, 20, 30, 40]}
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 200, "height": 100}],
        "categories": [{"id": 7, "name": "deer"}],
        "annotations": [{"id": 1, **box}, {"id": 2, "iscrowd": 1, **box}],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    (only,) = labelled_set(*folders[:2], tmp_path / "coco.json").samples
    assert only.read().labels.tolist() == [[0, 10, 20, 40, 60], [IGNORED, 10, 20, 40, 60]]


def test_labels_without_a_box_are_refused(folders):
    (folders[2] / "a.txt").write_text("")
    with pytest.raises(FlowdetError, match="has a box"):
        labelled_set(*folders)


def test_a_damaged_image_is_named_and_passed_over_until_none_is_left(folders, caplog):
    samples = labelled_set(*folders).samples
    (folders[1] / "b.png").write_bytes(b"cut")
    assert len(Batches(samples, 3, 128, 0).draw(0, 16, 64).rows[0]) == 16
    assert caplog.text.count("b.png cannot be read") == 1
    (folders[0] / "a.jpg").unlink()
    with pytest.raises(FlowdetError, match="No training pair can be read"):
        Batches(samples, 3, 128, 0).draw(0, 16, 64)


def test_the_street_set_reads_from_its_description(data):
    description = data / "street/data.yaml"
    found = labelled_set(description, description, description)
    assert (len(found.samples), found.names) == (334, ("person", "bicycle", "car"))


def test_pose_labels_and_a_data_yaml_that_names_only_the_colour_folder(folders, tmp_path):
    (folders[2] / "a.txt").write_text("0 0.5 0.5 0.5 0.2 0.4 0.5 0.6 0.55\n")
    (data := tmp_path / "data.yaml").write_text("train: rgb\nnames: [deer]\nkpt_shape: [2, 2]")
    cv2.imwrite(folders[1] / "a.png", np.full((50, 100), 200, np.uint8))
    pair = labelled_set(data, data, data).samples[0].read()
    assert (pair.ir.min(), pair.labels.round(3).tolist()) == (200, [[0, 50, 40, 150, 60]])


def test_a_pair_map_and_a_labelling_tool_s_export(folders, tmp_path):
    (pairs := tmp_path / "pairs.csv").write_text("rgb/a.jpg,ir/b.png")
    (labels := tmp_path / "export.json").write_text(json.dumps([studio_task(CAR)]))
    (sample,) = labelled_set(pairs, pairs, labels).samples
    assert sample.read().labels.round(3).tolist() == [[0, 20, 20, 60, 30]]


def test_a_region_ignored_for_all_classes_is_not_learnt_as_background(tmp_path):
    save(tmp_path / "ir/a.png", np.zeros((100, 120), np.uint8))
    (tmp_path / "a.txt").write_text("10,20,30,40,1,4,0,0\n0,70,90,29,0,0,0,0\n")
    (sample,) = labelled_set(None, tmp_path / "ir", tmp_path / "a.txt", ["car"]).samples
    assert sample.read().labels.tolist() == [[0, 10, 20, 40, 60], [IGNORED, 0, 70, 90, 99]]
