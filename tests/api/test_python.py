"""Graphs built in code, arrays fed in, and nodes tested alone."""

import itertools
import queue
import subprocess
import sys

import numpy as np
import pytest

import flowdet
from flowdet.testing import run_node
from tests import cast
from tests.media.pictures import save
from tests.runs import chain, node, until
from tests.support import read_report


def scale(image, by: float = 2):
    return image * by


@flowdet.function(outputs=("low", "high"))
def limits(frame, image):
    return {"low": image.min(), "high": [frame.index, image.max()]}


def counting(up_to: int = 3):
    yield from (np.full(2000, n) for n in range(up_to))


@pytest.mark.parametrize("executor", ["process", "inline"])
def test_arrays_go_in_and_results_come_out_in_order(tmp_path, executor):
    graph = flowdet.Graph()
    scaled = graph.add("scale", scale, inputs={"image": "feed"}, options={"by": 3}, replicas=2)
    graph.add("limits", limits, inputs={"image": scaled})
    stream = flowdet.stream(
        graph,
        (np.full(2000, n) for n in range(50)),
        ["scale", "limits.high"],
        out=tmp_path,
        executor=executor,
    )
    results = list(stream)
    assert [result["high"] for result in results] == [[n, 3 * n] for n in range(50)]
    assert all(
        (result["scale"] == 3 * result.index).all() and result["scale"].flags.writeable for result in results
    )
    assert list(dict(results[0])) == ["scale.value", "limits.high"]
    assert stream.report["frames"]["done"] == 50


def test_a_feed_replaces_a_shipped_graphs_reader(tmp_path):
    from flowdet.media.synthetic.scenes import scene

    pairs = [{"rgb": scene(n).rgb, "ir": scene(n).ir} for n in range(3)]
    results = list(flowdet.stream("dod", pairs, params={"draw": False}, out=tmp_path))
    assert [result.index for result in results] == [0, 1, 2]
    assert sum(len(result["detections"]["box"]) for result in results) > 0


def test_leaving_a_stream_early_ends_the_run(tmp_path):
    graph = flowdet.Graph()
    graph.add("scale", scale, inputs={"image": "feed"})
    for result in flowdet.stream(graph, (np.ones(3) for _ in itertools.count()), out=tmp_path):
        if result.index == 5:
            break
    until(lambda: (tmp_path / "report.json").exists() and read_report(tmp_path)["status"] == "interrupted")


def test_an_error_reaches_the_caller_after_the_results_before_it(tmp_path):
    graph = chain(node("Ramp"), node("Add", how="raise", at=[4]), node("Log"))
    seen = []
    with pytest.raises(flowdet.RunError, match="no good"):
        seen.extend(result.index for result in flowdet.stream(graph, out=tmp_path))
    assert seen == [0, 1, 2, 3]


def test_a_mistake_in_a_built_graph_names_the_line_of_code():
    graph = flowdet.Graph()
    graph.add("count", counting)
    graph.add("scale", scale, inputs={"image": "count"}, options={"by": "much"})
    with pytest.raises(flowdet.GraphError, match=r'test_python\.py:\d+: node "scale", option "by"'):
        flowdet.run(graph, executor="inline")


def test_a_built_graph_can_extend_one_that_ships(tmp_path):
    graph = flowdet.Graph(extends="dod")
    graph.remove("write")
    graph.change("nms", options={"conf": 1.0})
    results = list(flowdet.stream(graph, results=["nms"], frames=2, out=tmp_path, executor="inline"))
    assert [len(result["detections"]["box"]) for result in results] == [0, 0]
    assert not (tmp_path / "detections.jsonl").exists()


SCRIPT = """
import flowdet, numpy as np
print("started", flush=True)
FACTOR = 5

class Times(flowdet.Node):
    inputs = outputs = ("image",)
    stateless = True
    plus: int = 0
    def process(self, frame, image):
        return {"image": image * FACTOR + self.plus}

graph = flowdet.Graph()
graph.add("times", TYPE, inputs={"image": "feed"}, options={"plus": 1}, replicas=2)
print([int(result["times"][0]) for result in flowdet.stream(graph, [np.ones(1), np.full(1, 2)])])
"""


@pytest.mark.parametrize("way", ["script", "script that names its own file", "no file, as in a notebook"])
def test_classes_from_main_work_without_a_guard(tmp_path, way):
    source = SCRIPT.replace("TYPE", '"mine.py:Times"' if "names" in way else "Times")
    (tmp_path / "mine.py").write_text(source)
    arguments = ["-c", source] if "notebook" in way else ["mine.py"]
    result = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("started\n[6, 11]\n", "")


def test_a_traceback_shows_the_line_of_a_notebooks_cell(tmp_path):
    cell = SCRIPT.replace("TYPE", "Times").replace("self.plus}", "self.minus}")
    kernel = (  # as IPython keeps a cell
        f"import linecache; cell = {cell!r}\n"
        "linecache.cache['/cells/1.py'] = (len(cell), None, cell.splitlines(True), '/cells/1.py')\n"
        "exec(compile(cell, '/cells/1.py', 'exec'))"
    )
    result = subprocess.run([sys.executable, "-c", kernel], cwd=tmp_path, capture_output=True, text=True)
    assert "image * FACTOR + self.minus" in result.stderr


def test_a_node_is_an_ordinary_object():
    assert cast.Add(amount="2").process(flowdet.Frame(), image=np.ones(2))["image"].tolist() == [3, 3]
    with pytest.raises(flowdet.OptionError, match='Did you mean "amount"'):
        cast.Add(amuont=2)


def test_an_input_path_may_be_given_as_a_path(tmp_path):
    (read,) = run_node("reader", options={"paths": {"rgb": save(tmp_path / "1.png")}})
    assert read["rgb"].shape == (48, 64, 3)


def test_run_node_runs_one_node_as_a_graph_would():
    assert [out["image"][0, 0] for out in run_node(cast.Total, [{"image": cast.picture(4)}] * 3)] == [
        4,
        8,
        12,
    ]
    assert [out["image"][0, 0] for out in run_node(cast.Listed(), frames=2)] == [0, 1]
    assert [out["value"][0] for out in run_node(counting, options={"up_to": 2})] == [0, 1]
    assert run_node("delay", {"value": (1, "a")}) == [{"value": (1, "a")}]
    with pytest.raises(ValueError, match="read-only"):
        run_node(lambda image: image.fill(0), {"image": np.ones(3)})


def test_a_result_comes_even_if_the_feed_waits_for_it(tmp_path):
    asked, graph = queue.Queue(), flowdet.Graph()
    graph.add("scale", scale, inputs={"image": "feed"})
    for number in range(300):  # a quick burst first, so that signals have begun to travel together
        asked.put({"image": number})
    for result in flowdet.stream(graph, iter(asked.get, None), out=tmp_path):
        if result.index >= 299:
            asked.put({"image": result.index + 1} if result.index < 330 else None)
    assert result["scale"] == 660


def test_run_node_lists_items_before_setup_as_a_graph_does():
    class Late(cast.Listed):
        def setup(self):
            self.files = [1]

        def items(self):
            return self.files

    with pytest.raises(flowdet.FlowdetError, match=r"items\(\) runs before setup\(\)"):
        run_node(Late)
