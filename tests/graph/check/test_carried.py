"""What one node's ports carry is followed through the graph, to the node that could not use it."""

import numpy as np
import pytest

from flowdet import GraphError
from flowdet.graph.load import load_plan
from tests import zoo


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    zoo.detector(tmp_path / "pets.onnx", "v5", names=["cat", "dog"])
    zoo.detector(tmp_path / "pets-large.onnx", "v5", size=(128, 160), names=["cat", "dog"])
    zoo.detector(tmp_path / "fruit.onnx", "v5", names=["fig", "plum"])
    zoo.detector(tmp_path / "small.onnx", "v5", anchors=np.array(zoo.ANCHORS) / 2, names=["cat", "dog"])
    zoo.detector(tmp_path / "v8.onnx", "v8")
    zoo.detector(tmp_path / "bgr.onnx", "yolox")
    zoo.classifier(tmp_path / "colours.onnx")


def single(**nodes):
    return {"extends": "single", "params": {"model": "pets.onnx"}, "nodes": nodes}


HELD = single(hold={"type": "delay", "inputs": {"value": "npu"}}, detpost={"inputs": {"heads": "hold"}})
CASCADE = ["model=pets.onnx", "classifier=colours.onnx"]


@pytest.mark.parametrize(
    ("graph", "settings", "words"),
    [
        (
            single(),
            "npu.model=v8.onnx detpost.model=pets.onnx",
            "comes from v8.onnx, which differs in family",
        ),
        (HELD, "npu.model=v8.onnx detpost.model=pets.onnx", "comes from v8.onnx, which differs in family"),
        (single(), "npu.model=small.onnx detpost.model=pets.onnx", "differs in anchors"),
        (single(), "npu.model=fruit.onnx nms.model=pets.onnx", 'node "nms".* differs in class names'),
        (single(), "nms.model=small.onnx", 'node "nms".* differs in anchors'),
        ("dod", "model=dod-n npu.model=dod-n-int8 detpost.model=dod-n", "differs in scales"),
        (single(), "npu.model=bgr.onnx", "bgr.onnx takes BGR, but .* a model that takes RGB"),
        (single(), "npu.model=pets-large.onnx", "pets-large.onnx cannot take 128x96"),
        (single(), "pre.model=null pre.size=320", "pets.onnx cannot take 320x320"),
        ("cascade", " ".join([*CASCADE, "kinds=a,b"]), "3 classes, but 2 names"),
        ("cascade", " ".join([*CASCADE, "kinds=a,b", "classifier.map=null"]), "3 classes, but 2 names"),
    ],
)
def test_refused(graph, settings, words):
    with pytest.raises(GraphError, match=words):
        load_plan(graph, settings.split())


@pytest.mark.parametrize(
    ("graph", "settings"),
    [
        (HELD, ""),
        (HELD, "npu.model=v8.onnx"),
        (single(), "model=bgr.onnx"),
        ("dod", "model=dod-n npu.model=dod-n-int8"),
        (single(), "pre.model=pets-large.onnx npu.model=pets-large.onnx"),
        (single(), "npu.model=fruit.onnx names=fig,plum"),
        ("dod", "model=dod-n-int8 npu.model=dod-n"),
        (single(), "pre.model=null pre.size=96,128"),
        ("cascade", " ".join([*CASCADE, "kinds=a,b,c"])),
    ],
)
def test_what_runs_rightly_is_accepted(graph, settings):
    assert "nms" in load_plan(graph, settings.split()).nodes
