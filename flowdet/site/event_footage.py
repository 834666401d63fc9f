"""Finds an event in its camera's footage, and tells when all of its clip has been filmed."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from flowdet.node import Frame
from flowdet.site import footage
from flowdet.site.event_files import PORTS
from flowdet.site.excerpt import NEAR_S, Excerpt, find_excerpt
from flowdet.site.footage import Segment
from flowdet.site.spool import Waiting
from flowdet.site.stills import as_the_graph_saw
from flowdet.site.timeline import Stretch, Timelines

_REORDERED_S = 0.3  # a frame may come before others that are shown this much sooner


def extra_for(stretch: Stretch, ports: Sequence[str]) -> dict[str, Any]:
    """What the spool keeps with an event. Its still is to show those `ports`."""
    return {"stretch": stretch, "ports": ports}


class QuietWatch:
    """How long footage has not grown. The files' dates cannot tell, as the wall clock may be set."""

    def __init__(self) -> None:
        self._seen: dict[Path, tuple[float, float]] = {}  # by stem: its newest date, and since when

    def seconds(self, stem: Path, stored: Sequence[Segment]) -> float:
        date, now = footage.written_at(stored[-1]) if stored else 0, time.monotonic()
        if stem not in self._seen or self._seen[stem][0] != date:
            self._seen[stem] = date, now
        return now - self._seen[stem][1]


@dataclass
class EventFootage:
    """Times are on the footage's clock."""

    stretch: Stretch
    start: float
    at: float
    end: float
    stored: Mapping[str, list[Segment]]  # by port
    filmed_until: Mapping[str, float]
    quiet_s: Mapping[str, float]
    has_ended: bool
    still_ports: Sequence[str]

    @property
    def may_grow_on_resume(self) -> bool:
        return not self.stretch.live and any(self.stored.values())

    def is_filmed(self, most_quiet_s: float) -> bool:
        filming = {port: own for port, own in self.stored.items() if own}
        if self.may_grow_on_resume:
            # A file's ports are written in step, and it is quiet if the graph is slow.
            return self.has_ended or any(own[-1].start > self.end for own in filming.values())
        is_past = {port: self.filmed_until[port] > self.end + _REORDERED_S for port in filming}
        return all(is_past.get(port) or self.quiet_s[port] > most_quiet_s for port in is_past or PORTS)

    def room_since(self, port: str) -> float:
        """How far back the disk budget has left the footage. Minus infinity if all its minutes are there."""
        oldest, newest = self.stored[port][0].start, self.stored[port][-1].start
        return oldest if newest - oldest < footage.KEPT_S else -math.inf

    def excerpts(self) -> dict[str, Excerpt]:
        """The clips, by port and the main one first."""
        return self._showing_it(self.start, self.end)

    def pictures(self, or_nearest: bool) -> list[NDArray[Any]]:
        """Those of the event's moment. While that is in no port's footage, there are none."""
        found = self.excerpts() if or_nearest else self._showing_it(self.at - NEAR_S, self.at + NEAR_S)
        if not or_nearest and not any(excerpt.covers(self.at) for excerpt in found.values()):
            return []
        ports = [port for port in self.still_ports if port in found] or list(found)[:1]
        return [
            as_the_graph_saw(picture, port, self.stretch)
            for port in ports
            if (picture := found[port].picture(self.at)) is not None
        ]

    def _showing_it(self, start: float, end: float) -> dict[str, Excerpt]:
        """If one of a pair has hung, it comes second, or is left out if it shows nothing of the event."""
        found = {
            port: excerpt
            for port, own in self.stored.items()
            if (excerpt := find_excerpt(own, start, self.at, end))
        }
        near = {port: one for port, one in found.items() if one.distance_to(self.at) < NEAR_S} or found
        return dict(sorted(near.items(), key=lambda item: not item[1].covers(self.at)))


class FootageShelf:
    """The footage of a run's cameras at one moment. Each camera's is listed when it is first asked for."""

    def __init__(self, run_folder: Path, quiet: QuietWatch) -> None:
        self._run_folder, self._quiet = run_folder, quiet
        self._timelines = Timelines(run_folder)
        self._stored: dict[str, dict[str, list[Segment]]] = {}
        self._ends: dict[str, dict[str, float]] = {}

    def stretch_of(self, event: Mapping[str, Any], frame: Frame | None = None) -> Stretch:
        """`frame` is the one with which the event was told. An event from the log has none."""
        timeline = self._timelines[event["source"]]
        if isinstance(event.get("index"), int):
            return timeline.stretch_of(event["time"], event["index"])
        if frame is None:
            return timeline.stretch_of(event["time"], math.inf)
        return timeline.stretch_of(event["time"], frame.index, frame.time)

    def reaches_back_to(self, source: str, at: float) -> bool:
        return any(own and own[0].start <= at for own in self._segments(source).values())

    def find(self, waiting: Waiting, before_s: float, after_s: float) -> EventFootage:
        event, extra, source = waiting.event, waiting.extra, waiting.event["source"]
        has_ended = self._timelines[source].ended  # before the segments are listed, so that none is missed
        if isinstance(extra, dict):
            stretch, ports = Stretch(*extra["stretch"]), extra["ports"]
        elif extra is None:
            stretch, ports = self.stretch_of(event), []
        else:  # 0.2 kept only the offset.
            stretch, ports = Stretch.assumed(event["time"], extra), []
        filmed_until = self._filmed_until(source)  # before the segments are listed, too
        at, stored = event["time"] + stretch.offset, self._segments(source)
        quiet_s = {port: self._quiet.seconds(self._stem(source, port), stored[port]) for port in PORTS}
        # In whole seconds, so that events of nearly one moment can share a file.
        start, end = math.floor(at - before_s), math.ceil(at + after_s)
        return EventFootage(stretch, start, at, end, stored, filmed_until, quiet_s, has_ended, ports)

    def _filmed_until(self, source: str) -> dict[str, float]:
        if source not in self._ends:
            self._ends[source] = {port: footage.filmed_until(self._stem(source, port)) for port in PORTS}
        return self._ends[source]

    def _segments(self, source: str) -> dict[str, list[Segment]]:
        if source not in self._stored:
            self._stored[source] = {port: footage.segments(self._stem(source, port)) for port in PORTS}
        return self._stored[source]

    def _stem(self, source: str, port: str) -> Path:
        return footage.stem_of(self._run_folder, source, port)
