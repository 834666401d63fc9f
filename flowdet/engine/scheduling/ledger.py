"""The frame account, and the last point from which a run could be resumed.

Stateful nodes take frames in order of admission. So once every frame up to some point has retired, the
snapshots that those frames carry describe one moment of the whole graph: a *cut*.
"""

import copy
from collections import deque
from dataclasses import dataclass, field

from flowdet.engine.scheduling.state import Flight

MAX_FAILURES_LISTED = 1000


@dataclass
class Account:
    done: int = 0
    dropped: int = 0
    failed: int = 0
    failures: list[dict[str, str | int]] = field(default_factory=list)

    @property
    def read(self) -> int:
        return self.done + self.dropped + self.failed

    def enter(self, flight: Flight) -> None:
        if flight.failure:
            self.failed += 1
            if len(self.failures) < MAX_FAILURES_LISTED:
                node, reason = flight.failure
                source = flight.feed.stage.node.name
                self.failures.append(
                    {
                        "name": flight.name,
                        "node": node,
                        "reason": reason,
                        "source": source,
                        "index": flight.index,
                    }
                )
        elif flight.dropped:
            self.dropped += 1
        else:
            self.done += 1


@dataclass
class Cut:
    account: Account = field(default_factory=Account)
    positions: dict[str, int] = field(default_factory=dict)  # each source's next index
    snapshots: dict[str, bytes] = field(default_factory=dict)


class Ledger:
    def __init__(self, start: Cut) -> None:
        self.cut = copy.deepcopy(start)
        self.account = copy.deepcopy(start.account)
        self.changed = False  # whether the cut has moved since the journal last took it
        self.halted_at: float = float("inf")  # frames from here on were cut short, and a resume redoes them
        self._in_order: deque[Flight] = deque()
        self._beyond_cut: list[Flight] = []
        self._batched_until = 0

    def admit(self, flight: Flight) -> None:
        self._in_order.append(flight)

    def shed(self, flight: Flight, failure: str | None) -> None:
        """A frame that was read but never admitted."""
        flight.dropped = True
        flight.failure = (flight.feed.stage.node.name, failure) if failure else None
        self.account.enter(flight)

    def first_snapshot(self, node: str, snapshot: bytes) -> None:
        if node not in self.cut.snapshots:
            self.cut.snapshots[node] = snapshot
            self.changed = True

    def retire(self, flight: Flight) -> None:
        self.account.enter(flight)
        in_order = self._in_order
        while in_order and not in_order[0].open and in_order[0].order < self.halted_at:
            oldest = in_order.popleft()
            self._beyond_cut.append(oldest)
            self._batched_until = max(self._batched_until, oldest.batched_until)
            if oldest.order >= self._batched_until:
                self._advance()

    def _advance(self) -> None:
        cut = self.cut
        for flight in self._beyond_cut:
            source = flight.feed.stage.node.name
            cut.account.dropped += flight.index - cut.positions.get(source, 0)  # what a live source shed
            cut.account.enter(flight)
            cut.positions[source] = flight.index + 1
            if flight.snapshots:
                cut.snapshots.update(flight.snapshots)
        self._beyond_cut.clear()
        self.changed = True
