"""How a seekable source is shared among its replicas. The scheduler's property tests cover it as well."""

import pytest

from flowdet.engine.scheduling import segments
from flowdet.engine.scheduling.state import MOST_RETIRED_EARLY
from flowdet.graph.plan import Device, NodePlan, Plan, Port
from flowdet.node.listing import Listing
from tests.engine.scheduling.model import World


class Watched(World):
    """Notes which replica read each frame, and the most that was ever in flight."""

    def __init__(self, frames, key_every, replicas=3):
        reader = {"kind": "listing", "seekable": True, "stateless": True, "replicas": replicas}
        nodes = {
            "read": NodePlan("read", outputs=("x", "y"), on_error="skip", **reader),
            "write": NodePlan(
                "write", inputs={"p0": (Port("read", "x"),)}, outputs=("x", "y"), snapshots=True
            ),
        }
        listing = Listing([{"key_frame": index % key_every == 0} for index in range(frames)])
        plan = Plan(nodes, devices={"npu": Device(slots=1)}, listings={"read": listing})
        super().__init__(plan, seed=1)
        self.read_by = {}
        self.most_buffers = self.most_frames = 0

    def answer(self, pretend, call, task):
        if pretend.worker.station.node.is_source:
            self.read_by[task.frame.index] = pretend.worker.replica
        pretend.state.clear()
        return super().answer(pretend, call, task)

    def check_limits(self):
        self.most_buffers = max(self.most_buffers, len(self.pool.holders))
        self.most_frames = max(self.most_frames, self.scheduler.sources["read"].in_flight)


def test_each_segment_is_read_in_order_by_one_replica_and_several_are_read_at_once():
    world = Watched(frames=900, key_every=100)
    assert world.run()
    order = list(world.read_by)
    for first in range(0, 900, 100):
        own = [index for index in order if first <= index < first + 100]
        assert own == list(range(first, first + 100))
        assert len({world.read_by[index] for index in own}) == 1
    assert order.index(200) < order.index(99)
    assert [sight[1] for sight in world.seen["write"]] == sorted(sight[1] for sight in world.seen["write"])


@pytest.mark.parametrize("key_every", [500, 5000])
def test_memory_is_bounded_however_far_apart_the_key_frames_are(monkeypatch, key_every):
    monkeypatch.setattr(segments, "BYTES_FOR_EACH_READER", 20 * 8192)
    world = Watched(frames=2 * key_every, key_every=key_every)
    assert world.run()
    assert len(world.read_by) == 2 * key_every
    assert world.most_buffers < 200
    assert world.most_frames <= MOST_RETIRED_EARLY


def test_a_run_that_is_stopped_leaves_no_gap_behind_the_furthest_reader():
    world = Watched(frames=900, key_every=100)
    while max(world.read_by, default=0) < 200:
        world.run(steps=1)
    world.scheduler.drain()
    assert world.run()
    account = world.scheduler.progress.account
    assert sorted(world.read_by) == list(range(account.read))
    assert (account.dropped, world.scheduler.progress.checkpoint.positions["read"]) == (0, account.read)
    assert account.read < 300
