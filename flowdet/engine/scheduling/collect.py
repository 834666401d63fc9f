"""Copies the scheduler's state into a RunStatistics value."""

from typing import TYPE_CHECKING

from flowdet.engine.layout import threads_for
from flowdet.engine.scheduling.state import SourceState, Worker
from flowdet.engine.statistics import (
    FrameCounts,
    NodeStatistics,
    RunStatistics,
    SourceStatistics,
    WorkerStatistics,
)
from flowdet.redaction import hide_secrets

if TYPE_CHECKING:
    from flowdet.engine.scheduling.scheduler import Scheduler

SILENT_S = 3.0  # a live source that is silent for this long, and for ten of its usual gaps, is down


def collect_statistics(scheduler: "Scheduler", now: float | None) -> RunStatistics:
    meter, account, sources = scheduler.meter, scheduler.progress.account.copy(), scheduler.sources
    edges: dict[str, tuple[int, int]] = {}
    for edge in (edge for source in sources.values() for visit in source.route for edge in visit.edges):
        frames, nbytes = edges.get(edge.name, (0, 0))
        edges[edge.name] = (frames + edge.frames, nbytes + edge.bytes)
    return RunStatistics(
        plan=scheduler.plan,
        cores=scheduler.cores,
        started=scheduler.started,
        stopping=scheduler.admission.stopped,
        exhausted=scheduler.admission.exhausted(),
        error=scheduler.error and hide_secrets(scheduler.error),
        first_read=meter.first_read,
        last_done=meter.last_done,
        frames=FrameCounts(account.done, account.dropped, account.failed),
        failures=tuple(account.failures),
        workers=tuple(map(_worker, scheduler.workers.values())),
        memory_bytes=scheduler.pool.resident,
        peak_memory_bytes=scheduler.pool.peak,
        own_memory_bytes=meter.own_memory,
        available_memory_bytes=meter.available_memory,
        seconds=meter.seconds if now is None or meter.first_read is None else now - meter.first_read,
        done=meter.frames,
        dropped=account.dropped,
        failed=dict(meter.failed_in),
        crashes=dict(meter.crashes_in),
        latency=meter.latency.copy(),
        own_cpu=meter.own_cpu,
        upkeep_cpu=meter.upkeep_cpu,
        sources={
            name: SourceStatistics(
                frames=counts,
                done=meter.frames_of[name],
                window=sources[name].window if name in sources else 0,
                down=_why_down(sources[name], scheduler) if name in sources else None,
                ended=name not in sources
                or (_has_ended(sources[name], scheduler) and not sources[name].in_flight),
                outages=meter.nodes[name].tallies["outages"] if name in sources else 0,
                pace_fps=meter.paces[name].fps if name in meter.paces else None,
            )
            for name, counts in account.sources.items()
        },
        nodes={name: _node(scheduler, name) for name in meter.nodes},
        edges=edges,
    )


def _node(scheduler: "Scheduler", name: str) -> NodeStatistics:
    plan, station, counted = scheduler.plan, scheduler.stations[name], scheduler.meter.nodes[name]
    return NodeStatistics(
        replicas=station.replicas,
        threads=threads_for(plan, plan.nodes[name], scheduler.cores),
        restarts=counted.restarts,
        tallies={**plan.tallies.get(name, {}), **counted.tallies},
        times={number: times.copy() for number, times in sorted(counted.replicas.items())},
        memory=dict(counted.memory),
        inside=counted.inside,
        mapped=(counted.mapped_frames, counted.mapped_items),
        trouble=(trouble := counted.trouble) and hide_secrets(trouble),
    )


def _worker(worker: Worker) -> WorkerStatistics:
    busy_since = worker.calls[0][0].sent_at if worker.calls else None
    return WorkerStatistics(worker.station.node.name, worker.replica, worker.pid, worker.ready, busy_since)


def _has_ended(source: SourceState, scheduler: "Scheduler") -> bool:
    if source.station.node.kind == "listing":
        return not source.has_entries
    return source.ended or source.next_index >= scheduler.admission.limit


def _why_down(source: SourceState, scheduler: "Scheduler") -> str | None:
    first_read, now = scheduler.meter.first_read, scheduler.admission.asked_until
    # A stop ends every source, but only one that has given all that it had is no longer expected to give any.
    has_given_all = source.complete or source.next_index >= scheduler.admission.limit
    if source.down or not source.station.node.live or first_read is None or has_given_all:
        return source.down
    if not source.frames_read:  # it may still be connecting, unless the run is over
        overdue = now - first_read > SILENT_S or scheduler.admission.stopped
        return "it has given no frame." if overdue else None
    silence = now - source.last_read_at
    usual_gap = (source.last_read_at - first_read) / source.frames_read
    patience = max(SILENT_S + source.station.node.traits.frame_gap_s, 10 * usual_gap)
    return f"it has given no frame for {silence:.0f} s." if silence > patience else None
