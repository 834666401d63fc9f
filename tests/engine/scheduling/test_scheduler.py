"""The scheduler's invariants, over random graphs, orders of events, skips, failures and deaths."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdet.graph.plan import Device, NodePlan, Plan, Port
from flowdet.node.listing import Listing
from tests.engine.scheduling.model import World, expected, fate, ports_of, random_plan

seeds = st.integers(0, 2**32)


def of_source(sights, source):
    return [sight for sight in sights if sight[0] == source]


def assert_every_buffer_returns(world):
    """Only views that a node keeps, and loans for a stream's unanswered requests, may still be out."""
    workers = world.scheduler.workers.values()
    asked = [call[0] for worker in workers for call in worker.calls]
    assert all(task.station.node.kind == "stream" for task in asked)
    assert set(world.pool.holders) == set().union(*(w.kept for w in workers), *(task.loans for task in asked))
    world.scheduler.abandon(world.now)
    assert not world.pool.holders


def assert_as_expected(world):
    plan, account = world.plan, world.scheduler.progress.account
    seen, failed = expected(plan)
    assert world.scheduler.error is None
    for name, node in plan.nodes.items():
        if name not in plan.side_nodes:
            assert sorted(world.seen[name]) == sorted(seen[name])
            for source in () if node.stateless else plan.lengths:
                assert of_source(world.seen[name], source) == of_source(seen[name], source)
    assert (account.read, account.dropped) == (sum(plan.lengths.values()), 0)
    assert {(failure["source"], failure["index"]) for failure in account.failures} == failed
    assert_every_buffer_returns(world)


@settings(max_examples=150)
@given(seeds)
def test_each_frame_is_seen_once_and_in_order_and_every_buffer_returns(seed):
    world = World(random_plan(random.Random(seed)), seed)
    assert world.run()
    assert_as_expected(world)


@settings(max_examples=150)
@given(seeds)
def test_workers_may_die_at_any_step_and_state_stays_exact(seed):
    world = World(random_plan(random.Random(seed)), seed, death_rate=0.05)
    assert world.run()
    for name, station in world.scheduler.stations.items():
        if station.node.snapshots:
            assert json.loads(world.scheduler.progress.latest[name]) == world.seen[name]
    assert_as_expected(world)


def test_a_death_at_each_single_step_loses_nothing():
    plan = next(p for n in range(99) if len((p := random_plan(random.Random(n))).nodes) > 4 and p.total > 8)
    for step in range(1, 10_000):
        world = World(plan, 1)
        if world.run(steps=step):
            break
        workers = list(world.pretends.values())
        world.kill(workers[step % len(workers)])
        assert world.run()
        assert_as_expected(world)
    assert step > 50


@settings(max_examples=100)
@given(seeds, st.integers(1, 300))
def test_a_run_resumed_from_any_moment_ends_in_the_same_state(seed, steps):
    plan = random_plan(random.Random(seed))
    killed = World(plan, seed, death_rate=0.02)
    killed.run(steps=steps)
    resumed = World(plan, seed + 1, start=killed.scheduler.progress.checkpoint)
    assert resumed.run()
    seen, failed = expected(plan)
    for name, station in resumed.scheduler.stations.items():
        for source in plan.lengths if station.node.snapshots else ():
            assert of_source(json.loads(resumed.scheduler.progress.latest[name]), source) == of_source(
                seen[name], source
            )
    account = resumed.scheduler.progress.account
    assert (account.read, account.failed) == (plan.total, len(failed))


@settings(max_examples=100)
@given(seeds)
def test_side_branches_skip_frames_and_leave_the_rest_whole(seed):
    world = World(random_plan(random.Random(seed), lossy=True), seed, death_rate=0.02)
    assert world.run()
    seen, _ = expected(world.plan)
    for name in world.plan.side_nodes:
        assert all(sight in seen[name] for sight in world.seen[name])
    assert all(station.in_branch == 0 for station in world.scheduler.stations.values())
    assert_as_expected(world)


@settings(max_examples=100)
@given(seeds)
def test_a_live_source_accounts_for_what_it_drops(seed):
    plan = random_plan(random.Random(seed), live_share=1)
    world = World(plan, seed, death_rate=0.02)
    assert world.run()
    assert world.scheduler.progress.account.read == plan.total
    for name, node in plan.nodes.items():
        for source in () if node.stateless else plan.lengths:
            indices = [sight[1] for sight in of_source(world.seen[name], source)]
            assert indices == sorted(set(indices))
    assert_every_buffer_returns(world)


@settings(max_examples=100)
@given(seeds, st.integers(1, 200), st.booleans())
def test_stopping_at_any_moment_balances_the_account(seed, steps, at_once):
    world = World(random_plan(random.Random(seed), lossy=True), seed)
    world.run(steps=steps)
    scheduler = world.scheduler
    admitted = scheduler.progress.account.read + sum(
        source.in_flight for source in scheduler.sources.values()
    )
    if at_once:
        scheduler.abandon(world.now)
        assert scheduler.progress.account.read == admitted
        assert not world.pool.holders
    else:
        scheduler.drain()
        assert world.run()
        assert scheduler.progress.account.read >= admitted
        assert scheduler.progress.account.dropped == 0


def chain(frames, **keys):
    nodes = {
        "a": NodePlan("a", outputs=("x", "y"), kind="listing", stateless=True),
        "n": NodePlan("n", inputs={"p": (Port("a", "x"),)}, outputs=("x", "y"), **keys),
    }
    return Plan(
        nodes, devices={"npu": Device(slots=1)}, listings={"a": Listing(range(frames))}, lengths={"a": frames}
    )


@pytest.mark.parametrize(
    "keys", [{"stateless": True, "replicas": 2}, {"snapshots": True}, {"stateless": True, "batch": 4}]
)
@given(seed=seeds)
@settings(max_examples=20)
def test_only_the_frame_that_kills_workers_is_blamed(keys, seed):
    victim = next(index for index in range(5, 20) if fate("a", "a", index) == "both")
    plan = chain(20, **keys)
    world = World(plan, seed, poison={("n", victim)})
    assert world.run()
    failures = {failure["index"]: failure["reason"] for failure in world.scheduler.progress.account.failures}
    assert failures.pop(victim) == "the worker was killed on each of 3 tries"
    assert {("a", index) for index in failures} == expected(plan)[1] - {("a", victim)}


def test_a_node_that_never_gets_a_frame_done_stops_the_run():
    world = World(chain(100, stateless=True), 0, poison={("n", index) for index in range(100)})
    while not world.scheduler.aborted:
        assert not world.run(steps=1)
    assert "with no frame done in between" in world.scheduler.error
    assert world.deaths < 25


def test_requests_that_all_kill_their_worker_fail_one_by_one():
    world = World(chain(40, stateless=True), 0, poison={("n", index) for index in range(40)})
    world.scheduler.serve_requests()
    assert world.run()
    assert world.scheduler.error is None
    reasons = [failure["reason"] for failure in world.scheduler.progress.account.failures]
    reaching = sum("x" in ports_of("a", "a", index) for index in range(40))
    assert reasons.count("the worker was killed on each of 3 tries") == reaching > 25
