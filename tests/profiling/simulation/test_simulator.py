"""The simulator against cases whose answer can be worked out by hand."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdet.graph.plan import Device
from flowdet.profiling.simulation.simulator import simulate
from flowdet.profiling.simulation.timings import measured_timings
from flowdet.profiling.simulation.virtual_clock import VirtualClock, Work
from flowdet.profiling.tuning.advice import predict
from tests.profiling.tuning.graphs import asleep, line, table

CAMERA = {"kind": "stream", "live": True, "stateless": False}


def near(value, within=0.015):
    return pytest.approx(value, rel=within)


def limit(result):
    return result["bottleneck"], result["verdict"]["cause"], result["bottleneck_kind"]


def finishing_times(cores, *works):
    clock, ends = VirtualClock(cores, now=0), {}

    def activity(number, work):
        yield work
        ends[number] = clock.now

    for number, work in enumerate(works):
        clock.start(activity(number, work))
    while clock.advance():
        pass
    return [ends[number] for number in range(len(works))]


def test_cores_are_shared_evenly_and_freed_as_work_ends():
    assert finishing_times(2, Work(1), Work(1), Work(3)) == pytest.approx([1.5, 1.5, 3.5])


def test_cores_that_pinned_work_cannot_use_go_to_the_rest():
    pinned = Work(1, cpus=(0,))
    assert finishing_times(3, pinned, pinned, Work(2, width=4)) == pytest.approx([2, 2, 1])


def test_rounding_errors_show_no_negative_wait_for_a_core():
    result = simulate(line("read", "slow", "write"), table(read=1, slow=23, write=1))
    assert not any(str(node["core_wait_ms"]).startswith("-") for node in result["nodes"].values())


def test_the_slowest_node_sets_the_rate_and_replicas_lift_it():
    timings = table(read=2, slow=20, write=4)
    one = simulate(line("read", "slow", "write"), timings)
    assert (one["fps"], limit(one)) == (near(50), ("slow", "node", "node"))
    assert one["nodes"]["read"]["waiting"]["room"] == near(0.9)
    assert one["nodes"]["write"]["waiting"]["input"] == near(0.8)
    eight = simulate(line("read", "slow", "write", slow={"replicas": 8}), timings)
    assert (eight["fps"], limit(eight)) == (near(250), ("write", "node", "node"))


def test_computing_needs_a_core_and_waiting_does_not():
    plan = line("read", "slow", slow={"replicas": 8})
    computing = simulate(plan, table(cores=2, read=0, slow=20))
    assert (computing["fps"], limit(computing)) == (near(100), ("slow", "cores", "cores"))
    assert simulate(plan, table(cores=2, read=0, slow=asleep(20)))["fps"] == near(400)


def test_nodes_on_one_device_share_its_slots():
    on_npu = {"device": "npu", "replicas": 2}
    plan = line("read", "a", "b", a=on_npu, b=on_npu, devices={"npu": Device(slots=1)})
    result = simulate(plan, table(read=1, a=asleep(5), b=asleep(15)))
    assert (result["fps"], limit(result)) == (near(50), ("b", "device", "device"))
    assert result["nodes"]["a"]["waiting"]["device"] > 0


def test_pinned_nodes_fill_their_device_and_not_the_machine():
    on_ps = {"device": "ps"}
    plan = line("read", "a", read=on_ps, a=on_ps, devices={"ps": Device(cpus=(0,))})
    result = simulate(plan, table(read=4, a=6))
    assert (result["fps"], limit(result)) == (near(100), ("a", "device", "device"))


@pytest.mark.parametrize("cost", [{"ms": 10}, {"mb_per_s": 100}, {"ms": 5, "mb_per_s": 200}])
def test_a_copy_holds_the_reader_and_only_where_the_device_changes(cost):
    timings = table(
        read={"ms": 1, "outputs": {"value": {"bytes": 10**6}}}, a=10, copies=[{"to": "pl", **cost}]
    )
    devices = {"ps": Device(), "pl": Device()}
    for source, fps in (("ps", 50), ("pl", 100)):
        plan = line("read", "a", read={"device": source}, a={"device": "pl"}, devices=devices)
        assert simulate(plan, timings)["fps"] == near(fps)


def test_a_window_of_one_takes_the_sum_of_the_stages():
    result = simulate(line("read", "a", "b", window=1), table(read=5, a=30, b=15))
    assert (result["fps"], result["latency_ms"]["p50"]) == (near(20), near(50))
    assert limit(result) == ("a", "window", "node")


def test_a_batch_pays_for_its_call_once():
    timings = table(read=0.1, a={"ms": 10, "call_ms": 8})
    assert simulate(line("read", "a", a={"batch": 4}), timings)["fps"] == near(4000 / 16)


def test_threads_divide_only_the_parallel_share():
    timings = table(read=0, a={"ms": 40, "parallel": 0.5})
    assert simulate(line("read", "a", a={"threads": 4}), timings)["fps"] == near(1000 / 25)


def test_frames_that_a_node_filters_out_cost_nothing_after_it():
    timings = table(read=0.1, gate={"ms": 1, "outputs": {"value": {"share": 0.25}}}, slow=20)
    assert simulate(line("read", "gate", "slow"), timings)["fps"] == near(200, 0.03)


def test_a_lossy_branch_does_not_slow_the_graph():
    result = simulate(line("read", "a", "preview", preview={"lossy": True}), table(read=1, a=10, preview=95))
    assert (result["fps"], result["bottleneck"]) == (near(100), "a")


def test_a_camera_sets_the_pace_until_it_is_too_fast_and_then_frames_drop():
    plan = line("read", "a", read=CAMERA)
    easy = simulate(plan, table(read={"ms": 1, "fps": 30}, a=10))
    assert (easy["fps"], easy["dropped_per_s"], limit(easy)) == (near(30), 0, ("read", "source", "node"))
    hard = simulate(plan, table(read={"ms": 1, "fps": 30}, a=100))
    assert (hard["fps"], hard["dropped_per_s"], limit(hard)) == (near(10), near(20), ("a", "node", "node"))


def test_signals_can_be_the_limit():
    result = simulate(line("read", "a", "b"), table(signal_ms=0.05, read=0.001, a=0.001, b=0.001))
    assert (result["fps"], result["verdict"]["cause"]) == (near(1000 / 0.15, 0.07), "supervisor")


def test_automatic_replicas_grow_as_they_do_in_a_run():
    result = simulate(line("read", "a", a={"replicas": "auto"}), table(cores=16, read=0, a=50))
    assert (result["nodes"]["a"]["replicas"], result["fps"]) == (16, near(320))


def test_a_run_of_few_frames_includes_filling_the_graph():
    result = simulate(line("read", "a", "b"), table(read=10, a=10, b=10), frames=3)
    assert result["seconds"] == near(0.05)


def test_a_graph_that_takes_no_time_still_ends():
    assert simulate(line("read", "a"), table(read=0, a=0))["fps"] > 10_000


def test_timings_taken_on_a_crowded_machine_hold_for_a_roomy_one():
    plan = line("read", "a", "b", a={"replicas": 3})
    true = table(cores=1, read=4, a={"ms": 30, "cpu_ms": 24}, b=asleep(5))
    crowded = simulate(plan, true)
    assert crowded["nodes"]["a"]["mean_ms"] > 60
    assert simulate(plan, measured_timings(crowded), 16)["fps"] == near(simulate(plan, true, 16)["fps"], 0.03)


@settings(max_examples=20)
@given(
    st.lists(st.tuples(st.floats(1, 50), st.floats(0, 1), st.integers(1, 3)), min_size=2, max_size=4),
    st.integers(1, 6),
)
def test_no_rate_beats_the_tightest_limit_or_loses_to_a_plain_loop(stages, cores):
    named = {f"n{number}": stage for number, stage in enumerate(stages)}
    plan = line(*named, **{name: {"replicas": replicas} for name, (_, _, replicas) in named.items()})
    timings = table(cores, **{name: {"ms": ms, "cpu_ms": ms * cpu} for name, (ms, cpu, _) in named.items()})
    pace = max(sum(ms * cpu for ms, cpu, _ in stages) / cores, *(ms / replicas for ms, _, replicas in stages))
    assert (
        0.97 * 1000 / sum(ms for ms, _, _ in stages) <= simulate(plan, timings)["fps"] <= 1.03 * 1000 / pace
    )


@pytest.mark.parametrize(
    ("plan", "timings", "settings", "fps"),
    [
        (
            line("read", "a", read={"kind": "stream", "stateless": False}),
            table(read=10, a=40),
            ["a.replicas=4"],
            100,
        ),
        (line("read", "a", window=1), table(cores=2, read=10, a=10), ["window=2"], 100),
        (line("read", "a"), table(cores=4, read=20, a=20), ["read.replicas=3", "a.replicas=3"], 100),
    ],
)
def test_the_advice_names_a_setting_and_its_rate(plan, timings, settings, fps):
    advice = predict(plan, timings)["advice"]
    assert (advice["settings"], advice["predicted_fps"]) == (settings, near(fps, 0.03))


def test_replicas_are_not_advised_where_they_cannot_help():
    stateful = predict(line("read", "a", a={"stateless": False}), table(read=1, a=20))
    assert stateful["advice"]["settings"] == []
    assert "cannot have more replicas" in stateful["verdict"]["text"]
    full = predict(line("read", "a", a={"replicas": 2}), table(cores=2, read=1, a=19))
    assert full["advice"]["settings"] == []
    assert "With 4 cores and a.replicas=4 it would do 200" in full["advice"]["text"]
    plan = line("read", "a", a={"device": "npu"}, devices={"npu": Device(slots=1)})
    device = predict(plan, table(read=1, a=asleep(20)))
    assert device["advice"]["settings"] == []
    assert "devices.npu.slots=2 a.replicas=2" in device["advice"]["text"]
