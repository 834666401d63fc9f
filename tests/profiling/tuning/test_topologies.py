"""`process`, `map` and `per_source` in the simulator, the verdict, the advice and the search."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdet.graph.check.shared_processes import mistakes_of_sharing
from flowdet.graph.load import load_plan
from flowdet.graph.plan import Port
from flowdet.profiling.simulation.simulator import simulate
from flowdet.profiling.simulation.timings import measured_timings
from flowdet.profiling.tuning import grouping
from flowdet.profiling.tuning.advice import predict
from flowdet.profiling.tuning.layouts import allowed, describe, lone_frame_layouts, next_layouts, with_layout
from flowdet.profiling.tuning.rewrite import write_tuned
from flowdet.profiling.tuning.search import Search, probes
from tests.profiling.tuning.graphs import asleep, line, table

SHARED = {"process": "post"}
MAPPED = {"map": ("value",)}


def near(value):
    return pytest.approx(value, rel=0.02)


def test_a_full_process_is_the_limit_though_each_of_its_nodes_has_room():
    plan = line("read", "a", "b", "c", a=SHARED, b=SHARED, c=SHARED)
    sends = {"value": {"bytes": 9000}}
    timings = table(read=15, a={"ms": 9, "outputs": sends}, b={"ms": 11, "overhead_ms": 0.3}, c=10)
    result = predict(plan, timings)
    assert result["fps"] == near(1000 / 30.3)
    assert result["verdict"]["text"] == (
        'The slowest process is "post": 30.0 ms a frame, busy 100% of the time, mostly computing. '
        'Its heaviest node is "b", with 11.0 ms.'
    )
    b = result["nodes"]["b"]
    assert [b["busy"], b["waiting"]["process"], b["overhead_ms"]] == near([11 / 30.3, 19 / 30.3, 0.1])
    assert [b["cores_used"], result["cores_used"]] == near([11.1 / 30.3, 45.3 / 30.3])
    assert [(edge["in_process"], edge["bytes_per_frame"]) for edge in result["edges"][1:]] == [(True, 0)] * 2
    assert result["advice"]["predicted_fps"] > 1.9 * result["fps"]
    assert simulate(plan, measured_timings(result))["fps"] == near(result["fps"])


def test_a_node_in_a_process_is_skipped_where_its_input_is_absent():
    plan = line("read", "pick", "slow", pick=SHARED, slow=SHARED)
    result = simulate(plan, table(read=1, pick={"ms": 2, "outputs": {"value": {"share": 0.25}}}, slow=32))
    assert result["fps"] == near(100)
    assert simulate(line("read", "pick", "slow"), measured_timings(result))["fps"] == near(125)


@pytest.mark.parametrize(("replicas", "latency"), [(1, 601), (3, 201), (4, 201), (6, 101)])
def test_a_frames_items_spread_over_the_replicas(replicas, latency):
    plan = line("read", "embed", window=1, embed=MAPPED | {"replicas": replicas})
    result = simulate(plan, table(read=1, embed=asleep(600, items=6)))
    assert result["latency_ms"]["p50"] == near(latency)
    embed = result["nodes"]["embed"]
    assert [embed[key] for key in ("items", "mean_ms", "capacity_fps")] == near([6, 600, replicas / 0.6])


def test_items_pass_from_map_to_map_and_batches_fill_across_frames():
    plan = line("read", "a", "b", a=MAPPED, b=MAPPED | {"batch": 8})
    result = simulate(plan, table(read=0.1, a={"ms": 0.1, "items": 0.5}, b=asleep(8, call_ms=8)))
    assert [result["fps"], result["nodes"]["b"]["items"]] == pytest.approx([1000, 0.5], rel=0.05)


def test_idle_replicas_share_out_a_short_batch():
    embed = MAPPED | {"replicas": 3, "batch": 16, "batch_wait_ms": 0}
    result = simulate(line("read", "embed", window=1, embed=embed), table(read=1, embed=asleep(600, items=6)))
    assert result["latency_ms"]["p50"] == near(201)


def cameras(**keys):
    plan = line("left", "clip", "write", clip={"stateless": False, "per_source": True} | keys, write=keys)
    merged = {"value": (Port("left", "value"), Port("right", "value"))}
    right = replace(plan.nodes["left"], name="right")
    return replace(
        plan, nodes={"right": right, **plan.nodes, "clip": replace(plan.nodes["clip"], inputs=merged)}
    )


@pytest.mark.parametrize("keys", [{}, SHARED])
def test_per_source_has_a_replica_for_each_source_at_most_and_each_source_is_closed(keys):
    timings = table(left=1, right=1, clip={"ms": 20, "outputs": {"value": {"share": 0}}}, write=1)
    result = predict(cameras(**keys), timings)
    assert "cannot have more" not in result["verdict"]["text"]
    assert result["advice"]["settings"] == ["clip.replicas=2"]
    plan = with_layout(cameras(**keys), {"clip.replicas": 8})
    result = simulate(plan, timings)
    assert (result["fps"], "cannot have more" in result["verdict"]["text"]) == (near(100), True)
    closing = replace(plan, nodes=plan.nodes | {"clip": replace(plan.nodes["clip"], closes=True)})
    assert simulate(closing, timings, frames=5)["nodes"]["write"]["frames"] == 2


def test_the_search_joins_nodes_whose_signals_cost_more_than_their_work():
    plan = line("read", "a", "b", "own", own={"stateless": False})
    timings = table(cores=2, signal_ms=0.05, **{name: {"ms": 0.02, "overhead_ms": 1} for name in plan.nodes})
    best = Search(plan, timings, None).shortlist(1)[0]
    assert with_layout(plan, best.layout).processes == [("read", "a", "b"), ("own",)]  # it has no snapshot


def test_the_search_frees_a_heavy_node_from_a_process_with_state():
    plan = line("read", "a", "b", "c", a=SHARED, b=SHARED, c=SHARED | {"stateless": False})
    best = Search(plan, table(cores=4, read=0.1, a=100, b=1, c=1), None).shortlist(1)[0]
    assert with_layout(plan, best.layout).processes == [("read",), ("a",), ("b", "c")]
    assert best.fps > 35


KEYS = st.fixed_dictionaries(
    {
        "process": st.sampled_from([None, "p", "p", "a"]),
        "replicas": st.sampled_from([1, 1, 2, "auto"]),
        "stateless": st.booleans(),
        "snapshots": st.just(True),
        "multithreaded": st.booleans(),
        "can_batch": st.just(True),
    }
).map(lambda keys: keys if keys["stateless"] else keys | {"replicas": 1})


@settings(max_examples=25)
@given(st.tuples(KEYS, KEYS, KEYS), st.sampled_from([None, 1]))
def test_nothing_is_proposed_that_check_would_refuse(keys, window):
    plan = line("read", "a", "b", "c", window=window, **dict(zip("abc", keys, strict=True)))
    if any(mistakes_of_sharing(plan)):
        return
    ran = simulate(plan, table(cores=4, read=1, a=20, b=10, c=8), frames=30)
    for layout in (*next_layouts(plan, ran), *probes(plan, ran), *lone_frame_layouts(plan, ran)):
        changed = with_layout(plan, layout)
        assert not list(mistakes_of_sharing(changed))
        assert all(node.stateless or node.replicas == 1 for node in changed.nodes.values())


def test_dod_is_joined_within_its_devices_and_the_groups_are_written_and_taken_off(tmp_path):
    plan, file = load_plan("dod", ["draw=false"]), tmp_path / "tuned.yaml"
    *_, layout = allowed(plan, grouping.joins(plan, simulate(plan, table(**{"*": 1}), frames=3)))
    assert describe(layout).startswith("{read,pre_rgb,pre_ir}.process=read {make_rgb,make_ir}.process=")
    assert write_tuned("dod", ["draw=false"], plan, layout, file, "for a test.")
    assert [" ".join(names) for names in load_plan(file).processes] == [
        "read pre_rgb pre_ir",
        "make_rgb make_ir",
        "npu",
        "detpost",
        "nms write",
    ]
    apart = {"nms.process": None, "write.process": None}
    assert write_tuned(str(file), [], load_plan(file), apart, file, "for a test.")
    assert len(load_plan(file).processes) == 6


def test_only_a_device_that_limits_nothing_gives_way_to_a_join(tmp_path):
    def joined(*settings):
        plan, file = load_plan("dod", settings), tmp_path / "tuned.yaml"
        (layout,) = allowed(plan, [grouping.join_across_devices(plan)])
        assert write_tuned("dod", settings, plan, layout, file, "for a test.")
        return load_plan(file)

    assert len(joined("draw=false").processes) == 1
    limited = joined("draw=false", "devices.npu.slots=1")
    assert (len(limited.processes), limited.nodes["npu"].device) == (3, "npu")
    assert grouping.join_across_devices(line("read", "a", "b")) == {}
