"""Which replica a task goes to."""

from flowdet.graph.listing import Listing
from flowdet.graph.plan import NodePlan, Plan, Port
from tests.engine.scheduling.model import Pretend, World


def test_a_frame_waits_behind_the_replica_that_has_been_busy_longest():
    nodes = {
        "files": NodePlan("files", outputs=("x", "y"), kind="listing", stateless=True),
        "slow": NodePlan(
            "slow", inputs={"p0": (Port("files", "x"),)}, outputs=("x", "y"), stateless=True, replicas=2
        ),
    }
    world = World(Plan(nodes, window=9, listings={"files": Listing(range(9))}, lengths={"files": 9}), seed=0)

    def step():
        world.now += 1
        starts, sends = world.scheduler.step(world.now)
        for worker in starts:
            world.pretends[worker] = Pretend(worker, world.scheduler)
            world.advance(world.pretends[worker])
        for worker, calls in sends.items():
            world.pretends[worker].inbox += calls

    def finish_a_call(pretend):
        world.call(pretend, pretend.inbox.popleft())
        results, pretend.unsent = [result for result, _ in pretend.unsent], []
        world.scheduler.results(pretend.worker, results, world.now)
        step()

    step()
    step()
    reader, first, second = world.pretends.values()
    for pretend in (reader, reader, first, reader, reader):
        finish_a_call(pretend)
    queued = [[call[0].flight.index for call in replica.inbox] for replica in (first, second)]
    assert queued == [[2], [1, 3]]
