"""Turns the scheduler's counters into the state that the page and /metrics show."""

import time
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from flowdet.engine.scheduling.scheduler import Scheduler
from flowdet.observe.report.build import VERSION, frame_account
from flowdet.observe.report.reading import Reading, take_reading
from flowdet.observe.report.summary import Summary, own_nodes, summarise

EVERY_S = 1.0
HISTORY = 600
RECENT_S = (3.0, 20.0)  # rates cover the last few seconds, and more of them where frames are few
RECENT_FRAMES = 30
STALLED_S = 3.0
EVENTS = 50


class Snapshot(NamedTuple):
    """Never changed once it is published."""

    state: Summary
    history: tuple[dict[str, float | None], ...]
    whole: Reading


class Monitor:
    def __init__(self) -> None:
        self.snapshot: Snapshot | None = None
        self._readings: deque[Reading] = deque()
        self._history: deque[dict[str, float | None]] = deque(maxlen=HISTORY)
        self._events: deque[dict[str, Any]] = deque(maxlen=EVENTS)
        self._notes: set[str] = set()
        self._failures = 0
        self._began = time.monotonic()
        self._due = 0.0

    def look(self, scheduler: Scheduler, notes: Iterable[str], now: float) -> Summary | None:
        """The new state, if one was due."""
        if now < self._due:
            return None
        self._due = now + (EVERY_S if scheduler.meter.frames else EVERY_S / 4)
        whole = take_reading(scheduler, now)
        recent = summarise(scheduler, self._recent(whole))
        elapsed = round(now - self._began, 2)
        if scheduler.meter.frames:
            latency = {name: value or None for name, value in recent["latency_ms"].items()}
            self._history.append(
                {"t": elapsed, "fps": recent["fps"], "dropped": recent["dropped_per_s"], **latency}
            )
        self._collect_events(scheduler, notes)
        state = {
            "version": VERSION,
            "graph": scheduler.plan.name,
            "began": round(time.time() - elapsed) if self.snapshot is None else self.snapshot.state["began"],
            "elapsed_s": elapsed,
            "status": "stopping"
            if scheduler.feeding.stopped
            else "running"
            if scheduler.started
            else "starting",
            "total": scheduler.plan.total,
            "frames": frame_account(scheduler),
            "shared_memory_bytes": scheduler.pool.resident,
            "events": list(self._events),
            **recent,
            **_stall(scheduler, now),
        }
        self.snapshot = Snapshot(state, tuple(self._history), whole)
        return state

    def _recent(self, whole: Reading) -> Reading:
        readings = self._readings
        while len(readings) > 1:
            seconds, frames = whole.seconds - readings[1].seconds, whole.done - readings[1].done
            if seconds < RECENT_S[frames < RECENT_FRAMES and whole.done > readings[-1].done]:
                break
            readings.popleft()
        recent = whole.since(readings[0]) if readings else whole
        readings.append(whole)
        if not whole.seconds:  # nothing has been read yet
            readings.clear()
        return recent

    def _collect_events(self, scheduler: Scheduler, notes: Iterable[str]) -> None:
        failures = scheduler.ledger.account.failures
        new = [("note", text) for text in notes if text not in self._notes]
        new += [
            ("failure", 'Frame "{name}" failed in node "{node}": {reason}'.format(**failure)[:400])
            for failure in failures[max(self._failures, len(failures) - EVENTS) :]
        ]
        self._notes, self._failures = set(notes), len(failures)
        self._events.extend({"at": round(time.time()), "kind": kind, "text": text} for kind, text in new)


def _stall(scheduler: Scheduler, now: float) -> dict[str, Any]:
    """A task counts only when it ends, so the figures cannot name a node that has stopped answering."""
    nodes, meter = own_nodes(scheduler.plan), scheduler.meter
    quiet_s = now - meter.last_done
    if not meter.last_done or quiet_s < max(STALLED_S, 2 * meter.latency.percentile(0.99)):
        return {}
    held = [
        (worker.stage.node.kind == "stream", worker.calls[0][0].sent_at, worker.stage.node.name)
        for worker in scheduler.workers.values()
        if worker.calls and worker.stage.node.name in nodes and not worker.stage.side
    ]
    name = min(held)[2] if held else next(iter(scheduler.feeds))
    text = f'No frame for {quiet_s:.0f} s: the graph is waiting for "{name}".'
    return {"bottleneck": name, "bottleneck_kind": "node", "verdict": {"cause": "stalled", "text": text}}
