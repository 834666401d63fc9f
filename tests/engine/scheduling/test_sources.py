"""Several sources, live and not, through stalls, deaths and resumes."""

import json
import random
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from flowdet.engine.scheduling import admission
from flowdet.engine.wire import messages
from flowdet.graph.plan import Device, NodePlan, Plan, Port
from flowdet.node.listing import Listing
from tests.engine.scheduling.model import World, expected, fate, random_plan

seeds = st.integers(0, 2**32)


def several_sources(seed, live_share=0.5):
    return random_plan(random.Random(seed), live_share, sources=(2, 3))


def state(world, name):
    return json.loads(world.scheduler.progress.checkpoint.snapshots.get(name, "[]"))


def of(sights, *sources):
    return [sight for sight in sights if sight[0] in sources]


def stateful(plan):
    return [name for name, node in plan.nodes.items() if node.snapshots and not node.is_source]


def hang_one_branch(seed):
    """A world that has run as far as it can with a node of one source hung, and that source."""
    plan = several_sources(seed)
    own = [name for name, node in plan.nodes.items() if len(plan.sources_of[name]) == 1]
    hung = random.Random(seed).choice(own)
    plan = replace(plan, nodes={**plan.nodes, hung: replace(plan.nodes[hung], device=None)})
    world = World(plan, seed, hung=hung)
    assert world.run()
    return world, next(iter(plan.sources_of[hung]))


@settings(max_examples=200)
@given(seeds)
def test_a_hung_node_holds_up_only_its_own_sources(seed):
    world, stuck = hang_one_branch(seed)
    scheduler = world.scheduler
    for name, source in scheduler.sources.items():
        if source.order_group is not scheduler.sources[stuck].order_group:
            assert not source.in_flight
            assert scheduler.progress.checkpoint.account.sources[name].read == world.plan.lengths[name]
            assert not source.order_group.past_checkpoint
        if source.station.node.live:
            assert not source.order_group.past_checkpoint, "nothing is kept of a camera's frames"


def assert_resumes(killed, seed):
    plan = killed.plan
    live = [name for name in plan.lengths if plan.nodes[name].live]
    files = [name for name in plan.lengths if name not in live]
    resumed = World(plan, seed + 1, start=killed.scheduler.progress.checkpoint, death_rate=0.01)
    assert resumed.run()
    seen, failed = expected(plan)
    for name in stateful(plan):
        final = state(resumed, name)
        # What came from a camera is never taken back, nor given twice.
        assert of(final, *live) == of(killed.seen[name], *live) + of(resumed.seen[name], *live)
        for source in live:
            indices = [sight[1] for sight in of(final, source)]
            assert indices == sorted(set(indices))
        # Files give the state of an unbroken run. A camera's node that has readers may get some twice.
        exact = name in plan.sinks or not plan.sources_of[name] & set(live)
        for source in files:
            own = of(final, source)
            once = own if exact else [sight for n, sight in enumerate(own) if sight not in own[:n]]
            assert once == of(seen[name], source)
    account = resumed.scheduler.progress.account
    assert {name: counts.read for name, counts in account.sources.items()} == plan.lengths
    for source in files:
        assert account.sources[source].dropped == 0
        assert account.sources[source].failed == sum(frame[0] == source for frame in failed)
    return resumed


@settings(max_examples=200)
@given(seeds, st.integers(1, 500))
def test_after_a_kill_files_are_exact_and_cameras_lose_nothing_written(seed, steps):
    killed = World(several_sources(seed), seed, death_rate=0.02)
    killed.run(steps=steps)
    assert_resumes(killed, seed)


@settings(max_examples=150)
@given(seeds, st.booleans())
def test_the_same_holds_after_a_stall(seed, closed):
    world, _ = hang_one_branch(seed)
    if closed:
        world.scheduler.abandon(world.now)
    assert_resumes(world, seed)


def two_files(**nodes):
    sources = {name: NodePlan(name, outputs=("x", "y"), kind="listing", stateless=True) for name in "ab"}
    for name, (reads, keys) in nodes.items():
        ports = tuple(Port(one, "x") for one in reads.split())
        sources[name] = NodePlan(name, inputs={"p": ports}, outputs=("x", "y"), retries=50, **keys)
    listings = {name: Listing(range(40)) for name in "ab"}
    return Plan(sources, devices={"npu": Device(slots=1)}, listings=listings, lengths={"a": 40, "b": 40})


STATEFUL, STATELESS = {"snapshots": True}, {"stateless": True, "replicas": 2}


@settings(max_examples=60)
@given(seeds, st.integers(1, 600))
def test_a_node_whose_state_mixes_files_keeps_the_order_that_later_nodes_saw(seed, steps):
    plan = two_files(count=("a b", STATEFUL), aside=("a", STATELESS), write=("count", STATEFUL))
    killed = World(plan, seed)
    killed.run(steps=steps)
    resumed = assert_resumes(killed, seed)
    counted, written = ([sight[:2] for sight in state(resumed, name)] for name in ("count", "write"))
    assert written == [frame for frame in counted if frame in written]


def test_a_frame_that_failed_stays_failed_once_a_shared_writer_has_gone_past_it():
    plan = two_files(work=("a", STATELESS), aside=("a", STATELESS), write=("work b", STATEFUL))
    plan = replace(plan, window=40, nodes={**plan.nodes, "work": replace(plan.nodes["work"], retries=0)})
    good = [n for n in range(40) if {fate(name, "a", n) for name in plan.nodes} <= {"both", "only x"}]
    killed = World(plan, 0, poison={("work", good[2])}, hung="aside")
    assert killed.run()
    assert killed.scheduler.progress.checkpoint.positions.get("a", 0) <= good[2]
    resumed = World(plan, 1, start=killed.scheduler.progress.checkpoint)
    assert resumed.run()
    assert ["a", good[2], ["p"]] not in state(resumed, "write")
    failures = {(one["source"], one["index"]): one for one in resumed.scheduler.progress.account.failures}
    assert failures["a", good[2]]["node"] == "work"


def test_frames_do_not_pile_up_behind_one_that_is_stuck(monkeypatch):
    monkeypatch.setattr(admission, "MOST_RETIRED_EARLY", 5)
    plan = two_files(work=("a", STATELESS))
    world = World(plan, 0)
    scheduler = world.scheduler
    calls = []
    for _ in range(200):
        starts, sends = scheduler.step(1.0)
        for worker in starts:
            scheduler.worker_ready(worker, None)
        calls += [(worker, call[0]) for worker, own in sends.items() for call in own]
        stuck = {
            worker for worker, task in calls if worker.station.node.name == "work" and not task.frame.index
        }
        for worker, task in calls:
            if worker not in stuck:
                scheduler.results(
                    worker,
                    [messages.TaskResult(task.id, messages.OK, {"x": messages.Payload(b"", [], 0)}, 0, 1)],
                    1.0,
                )
        calls = [call for call in calls if call[0] in stuck]
    counts = scheduler.progress.account.sources
    assert counts["b"].done == 40
    assert 5 <= counts["a"].done < 5 + scheduler.sources["a"].window


def test_the_workers_of_a_source_that_has_ended_may_die_any_number_of_times():
    plan = two_files(work=("b", STATELESS))
    world = World(plan, 0, hung="work")
    for _ in range(30):
        assert world.run()
        world.kill(next(one for one in world.pretends.values() if one.worker.station.node.name == "a"))
    world.hung = None
    assert world.run()
    assert (world.scheduler.error, world.scheduler.progress.account.read) == (None, 80)
