"""The modules that a node's traits name are imported before its worker is forked."""

import subprocess
import sys

import flowdet

NODES = """
import sys, flowdet

class Look(flowdet.Source):
    outputs = ("found",)
    traits = flowdet.Traits(preload=["colorsys", "no_such_module"])
    def frames(self):
        yield {"found": [name in sys.modules for name in ("colorsys", "wave")]}
"""


def test_a_worker_finds_them_imported(tmp_path):
    (tmp_path / "look.py").write_text(NODES)
    (result,) = flowdet.stream({"nodes": {"look": {"type": f"{tmp_path}/look.py:Look"}}})
    assert result["found"] == [True, False]


def test_a_graph_of_functions_loads_no_kit(tmp_path):
    (tmp_path / "own.py").write_text(OWN_FUNCTIONS)
    done = subprocess.run(
        [sys.executable, "own.py"], cwd=tmp_path, check=True, capture_output=True, text=True
    )
    assert done.stdout.splitlines() == ["[]", "[]"]


OWN_FUNCTIONS = """
import sys
import flowdet

HEAVY = ("av", "cv2", "onnx", "onnxruntime", "flowdet.media", "flowdet.model", "flowdet.detection")

def loaded():
    return [name for name in HEAVY if name in sys.modules]

def numbers():
    yield 1

def show(number) -> None:
    print(loaded(), flush=True)

graph = flowdet.Graph()
graph.add("show", show, inputs={"number": graph.add("numbers", numbers)})
flowdet.run(graph, out="run")
print(loaded())
"""
