import numpy as np
import pytest

from flowdet import Frame, OptionError
from flowdet.detection.detpost import DetPost
from flowdet.detection.letterbox import fit
from flowdet.detection.nms import Nms


def rider(**options):
    """A person on a bicycle: two neighbouring cells with nearly the same box."""
    heads = [np.full((1, 3, 8, 640 // stride, 640 // stride), -9, np.float32) for stride in (8, 16, 32)]
    heads[2][0, 0, :, 10, 10] = [0, 0, 0, 0, 9, 3, -9, 0]
    heads[2][0, 0, :, 10, 11] = [-9, 0, 0, 0, 9, -9, 2, -9]
    heads = [head.reshape(1, 24, *head.shape[3:]) for head in heads]
    records = DetPost(model="dod-n").process(Frame(), heads=heads)
    return Nms(model="dod-n", **options).process(Frame(), **records, geometry=fit(960, 1280))["detections"]


def test_overlapping_boxes_of_two_classes_both_survive_in_original_pixels():
    found = rider()
    assert found["label"] == ["person", "bicycle"]
    assert found["class"].tolist() == [0, 1]
    assert found["score"] == pytest.approx([0.9525, 0.8807], abs=1e-3)
    # Centre 336,336 and anchor 116x90 in the network; 80 rows of padding; twice as large in the picture.
    assert found["box"][0].tolist() == [556, 422, 788, 602]


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({"agnostic": True}, ["person"]),
        ({"multi_label": True}, ["person", "bicycle", "car"]),
        ({"classes": ["bicycle"]}, ["bicycle"]),
        ({"classes": [1], "max_boxes": 1}, ["bicycle"]),
        ({"max_boxes": 1}, ["person"]),
        ({"max_candidates": 1}, ["person"]),
        ({"conf": 0.99}, []),
    ],
)
def test_options(options, labels):
    found = rider(**options)
    assert found["label"] == labels
    assert found["box"].shape == (len(labels), 4)


def test_an_unknown_class_is_refused():
    with pytest.raises(OptionError, match='Did you mean "person"'):
        Nms(model="dod-n", classes=["persons"]).preflight()
