"""Turns a run's statistics into the state that the page, /metrics and /healthz show."""

import time
from collections import deque
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from flowdet.dashboard.health import (
    SourceHealth,
    SourceWatch,
    Stall,
    find_stall,
    source_warnings,
    why_unhealthy,
)
from flowdet.engine.statistics import RunStatistics
from flowdet.profiling.report.outcome import node_troubles
from flowdet.profiling.report.remedy import what_to_try
from flowdet.profiling.report.summary import VERSION, Summary, frame_account, per, summarise
from flowdet.profiling.report.verdict import Verdict, judge

EVERY_S = 1.0
HISTORY = 600
RECENT_S = (3.0, 20.0)  # rates cover the last few seconds, and more of them where frames are few
RECENT_FRAMES = 30
RECENT_FRAMES_A_SOURCE = 10
EVENTS = 50


class Snapshot(NamedTuple):
    """Never changed once it is published."""

    state: Summary
    history: tuple[dict[str, float | None], ...]
    whole: RunStatistics
    unhealthy: list[str]
    taken_at: float


class Monitor:
    def __init__(self, inline: bool = False) -> None:
        self.due = 0.0
        self._inline = inline
        self._earlier: deque[RunStatistics] = deque()
        self._history: deque[dict[str, float | None]] = deque(maxlen=HISTORY)
        self._events: deque[dict[str, Any]] = deque(maxlen=EVENTS)
        self._sources = SourceWatch()
        self._notes: set[str] = set()
        self._failures = 0
        self._began, self._began_on_the_clock = time.monotonic(), round(time.time(), 3)

    def update(
        self, whole: RunStatistics, notes: Collection[str], at_work: Mapping[str, float], now: float
    ) -> Snapshot:
        """The last few seconds of a run that goes on."""
        self.due = now + (EVERY_S if whole.done else EVERY_S / 4)
        earlier = self._stretch_start(whole)
        recent = summarise(whole.since(earlier) if earlier else whole)
        stall = find_stall(whole, at_work, now)
        sources = self._sources.check(whole, earlier, stall, now)
        if verdict := _verdict_on_trouble(whole, recent, sources, stall):
            recent |= verdict.as_json()
        state: Summary = self._state(whole, recent, notes, now) | {
            "status": "stopping" if whole.stopping else "running" if whole.started else "starting",
            "error": None,
            "sources": _source_rows(whole, earlier, recent, sources),
            "warnings": source_warnings(sources, stall) + node_troubles(recent) + recent["leaks"],
        }
        if whole.done:
            latency = {name: value or None for name, value in recent["latency_ms"].items()}
            rates = {"fps": recent["fps"], "dropped": recent["dropped_per_s"]}
            self._history.append({"t": state["elapsed_s"], **rates, **latency})
        unhealthy = why_unhealthy(whole, sources, stall) + node_troubles(recent)
        return Snapshot(state, tuple(self._history), whole, unhealthy, now)

    def finish(self, whole: RunStatistics, report: Mapping[str, Any], now: float) -> Snapshot:
        """The whole run, as its report has it."""
        summary = summarise(whole)
        sources = {
            name: health if health.state == "down" else SourceHealth("ended")
            for name, health in self._sources.check(whole, None, None, now).items()
        }
        state = self._state(whole, summary, report["notes"], now) | {
            "status": report["status"],
            "error": report["error"],
            "sources": _source_rows(whole, None, summary, sources),
            "warnings": source_warnings(sources, None) + node_troubles(summary) + summary["leaks"],
        }
        cause = f"The run has stopped: {report['error']}" if report["error"] else "The run has ended."
        return Snapshot(state, tuple(self._history), whole, [cause], now)

    def _state(self, whole: RunStatistics, summary: Summary, notes: Collection[str], now: float) -> Summary:
        self._collect_events(whole, notes)
        return {
            "version": VERSION,
            "graph": whole.plan.name,
            "began": self._began_on_the_clock,
            "elapsed_s": round(now - self._began, 2),
            "total": whole.plan.total,
            "groups": whole.plan.groups,
            "frames": frame_account(whole.frames),
            "shared_memory_bytes": whole.memory_bytes,
            "events": list(self._events),
            # In one process, no setting of replicas or processes has any effect.
            "advice": "" if self._inline or not summary["fps"] else what_to_try(whole.plan, summary),
            **summary,
        }

    def _stretch_start(self, whole: RunStatistics) -> RunStatistics | None:
        earlier, enough = self._earlier, max(RECENT_FRAMES, RECENT_FRAMES_A_SOURCE * len(whole.sources))
        while len(earlier) > 1:
            seconds, frames = whole.seconds - earlier[1].seconds, whole.done - earlier[1].done
            if seconds < RECENT_S[frames < enough and whole.done > earlier[-1].done]:
                break
            earlier.popleft()
        if not whole.seconds:  # nothing has been read yet
            earlier.clear()
        earlier.append(whole)
        return earlier[0] if len(earlier) > 1 else None

    def _collect_events(self, whole: RunStatistics, notes: Collection[str]) -> None:
        failures = whole.failures
        new = [("note", text) for text in notes if text not in self._notes]
        new += [
            ("failure", 'Frame "{name}" failed in node "{node}": {reason}'.format(**failure)[:400])
            for failure in failures[max(self._failures, len(failures) - EVENTS) :]
        ]
        self._notes, self._failures = set(notes), len(failures)
        self._events.extend({"at": round(time.time()), "kind": kind, "text": text} for kind, text in new)


def _verdict_on_trouble(
    whole: RunStatistics, recent: Summary, sources: Mapping[str, SourceHealth], stall: Stall | None
) -> Verdict | None:
    """None where the summary's own verdict holds."""
    if stall:
        return Verdict("stalled", *stall)
    down = [name for name, health in sources.items() if health.state == "down"]
    if not down:
        return None
    if all(health.state in ("down", "ended") for health in sources.values()):
        return Verdict("stalled", down[0], "No frames are coming in.")
    # Their last frames may still be among the recent ones.
    silenced = {name: recent["nodes"][name] | {"frames": 0} for name in down}
    return judge(whole.plan, recent | {"nodes": recent["nodes"] | silenced})


def _source_rows(
    whole: RunStatistics, earlier: RunStatistics | None, summary: Summary, health: Mapping[str, SourceHealth]
) -> dict[str, Any]:
    rows, seconds = {}, summary["seconds"]
    for name, source in whole.sources.items():
        done, dropped = source.done, source.frames.dropped
        if earlier:
            done, dropped = done - earlier.sources[name].done, dropped - earlier.sources[name].frames.dropped
        # A source that has fallen silent may still have frames in the stretch.
        gives = name in summary["nodes"] and not (earlier and health[name].state == "down")
        rows[name] = {
            **frame_account(source.frames),
            "incoming_fps": summary["nodes"][name]["fps"] if gives else 0.0,
            "fps": per(done, seconds) if gives else 0.0,
            "dropped_per_s": per(dropped, seconds) if gives else 0.0,
            "state": health[name].state,
        }
    return rows
