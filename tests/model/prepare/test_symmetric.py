"""The model that TensorRT is given, run on the CPU."""

import numpy as np
import onnx
import pytest

from flowdet import FlowdetError, Frame
from flowdet.detection.detpost import DetPost
from flowdet.model import proto
from flowdet.model.backends.onnxruntime import OnnxRuntime
from flowdet.model.detector import open_detector
from flowdet.model.packing import pack
from flowdet.workshop.comparing.samples import PackedSample
from flowdet.workshop.exporting.preparation import prepare
from flowdet.workshop.quantising.quantise import Recipe, quantise
from tests import zoo

PICTURE = pack(zoo.picture(0, 96, 128))[None]


def quantisers(model):
    return [op for op in model.graph.node if op.op_type.endswith("uantizeLinear")]


def for_tensorrt(name):
    """Checks the form that TensorRT asks for, and that the heads are those of the file's own operators."""
    detector = open_detector(name)
    model = onnx.load_from_string(detector.adapted(provider="tensorrt"))
    stored, read_by = proto.constants(model), proto.readers(model)
    for op in quantisers(model):
        zero = proto.array(stored[op.input[2]])
        assert zero.dtype == np.int8 and not zero.any()
    for port in model.graph.input:
        assert [op.op_type for op in read_by[port.name]] == ["DequantizeLinear"]

    inputs, scales = [PICTURE] * len(model.graph.input), detector.facts.decoder.scales
    heads = OnnxRuntime(model.SerializeToString(), optimise=False).run(inputs)
    expected = OnnxRuntime(detector.adapted(provider="cuda"), optimise=False).run(inputs)
    for level, (head, usual) in enumerate(zip(heads, expected, strict=True)):
        assert head.dtype == np.float32 and head.std() > 0
        np.testing.assert_array_equal(head, usual * np.float32(scales[level]) if scales else usual)
    assert DetPost(model=str(name)).process(Frame(), heads=heads)["records"]
    return model


@pytest.mark.parametrize("name", ["dod-n", "dod-n-int8"])
def test_the_bundled_models(name):
    assert len(quantisers(for_tensorrt(name))) == 2


@pytest.mark.parametrize("form", ["float16", "prepared", "mixed"])
def test_other_forms_of_a_model(tmp_path, form):
    file = zoo.detector(tmp_path / "m.onnx", "v5", dtype="f2" if form == "float16" else "f4")
    if form == "prepared":
        onnx.save(prepare(open_detector(file)).model, file)
    elif form == "mixed":
        samples = [PackedSample("0", [PICTURE], None)]
        onnx.save(quantise(open_detector(file), samples, Recipe("mixed", rule="board"))[0], file)
    assert len(quantisers(for_tensorrt(file))) == 1


@pytest.mark.parametrize(("zero", "kept"), [(0, 5), (3, 1)])
def test_a_model_quantised_for_tensorrt_keeps_its_int8(tmp_path, zero, kept):
    model = onnx.load(zoo.detector(tmp_path / "m.onnx"))
    conv = [op for op in model.graph.node if op.op_type == "Conv"][1]
    scales = np.float32(0.05), np.linspace(0.004, 0.008, 8, dtype=np.float32)
    for place, zeros in enumerate([np.int8(zero), np.zeros(8, np.int8)]):
        name, steps = conv.input[place], (scales[place], zeros)
        whole = proto.add_op(model, "QuantizeLinear", [name, *steps], f"{name}/q", axis=0)
        conv.input[place] = proto.add_op(model, "DequantizeLinear", [whole, *steps], f"{name}/dq", axis=0)
    proto.tidy(model)
    onnx.save(model, tmp_path / "m.onnx")
    assert len(quantisers(for_tensorrt(tmp_path / "m.onnx"))) == kept


def test_integer_operators_are_refused_by_name(tmp_path):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    quantize_dynamic(zoo.detector(tmp_path / "m.onnx"), tmp_path / "q.onnx", weight_type=QuantType.QUInt8)
    with pytest.raises(FlowdetError, match=r"ConvInteger.*Give the float model"):
        open_detector(tmp_path / "q.onnx").adapted(provider="tensorrt")
