"""What is sent to a machine is enough once the driver's own files are gone."""

import json
import os
import shutil
import subprocess
import sys

import onnx
import pytest

from flowdet.cluster import compatibility, job
from flowdet.cluster.file_transfer import Outbox, deliver
from flowdet.cluster.split import Split
from flowdet.engine.wire.values import unpack_any
from flowdet.errors import FlowdetError
from flowdet.graph.load import load_plan
from flowdet.model.files import find
from flowdet.node.user_files import ROOT_VARIABLE, import_file
from flowdet.version import __version__


@pytest.mark.parametrize("linked", [False, True])
def test_a_model_travels_with_its_outside_weights_and_its_names(tmp_path, linked):
    (own := tmp_path / "own").mkdir()
    onnx.save(onnx.load(find("dod-n").path), own / "m.onnx", save_as_external_data=True, location="m.bin")
    if linked:
        own.rename(tmp_path / "store")
        own.mkdir()
        (own / "m.onnx").symlink_to("../store/m.onnx")
    (own / "names.txt").write_text("a\nb\nc\n")
    key = find(own / "m.onnx").key
    packed = job.pack(Split(load_plan("dod", [f"model={own}/m.onnx", f"names={own}/names.txt"])))
    shutil.rmtree(own)
    nodes = job.unpack(packed, tmp_path / "there").nodes
    assert find(nodes["npu"].options["model"]).key == key
    assert nodes["nms"].build().labels == ["a", "b", "c"]


def test_the_driver_chooses_the_automatic_model(tmp_path):
    part = job.unpack(job.pack(Split(load_plan("dod"))), tmp_path)
    assert {node.options.get("model") for node in part.nodes.values()} == {find("auto").name, None}


def test_a_users_package_travels_with_what_it_imports_and_nothing_else(tmp_path):
    files = {
        "travelling/__init__.py": "",
        "travelling/nodes.py": "from . import numbers\ndef scale(value):\n    import late\n"
        "    return value * numbers.K * late.K\n",
        "travelling/numbers.py": "K = 3",
        "late.py": "K = 5",
        "unrelated.py": "",
        "graph.yaml": json.dumps(
            {
                "extends": "dod",
                "nodes": {
                    "scale": {"type": "travelling.nodes:scale", "inputs": {"value": "nms"}, "replicas": 2}
                },
            }
        ),
    }
    for name, text in files.items():
        (tmp_path / "own" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "own" / name).write_text(text)
    packed = job.pack(Split(load_plan(tmp_path / "own/graph.yaml")))
    shutil.rmtree(tmp_path / "own")
    there = (
        "import sys, pathlib; from flowdet.cluster import job\n"
        "job.unpack(sys.stdin.buffer.read(), pathlib.Path(sys.argv[1]))\n"
        "from travelling.nodes import scale; print(scale(2))"
    )
    assert subprocess.check_output([sys.executable, "-c", there, tmp_path / "there"], input=packed) == b"30\n"
    assert not list(tmp_path.rglob("unrelated.py"))


def test_a_machine_objects_to_another_version_and_to_other_input(tmp_path):
    (file := tmp_path / "1.png").write_bytes(b"12345")
    sizes = compatibility.input_sizes(Split(load_plan("single", [f"source={tmp_path}"])))
    assert compatibility.incompatibility(__version__, sizes) is None
    assert "Install the same" in compatibility.incompatibility("0.0.0", sizes)
    file.write_bytes(b"123")
    assert f"another file than the driver's at {file}" in compatibility.incompatibility(__version__, sizes)
    file.unlink()
    assert f"cannot read {file}" in compatibility.incompatibility(__version__, sizes)


def test_an_empty_listing_has_nothing_to_reach():
    assert compatibility.input_sizes(Split(load_plan("dod", frames=0))) == {}


def test_a_file_leaves_a_machine_only_when_it_is_whole(tmp_path):
    outbox = Outbox(tmp_path / "run")
    (outbox.folder / "from-setup").write_text("a")
    outbox.hold_present()
    (outbox.folder / "whole").write_text("b")
    (outbox.folder / ".picture.part").write_text("c")
    with (
        (outbox.folder / "open").open("w") as file,
        subprocess.Popen("cat", stdin=subprocess.PIPE, stdout=file) as writer,
    ):
        assert outbox.take([writer.pid]) == {"whole": b"b"}
    assert outbox.take(None).keys() == {"from-setup", ".picture.part", "open"}


def test_delivery_names_what_it_replaces_and_keeps_inside_the_run_folder(tmp_path):
    assert deliver({"a/b": b"1", "c": b"1"}, tmp_path) == []
    assert deliver({"a/b": b"1", "c": b"2"}, tmp_path) == ["c"]
    with pytest.raises(FlowdetError, match="outside the run folder"):
        deliver({"../d": b""}, tmp_path / "a")


def test_an_object_of_a_node_files_class_is_the_same_class_on_the_driver(tmp_path):
    source = "import enum\nclass State(enum.Enum):\n    CALM = 0\n"
    own, root = tmp_path / "own.py", tmp_path / "machine"
    sent = root / own.relative_to("/")
    sent.parent.mkdir(parents=True)
    for path in (own, sent):
        path.write_text(source)
    there = (
        "import pathlib, sys; from flowdet.engine.wire.values import pack_any;"
        "from flowdet.node.user_files import import_file; module = import_file(pathlib.Path(sys.argv[1]));"
        "assert module.__file__ == sys.argv[1]; sys.stdout.buffer.write(pack_any(module.State.CALM))"
    )
    packed = subprocess.check_output(
        [sys.executable, "-c", there, sent], env=os.environ | {ROOT_VARIABLE: str(root)}
    )
    assert unpack_any(packed) is import_file(own).State.CALM
