"""Closing frames: after a source's last frame, one for each node that has an `on_source_end`.

A file that has really ended is closed at once, and for good. One that is only cut short, by --frames or
Ctrl-C, may be resumed. It is closed last of all, and that stays out of the cut, so that a resume undoes it.
"""

from collections.abc import Iterable

from flowdet.engine.scheduling.flow import Flow
from flowdet.engine.scheduling.ledger import Cut
from flowdet.engine.scheduling.state import Feed
from flowdet.graph.plan import Plan


class Closing:
    def __init__(self, plan: Plan, feeds: Iterable[Feed], flow: Flow, start: Cut) -> None:
        self.flow = flow
        self.due: dict[Feed, list[str]] = {}  # the nodes to close for each source, in order
        self._closed_before = {}  # how many of them an earlier run closed, and at which position
        for feed in feeds:
            closers = [
                n.name for n in plan.nodes.values() if n.closes and feed.name in plan.sources_of[n.name]
            ]
            if closers:
                self.due[feed] = closers
                self._closed_before[feed] = (start.closed.get(feed.name, 0), feed.next_index)

    def close_ended(self, now: float) -> None:
        for feed in [feed for feed in self.due if feed.complete and not feed.entries and not feed.newest]:
            self._close(feed, now, provisional=False)

    def close_the_rest(self, now: float) -> None:
        """Call it whenever no frame is in flight, once none will be read. Cameras come first."""
        live = [feed for feed in self.due if feed.lane.live]
        for feed in live or list(self.due):
            self._close(feed, now, provisional=not live)

    def _close(self, feed: Feed, now: float, provisional: bool) -> None:
        closed, position = self._closed_before[feed]
        for number, closer in enumerate(self.due.pop(feed)):
            if number >= closed or feed.next_index != position:
                task = self.flow.source_task(feed, now)
                flight = task.flight
                flight.index, flight.name = feed.next_index + number, f"end of {feed.name}"
                flight.closer, flight.provisional = closer, provisional
                self.flow.admit(task)
                self.flow.finish(task, {}, now)
