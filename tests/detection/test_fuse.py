import numpy as np
import pytest

from flowdet import Frame
from flowdet.detection.fuse import Fuse
from tests import zoo


def found(*rows):
    return {key: [row[place] for row in rows] for place, key in enumerate(["box", "score", "class", "label"])}


RGB = found(([0, 0, 10, 10], 0.9, 0, "cat"), ([50, 0, 60, 10], 0.4, 0, "cat"))
IR = found(([2, 0, 12, 10], 0.3, 1, "cat"), ([0, 0, 10, 10], 0.8, 0, "dog"))


def fused(rgb=RGB, ir=IR, **options):
    return Fuse(**options).process(Frame(), rgb=rgb, ir=ir)["detections"]


def test_boxes_of_one_label_are_averaged_by_score_and_lone_ones_marked_down():
    result = fused()
    assert result["label"] == ["cat", "dog", "cat"]
    assert np.allclose(result["box"], [[0.5, 0, 10.5, 10], [0, 0, 10, 10], [50, 0, 60, 10]])
    assert result["score"] == pytest.approx([0.6, 0.4, 0.2])


def test_weights_scores_and_thresholds():
    result = fused(weights={"rgb": 1, "ir": 3}, conf=0.2)
    assert result["score"] == pytest.approx([0.6, 0.45])
    assert np.allclose(result["box"][1], [1, 0, 11, 10])
    assert fused(score="max")["score"] == pytest.approx([0.9, 0.8, 0.4])
    assert len(fused(iou=0.7)["box"]) == 4


def test_two_boxes_of_one_detector_stay_two():
    pair = found(([0, 0, 10, 10], 0.9, 0, "cat"), ([1, 0, 11, 10], 0.8, 0, "cat"))
    assert len(fused(pair, found())["box"]) == 2


def test_a_skipped_camera_leaves_the_others_boxes_as_they_are():
    assert fused(ir=None)["score"] == pytest.approx([0.9, 0.4])
    assert fused(found(), found())["box"].shape == (0, 4)
    assert Fuse().process(Frame(), rgb=None, ir=None) is None


def test_class_numbers_are_the_same_whichever_detector_saw_the_object(tmp_path):
    models = [
        str(zoo.detector(tmp_path / f"{names[0]}.onnx", names=names))
        for names in (["cat", "ant"], ["dog", "cat"])
    ]
    result = fused(rgb=found(), models=models)
    assert dict(zip(result["label"], result["class"].tolist(), strict=True)) == {"cat": 0, "dog": 2}
