import json
import xml.etree.ElementTree as ET

import cv2
import pytest
from typer.testing import CliRunner

from flowdet.cli.main import app
from flowdet.model.detector import open_detector
from tests import zoo
from tests.dense import Dense
from tests.support import cli, need


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """A two-input model, pairs, and labels that are its own surest boxes."""
    root = tmp_path_factory.mktemp("study")
    plain = Dense(zoo.detector(root / "m.onnx", "v5", channels=(3, 3), names=zoo.NAMES), "v5")
    for folder in ("rgb", "ir", "labels"):
        (root / folder).mkdir()
    (root / "labels/classes.txt").write_text("cat\ndog\n")
    for number in range(6):
        rgb, ir = zoo.picture(number, 96, 128), zoo.picture(9 + number, 96, 128, grey=True)
        cv2.imwrite(root / f"rgb/{number}.png", rgb)
        cv2.imwrite(root / f"ir/{number}.png", ir)
        lines = []
        for one in plain(rgb, ir, conf=0.3, iou=0.6, multi_label=True):
            x1, y1, x2, y2 = one["box"] / [128, 96, 128, 96]
            lines.append(f"{one['class']} {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}\n")
        (root / f"labels/{number}.txt").write_text("".join(lines))
    return root


def model_command(*arguments, cwd):
    """In this process, which saves a second each time. The tests of refusals start the real one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(cwd)
        result = CliRunner().invoke(app, ["model", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def compared(place, *more, model="m.onnx"):
    report = json.loads(
        model_command("compare", model, "--rgb", "rgb", "--ir", "ir", "--json", *more, cwd=place).stdout
    )
    return {row["stage"]: row for row in report["stages"]}, report["first_loss"]


def test_inspect_says_what_was_recognised(place):
    text = model_command("inspect", "m.onnx", cwd=place).stdout
    for fact in (
        "yolov5",
        "128x96, fixed",
        "2: cat, dog",
        "10x13 16x30 33x23",
        "flowdet run dod model=m.onnx",
    ):
        assert fact in text
    assert json.loads(cli("model", "inspect", "dod-n", "--json").stdout)["names"] == [
        "person",
        "bicycle",
        "car",
    ]


def test_prepare_stores_what_the_user_states_and_never_overwrites_its_input(tmp_path):
    zoo.detector(tmp_path / "m.onnx", "yolox-decoded")
    assert "family=" in cli("model", "prepare", "m.onnx", "-o", "p.onnx", cwd=tmp_path, status=2).stderr
    arguments = ("model", "prepare", "m.onnx", "family=yolox-decoded", "names=a,b", "-o")
    assert "Verified" in cli(*arguments, "new/p.onnx", cwd=tmp_path).stdout
    facts = open_detector(tmp_path / "new/p.onnx").facts
    assert (facts.family, facts.names) == ("yolox-decoded", ("a", "b"))
    assert "the model itself" in cli(*arguments, "m.onnx", "--overwrite", cwd=tmp_path, status=2).stderr


def test_quantize_writes_the_model_its_table_and_its_chart_and_skips_a_bad_picture(place, tmp_path):
    for port in ("rgb", "ir"):
        (tmp_path / f"{port}.txt").write_text(f"{place}/{port}/0.png\n{tmp_path}/{port}_bad.png\n")
        (tmp_path / f"{port}_bad.png").write_bytes(b"no picture")
    arguments = ("--rgb", "rgb.txt", "--ir", "ir.txt", "--precision", "mixed", "-o", "q.onnx")
    result = model_command("quantize", place / "m.onnx", *arguments, cwd=tmp_path)
    assert "Finding ranges" in result.stderr
    assert result.stderr.count("is left out") == 1
    assert "simulates 16-bit layers" in result.stdout
    layers = json.loads((tmp_path / "q.layers.json").read_text())["layers"]
    assert all(layer["layer"] in result.stdout for layer in layers)
    assert len(ET.parse(tmp_path / "q.layers.svg").findall(".//{*}rect/{*}title")) == 3 * len(layers)
    assert open_detector(tmp_path / "q.onnx").facts.precision == "mixed"
    (tmp_path / "q.onnx").unlink()
    refusal = cli("model", "quantize", place / "m.onnx", *arguments, cwd=tmp_path, status=2).stderr
    assert "q.layers.json is there already" in refusal


def test_quantize_calibrates_on_what_the_graphs_own_nodes_make(place, tmp_path):
    (tmp_path / "dark.py").write_text("def dark(image):\n    return image // 8\n")
    (tmp_path / "g.yaml").write_text(
        "extends: single\nnodes:\n  dark: {type: 'dark.py:dark', inputs: {image: read}}\n"
        "  pre: {inputs: {image: dark}}\n"
    )
    zoo.detector(tmp_path / "m.onnx")
    for name, more in (("plain", ()), ("dark", ("--graph", "g.yaml"))):
        model_command("quantize", "m.onnx", "--rgb", place / "rgb", "-o", f"{name}.onnx", *more, cwd=tmp_path)
    plain, dark = (
        open_detector(tmp_path / f"{name}.onnx").facts.decoder.scales[0] for name in ("plain", "dark")
    )
    assert dark < 0.7 * plain


def test_quantize_asks_for_both_cameras(place):
    assert (
        "--ir"
        in cli("model", "quantize", "m.onnx", "--rgb", "rgb", "-o", "q.onnx", cwd=place, status=2).stderr
    )


def test_compare_finds_nothing_wrong_with_a_sound_graph(place):
    stages, first = compared(place, "--labels", "labels", "--quantized", "none")
    assert list(stages) == ["exported", "prepared", "DetPost", "whole graph"]
    assert first is None
    assert all(row["map50"] > 0.99 for row in stages.values())
    assert stages["prepared"]["cosine"] == pytest.approx(1)


@pytest.mark.parametrize("labels", [("--labels", "labels"), ()])
def test_compare_names_the_stage_with_the_cross_class_nms_fault(place, labels):
    stages, first = compared(place, "nms.agnostic=true", "--tolerance", 5, *labels)
    assert first == "whole graph"
    assert stages["DetPost"]["boxes"] == 1
    if labels:
        assert stages["whole graph"]["map50"] < stages["DetPost"]["map50"] - 0.05


def test_compare_gives_the_boards_nms_a_stage_that_the_whole_graph_then_agrees_with(place):
    stages, _ = compared(place, "nms.fpga=true", "--labels", "labels", "--quantized", "none")
    assert list(stages)[-3:] == ["DetPost", "PL NMS", "whole graph"]
    assert 0.85 < stages["PL NMS"]["boxes"] < stages["whole graph"]["boxes"] == 1
    assert stages["whole graph"]["map"] == pytest.approx(stages["PL NMS"]["map"], abs=1e-3)


def test_compare_names_a_bad_quantisation(place, tmp_path):
    pairs, bad = ("--rgb", "rgb", "--ir", "ir"), tmp_path / "bad.onnx"
    model_command(
        "quantize",
        "m.onnx",
        *pairs,
        "--calibration",
        "percentile",
        "--percentile",
        80,
        "-o",
        bad,
        cwd=place,
    )
    text = model_command(
        "compare", "m.onnx", *pairs, "--labels", "labels", "--quantized", bad, cwd=place
    ).stdout
    assert 'The first stage that loses accuracy is "quantised": mAP50 falls by' in text
    assert "So does" not in text


def test_compare_starts_at_pytorch_when_there_is_a_checkpoint(place, tmp_path):
    need("torch")
    pairs = ("--rgb", "rgb", "--ir", "ir", "--labels", "labels")
    model_command(
        "train", *pairs, "--steps", 1, "--batch", 2, "--crop", 64, "--out", tmp_path / "t", cwd=place
    )
    more = ("size=128", "--checkpoint", tmp_path / "t/checkpoint.pt", "--quantized", "none", "--frames", 1)
    stages, _ = compared(place, *more, model=tmp_path / "t/model.onnx")
    assert list(stages)[:2] == ["PyTorch", "exported"]
    assert 0 <= stages["exported"]["largest"] < 1e-3


def test_ops_times_each_operator_that_runs(place):
    adapted = json.loads(model_command("ops", "m.onnx", "--json", "--runs", 2, cwd=place).stdout)["operators"]
    times = [one["ms"] for one in adapted]
    assert times == sorted(times, reverse=True)
    assert sum("Conv" in one["kind"] for one in adapted) == 9
    assert "CumSum" not in {one["kind"] for one in adapted}
    assert "CumSum" in model_command("ops", "m.onnx", "--as-exported", cwd=place).stdout
