"""`Pipeline.map`: results in order, lazily, on the same workers for each epoch."""

import itertools
import os

import psutil
import pytest

import flowdet
from tests.api.pipeline.cast import graph


def test_map_keeps_the_order_and_the_workers_from_one_epoch_to_the_next(warm):
    workers = {child.pid for child in psutil.Process().children(recursive=True)} | {os.getpid()}
    for _ in range(2):
        assert [result["work"] for result in warm.map(range(300))] == [*range(0, 600, 2)]
        assert {result["work"] for result in warm.map([{"image": "pid"}] * 20)} <= workers


def test_map_is_lazy_and_may_be_abandoned(warm):
    numbers = itertools.count()
    results = warm.map(numbers)
    assert next(numbers) == 0
    assert [next(results)["work"] for _ in range(5)] == [2, 4, 6, 8, 10]
    assert next(numbers) < 1000
    assert [result["work"] for result in warm.map([7, 8])] == [14, 16]  # while the first is left open
    results.close()
    assert warm.submit(image=1).result()["work"] == 2


def test_map_raises_an_error_in_its_place(warm):
    def items():
        yield from (1, 2)
        raise OSError("the list broke off")

    for given, error in ((items(), OSError), ([1, 2, "typo", 3], flowdet.BadFrame)):
        results = warm.map(given)
        assert [next(results)["work"], next(results)["work"]] == [2, 4]
        with pytest.raises(error):
            next(results)


def test_with_failed_a_bad_request_gives_a_result_that_says_why():
    with flowdet.Pipeline(graph(), executor="inline", failed=True) as pipeline:
        results = [(result["work"], result.error) for result in pipeline.map([1, "typo", 3])]
    assert results == [(2, None), (None, "node \"work\": KeyError: 'typo'"), (6, None)]


def test_several_inputs_of_which_an_optional_one_may_be_none():
    @flowdet.function(optional=["ir"])
    def add(rgb, ir):
        return rgb + (ir or 0)

    built = flowdet.Graph()
    built.add("add", add, inputs={"rgb": "feed.rgb", "ir": "feed.ir"})
    with flowdet.Pipeline(built, ["rgb", "ir"], executor="inline", failed=True) as pipeline:
        both, one, bare = pipeline.map([{"rgb": 1, "ir": 2}, {"rgb": 1, "ir": None}, 1])
    assert (both["add"], one["add"]) == (3, 1) and '"ir" is missing' in bare.error


def test_a_pipeline_serves_maps_shared_processes_and_windows():
    class Last(flowdet.Node):
        inputs = outputs = ("value",)

        def process(self, frame, value):
            return {"value": value}

        def on_source_end(self, frame):
            return {"value": -1}

    graph = flowdet.Graph()
    graph.add("square", lambda item: item * item, inputs={"item": "feed"}, map="item", replicas=2)
    graph.add("total", lambda squares: sum(squares), inputs={"squares": "square"}, process="end")
    graph.add("last", Last, inputs={"value": "total"}, process="end")
    with flowdet.Pipeline(graph) as pipeline:
        assert [result["last"] for result in pipeline.map([[1, 2, 3], [], [4]])] == [14, 0, 16]
        assert "item 1: TypeError" in str(pipeline.submit(image=[1, "a"]).exception())
    assert (pipeline.report["error"], len(pipeline.report["failures"])) == (None, 1)
