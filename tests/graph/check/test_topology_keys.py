"""Mistakes in `map`, `per_source` and `process`, each refused at its line."""

import pytest

import flowdet
from flowdet.graph.load import load_plan

NODES = """
import flowdet
class Window(flowdet.Node):
    inputs = outputs = ("value",)
    def process(self, frame, value): pass
    def on_source_end(self, frame): pass
class Forgetful(Window):
    stateless = True
class Camera(flowdet.Source):
    outputs = ("value",)
    live = True
    def frames(self): yield
class Boxes(flowdet.Node):
    inputs = outputs = ("value",)
    gives = {"value": "detections"}
    def process(self, frame, value): pass
def old(value, map: str = "a", per_source: bool = True): return value
"""
READ = "{type: reader, options: {paths: {image: synthetic}}"


def delay(reads, keys=""):
    return f"{{type: delay, inputs: {{value: {reads}}}, {keys}}}"


def own(kind, reads, keys=""):
    return f"{{type: 'n.py:{kind}', inputs: {{value: {reads}}}, {keys}}}"


def load(tmp_path, nodes, settings=()):
    (tmp_path / "n.py").write_text(NODES)
    lines = "".join(f"  {name}: {node}\n" for name, node in zip("abcd", nodes, strict=False))
    (tmp_path / "g.yaml").write_text(f"nodes:\n{lines}")
    return load_plan(tmp_path / "g.yaml", settings)


@pytest.mark.parametrize(
    ("nodes", "line", "why"),
    [
        ([READ + "}", own("Window", "a", "map: value")], 3, "keeps state"),
        ([READ + ", map: image}"], 2, "is a source"),
        ([READ + "}", delay("a", "map: vlaue")], 3, 'Did you mean "value"'),
        ([READ + "}", own("Boxes", "a"), delay("b", "map: value")], 4, "detections, which is no list"),
        ([READ + ", per_source: true}"], 2, 'use "each"'),
        ([READ + "}", own("Forgetful", "a")], 3, "on_source_end.., but is stateless"),
        ([READ + "}", delay("a", "process: p"), delay("b"), delay("c", "process: p")], 5, 'cycle.*for "c"'),
        (
            [READ + "}", delay("a", "process: p, device: ps"), delay("b", "process: p, device: npu")],
            3,
            "one device",
        ),
        (["{type: 'n.py:Camera', process: p}", delay("a", "process: p")], 2, "a live source"),
        ([READ + "}", delay("a", "process: p, map: value"), delay("b", "process: p")], 3, "spreads items"),
        ([READ + "}", delay("a", "process: p"), delay("b", "process: p, lossy: true")], 4, "lossy branch"),
        ([READ + ", process: p}", READ + "}", delay("[a, b]", "process: p")], 4, "other frames too"),
        (
            [READ + "}", delay("a", "process: p, replicas: 2"), own("Window", "b", "process: p")],
            3,
            "only one",
        ),
    ],
)
def test_a_mistake_is_refused_at_its_line(tmp_path, nodes, line, why):
    with pytest.raises(flowdet.GraphError, match=f"g.yaml:{line}: .*{why}"):
        load(tmp_path, nodes)


def test_the_stored_graph_keeps_the_keys(tmp_path):
    nodes = [READ + "}", delay("a", "map: value"), own("Window", "b", "per_source: true, process: p")]
    (tmp_path / "stored.yaml").write_text(load(tmp_path, nodes).to_yaml())
    again = load_plan(tmp_path / "stored.yaml").nodes
    assert (again["b"].map, again["c"].per_source, again["c"].process) == (("value",), True, "p")
