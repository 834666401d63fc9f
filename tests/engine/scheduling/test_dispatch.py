"""Which replica a task goes to."""

from flowdet.graph.plan import Device, NodePlan, Plan, Port
from flowdet.node.listing import Listing
from tests.engine.scheduling.model import World


def test_a_frame_waits_behind_the_replica_that_has_been_busy_longest():
    nodes = {
        "files": NodePlan("files", outputs=("x", "y"), kind="listing", stateless=True),
        "slow": NodePlan(
            "slow", inputs={"p0": (Port("files", "x"),)}, outputs=("x", "y"), stateless=True, replicas=2
        ),
    }
    listed = {"listings": {"files": Listing(range(9))}, "lengths": {"files": 9}}
    world = World(Plan(nodes, devices={"npu": Device(slots=1)}, window=9, **listed), seed=0)
    world.step()
    reader, first, second = world.pretends.values()
    for pretend in (reader, first, second):
        world.advance(pretend)  # it sets up
    world.step()
    for pretend in (reader, reader, first, reader, reader):
        world.now += 1
        world.call(pretend, pretend.inbox.popleft())
        world.report(pretend)
        world.step()
    queued = [[call[0].frame.index for call in replica.inbox] for replica in (first, second)]
    assert queued == [[2], [1, 3]]
