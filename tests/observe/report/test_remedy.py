import pytest

from flowdet.graph.load import load_plan
from flowdet.observe.report.remedy import what_to_try
from flowdet.tuning.advice import advise
from flowdet.tuning.simulator import simulate
from flowdet.tuning.timings import Timings
from tests.runs import chain, node

GRAPH = chain(node("Listed", count=1), node("Add"), node("Add"), node("Log"))


def advised(settings=(), **slow):
    """What the rules say, and what the simulator does, of a graph whose "n1" is slow."""
    plan = load_plan(GRAPH, settings)
    timings = Timings(cores=4, nodes={"*": 0.5, "n1": {"ms": 40, "cpu_ms": 0} | slow})
    steady = simulate(plan, timings)
    return what_to_try(plan, steady), advise(plan, timings, steady)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ([], "Try n1.replicas=2."),
        (["n1.process=p", "n2.process=p"], "Try n1.replicas=2."),
        (["n1.process=p", "n2.process=p", "log.process=p"], "Try n1.process=null"),
        (["n1.replicas=4", "window=1"], "Try window=2."),
        (["n1.replicas=4", "n1.device=npu", "devices.npu.slots=1"], "devices.npu.slots"),
    ],
)
def test_each_verdict_has_a_setting_that_the_graph_takes(settings, words):
    assert words in advised(settings)[0]


def test_a_node_that_leaks_gets_no_replicas():
    rule, simulated = advised(leaking=True)
    assert "leak" in rule and "leak" in simulated["text"]
    assert "replicas=" not in rule + simulated["text"]


def test_replicas_stay_within_the_memory():
    assert advised()[1]["settings"] == ["n1.replicas=8"]
    plan = load_plan(GRAPH)
    for there_is, settings in ((3500, ["n1.replicas=3"]), (1900, [])):
        nodes = {"*": 0.5, "n1": {"ms": 40, "cpu_ms": 0, "memory_mb": 1000}}
        timings = Timings(cores=4, memory_mb=there_is, nodes=nodes)
        steady = simulate(plan, timings)
        advice = advise(plan, timings, steady)
        assert advice["settings"] == settings
    assert "would not fit" in advice["text"] and "would not fit" in what_to_try(plan, steady)
