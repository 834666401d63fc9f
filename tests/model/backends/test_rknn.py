"""The rknn backend against a mock of the board's runtime. `make test-npu` runs the vendor's own toolkit."""

import json
import sys

import cv2
import numpy as np
import pytest

import flowdet
from flowdet import FlowdetError, Frame
from flowdet.cli.model.export import export
from flowdet.cli.model.inspect import inspect
from flowdet.cli.model.ops import ops
from flowdet.cli.model.prepare import prepare
from flowdet.cli.model.quantize import quantize
from flowdet.detection.imgmake import ImgMake
from flowdet.detection.npu import Npu
from flowdet.detection.onnx import Onnx
from flowdet.graph.load import load_plan
from flowdet.model.backends import rknn
from flowdet.model.detector import open_detector
from flowdet.workshop.exporting.rknn import float_model
from flowdet.workshop.graph_inputs import stated_detector
from tests import zoo
from tests.model.backends.mock_board import mock_board
from tests.support import cli, read_lines


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for module in ("rknnlite", "rknnlite.api"):
        sys.modules.pop(module, None)


def test_three_replicas_take_a_core_each_and_give_the_float_models_boxes(here):
    mock_board(here, "192,256")
    board = ["model=m.rknn", "npu.backend=rknn", "npu.replicas=3", f"npu.python={sys.executable}"]
    report = flowdet.run("dod", settings=[*board, "draw=false"], frames=4, out="board")
    flowdet.run("dod", settings=["model=m.onnx", "draw=false"], frames=4, out="cpu", executor="inline")
    assert sorted(read_lines("masks.jsonl")) == [1, 2, 4] and report["devices"]["npu"]["slots"] == 3
    found, expected = (
        [box["box"] for row in read_lines(f"{run}/detections.jsonl") for box in row["detections"]]
        for run in ("board", "cpu")
    )
    assert found and np.allclose(found, expected, atol=0.1)


@pytest.mark.parametrize(
    ("chip", "core", "mask"),
    [("rk3576", "{replica}", 2), ("rk3588", 2, 4), ("rk3588", "auto", 0), ("rk3566", 0, 0)],
)
def test_the_fourth_replicas_core(here, chip, core, mask):
    node = Npu(model=str(mock_board(here, 64, chip)), backend="rknn", settings={"core": core})
    node.replica = 3
    node.setup()
    node.close()
    assert read_lines("masks.jsonl") == [mask]


def test_compare_has_the_device_in_place_of_its_own_quantising(here):
    mock_board(here, 64)
    for port in ("rgb", "ir"):
        cv2.imwrite(f"{port}.png", zoo.picture(0, 64, 64))
    result = cli("model", "compare", "m.rknn", "npu.backend=rknn", "rgb=rgb.png", "ir=ir.png", "--json")
    stages = [row["stage"] for row in json.loads(result.stdout)["stages"]]
    assert stages == ["exported", "prepared", "device", "DetPost", "whole graph"]


def test_what_a_board_cannot_run_is_refused_with_the_remedy(here):
    mock_board(here, 64, is_for_another_chip=True)

    def refusal(*settings):
        with pytest.raises(FlowdetError) as caught:
            load_plan("dod", ["model=m.rknn", *settings])
        return str(caught.value)

    assert "Add npu.backend=rknn" in refusal()
    assert 'no core "3"' in refusal("backend=rknn", "npu.settings.core=3")
    assert "m.rknn is for the rk3588" in refusal("backend=rknn", "npu.settings.chip=rk3566")
    with pytest.raises(FlowdetError, match="Export it for this board's chip"):
        Npu(model="m.rknn", backend="rknn").setup()
    assert "only the file that `flowdet model export" in refusal("backend=rknn", "model=dod-t")
    assert "no providers" in refusal("backend=rknn", "npu.provider=cuda")
    assert 'no core "1.0"' in refusal("backend=rknn", "npu.settings.core=1.0")
    (here / "m.rknn").write_text("cut short")
    assert "m.rknn has changed since it was exported" in refusal("backend=rknn")
    (here / "m.rknn.json").write_text('{"chip": "rk1", "precision": "int8"}')
    assert 'm.rknn.json names the unknown chip "rk1"' in refusal("backend=rknn")
    (here / "m.rknn.json").write_text('{"version": 2}')
    assert "not a recipe of version 1" in refusal("backend=rknn")
    (here / "m.onnx").unlink()
    assert "Copy the whole folder" in refusal("backend=rknn")


def test_the_simulator_needs_the_calibration_pictures_and_a_board_does_not(here, monkeypatch):
    mock_board(here, 64)
    (here / "calibration.txt").write_text("calibration/0000_rgb.png calibration/0000_ir.png\n")
    load_plan("dod", ["model=m.rknn", "backend=rknn"])
    monkeypatch.setattr(rknn, "_has", lambda package: package != "rknnlite")
    with pytest.raises(FlowdetError, match=r"0000_rgb\.png is missing"):
        load_plan("dod", ["model=m.rknn", "backend=rknn"])


def test_a_cluster_is_sent_the_whole_export_and_a_resume_notices_another(here):
    mock_board(here, 64)
    (here / "calibration").mkdir()
    for name in ("calibration.txt", "calibration/0000.png"):
        (here / name).touch()
    nodes = load_plan("dod", ["model=m.rknn", "backend=rknn"]).nodes
    assert [file.name for file in nodes["pre_rgb"].traits.extra_files] == ["m.onnx"]
    sent = {file.name for file in nodes["npu"].traits.extra_files}
    assert sent == {"m.onnx", "m.rknn", "m.rknn.json", "calibration.txt", "0000.png"}

    before = Npu(model="m.onnx", backend="rknn").traits.identity
    (here / "m.rknn").write_text("calibrated anew")
    (here / "m.rknn.json").write_text('{"chip": "rk3588", "precision": "int8"}')
    assert Npu(model="m.onnx", backend="rknn").traits.identity != before


def test_the_float_model_never_stands_in_for_the_compiled_one(here, capsys):
    mock_board(here, 64)
    for refuse in (
        lambda: ops("m.rknn"),
        lambda: prepare("m.rknn", here / "out.onnx"),
        lambda: quantize("m.rknn", output=here / "out.onnx"),
        Onnx(model="m.rknn").preflight,
    ):
        with pytest.raises(FlowdetError, match=r"give an ONNX model, such as m\.onnx"):
            refuse()
    inspect("m.rknn")
    told = capsys.readouterr().out
    assert "int8 for the rk3588" in told and "model=m.rknn npu.backend=rknn" in told


def test_an_export_needs_the_toolkit_and_a_free_folder_before_any_work(here, monkeypatch):
    mock_board(here, 64)
    with pytest.raises(FlowdetError, match=r"^Rockchip's toolkit is missing"):
        export("dod-t", "rknn", here, chip="rk3588")
    monkeypatch.setattr(rknn, "_has", lambda package: True)
    (here / "dod-t.rknn").touch()
    with pytest.raises(FlowdetError, match=r"dod-t\.rknn is there already"):
        export("dod-t", "rknn", here, chip="rk3588")


@pytest.mark.parametrize(
    ("form", "reason"),
    [({"channels": (3, 1)}, "an input of 1 channel"), ({"batch": 2}, "2 pictures")],
)
def test_a_model_that_does_not_fit_is_told_why(tmp_path, form, reason):
    with pytest.raises(FlowdetError, match=reason):
        Npu(model=str(zoo.detector(tmp_path / "m.onnx", **form)), backend="rknn").preflight()


@pytest.mark.parametrize(
    ("board", "remedy"), [([], "pip install rknn-toolkit2"), (["rockchip,rk3588"], "rknn-toolkit-lite2")]
)
def test_a_missing_package_is_refused_with_the_command(monkeypatch, board, remedy):
    monkeypatch.setattr(rknn, "board_names", lambda: board)
    with pytest.raises(FlowdetError, match=remedy):
        load_plan("dod", ["npu.backend=rknn"])


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ([], "--chip rk3588"),
        (["--chip", "rk3858"], 'Did you mean "rk3588"'),
        (["--chip", "RK3588", "--python", "absent"], "there is no program absent"),
        (["--chip", "rk3588", "--threshold", "0.1"], "--threshold is for --target icraft"),
    ],
)
def test_the_export_refuses_before_any_work(tmp_path, options, remedy):
    result = cli(
        "model", "export", "dod-t", "--target", "rknn", "-o", "out", *options, status=2, cwd=tmp_path
    )
    assert remedy in result.stderr and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model", "family", "pixels"),
    [("models/yolov5n", "yolov5-raw", 0.1), ("detectors/yolov8n_int8", "yolov8-raw", 6)],
)
def test_an_outside_yolo_is_exported_in_float_without_its_tail(data, tmp_path, model, family, pixels):
    original, exported = data / f"{model}.onnx", tmp_path / "m.onnx"
    exported.write_bytes(
        float_model(stated_detector(str(original), ["names=coco"]), "int8").SerializeToString()
    )
    facts = open_detector(exported).facts
    assert (facts.family, facts.precision, facts.names[2]) == (family, "float32", "car")
    picture = cv2.imread(str(data / "street/rgb/val/msrs_01535D.jpg"))
    before, after = (zoo.through_nodes(file, picture, conf=0.3)["box"] for file in (original, exported))
    assert np.abs(after - before[0]).max(axis=1).min() < pixels


def test_a_model_in_qdq_form_is_exported_in_float(tmp_path):
    exported = tmp_path / "m.onnx"
    exported.write_bytes(
        float_model(stated_detector("dod-t-int8", ["size=64,96"]), "int8").SerializeToString()
    )
    assert open_detector(exported).facts.precision == "float32"
    pair = {"rgb": zoo.picture(0, 64, 96), "ir": zoo.picture(1, 64, 96)}
    tensors = {port: ImgMake().process(Frame(), image=one)["tensor"] for port, one in pair.items()}
    heads = (Npu(model=model).process(Frame(), **tensors)["heads"] for model in (str(exported), "dod-t"))
    for ours, theirs in zip(*heads, strict=True):
        assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.999
