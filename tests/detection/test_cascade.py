"""crop, onnx and classify."""

import numpy as np
import pytest

from flowdet import FlowdetError, Frame, OptionError
from flowdet.detection.classify import Classify
from flowdet.detection.crop import Crop
from flowdet.detection.onnx import Onnx
from flowdet.testing import run_node
from tests import zoo

# Red, green and blue thirds, in BGR.
IMAGE = np.repeat(np.array([[[0, 0, 255], [0, 255, 0], [255, 0, 0]]], np.uint8), 30, 1).repeat(40, 0)
BOXES = np.array([[61, 5, 80, 30], [0, 0, 30, 40], [35, 9, 35, 9], [200, 200, 300, 300], [1, 1, 9, 9]], "f4")


@pytest.mark.parametrize(
    "form", [{"batch": 1}, {"batch": 2}, {"batch": "n"}, {"channels_last": True}, {"dtype": "f2"}], ids=str
)
def test_each_box_is_classified_whatever_the_batch_and_with_no_boxes_too(tmp_path, form):
    model = str(zoo.classifier(tmp_path / "c.onnx", **form))
    crop, onnx, classify = Crop(model=model), Onnx(model=model, at_once=3), Classify(names=list("rgb"))
    for count in (0, 5, 1, 0, 5):
        detections = {"box": BOXES[:count]}
        crops = crop.process(Frame(), image=IMAGE, detections=detections)["crops"]
        scores = onnx.process(Frame(), input=crops)["output"]
        assert scores.shape == (count, 3)
        result = classify.process(Frame(), detections=detections, scores=scores)["detections"]
        assert result["kind"] == list("brgbr")[:count]
        assert result["kind_score"] == pytest.approx([1 / (1 + 2 * np.exp(-10))] * count)
        rows = [onnx.process(Frame(), input=one)["output"] for one in crops]
        together = onnx.process_batch([Frame()] * count, input=list(crops)) if count else []
        for listed in (rows, [one["output"] for one in together]):  # as under `map`
            np.testing.assert_equal(listed, list(scores))
            np.testing.assert_equal(classify.process(Frame(), detections, listed)["detections"], result)


def test_crops_are_normalised_and_may_take_in_a_margin():
    node = Crop(size=(2, 4), mean=[0.5], std=[0.5, 0.25, 1])
    crops = node.process(Frame(), image=IMAGE, detections={"box": BOXES[1:2]})["crops"]
    assert (crops.shape, crops[0, :, 0, 0].tolist()) == ((1, 3, 2, 4), [1, -2, -0.5])
    wide = Crop(size=9, margin=1).process(Frame(), image=IMAGE, detections={"box": [[30, 0, 60, 40]]})
    assert wide["crops"][0, :, 0].argmax(axis=0).tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]


def test_a_classifier_of_any_size_must_be_told_one(tmp_path):
    with pytest.raises(OptionError, match="takes any size"):
        Crop(model=str(zoo.classifier(tmp_path / "c.onnx", size="hw"))).preflight()


def test_probabilities_are_not_put_through_a_second_softmax():
    def answer(scores, **options):
        found = Classify(**options).process(Frame(), detections={"box": BOXES[:1]}, scores=np.array([scores]))
        return found["detections"]["kind"][0], found["detections"]["kind_score"][0]

    assert answer([0.25, 0.75]) == (1, 0.75)
    assert answer([0.1, 0.95, 0.8]) == (1, pytest.approx(0.95))
    assert answer([0.25], logits=False) == (0, 0.75)
    assert answer([0.5, 0.5, 0], logits=True) == (0, pytest.approx(0.38365, abs=1e-4))


@pytest.mark.parametrize(
    ("last", "logits", "score"),
    [("Sigmoid", [0.9, 0.2], 0.711), ("Sigmoid", [2.0], 0.881), ("Identity", [0.9, 0.2], 0.668)],
)
def test_a_classifiers_last_operator_tells_logits_from_probabilities(tmp_path, last, logits, score):
    b = zoo.Builder()
    output = b.op(last, b.op("MatMul", "x", np.array([logits])))
    onnx = Onnx(model=str(b.save(tmp_path / "c.onnx", {"x": ["n", 1]}, [output])))
    inputs = {"detections": {"box": BOXES[:1]}, "scores": onnx.process(Frame(), input=[[1.0]])["output"]}
    (found,) = run_node(Classify(), [inputs], facts={"scores": onnx.output_facts("source")["output"]})
    assert found["detections"]["kind_score"] == pytest.approx([score], abs=1e-3)


def test_a_model_with_several_ports_and_no_batch_axis(tmp_path):
    b = zoo.Builder()
    outputs = [b.op("ReduceSum", "a.1", keepdims=0), b.op("Add", "a.1", "b")]
    model = str(b.save(tmp_path / "m.onnx", {"a.1": [3], "b": [3]}, outputs))
    node, values = Onnx(model=model, stacked=False), {"a_1": np.ones(3), "b": np.arange(3.0)}
    assert node.inputs == ("a_1", "b")
    assert [value.tolist() for value in node.process(Frame(), **values).values()] == [3, [1, 2, 3]]
    with pytest.raises(FlowdetError, match="stacked: false"):
        Onnx(model=model).process(Frame(), a_1=np.ones(6), b=np.ones(6))
    with pytest.raises(FlowdetError, match=r'takes any type \[3\] on "b"'):
        node.process(Frame(), a_1=np.ones(3), b=np.ones(4))
