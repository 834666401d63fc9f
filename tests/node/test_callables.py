import asyncio
import collections
import dataclasses
import enum
import functools
import linecache
import math
import os
import threading
from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np
import pytest

import flowdet
from flowdet.detection.formats import rows_of
from flowdet.engine.resume.fingerprint import differences, fingerprint
from flowdet.graph.load import load_plan
from flowdet.nodes import Record
from flowdet.testing import run_node


def numbers():
    yield from (1, 2, 3)


def scale(by, number, device="cpu"):
    return number * by


@dataclasses.dataclass
class Total:
    total: int = 0

    def __call__(self, number):
        self.total += number
        return self.total

    def __len__(self):
        return self.total

    def add(self, number):
        return self(number)


class Level(enum.IntEnum):
    HIGH = 2


class Colour(str, enum.Enum):
    RED = "red"


Point = collections.namedtuple("Point", "x y")


class Row(TypedDict):
    x: int


def graph_of(target, port="number", **keys):
    graph = flowdet.Graph()
    graph.add("numbers", numbers)
    graph.add("step", target, inputs={port: "numbers"}, **keys)
    return graph


def results(graph, **keys):
    return [result["step"] for result in flowdet.stream(graph, results=["step"], **keys)]


@pytest.mark.parametrize(
    ("target", "inputs", "expected"),
    [
        (functools.partial(scale, by=10), {"number": 2}, 20),
        (functools.partial(scale, 10), {"number": 2}, 20),
        (Total(1).add, {"number": 2}, 3),
        (lambda number, /, by=4: number * by, {"number": 2}, 8),
        (lambda *args: args, {"value": 2}, (2,)),
        (np.sqrt, {"value": 4}, 2),
        (np.add, {"x1": 4, "x2": 1}, 5),
        (functools.partial(np.multiply, 3), {"value": 4}, 12),
        (np.mean, {"a": [1, 3]}, 2),
        (math.floor, {"value": 2.5}, 2),
        (max, {"value": [1, 5]}, 5),
        (float, {"value": "2.5"}, 2.5),
        (flowdet.function(stateless=True)(len), {"value": "ab"}, 2),
    ],
)
def test_a_callable_gives_what_a_call_gives(target, inputs, expected):
    assert run_node(target, inputs) == [{"value": expected}]


def test_defaults_are_used_as_they_are():
    seen, lock = [], threading.Lock()

    def keep(number, into: tuple, lock=lock):
        into.append(number)

    run_node(functools.partial(keep, into=seen), [{"number": 1}, {"number": 2}])
    assert seen == [1, 2]


def test_an_object_keeps_its_state_in_a_worker_though_it_is_false():
    assert results(graph_of(Total())) == [1, 3, 6]


def test_an_object_is_named_in_a_file(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import functools\ndef repeat(number, times):\n    yield from [number] * times\n"
        "twice = functools.partial(repeat, times=2)\n"
    )
    assert results(graph_of(f"{tmp_path}/mine.py:twice")) == [[1, 1], [2, 2], [3, 3]]


@pytest.mark.parametrize("target", [Total(), Total().add, functools.partial(scale, [1])])
def test_what_may_keep_state_is_not_restarted_unless_the_graph_spreads_it(target):
    assert not load_plan(graph_of(target)).nodes["step"].survives_death
    assert not load_plan(graph_of(target, per_source=True, replicas=2)).nodes["step"].survives_death
    for keys in ({"replicas": 2}, {"concurrency": 2}, {"map": "number"}):
        assert load_plan(graph_of(target, **keys)).nodes["step"].stateless
    assert load_plan(graph_of(flowdet.function(stateless=True)(target))).nodes["step"].stateless


def test_each_source_has_its_own_copy_of_an_object():
    graph = flowdet.Graph()
    graph.add("left", numbers)
    graph.add("right", numbers)
    graph.add("step", Total(), inputs={"number": ["left", "right"]}, per_source=True)
    assert sorted(results(graph, executor="inline")) == [1, 1, 3, 3, 6, 6]


def test_a_torch_module_is_called_with_its_hooks():
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential()
    model.register_forward_pre_hook(lambda module, arguments: arguments[0] + 1)
    graph = graph_of(model, "input")
    assert load_plan(graph).nodes["step"].survives_death
    assert results(graph, executor="inline") == [2, 3, 4]
    first, second = (fingerprint(load_plan(graph_of(torch.nn.Linear(1, 1), "input"))) for _ in range(2))
    assert list(differences(first, second))
    table = {"box": torch.ones(1, 4, requires_grad=True), "score": torch.tensor([0.9])}
    assert rows_of(table) == [{"box": [1, 1, 1, 1], "score": 0.9}]


def test_a_resume_notices_other_bound_values():
    def of(target):
        return fingerprint(load_plan(graph_of(target)))

    assert not list(differences(of(functools.partial(scale, by=2)), of(functools.partial(scale, by=2))))
    assert list(differences(of(functools.partial(scale, by=2)), of(functools.partial(scale, by=3))))
    assert list(differences(of(Total(1)), of(Total(2))))


def test_a_generator_with_inputs_gives_each_item_as_it_was_yielded():
    def refill(count):
        array, inside = np.zeros(1), Total()
        for number in range(count):
            array[:] = inside.total = number
            yield array, inside

    frame = flowdet.Frame()
    node = flowdet.node.classes.node_class(refill, has_inputs=True)()
    assert [(array[0], inside.total) for array, inside in node.process(frame, count=2)["value"]] == [
        (0, 0),
        (1, 1),
    ]
    assert run_node(refill, {"count": 0}) == [{"value": []}]


async def doubled(number):
    await asyncio.sleep(0)
    return 2 * number


async def counted(number):
    for one in range(number):
        yield await doubled(one)


class Service:
    async def __call__(self, number):
        return await doubled(number)


class Batched(flowdet.Node):
    inputs = ("number",)
    outputs = ("value",)

    async def process_batch(self, frames, number):
        return [{"value": await doubled(one)} for one in number]


@pytest.mark.parametrize("target", [doubled, Service(), lambda number: doubled(number), Batched])
def test_async_callables_are_awaited(target):
    assert run_node(target, {"number": 2}) == [{"value": 4}]


def test_an_async_generator_is_a_step_or_a_source():
    assert run_node(counted, {"number": 2}) == [{"value": [0, 2]}]
    assert run_node(counted, options={"number": 2}) == [{"value": 0}, {"value": 2}]


def test_concurrency_is_refused_where_frames_go_one_by_one():
    with pytest.raises(flowdet.GraphError, match=r'"concurrency", but Batched keeps state'):
        load_plan(graph_of(Batched, concurrency=2))
    with pytest.raises(flowdet.GraphError, match=r"items\(\) and load\(\)"):
        load_plan(graph_of(doubled), {"numbers.concurrency": 2})
    with pytest.raises(flowdet.GraphError, match='"concurrency" needs a worker of its own'):
        load_plan(graph_of(doubled, concurrency=2, process="one"), {"numbers.process": "one"})
    assert load_plan(graph_of(doubled, concurrency=2)).nodes["step"].stateless


def recording_graph(annotation, converted=False):
    def step(number):
        return number

    step.__annotations__["return"] = annotation
    graph = graph_of(step)
    if converted:
        graph.add("convert", str, inputs={"value": "step"})
    graph.add("keep", "record", inputs={"value": "convert" if converted else "step"})
    return graph


@pytest.mark.parametrize("annotation", [Total, Level, Point | None, "Total"])
def test_record_refuses_an_annotated_class_at_the_check(annotation):
    with pytest.raises(flowdet.GraphError, match=r"is a (Total|Level|Point), which cannot be recorded"):
        load_plan(recording_graph(annotation))
    assert "keep" in load_plan(recording_graph(annotation, converted=True)).nodes


@pytest.mark.parametrize(
    "annotation", [Any, object, Row, Mapping[str, int], np.typing.NDArray, os.PathLike, Total | int, "x.y"]
)
def test_record_accepts_what_may_be_plain(annotation):
    assert "keep" in load_plan(recording_graph(annotation)).nodes


@pytest.mark.parametrize("odd", [Level.HIGH, Point(1, 2), collections.Counter(), np.ma.array([1])])
def test_record_names_a_value_that_would_not_be_replayed_as_itself(odd, tmp_path):
    node = Record()
    node.out_dir = tmp_path
    node.setup()
    with pytest.raises(flowdet.FlowdetError, match=rf"value\['a'\]\[1\] is a {type(odd).__name__}"):
        node.process(flowdet.Frame(), {"a": [0, odd]})
    node.close()


def test_results_hold_a_subclass_as_its_base_and_refuse_other_objects():
    table = {"box": [Point(0, 1) * 2], "class": [Level.HIGH], "more": [{Colour.RED: Point(Colour.RED, 1)}]}
    assert repr(rows_of(table)) == "[{'box': [0.0, 1.0, 0.0, 1.0], 'class': 2, 'more': {'red': ['red', 1]}}]"
    with pytest.raises(flowdet.FlowdetError, match=r'"more" cannot be written.*a Total'):
        rows_of(table | {"more": [Total()]})


def run_cell(text, graph, monkeypatch):
    name = f"<cell {hash(text)}>"
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
    exec(compile(text, name, "exec"), {"graph": graph})


def test_a_cell_that_runs_again_replaces_its_node(monkeypatch):
    graph = graph_of(doubled)
    for keys in ("replicas=2", "replicas=2", "threads=3"):
        run_cell(f"graph.add('last', abs, inputs={{'value': 'step'}}, {keys})", graph, monkeypatch)
    last = load_plan(graph).nodes["last"]
    assert (last.replicas, last.threads) == (1, 3)
    with pytest.raises(flowdet.GraphError, match="already has"):
        run_cell("graph.add('a', abs)\ngraph.add('a', len)", graph, monkeypatch)
    with pytest.raises(flowdet.GraphError, match="already has"):
        exec(compile("graph.add('step', abs)", __file__, "exec"), {"graph": graph, "__file__": __file__})


def test_a_graph_draws_itself_before_it_is_whole():
    graph = flowdet.Graph()
    assert graph._repr_svg_() is None
    graph.add("ask", Service(), inputs={"number": "feed"}, concurrency=8)
    assert 'data-node="feed"' in graph._repr_svg_()
    assert "Service(), concurrency 8" in graph._repr_svg_()
    assert 'data-node="nms"' in flowdet.Graph(extends="dod")._repr_svg_()
