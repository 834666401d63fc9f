"""Rockchip's compiler and simulator, in the interpreter that run.sh has made for them."""

import json
import os

import pytest

from tests.support import cli, read_lines, read_report
from tools.npus.scores import map50

PYTHON = os.environ["FLOWDET_TEST_RKNN_PYTHON"]
ON_RKNN = ["npu.backend=rknn", f"npu.python={PYTHON}"]


def export(model, folder, *options):
    result = cli("model", "export", model, "--target", "rknn", "--python", PYTHON, "-o", folder, *options)
    assert "\x1b" not in result.stderr and "%|" not in result.stderr  # the toolkit's colours and bars
    (compiled,) = folder.glob("*.rknn")
    assert compiled.read_bytes().startswith(b"RKNN")
    return compiled


def pictures(street, split, ports):
    return [part for port in ports for part in (f"--{port}", street / port / split)]


@pytest.mark.parametrize(
    ("model", "ports", "points"),
    [
        ("dod-t", ("rgb", "ir"), 1),
        ("models/yolov5n.onnx", ("rgb",), 2),
        ("detectors/yolov8n_int8.onnx", ("rgb",), 2),
    ],
)
def test_int8_loses_little_through_the_simulator(data, tmp_path, model, ports, points):
    street, is_outside = data / "street", "/" in model
    settings = ["names=coco"] if is_outside else ["size=480,640"]
    options = ["--chip", "rk3588", *pictures(street, "train", ports), *settings]
    compiled = export(data / model if is_outside else model, tmp_path / "a folder", *options)
    scored = [*pictures(street, "val", ports), "--labels", street / "data.yaml", "npu.replicas=1"]
    result = cli("model", "compare", compiled, *ON_RKNN, *scored, "--json")
    scores = {row["stage"]: row["map50"] for row in json.loads(result.stdout)["stages"]}
    print(scores)
    assert (
        scores["exported"] - points / 100 < scores["device"] == pytest.approx(scores["whole graph"], abs=1e-3)
    )


def test_a_model_with_a_mean_and_bgr_pixels_is_evaluated_in_float16(data, tmp_path):
    street, original = data / "street", data / "detectors/nanodet_m_320.onnx"
    options = [
        "--chip",
        "rk3566",
        "--precision",
        "float16",
        "names=coco",
        *pictures(street, "train", ["rgb"]),
    ]
    compiled = export(original, tmp_path / "export", *options, "--frames", 1)
    graph = ["single", f"source={street / 'rgb/val'}", "--frames", 20]
    in_float = map50(street, tmp_path / "float", *graph, f"model={original}", "names=coco")
    on_device = map50(street, tmp_path / "device", *graph, f"model={compiled}", *ON_RKNN)
    assert in_float > 0.1 and on_device == pytest.approx(in_float, abs=0.01)


def test_a_model_that_was_not_exported_runs_in_the_simulator(tmp_path):
    cli("run", "dod", *ON_RKNN, "npu.replicas=2", "size=256", "--frames", 4, "--out", tmp_path / "out")
    assert "runs in float16" in " ".join(read_report(tmp_path / "out")["notes"])
    assert any(row["detections"] for row in read_lines(tmp_path / "out/detections.jsonl"))
