"""What the report, the profile, the simulator and the advice make of `concurrency`."""

import itertools
import json
import sys

import pytest

from flowdet.graph.load import load_plan
from flowdet.graph.plan import Device
from flowdet.profiling.simulation.simulator import simulate
from flowdet.profiling.simulation.timings import measured_timings
from flowdet.profiling.tuning.advice import predict
from flowdet.profiling.tuning.tuner import Tuner
from tests.profiling.test_inside_nodes import NODES, hot_line
from tests.profiling.tuning.graphs import asleep, line, table
from tests.runs import saved
from tests.support import cli, read_report

CALLS = {"OnThreads": 8, "Awaiting": 8, "OnTheLoop": 4}


def with_calls(count, **keys):
    return line("read", "a", a={"concurrency": count, **keys})


@pytest.mark.parametrize(
    ("keys", "timing", "fps"),
    [
        ({}, asleep(100), 100),
        ({"replicas": 2}, asleep(100), 200),
        ({}, {"ms": 100, "cpu_ms": 5}, 100),
        ({}, {"ms": 100, "cpu_ms": 50}, 20),
        ({}, {"ms": 100, "replica_cores": 2}, 20),
    ],
)
def test_calls_wait_together_and_compute_in_turn(keys, timing, fps):
    result = simulate(with_calls(10, **keys), table(read=0.1, a=timing))
    node = result["nodes"]["a"]
    assert (result["fps"], node["capacity_fps"]) == pytest.approx((fps, fps), rel=0.06)
    assert (result["bottleneck"], node["concurrency"]) == ("a", 10)


def test_load_and_waits_are_shares_of_all_the_calls_that_a_node_can_have():
    node = simulate(with_calls(20), table(read=10, a=asleep(50, spread=1)))["nodes"]["a"]
    assert (node["busy"], node["load"], node["capacity_fps"]) == pytest.approx((0.25, 0.25, 400), rel=0.06)
    assert node["busy"] + sum(node["waiting"].values()) == pytest.approx(1, abs=0.005)


def test_each_call_in_hand_takes_a_slot():
    plan = line("read", "a", a={"concurrency": 8, "device": "npu"}, devices={"npu": Device(slots=2)})
    result = simulate(plan, table(read=0.1, a=asleep(20)))
    assert (result["fps"], result["nodes"]["a"]["capacity_fps"]) == pytest.approx((100, 100), rel=0.03)
    assert result["verdict"]["cause"] == "device"


@pytest.mark.parametrize(("timed", "asked"), [(1, 8), (8, 1), (8, 64), (64, 4)])
def test_timings_from_one_concurrency_predict_another(timed, asked):
    """With 64 calls the process is full, so their mean time is mostly a wait for each other."""
    true = table(read=0.1, a={"ms": 100, "cpu_ms": 5})
    measured = measured_timings(simulate(with_calls(timed), true, frames=400))
    predicted, real = (simulate(with_calls(asked), timings)["fps"] for timings in (measured, true))
    assert predicted == pytest.approx(real, rel=0.05)


def test_concurrency_is_advised_for_nodes_that_wait_with_a_word_on_threads():
    advice = predict(line("read", "a", "b"), table(read=1, a=asleep(200), b=asleep(180)))["advice"]
    assert advice["settings"] == ["a.concurrency=32", "b.concurrency=32"]
    assert advice["predicted_fps"] == pytest.approx(160, rel=0.03)
    assert "safe on threads" in advice["text"]


@pytest.mark.parametrize(
    ("keys", "timing"),
    [
        ({}, 40),
        ({"concurrency": 8}, 40),
        ({"stateless": False}, asleep(40)),
        ({"multithreaded": True}, asleep(40)),
        ({"device": "npu"}, asleep(40)),
        ({"process": "both"}, asleep(40)),
    ],
)
def test_it_is_not_advised_where_it_cannot_help_or_is_refused(keys, timing):
    plan = line(
        "read", "a", "b", a=keys, b={"process": keys.get("process")}, devices={"npu": Device(slots=4)}
    )
    advice = predict(plan, table(cores=4, read=1, a=timing, b=1))["advice"]
    assert "concurrency=" not in advice["text"]
    assert bool(advice["settings"]) == keys.get("stateless", True)


def test_tune_gives_replicas_to_code_that_threads_would_break():
    nodes = {
        "read": {"type": f"{NODES}:Numbers"},
        "wait": {"type": f"{NODES}:UnsafeOnThreads", "inputs": {"value": "read"}},
        "pace": {"type": "delay", "inputs": {"value": "read"}, "options": {"ms": 8}, "device": "only"},
    }
    plan = load_plan({"nodes": nodes, "devices": {"only": {"slots": 1}}})  # so that the search is short
    tuner = Tuner(plan, None, 0.2, lambda text: None)
    layout = tuner.tune().layout
    assert layout["wait.replicas"] > 1 and "wait.concurrency" not in layout
    assert any("changed on frame" in row.rejection for row in tuner.rows if "wait.concurrency" in row.layout)


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("concurrency")
    nodes = {"read": {"type": f"{NODES}:Numbers", "options": {"count": 600}}} | {
        name: {"type": f"{NODES}:{name}", "inputs": {"value": "read"}, "concurrency": calls}
        for name, calls in CALLS.items()
    }
    cli("profile", saved(folder, {"nodes": nodes}), "--out", folder / "run")
    return folder / "run"


@pytest.mark.skipif(sys.platform != "linux", reason="py-spy is used only on Linux")
@pytest.mark.parametrize("name", CALLS)
def test_the_hottest_line_is_found_on_threads_and_in_coroutines(profiled, name):
    hottest = json.loads((profiled / "profile.json").read_text())["nodes"][name]["lines"][0]
    assert (hottest["file"], hottest["line"]) == (str(NODES), hot_line(name))


def test_a_real_runs_shares_add_up(profiled):
    for name, calls in CALLS.items():
        node = read_report(profiled)["nodes"][name]
        assert node["concurrency"] == calls
        assert node["busy"] + sum(node["waiting"].values()) == pytest.approx(1, abs=0.005)


def test_tasks_that_overlap_are_on_separate_threads_of_the_trace(profiled):
    events = json.loads((profiled / "trace.json").read_text())["traceEvents"]
    tasks = [event for event in events if event["ph"] == "X" and event["name"] == "Awaiting"]
    threads = {task["tid"] for task in tasks}
    assert len(tasks) == 600 and len({task["pid"] for task in tasks}) == 1 < len(threads) <= 8
    for thread in threads:
        own = sorted((task["ts"], task["ts"] + task["dur"]) for task in tasks if task["tid"] == thread)
        assert all(end <= start for (_, end), (start, _) in itertools.pairwise(own))
