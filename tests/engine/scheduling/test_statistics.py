"""The one value through which the report, profile, dashboard, progress bar and tuner see a run."""

import copy
import dataclasses
import random
import re

import pytest

from tests.engine.scheduling.model import World, random_plan
from tests.support import ROOT

# These drive the scheduler, so they handle its workers and tasks too.
DRIVERS = ("engine/", "cluster/", "api/running.py", "profiling/simulation/simulator.py")


def test_observers_use_nothing_else_of_the_scheduler():
    package = ROOT / "flowdet"
    used = {
        name
        for path in package.rglob("*.py")
        if not path.relative_to(package).as_posix().startswith(DRIVERS)
        for name in re.findall(r"\bscheduler\.(\w+)", path.read_text())
    }
    assert used == {"statistics", "spans", "take_mishaps", "drain"}


@pytest.mark.parametrize("seed", range(8))
def test_a_value_stays_as_it_was_and_a_difference_covers_the_stretch_between(seed):
    world = World(random_plan(random.Random(seed)), seed)
    world.run(steps=60)
    early = world.scheduler.statistics()
    as_taken = copy.deepcopy(dataclasses.replace(early, plan=None))
    assert world.run()
    whole = world.scheduler.statistics()
    assert dataclasses.replace(early, plan=None) == as_taken

    rest = whole.since(early)
    assert whole.frames.read == sum(world.plan.lengths.values())
    assert rest.done == sum(rest.latency.counts.values()) == sum(one.done for one in rest.sources.values())
    for name, node in rest.nodes.items():
        assert node.total.frames == sum(node.total.durations.counts.values())
        assert early.nodes[name].total.frames + node.total.frames == whole.nodes[name].total.frames
