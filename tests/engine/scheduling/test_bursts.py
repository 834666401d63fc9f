"""When a file's frames pass through the nodes in bursts."""

from dataclasses import replace

import pytest

from flowdet.engine.memory.pool import Pool
from flowdet.engine.scheduling.pacing import BURST_BYTES, MOST_BURST
from flowdet.engine.scheduling.scheduler import Scheduler
from flowdet.graph.plan import NodePlan, Plan, Port
from flowdet.node import Traits


def paced(ms=5, cpu_share=1, frames_so_far=1000, nbytes=0, window=None, **source):
    """A reader, a heavy node on both cores and a writer, once they have been timed."""
    read = NodePlan("read", kind="listing", stateless=True, outputs=("x",))
    nodes = {
        "read": replace(read, **source),
        "heavy": NodePlan(
            "heavy", inputs={"x": (Port("read", "x"),)}, outputs=("x",), stateless=True, replicas=2
        ),
        "write": NodePlan("write", inputs={"x": (Port("heavy", "x"),)}),
    }
    scheduler = Scheduler(Plan(nodes, window=window), Pool(1 << 40), cores=2)
    for name, station in scheduler.stations.items():
        station.mean_s = (ms if name == "heavy" else 0.2) / 1000
        station.cpu_s, station.sizes = station.mean_s * cpu_share, [nbytes]
    scheduler.sources["read"].measured, scheduler.sources["read"].next_index = True, frames_so_far
    scheduler.pacing.update()
    return scheduler


def test_full_cores_bring_bursts_and_a_window_that_holds_them():
    scheduler = paced()
    assert {station.prefetch for station in scheduler.stations.values()} == {MOST_BURST}
    assert scheduler.stations["heavy"].defer_s > MOST_BURST * 0.005
    assert scheduler.sources["read"].window >= 3 * MOST_BURST


@pytest.mark.parametrize(
    "but",
    [
        {"ms": 50},
        {"cpu_share": 0.1},
        {"frames_so_far": 20},
        {"nbytes": BURST_BYTES // 10},
        {"window": 8},
        {"kind": "stream", "live": True},
        {"traits": Traits(paced=True)},
        {"traits": Traits(hosted=True)},
    ],
)
def test_there_are_none_where_they_would_save_little_or_keep_someone_waiting(but):
    assert {(station.prefetch, station.defer_s) for station in paced(**but).stations.values()} == {(2, 0)}
