"""Turns a run's statistics into the state that the page and /metrics show."""

import time
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from flowdet.engine.scheduling.statistics import RunStatistics
from flowdet.observe.report.build import VERSION, frame_account
from flowdet.observe.report.summary import Summary, summarise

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
    whole: RunStatistics


class Monitor:
    def __init__(self) -> None:
        self.snapshot: Snapshot | None = None
        self._earlier: deque[RunStatistics] = deque()
        self._history: deque[dict[str, float | None]] = deque(maxlen=HISTORY)
        self._events: deque[dict[str, Any]] = deque(maxlen=EVENTS)
        self._notes: set[str] = set()
        self._failures = 0
        self._began = time.monotonic()
        self.due = 0.0

    def update(self, whole: RunStatistics, notes: Iterable[str], now: float) -> Summary:
        """Publishes the new state, and gives it."""
        self.due = now + (EVERY_S if whole.done else EVERY_S / 4)
        recent = summarise(self._recent(whole))
        elapsed = round(now - self._began, 2)
        if whole.done:
            latency = {name: value or None for name, value in recent["latency_ms"].items()}
            self._history.append(
                {"t": elapsed, "fps": recent["fps"], "dropped": recent["dropped_per_s"], **latency}
            )
        self._collect_events(whole, notes)
        state = {
            "version": VERSION,
            "graph": whole.plan.name,
            "began": round(time.time() - elapsed) if self.snapshot is None else self.snapshot.state["began"],
            "elapsed_s": elapsed,
            "status": "stopping" if whole.stopping else "running" if whole.started else "starting",
            "total": whole.plan.total,
            "frames": frame_account(whole.frames),
            "shared_memory_bytes": whole.memory_bytes,
            "events": list(self._events),
            **recent,
            **_stall(whole, now),
        }
        self.snapshot = Snapshot(state, tuple(self._history), whole)
        return state

    def _recent(self, whole: RunStatistics) -> RunStatistics:
        earlier = self._earlier
        while len(earlier) > 1:
            seconds, frames = whole.seconds - earlier[1].seconds, whole.done - earlier[1].done
            if seconds < RECENT_S[frames < RECENT_FRAMES and whole.done > earlier[-1].done]:
                break
            earlier.popleft()
        recent = whole.since(earlier[0]) if earlier else whole
        earlier.append(whole)
        if not whole.seconds:  # nothing has been read yet
            earlier.clear()
        return recent

    def _collect_events(self, whole: RunStatistics, notes: Iterable[str]) -> None:
        failures = whole.failures
        new = [("note", text) for text in notes if text not in self._notes]
        new += [
            ("failure", 'Frame "{name}" failed in node "{node}": {reason}'.format(**failure)[:400])
            for failure in failures[max(self._failures, len(failures) - EVENTS) :]
        ]
        self._notes, self._failures = set(notes), len(failures)
        self._events.extend({"at": round(time.time()), "kind": kind, "text": text} for kind, text in new)


def _stall(whole: RunStatistics, now: float) -> dict[str, Any]:
    """A task counts only when it ends, so the figures cannot name a node that has stopped answering."""
    plan, quiet_s = whole.plan, now - whole.last_done
    if not whole.last_done or quiet_s < max(STALLED_S, 2 * whole.latency.percentile(0.99)):
        return {}
    held = [
        (plan.nodes[worker.node].kind == "stream", worker.busy_since, worker.node)
        for worker in whole.workers
        if worker.busy_since is not None and worker.node not in plan.side_nodes
    ]
    name = min(held)[2] if held else next(name for name, node in plan.nodes.items() if node.is_source)
    process = plan.nodes[name].process  # which of its nodes is at work is not known here
    text = f"No frame for {quiet_s:.0f} s: the graph is waiting for "
    text += f'the process "{process}".' if process else f'"{name}".'
    return {"bottleneck": name, "bottleneck_kind": "node", "verdict": {"cause": "stalled", "text": text}}
