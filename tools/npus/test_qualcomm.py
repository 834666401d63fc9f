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
from tests import zoo
from tests.support import cli, read_report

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
def test_a_chip_without_float16_refuses_a_float_model_with_the_remedy(soc):
    with pytest.raises(OptionError, match="flowdet model quantize"):
        Npu(model="dod-t", provider="qnn", settings={"soc_model": soc}).setup()
    Npu(model="dod-t-int8", provider="qnn", settings={"soc_model": soc}).setup()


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


def test_dod_t_loses_under_a_point_through_the_htps_arithmetic(data):
    street = data / "street"
    pairs = ["--rgb", street / "rgb/val", "--ir", street / "ir/val", "--labels", street / "data.yaml"]
    result = cli(
        "model", "compare", "dod-t", "npu.provider=qnn", "--quantized", "dod-t-int8", *pairs, "--json"
    )
    map50 = {row["stage"]: row["map50"] for row in json.loads(result.stdout)["stages"]}
    print(map50)
    assert map50["exported"] - 0.01 < map50["device"] == pytest.approx(map50["whole graph"], abs=1e-3)
