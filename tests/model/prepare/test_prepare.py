import numpy as np
import onnx
import pytest

from flowdet import FlowdetError
from flowdet.model import proto
from flowdet.model.detector import open_detector
from flowdet.model.prepare import surgery
from flowdet.workshop.exporting.preparation import prepare
from tests import zoo
from tests.dense import Dense, assert_same_boxes


def prepared(file, **options):
    result = prepare(open_detector(file), **options)
    onnx.checker.check_model(result.model, full_check=True)
    onnx.save(result.model, out := file.with_name("prepared.onnx"))
    return out, " ".join(result.steps)


@pytest.mark.parametrize(
    ("layout", "channels"), [("v5", (3, 3)), ("nhwc", (3,)), ("v8", (3,)), ("yolox", (3,)), ("v10", (3,))]
)
def test_the_result_takes_packed_input_of_any_size_and_gives_the_same_boxes(tmp_path, layout, channels):
    out, _ = prepared(zoo.detector(tmp_path / "m.onnx", layout, channels=channels, names=zoo.NAMES))
    facts = open_detector(out).facts
    assert (facts.packed, facts.fixed, facts.size, facts.names) == (True, False, (96, 128), ("cat", "dog"))
    assert proto.shape_of(onnx.load(out).graph.input[0]) == (1, 1, None, None, 4)
    pictures = [zoo.picture(n) for n in range(len(channels))]
    twin = zoo.detector(tmp_path / "dynamic.onnx", layout, channels=channels, size=None)
    assert_same_boxes(zoo.through_nodes(out, *pictures, size=224), Dense(twin, layout, 224)(*pictures))


def test_the_detect_tail_goes_and_its_anchors_are_stored(tmp_path):
    anchors = (np.array(zoo.ANCHORS) + 0.5).tolist()
    out, _ = prepared(zoo.detector(tmp_path / "m.onnx", "v5", anchors=anchors), dynamic=False, packed=False)
    model = onnx.load(out)
    assert [proto.shape_of(port) for port in model.graph.output] == [
        (1, 21, 12, 16),
        (1, 21, 6, 8),
        (1, 21, 3, 4),
    ]
    assert proto.metadata(model)["anchors"] == repr(np.reshape(anchors, (3, 6)).tolist())
    assert proto.dtype_of(model.graph.input[0]) == np.float32


def test_a_model_with_its_size_built_in_stays_fixed_and_says_so(tmp_path):
    file = zoo.detector(tmp_path / "m.onnx", "v8")
    model = onnx.load(file)
    model.graph.output[0].name = proto.add_op(
        model, "Reshape", [model.graph.output[0].name, [1, 6, 252]], "out"
    )
    onnx.save(model, file)
    out, steps = prepared(file)
    assert "Kept the fixed size" in steps
    assert open_detector(out).facts.fixed


def test_upsampling_to_a_stated_size_becomes_a_ratio(tmp_path):
    b = zoo.Builder()
    coarse = b.conv("x", 3, 21, 3, 16)
    fine = b.op("Resize", coarse, "", "", [1, 21, 8, 8], mode="nearest")
    out, _ = prepared(
        b.save(tmp_path / "m.onnx", {"x": [1, 3, 64, 64]}, [fine, coarse], {"anchors": [[9] * 6] * 2})
    )
    assert not open_detector(out).facts.fixed


def test_surgery_that_changes_the_outputs_is_caught(tmp_path, monkeypatch):
    def with_a_wrong_zero_point(model, facts, real=surgery.take_packed_input):
        real(model, facts)
        model.graph.initializer[-1].raw_data = b"\0"

    monkeypatch.setattr(surgery, "take_packed_input", with_a_wrong_zero_point)
    with pytest.raises(FlowdetError, match="does not give the original's outputs"):
        prepare(open_detector(zoo.detector(tmp_path / "m.onnx")))
