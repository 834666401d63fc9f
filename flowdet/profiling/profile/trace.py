"""trace.json, in the Trace Event format that Perfetto and chrome://tracing read."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from flowdet.engine.statistics import Span
from flowdet.graph.plan import Plan

VERSION = 1
# Arrows treble the size of the file, and viewers draw them for only one task at a time.
MAX_TASKS_WITH_ARROWS = 10_000


def lanes_of(plan: Plan, spans: Sequence[Span]) -> dict[tuple[str, int], str]:
    """The rows of a timeline: a label for each replica that did any work, in the graph's order."""
    order = {name: number for number, name in enumerate(plan.nodes)}
    used = sorted({(span.node, span.replica) for span in spans}, key=lambda lane: (order[lane[0]], lane[1]))
    several = {name for name, replica in used if replica}
    return {(name, replica): f"{name} #{replica}" if name in several else name for name, replica in used}


def trace_json(plan: Plan, spans: Sequence[Span], origin: float) -> str:
    events = list(_events(plan, spans, origin))
    trace = {
        "traceEvents": events,
        "displayTimeUnit": "ms",
        "otherData": {"version": VERSION, "graph": plan.name},
    }
    return json.dumps(trace, separators=(",", ":"))


def _events(plan: Plan, spans: Sequence[Span], origin: float) -> Iterator[dict[str, Any]]:
    def microseconds(moment: float) -> int:
        return max(0, round((moment - origin) * 1e6))

    places = {}
    for number, (lane, label) in enumerate(lanes_of(plan, spans).items(), 1):
        place = places[lane] = {"pid": number, "tid": number}
        yield {"ph": "M", "name": "process_name", **place, "args": {"name": label}}
        yield {"ph": "M", "name": "thread_name", **place, "args": {"name": label}}
        yield {"ph": "M", "name": "process_sort_index", **place, "args": {"sort_index": number}}
    for span in spans:
        yield {
            "ph": "X",
            "name": span.node,
            "cat": "task",
            **places[span.node, span.replica],
            "ts": microseconds(span.start),
            "dur": microseconds(span.end) - microseconds(span.start),
            "args": {
                "source": span.source,
                "frame": span.frame,
                "name": span.name,
                "cpu_ms": round(1000 * span.cpu, 3),
                "queued_ms": round(1000 * (span.start - span.ready), 3),
            },
        }
    early = {(span.node, span.source, span.frame): span for span in spans[:MAX_TASKS_WITH_ARROWS]}
    senders = {name: set(node.upstream) for name, node in plan.nodes.items()}
    arrows = (
        (before, span)
        for span in early.values()
        for sender in sorted(senders[span.node])
        if (before := early.get((sender, span.source, span.frame)))
    )
    for number, ends in enumerate(arrows):
        for phase, span in zip("sf", ends, strict=True):
            arrow = {"ph": phase, "name": "frame", "cat": "frame", "id": number, "bp": "e"}
            yield arrow | places[span.node, span.replica] | {"ts": microseconds((span.start + span.end) / 2)}
