import csv
import json

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from typer.testing import CliRunner

from flowdet import FlowdetError
from flowdet.cli.main import app
from flowdet.model import proto
from flowdet.workshop.exporting.cut import cut
from flowdet.workshop.exporting.opset import lower
from flowdet.workshop.graph_inputs import stated_detector
from tests import zoo

NETWORK = {"Conv", "Relu", "Sigmoid", "Mul", "Add", "Concat", "MaxPool", "Resize"}


def command(*arguments):
    result = CliRunner().invoke(app, ["model", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def run(model, *inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {port.name: one for port, one in zip(model.graph.input, inputs, strict=True)})


@pytest.fixture
def pairs(tmp_path):
    for folder, grey in (("rgb", False), ("ir", True)):
        (tmp_path / folder).mkdir()
        for number in range(3):
            cv2.imwrite(tmp_path / f"{folder}/{number}.png", zoo.picture(number, 64, 96, grey=grey))
    return ["--rgb", tmp_path / "rgb", "--ir", tmp_path / "ir"]


def test_the_folder_holds_what_its_configuration_names(tmp_path, pairs):
    tomllib, out = pytest.importorskip("tomllib", reason="from Python 3.11"), tmp_path / "out"
    export = ["export", "dod-n", "size=96", "--target", "icraft", *pairs, "-o", out]
    assert "never been checked by the compiler" in command(*export)
    config = tomllib.loads((out / "icraft.toml").read_text())
    assert list(config) == ["parse", "optimize", "quantize", "adapt", "generate"]
    assert config["parse"]["inputs"] == "1,96,96,3;1,96,96,3"
    assert config["generate"]["json"] == "compiled/dod-n_adapted.json"
    operators = tomllib.loads((out / config["adapt"]["custom_config"]).read_text())
    assert [operators["DetPost"][key] for key in ("thr_f", "groups", "anchor_num")] == [0.001, 3, 3]
    assert "ImageMake" in operators

    lines = (out / config["quantize"]["forward_list"]).read_text().splitlines()
    rgb, ir = (cv2.imread(out / config["quantize"]["forward_dir"] / name) for name in lines[2].split(";"))
    assert (
        len(lines) == 3 and (rgb[:64] == zoo.picture(2, 64, 96)[..., ::-1]).all() and (ir[64:] == 114).all()
    )
    feed = [picture.transpose(2, 0, 1)[None] / np.float32(255) for picture in (rgb, ir)]
    ours, theirs = onnx.load(out / config["parse"]["network"]), stated_detector("dod-n", ()).load()
    for head, original in zip(run(ours, *feed), run(theirs, *feed), strict=True):
        np.testing.assert_allclose(head, original, atol=1e-4)

    (out / "icraft.toml").write_text("edited")
    with pytest.raises(FlowdetError, match=r"icraft\.toml is there already"):
        command(*export)
    assert (out / "icraft.toml").read_text() == "edited"


@pytest.mark.parametrize(("name", "size", "cells"), [("dod-t", 90, 3), ("yolov5n.onnx", 640, 20)])
def test_the_cut_model_is_a_plain_network_at_opset_11(request, name, size, cells):
    path = request.getfixturevalue("data") / "models" / name if "." in name else name
    model, similarity = cut(stated_detector(str(path), [f"size={size}"]))
    onnx.checker.check_model(model, full_check=True)
    assert (proto.opset(model), model.ir_version) == (11, 6) and similarity.cosine > 0.99999
    assert {op.op_type for op in model.graph.node} <= NETWORK
    assert [proto.shape_of(port)[2:] for port in model.graph.output] == [(n * cells,) * 2 for n in (4, 2, 1)]


def test_the_mixed_table_has_the_bits_that_quantize_chose(tmp_path, pairs):
    model = zoo.detector(tmp_path / "m.onnx", "v5", channels=(3, 3), names=zoo.NAMES)
    command("quantize", model, *pairs, "--precision", "mixed", "--rule", "board", "-o", tmp_path / "q.onnx")
    layers = tmp_path / "q.layers.json"
    export = ["--target", "icraft", *pairs, "--layers", layers, "-o", tmp_path / "out"]
    with pytest.raises(FlowdetError, match="do not both have the layer"):
        command("export", "dod-n", "size=32", *export)
    with pytest.raises(FlowdetError, match="Icraft quantises for itself"):
        command("export", tmp_path / "q.onnx", *export)
    with pytest.raises(FlowdetError, match="is read as yolov8"):
        command("export", zoo.detector(tmp_path / "v8.onnx", "v8"), *export)
    assert not (tmp_path / "out").exists()
    command("export", model, *export)
    rows = csv.DictReader((tmp_path / "out/mixed_precision.csv").read_text().splitlines())
    chosen = {row["layer"]: f"int{row['bits']}" for row in json.loads(layers.read_text())["layers"]}
    assert {row["layer"]: row["dtype"] for row in rows} == chosen and len(set(chosen.values())) == 2


def small_model(*ops):
    ports = [[proto.port(name, np.float32, (1, size))] for name, size in (("x", 4), ("y", 3))]
    graph = helper.make_graph(ops, "small", *ports, [proto.tensor("sizes", np.array([1, 3]))])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


def test_newer_operators_are_respelt_or_refused_by_name():
    split = helper.make_node("Split", ["x", "sizes"], ["first", "rest"], axis=1)
    model, x = small_model(split, helper.make_node("HardSwish", ["rest"], ["y"])), np.float32([[9, -4, 1, 5]])
    lower(model, 11, "m.onnx")
    np.testing.assert_allclose(run(model, x)[0], [[0, 2 / 3, 5]], atol=1e-6)
    with pytest.raises(FlowdetError, match=r'm\.onnx has a Mish \("y"\)'):
        lower(small_model(split, helper.make_node("Mish", ["rest"], ["y"])), 11, "m.onnx")
