"""A user's family, written as docs/guides/models.md shows it."""

import json
import re
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import flowdet
from flowdet import FlowdetError, OptionError
from flowdet.detection.nms import Nms
from flowdet.model import detector
from flowdet.model.families import registry
from tests.dense import assert_same_boxes
from tests.planted import BGR, EXPORTS, PICTURE, expected, planted
from tests.zoo import through_nodes

MANUAL = Path(__file__).parents[3] / "docs/guides/models.md"


def forget():
    """As a new process would."""
    sys.modules.pop("my_families", None)
    registry.installed.cache_clear()
    detector._open.cache_clear()


@pytest.fixture
def model(tmp_path, monkeypatch):
    code = next(
        code for code in re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.S) if "Family" in code
    )
    (tmp_path / "my_families.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    feed = (np.array(BGR, float), False)
    monkeypatch.setitem(EXPORTS, "own", (None, feed, {}, lambda scene: [scene.box, scene.scores]))
    yield planted(tmp_path / "model.onnx", "own")
    forget()


def test_it_runs_in_a_graph_by_its_class(model, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), PICTURE)
    params = {"source": tmp_path / "a.png", "model": model, "family": "my_families:TwoTables", "draw": False}
    flowdet.run("single", params=params, out=tmp_path / "out")
    line = json.loads((tmp_path / "out/detections.jsonl").read_text())
    assert_same_boxes(line["detections"], expected("own"), pixels=0.1)


def test_an_entry_point_lets_it_be_recognised_unasked_and_named(model, tmp_path):
    with pytest.raises(FlowdetError, match="no detector layout"):
        detector.open_detector(model)
    (package := tmp_path / "mine-1.0.dist-info").mkdir()
    (package / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[flowdet.families]\ntwo-tables = my_families:TwoTables\n")
    forget()
    assert detector.open_detector(model).facts.family == "two-tables"
    assert_same_boxes(through_nodes(model, PICTURE, family="two-tables"), expected("own"), pixels=0.1)


def test_editing_it_is_noticed_in_spite_of_the_cache_and_its_mistakes_are_named(model, tmp_path):
    detector.open_detector(model, "my_families:TwoTables")
    file = tmp_path / "my_families.py"
    file.write_text(file.read_text().replace("Candidates(boxes,", "Candidates(bxes,"))
    forget()
    with pytest.raises(OptionError, match="NameError: name 'bxes'"):
        detector.open_detector(model, "my_families:TwoTables")


def test_a_model_file_cannot_name_a_module_to_import(model):
    with pytest.raises(FlowdetError, match="no detector layout"):
        detector.open_detector(planted(model, "own", flowdet_family="my_families:TwoTables"))
    assert "my_families" not in sys.modules


@pytest.mark.parametrize(
    ("family", "message"),
    [
        ("yolo8", 'Did you mean "yolov8"'),
        ("no.such:Family", "cannot be imported.*PYTHONPATH"),
        ("json:dumps", "not a subclass"),
    ],
)
def test_a_wrong_family_is_refused_with_the_options(family, message):
    with pytest.raises(OptionError, match=message):
        Nms(model="dod-n", family=family)
