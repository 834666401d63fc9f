"""The icraft backend against a mock of the vendor's modules. No board, and no vendor's code, takes part."""

import contextlib
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import flowdet
from flowdet import FlowdetError, OptionError
from flowdet.detection.npu import Npu
from flowdet.workshop.exporting.cut import cut
from flowdet.workshop.graph_inputs import stated_detector
from tests.support import read_lines

BASES = [0x1000C0000, 0x5000]


@pytest.fixture(scope="module")
def exported():
    return cut(stated_detector("dod-n", ["size=96"]))[0].SerializeToString()


@pytest.fixture
def options(tmp_path, monkeypatch, exported, python38):
    monkeypatch.chdir(tmp_path)
    for folder in ("icraft", "compiled"):
        Path(folder).mkdir()
    shutil.copy(Path(__file__).with_name("mock_icraft.py"), "icraft/__init__.py")
    for module in ("xir", "xrt", "host_backend", "buyibackend"):
        Path(f"icraft/{module}.py").write_text("from icraft import *")
    Path("m.onnx").write_bytes(exported)
    Path("compiled/m_BY.json").write_text(json.dumps([[1, 96, 96, 3]] * 2))
    Path("compiled/m_BY.raw").touch()
    return {"model": "m.onnx", "backend": "icraft", "python": python38, "settings": {"imagemake": BASES}}


def test_the_calls_come_in_order_and_detposts_records_become_boxes(options, python38):
    cv2.imwrite("rgb.png", np.full((64, 96, 3), (10, 20, 200), np.uint8))
    cv2.imwrite("ir.png", np.full((64, 96), 77, np.uint8))
    settings = ["model=m.onnx", "rgb=rgb.png", "ir=ir.png", "draw=false", "backend=icraft"]
    settings += [f"npu.python={python38}", "npu.settings.imagemake=0x1000C0000,0x5000"]
    report = flowdet.run("dod", settings=settings, out="out", executor="inline")
    assert "never run on a board" in json.dumps(report)

    ((found,),) = (row["detections"] for row in read_lines("out/detections.jsonl"))
    assert found["box"] == pytest.approx(
        [25, 25.5, 55, 64]
    )  # 30x61 about (40, 56), cut at the picture's edge
    assert found["class"] == 1 and found["score"] == pytest.approx(0.8808 * 0.9526, abs=1e-3)

    calls = read_lines("calls.jsonl")
    names = ["params", "Open", "mmu", "Create", "apply", *["write"] * 14, "forward", "reset", "Close"]
    assert [call[0] for call in calls] == names
    assert calls[-3] == ["forward", ["uint8", 200, 20, 10], ["uint8", 77, 77, 77]]
    registers = [(4, 4096), (8, 96 * 96 * 3 // 8), (12, 8), (16, 3), (28, 1), (32, 0), (0, 1)]
    assert calls[5:19] == [["write", base + at, value, True] for base in BASES for at, value in registers]


def test_what_cannot_work_is_refused(options):
    for change, error in [
        ({"python": None}, "Icraft cannot be imported"),
        ({"model": "dod-n"}, "Give the file that `flowdet model export` wrote"),
        ({"settings": {"network": "other.json"}}, r"there is no \S*other\.json"),
        ({"settings": {}}, "2 ImageMake, and `imagemake` has 1"),
    ]:
        with pytest.raises(OptionError, match=error), contextlib.closing(Npu(**options | change)) as node:
            node.preflight()
            node.setup()
    with contextlib.closing(Npu(**options)) as first:
        first.setup()
        with pytest.raises(FlowdetError, match="replicas=1"):
            Npu(**options).setup()
