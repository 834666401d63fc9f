import re

import pytest

from flowdet.graph.load import load_plan
from flowdet.profiling.report.remedy import what_to_try
from flowdet.profiling.report.tables import time_shares
from flowdet.profiling.simulation.simulator import simulate
from flowdet.profiling.simulation.timings import Timings
from flowdet.profiling.tuning.advice import advise
from flowdet.profiling.tuning.layouts import next_layouts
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
        ([], "Try n1.concurrency=32."),
        (["n1.concurrency=32"], "Try n1.concurrency=64."),
        (["n1.device=npu", "devices.npu.slots=4"], "Try n1.replicas=2."),
        (["n1.process=p", "n2.process=p"], "Try n1.replicas=2."),
        (["n1.process=p", "n2.process=p", "log.process=p"], "Try n1.process=null"),
        (["n1.replicas=4", "window=1"], "Try window=2."),
        (["n1.replicas=4", "n1.device=npu", "devices.npu.slots=1"], "devices.npu.slots"),
    ],
)
def test_each_verdict_has_a_setting_that_the_graph_takes(settings, words):
    assert words in advised(settings)[0]


@pytest.mark.parametrize("replicas", [1, 3, 4, 16, 32])
@pytest.mark.parametrize("cpu_ms", [21, 24, 36])
def test_the_dashboard_advises_replicas_just_where_the_tuner_would_try_them(replicas, cpu_ms):
    plan = load_plan(GRAPH)
    steady = simulate(plan, Timings(cores=4, nodes={"*": 0.5, "n1": {"ms": 40, "cpu_ms": cpu_ms}}))
    steady["nodes"]["n1"]["replicas"] = replicas  # as if it were still the limit with that many
    tried = [layout["n1.replicas"] for layout in next_layouts(plan, steady) if "n1.replicas" in layout]
    advised = [int(count) for count in re.findall(r"n1\.replicas=(\d+)", what_to_try(plan, steady))]
    assert bool(advised) == bool(tried) == (replicas < (4 if cpu_ms == 36 else 32))
    assert all(min(tried) <= count <= max(tried) for count in advised)


def test_on_a_full_machine_the_hottest_node_is_the_verdicts():
    """ "n1" is the busier for its one replica, but "n2" takes more of the cores."""
    plan = load_plan(GRAPH, ["n2.replicas=4"])
    steady = simulate(plan, Timings(cores=2, nodes={"*": 0.5, "n1": 10, "n2": 25}))
    nodes = steady["nodes"]
    assert (steady["verdict"]["cause"], steady["bottleneck"]) == ("cores", "n2")
    assert max(nodes, key=lambda name: nodes[name]["busy"]) == "n1"
    assert max(nodes, key=lambda name: nodes[name]["load"]) == "n2"
    assert time_shares(nodes["n1"])["core"] > 0.1


def test_a_node_that_leaks_gets_no_replicas():
    rule, simulated = advised(leaking=True)
    assert "leak" in rule and "leak" in simulated["text"]
    assert "replicas=" not in rule + simulated["text"]


def test_replicas_stay_within_the_memory():
    on_slots = ["n1.device=npu", "devices.npu.slots=8"]  # which rules out concurrency
    assert advised(on_slots)[1]["settings"] == ["n1.replicas=8"]
    plan = load_plan(GRAPH, on_slots)
    for there_is, settings in ((3500, ["n1.replicas=3"]), (1900, [])):
        nodes = {"*": 0.5, "n1": {"ms": 40, "cpu_ms": 0, "memory_mb": 1000}}
        timings = Timings(cores=4, memory_mb=there_is, nodes=nodes)
        steady = simulate(plan, timings)
        advice = advise(plan, timings, steady)
        assert advice["settings"] == settings
    assert "would not fit" in advice["text"] and "would not fit" in what_to_try(plan, steady)
