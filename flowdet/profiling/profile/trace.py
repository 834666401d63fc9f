"""trace.json, in the Trace Event format that Perfetto and chrome://tracing read."""

import heapq
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from flowdet.engine.statistics import Span
from flowdet.graph.plan import Plan

VERSION = 1
# Arrows treble the size of the file, and viewers draw them for only one task at a time.
MAX_TASKS_WITH_ARROWS = 10_000


class Lane(NamedTuple):
    """A row of a timeline. A replica with `concurrency` has as many as it had tasks at once."""

    node: str
    replica: int
    row: int


def lanes_of(plan: Plan, spans: Sequence[Span]) -> tuple[dict[Lane, str], dict[Span, Lane]]:
    """A label for each lane, in the graph's order, and the lane of each task."""
    lane_of = {}
    rows: defaultdict[tuple[str, int], list[tuple[float, int]]] = defaultdict(list)  # with when each is free
    for span in sorted(spans, key=lambda span: span.start):
        row = 0
        if plan.nodes[span.node].concurrency > 1:
            used = rows[span.node, span.replica]
            row = heapq.heappop(used)[1] if used and used[0][0] <= span.start else len(used)
            heapq.heappush(used, (span.end, row))
        lane_of[span] = Lane(span.node, span.replica, row)
    order = {name: number for number, name in enumerate(plan.nodes)}
    lanes = sorted(set(lane_of.values()), key=lambda lane: (order[lane.node], lane))
    several = {lane.node for lane in lanes if lane.replica}

    def label(lane: Lane) -> str:
        text = f"{lane.node} #{lane.replica}" if lane.node in several else lane.node
        return f"{text} [{lane.row}]" if plan.nodes[lane.node].concurrency > 1 else text

    return {lane: label(lane) for lane in lanes}, lane_of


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
    labels, lane_of = lanes_of(plan, spans)
    for number, (lane, label) in enumerate(labels.items(), 1):
        place = places[lane] = {"pid": number - lane.row, "tid": number}  # a replica's rows are its threads
        if not lane.row:
            yield {"ph": "M", "name": "process_name", **place, "args": {"name": label.removesuffix(" [0]")}}
            yield {"ph": "M", "name": "process_sort_index", **place, "args": {"sort_index": number}}
        yield {"ph": "M", "name": "thread_name", **place, "args": {"name": label}}
    for span in spans:
        yield {
            "ph": "X",
            "name": span.node,
            "cat": "task",
            **places[lane_of[span]],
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
            yield arrow | places[lane_of[span]] | {"ts": microseconds((span.start + span.end) / 2)}
