"""Closing frames: after a source's last frame, one for each node that has an `on_source_end`.

A file that has really ended is closed at once, and for good. One that is only cut short, by --frames or
Ctrl-C, may be resumed. It is closed last of all, and that stays out of the cut, so that a resume undoes it.
"""

from collections.abc import Iterable

from flowdet.engine.scheduling.flow import Flow
from flowdet.engine.scheduling.ledger import Cut
from flowdet.engine.scheduling.state import Feed


class Closing:
    def __init__(self, feeds: Iterable[Feed], flow: Flow, start: Cut) -> None:
        self.flow = flow
        self.start = start
        self.due = [feed for feed in feeds if feed.closers]  # the sources that are yet to be closed

    def close_ended(self, now: float) -> None:
        for feed in [feed for feed in self.due if feed.complete and not feed.entries and not feed.newest]:
            self._close(feed, now, provisional=False)

    def close_the_rest(self, now: float) -> None:
        """Call it whenever no frame is in flight, once none will be read. Cameras come first."""
        live = [feed for feed in self.due if feed.lane.live]
        for feed in live or list(self.due):
            self._close(feed, now, provisional=not live)

    def _close(self, feed: Feed, now: float, provisional: bool) -> None:
        self.due.remove(feed)
        read_more = feed.next_index != self.start.positions.get(feed.name, 0)
        closed_before = 0 if read_more else self.start.closed.get(feed.name, 0)  # by an earlier run
        for number, closer in enumerate(feed.closers):
            if number >= closed_before:
                task = self.flow.source_task(feed, now)
                flight = task.flight
                flight.index, flight.name = feed.next_index + number, f"end of {feed.name}"
                flight.closer, flight.provisional = closer, provisional
                self.flow.admit(task)
                self.flow.finish(task, {}, now)
