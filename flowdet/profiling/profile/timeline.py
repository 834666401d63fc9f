"""What the timeline of profile.html draws, and the words that say what it leaves out."""

from collections.abc import Sequence
from typing import Any

from flowdet.engine.statistics import FrameName, Mishap, RunStatistics, Span
from flowdet.profiling.profile.mishaps import MAX_DRAWN_SPANS, MishapLog
from flowdet.profiling.profile.trace import lanes_of
from flowdet.profiling.report.outcome import first_line
from flowdet.profiling.report.summary import Summary
from flowdet.profiling.report.units import figure


def timeline_data(
    whole: RunStatistics, profile: Summary, spans: Sequence[Span], log: MishapLog
) -> dict[str, Any]:
    origin = whole.first_read or 0.0
    drawn = list(dict.fromkeys([*spans[:MAX_DRAWN_SPANS], *log.spans()]))
    # Before the first task there is no time axis to put a crash on.
    crashes = {one: _as_span(one) for one in log.mishaps() if one.is_crash and whole.first_read}
    lanes, lane_of = lanes_of(whole.plan, [*drawn, *crashes.values()])
    lane_number = {lane: number for number, lane in enumerate(lanes)}
    failures = _failures(whole, log)
    frames = dict.fromkeys([*map(_frame_of, drawn), *(one.frame for one in crashes if one.frame), *failures])
    frame_number = {frame: number for number, frame in enumerate(frames)}
    sources = list(dict.fromkeys(frame.source for frame in frames))

    def ms(seconds: float) -> float:
        return round(1000 * seconds, 3)

    cut = _cut_at(whole, spans, log)
    return {
        "warmUp": ms(profile["warm_up"]["seconds"]),
        "latency": profile["latency_ms"]["p50"],
        "cut": None if cut is None else ms(cut),
        "lanes": list(lanes.values()),
        "itemLanes": [lane_number[lane] for lane in lanes if whole.plan.nodes[lane.node].map],
        "sources": sources,
        "frames": [[sources.index(one.source), one.number, one.name, failures.get(one)] for one in frames],
        "spans": [
            [
                lane_number[lane_of[span]],
                frame_number[_frame_of(span)],
                *map(ms, (span.start - origin, span.end - span.start, span.cpu, span.start - span.ready)),
            ]
            for span in drawn
        ],
        "crashes": [
            [
                lane_number[lane_of[span]],
                frame_number[crash.frame] if crash.frame else None,
                ms(max(0.0, crash.at - origin)),
                f'"{crash.node}" crashed: it {first_line(crash.reason)}',
            ]
            for crash, span in crashes.items()
        ],
    }


def cut_sentence(whole: RunStatistics, spans: Sequence[Span], log: MishapLog) -> str:
    """Empty if the timeline has the whole run."""
    sentences = []
    if (cut := _cut_at(whole, spans, log)) is not None:
        sentences.append(
            f"The timeline is cut at {figure(cut)} s of the run's {figure(max(cut, whole.seconds))} s, after "
            f"{MAX_DRAWN_SPANS:,} of its {log.tasks:,} tasks. From there on it has only crashes and "
            "failed frames."
        )
    if log.left_out:
        sentences.append(f"It has the first and the last of these, and leaves out {log.left_out:,} between.")
    return " ".join(sentences)


def _cut_at(whole: RunStatistics, spans: Sequence[Span], log: MishapLog) -> float | None:
    if log.tasks <= MAX_DRAWN_SPANS:
        return None
    return max(span.end for span in spans[:MAX_DRAWN_SPANS]) - (whole.first_read or 0.0)


def _failures(whole: RunStatistics, log: MishapLog) -> dict[FrameName, str]:
    """The report's list adds the frames that a camera failed to read, which never had a task."""
    found = {
        FrameName(one["source"], one["index"], one["name"]): (one["node"], one["reason"])
        for one in whole.failures
    }
    found |= {one.frame: (one.node, one.reason) for one in log.mishaps() if one.frame and not one.is_crash}
    return {frame: f'failed in "{node}": {first_line(reason)}' for frame, (node, reason) in found.items()}


def _frame_of(span: Span) -> FrameName:
    return FrameName(span.source, span.frame, span.name)


def _as_span(crash: Mishap) -> Span:
    """A task of no length, so that a replica that never finished one has a lane too."""
    return Span(crash.node, crash.replica, "", -1, crash.at, crash.at, crash.at, 0.0, "")
