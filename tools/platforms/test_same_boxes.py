"""Run by the scripts of this folder, with the Python that they set up."""

import importlib
import os
import pkgutil
import sys
from pathlib import Path

import numpy as np
import pytest

import flowdet
from tests.support import cli, read_lines

REFERENCES = sorted(Path(os.environ["FLOWDET_REFERENCE_RUNS"]).iterdir())
EXTRAS = {"torch", "onnxscript", "openvino", "ray", "pyarrow"}
SURE = 0.4  # a box near the threshold may fall on either side of it


def test_every_module_imports():
    for module in pkgutil.walk_packages(flowdet.__path__, "flowdet."):
        if module.name.endswith("__main__") or (module.name.endswith(".windows") and sys.platform != "win32"):
            continue
        try:
            importlib.import_module(module.name)
        except ModuleNotFoundError as error:
            if error.name not in EXTRAS:
                raise


def sure_boxes_are_among(boxes, others, pixels, score):
    def near(one, other):
        apart = np.abs(np.subtract(one["box"], other["box"])).max()
        return (
            one["label"] == other["label"] and apart <= pixels and abs(one["score"] - other["score"]) <= score
        )

    return all(any(near(one, other) for other in others) for one in boxes if one["score"] >= SURE)


@pytest.mark.parametrize("reference", REFERENCES, ids=lambda folder: folder.name)
def test_dod_finds_the_same_boxes(tmp_path, reference):
    """With int8, each kind of CPU rounds in its own way."""
    pixels, score = (6, 0.1) if "int8" in reference.name else (0.5, 0.01)
    cli("run", "dod", f"model={reference.name}", "size=320", "--frames", 2, "--out", tmp_path)
    ours, theirs = (read_lines(folder / "detections.jsonl") for folder in (tmp_path, reference))
    assert [frame["name"] for frame in ours] == [frame["name"] for frame in theirs]
    assert sum(box["score"] >= SURE for frame in theirs for box in frame["detections"]) >= 2
    for here, there in zip(ours, theirs, strict=True):
        assert sure_boxes_are_among(here["detections"], there["detections"], pixels, score)
        assert sure_boxes_are_among(there["detections"], here["detections"], pixels, score)
    assert len(list((tmp_path / "pictures").iterdir())) == 2
