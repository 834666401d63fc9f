"""onnxruntime's plug-in providers: Qualcomm's HTP simulator. OpenVINO's is only listed."""

import json

import numpy as np
import onnxruntime_qnn
import pytest
from onnx import TensorProto

from flowdet import Frame, OptionError
from flowdet.detection.npu import Npu
from flowdet.detection.onnx import Onnx
from flowdet.model.packing import pack
from flowdet.workshop.exporting.rknn import float_model
from flowdet.workshop.graph_inputs import stated_detector
from tests import zoo
from tests.support import cli, read_report
from tools.npus.scores import map50

# What serves other makers' plug-ins, none of which need find a device here.
AS_ANY_PLUG_IN = {
    "backend": "flowdet.model.backends.plug_ins:PlugIn",
    "settings": {"backend_path": onnxruntime_qnn.get_qnn_htp_path(), "offload_graph_io_quantization": 0},
}


def test_doctor_lists_the_plug_ins():
    printed = cli("doctor").stdout
    assert "gives provider=qnn" in printed and "gives provider=openvino" in printed


@pytest.mark.parametrize(
    ("model", "options"), [("dod-t", {}), ("dod-t-int8", {}), ("dod-t-int8", AS_ANY_PLUG_IN)]
)
def test_the_heads_are_the_cpus_for_any_size(model, options):
    node, cpu = Npu(model=model, provider="qnn", **options), Npu(model=model)
    for width in (96, 128, 96):
        pair = {port: pack(zoo.picture(seed, 64, width))[None] for seed, port in enumerate(("rgb", "ir"))}
        for ours, theirs in zip(*(one.process(Frame(), **pair)["heads"] for one in (node, cpu)), strict=True):
            assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.999
    node.close()


def test_a_run_takes_the_int8_model_and_says_that_it_is_simulated(tmp_path):
    cli("run", "dod", "npu.provider=qnn", "size=256", "--frames", 3, "--out", tmp_path / "out")
    report = read_report(tmp_path / "out")
    notes = " ".join(report["notes"])
    assert report["frames"]["done"] == 3 and "Qualcomm's simulator" in notes and "dod-t-int8" in notes


@pytest.mark.parametrize("soc", [0, 30, 35])
def test_a_chip_without_float16_refuses_a_float_model_with_the_remedy(tmp_path, soc):
    """Each has a process of its own, as the library keeps the last chip that it was told of."""
    run = ["run", "dod", "npu.provider=qnn", f"npu.settings.soc_model={soc}", "size=64", "--frames", 1]
    refusal = cli(*run, "model=dod-t", status=1, cwd=tmp_path).stderr
    assert "flowdet model quantize" in refusal
    cli(*run, "model=dod-t-int8", cwd=tmp_path)


def test_no_operator_runs_on_the_cpu_unless_that_is_asked_for(tmp_path):
    builder = zoo.Builder()
    convolved = builder.conv("x", 3, 4)
    unknown_to_the_npu = builder.op("Cast", builder.op("IsInf", convolved), to=TensorProto.FLOAT)
    last = builder.op("Add", builder.op("Sinh", convolved), unknown_to_the_npu)
    model = str(builder.save(tmp_path / "m.onnx", {"x": ["n", 3, 8, 8]}, [last]))
    items = np.random.default_rng(0).random((2, 3, 8, 8), np.float32)
    with pytest.raises(OptionError, match="cpu_fallback=true"):
        Onnx(model=model, provider="qnn").process(Frame(), input=items)
    mixed = Onnx(model=model, provider="qnn", settings={"cpu_fallback": True}).process(Frame(), input=items)
    assert np.allclose(mixed["output"], Onnx(model=model).process(Frame(), input=items)["output"], atol=0.01)


def test_compare_has_a_stage_for_the_device(data):
    pairs = ["--rgb", data / "street/rgb/val", "--ir", data / "street/ir/val", "--frames", 3, "size=320"]
    result = cli(
        "model", "compare", "dod-t", "npu.provider=qnn", "--quantized", "dod-t-int8", *pairs, "--json"
    )
    stages = {row["stage"]: row for row in json.loads(result.stdout)["stages"]}
    assert 0.99 < stages["device"]["cosine"] < 1 and stages["whole graph"]["boxes"] > 0.99


@pytest.mark.parametrize(("model", "points"), [("dod-t", 1), ("models/yolov5n.onnx", 2), ("yolov8n", 2)])
def test_int8_loses_little_through_the_htps_arithmetic(data, tmp_path, model, points):
    street = data / "street"
    if model == "dod-t":
        graph, int8 = ["dod", f"rgb={street / 'rgb/val'}", f"ir={street / 'ir/val'}"], "dod-t-int8"
    else:
        model = float_yolov8(data, tmp_path) if model == "yolov8n" else data / model
        graph, int8 = ["single", f"source={street / 'rgb/val'}", "names=coco"], tmp_path / "int8.onnx"
        cli("model", "quantize", model, "--rgb", street / "rgb/train", "-o", int8)
    in_float = map50(street, tmp_path / "float", *graph, f"model={model}")
    on_device = map50(street, tmp_path / "device", *graph, f"model={int8}", "npu.provider=qnn")
    print(f"{model}: mAP50 {in_float:.4f} in float, and {on_device:.4f} through the simulator")
    assert on_device > in_float - points / 100


def float_yolov8(data, folder):
    """The only trained one at hand is in int8."""
    model = float_model(stated_detector(str(data / "detectors/yolov8n_int8.onnx"), ()), "int8")
    (folder / "yolov8n.onnx").write_bytes(model.SerializeToString())
    return folder / "yolov8n.onnx"
