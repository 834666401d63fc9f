"""A backend says what input it takes, and its settings can differ by replica."""

import numpy as np
import pytest

import flowdet
from flowdet import FlowdetError, Frame
from flowdet.detection.imgmake import ImgMake
from flowdet.detection.npu import Npu
from flowdet.detection.onnx import Onnx
from flowdet.graph.load import load_plan
from flowdet.model import packing
from flowdet.model.backends import LAYOUTS, per_shape
from tests import zoo
from tests.support import read_lines

RECORDING = "tests.model.backends.recording"
SMALL = ["model=dod-t-int8", "size=192", "draw=false"]
BESIDE_THE_NPU = {
    "extends": "dod",
    "nodes": {"keep": {"type": "record", "inputs": {"value": "make_rgb.tensor"}}},
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def given(key):
    return [line[key] for line in read_lines("given.jsonl") if key in line]


def boxes(folder):
    return [box["box"] for row in read_lines(f"{folder}/detections.jsonl") for box in row["detections"]]


@pytest.mark.parametrize("channels", [1, 3, 4, 6])
def test_any_layout_converts_to_any_other(channels):
    stack = np.random.default_rng(0).integers(0, 256, (2, 8, 16, channels), np.uint8)
    for one in LAYOUTS:
        for other in LAYOUTS:
            tensor = packing.converted(packing.laid_out(stack, one), other, channels)
            assert (packing.layout_of(tensor), packing.size_in(tensor)) == (other, (8, 16))
            assert np.array_equal(packing.pixels_in(tensor)[..., :channels], stack)


@pytest.mark.parametrize(
    ("backend", "graph", "dtype", "shape"),
    [
        ("Plain", "dod", "int8", [1, 1, 160, 192, 4]),
        ("Nhwc", "dod", "uint8", [1, 160, 192, 3]),
        ("Nhwc", BESIDE_THE_NPU, "uint8", [1, 160, 192, 3]),
        ("FixedNchw", "dod", "uint8", [1, 3, 160, 192]),
    ],
)
def test_a_backend_gets_what_it_asks_for_and_the_boxes_are_the_same(backend, graph, dtype, shape):
    flowdet.run(
        graph, settings=[*SMALL, f"backend={RECORDING}:{backend}"], frames=2, out="own", executor="inline"
    )
    flowdet.run("dod", settings=SMALL, frames=2, out="usual", executor="inline")
    assert (given("dtype"), given("shape")) == ([dtype] * 2, [shape] * 2)
    assert boxes("own") and np.allclose(boxes("own"), boxes("usual"), atol=3)


def test_for_nhwc_imgmake_passes_the_picture_on_unless_another_node_reads_it():
    def made(graph):
        node = load_plan(graph, [*SMALL, f"backend={RECORDING}:Nhwc"]).nodes["make_rgb"].build()
        return node.process(Frame(), image=picture)["tensor"]

    picture = zoo.picture(0, 32, 64)
    assert np.shares_memory(made("dod"), picture) and made("dod").shape == (1, 32, 64, 3)
    assert np.array_equal(made(BESIDE_THE_NPU), ImgMake().process(Frame(), image=picture)["tensor"])


def test_fixed_shapes_load_a_model_for_each_shape_and_keep_the_latest(monkeypatch):
    monkeypatch.setattr(per_shape, "MOST_SHAPES", 2)
    node = Npu(model="dod-t-rgb", backend=f"{RECORDING}:FixedNchw")
    for width in (32, 64, 32, 96, 32, 64):
        heads = node.process(Frame(), image=packing.pack(zoo.picture(0, 32, width))[None])["heads"]
        assert heads[0].shape == (1, 24, 4, width // 8)
    assert [shape[3] for shape in given("declared")] == [128, 32, 64, 96, 64]  # the first is a trial


def test_fixed_shapes_are_not_compiled_again_for_each_number_of_items(tmp_path):
    backend = f"{RECORDING}:FixedNchw"
    classifier = Onnx(model=str(zoo.classifier(tmp_path / "m.onnx")), backend=backend)
    classifier.setup()
    assert given("declared") == [[1, 3, 16, 16]]
    detector = Npu(model="dod-n-rgb", backend=backend, at_once=4)
    for count in (3, 2):
        assert len(classifier.process(Frame(), input=np.zeros((count, 3, 16, 16), "f4"))["output"]) == count
        tiles = np.zeros((count, 3, 32, 32), np.uint8)
        assert len(detector.process(Frame(), image=tiles)["heads"][0]) == count
    assert [shape[0] for shape in given("declared")] == [1, 1, 1]


def test_a_runtime_that_fails_is_not_blamed_on_the_models_file():
    with pytest.raises(FlowdetError, match=r"no driver\. Check the node's settings"):
        Npu(model="dod-n", backend=f"{RECORDING}:Broken").setup()


def test_a_layout_that_cannot_be_had_is_refused():
    with pytest.raises(FlowdetError, match=r'input_layout "nwhc"\. Did you mean "nhwc"'):
        load_plan("dod", [f"backend={RECORDING}:Misspelt"])
    with pytest.raises(FlowdetError, match="pip install onnxruntime-qnn"):
        load_plan("dod", ["npu.provider=qnn"])


def test_each_replica_has_its_number_in_the_settings():
    own = [
        "npu.settings.device_id={replica}",
        "npu.settings.cache=gpu{replica}",
        f"backend={RECORDING}:Plain",
    ]
    flowdet.run("dod", settings=[*SMALL, *own, "npu.replicas=3"], frames=1, out="out")
    by_number = sorted(given("settings"), key=str)
    assert by_number == [{"device_id": number, "cache": f"gpu{number}"} for number in range(3)]
    # Were they to grow with the load, replicas would ask for devices that are not there.
    assert load_plan("dod", own).nodes["npu"].replicas == 1
    assert load_plan("dod", [*own, "devices.npu.slots=4"]).nodes["npu"].replicas == 4
