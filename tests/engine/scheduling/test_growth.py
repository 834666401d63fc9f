"""How `replicas: auto` grows on many cores, in the simulator."""

import dataclasses

import pytest

from flowdet.node.listing import Listing
from flowdet.profiling.simulation.simulator import simulate
from tests.profiling.tuning.graphs import line, table

AUTO = {"replicas": "auto"}


def test_a_node_behind_files_takes_all_its_doublings_at_once():
    result = simulate(line("read", "a", a=AUTO), table(cores=16, read=0, a=50), frames=160)
    # 0.1 s with one replica, and then 0.5 s with all. A doubling after each 0.1 s would take 0.75 s.
    assert result["nodes"]["a"]["replicas"] == 16 and result["seconds"] < 0.7


@pytest.mark.parametrize(("read_ms", "readers"), [(0.5, 1), (1, 2), (2.4, 5)])
def test_a_video_gets_the_readers_that_keep_the_cores_full(read_ms, readers):
    plan = line("read", "a", read=AUTO | {"seekable": True}, a=AUTO)
    listing = Listing([{"key_frame": index == 0} for index in range(24)])
    plan = dataclasses.replace(plan, listings={"read": listing})
    result = simulate(plan, table(cores=16, read=read_ms, a=10), frames=1500)
    assert result["nodes"]["read"]["replicas"] == readers
    assert result["fps"] > 0.75 * 16_000 / (read_ms + 10)  # with its start, which has few replicas
