"""Keeps the frame account, and the *cut*: the last point from which the run could be resumed.

Files and cameras need different things.

- A file can be read again, so its position moves only past frames that have retired, and a node in one
  lane of files keeps the snapshot that it took at that position.
- A camera cannot, so nothing written from it is taken back: its nodes keep their newest snapshot. So does a
  node that several lanes share. Beside such a snapshot stands how far the node had come in each file.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from flowdet.engine.scheduling.account import Account, Failure, FrameCounts, failure_of
from flowdet.engine.scheduling.state import Flight, Lane, Stage, Task


@dataclass
class Cut:
    account: Account = field(default_factory=Account)
    positions: dict[str, int] = field(default_factory=dict)  # each source's next index
    snapshots: dict[str, bytes] = field(default_factory=dict)
    # Node -> file source -> the next index that the node's snapshot lacks. It may be past `positions`.
    node_positions: dict[str, dict[str, int]] = field(default_factory=dict)
    # Frames past `positions` that failed. One that a node has gone past cannot succeed when it is read again.
    failures_ahead: list[Failure] = field(default_factory=list)

    def copy(self) -> "Cut":
        return Cut(
            self.account.copy(),
            dict(self.positions),
            dict(self.snapshots),
            {node: dict(positions) for node, positions in self.node_positions.items()},
            self.failures_ahead[:],
        )


class Ledger:
    def __init__(self, start: Cut, sources: Iterable[str]) -> None:
        self.cut = cut = start.copy()
        for source in sources:
            cut.account.sources.setdefault(source, FrameCounts())
        for source, counts in cut.account.sources.items():  # a camera's frames that were in flight are gone
            counts.dropped += cut.positions.get(source, 0) - counts.read
        cut.failures_ahead = [
            failure
            for failure in cut.failures_ahead
            if any(failure["index"] < past.get(failure["source"], 0) for past in cut.node_positions.values())
        ]
        self.account = cut.account.copy()
        self.changed = False  # the cut has moved since the journal last took it
        self.urgent = False  # it has moved in a way that a kill must not undo
        self.halted_at: float = float("inf")  # frames from this order on were cut short, and are redone

    # Frames

    def admit(self, flight: Flight) -> None:
        lane = flight.feed.lane
        if lane.live:
            self._move_past(flight)
        else:
            lane.past_cut.append(flight)

    def shed(self, flight: Flight, failure: str | None) -> None:
        """A frame that was read but never admitted."""
        flight.dropped = True
        flight.failure = (flight.feed.name, failure) if failure else None
        self.account.enter(flight)
        if flight.feed.lane.live:
            self.cut.account.enter(flight)
            self._move_past(flight)

    def fail(self, flight: Flight) -> None:
        if not flight.feed.lane.live and flight.order < self.halted_at and not self.earlier_failure(flight):
            self.cut.failures_ahead.append(failure_of(flight))

    def earlier_failure(self, flight: Flight) -> Failure | None:
        frame = (flight.feed.name, flight.index)
        return next((one for one in self.cut.failures_ahead if (one["source"], one["index"]) == frame), None)

    def retire(self, flight: Flight) -> None:
        self.account.enter(flight)
        lane = flight.feed.lane
        if lane.live:
            self.cut.account.enter(flight)
            self.changed = True
            return
        lane.retired_early += 1
        frames = lane.past_cut
        while frames and not frames[0].open and frames[0].order < self.halted_at:
            oldest = frames.popleft()
            lane.retired_early -= 1
            lane.in_batch.append(oldest)
            lane.batched_until = max(lane.batched_until, oldest.batched_until)
            if oldest.order >= lane.batched_until:
                self._advance(lane)

    def _advance(self, lane: Lane) -> None:
        cut = self.cut
        for flight in lane.in_batch:
            cut.account.enter(flight)
            self._move_past(flight)
            if flight.snapshots:
                cut.snapshots.update(flight.snapshots)
            if cut.failures_ahead and (failure := self.earlier_failure(flight)):
                cut.failures_ahead.remove(failure)
        lane.in_batch.clear()

    def _move_past(self, flight: Flight) -> None:
        self.cut.positions[flight.feed.name] = flight.index + 1
        self.changed = True

    # Snapshots

    def first_snapshot(self, stage: Stage, snapshot: bytes) -> None:
        """A camera's node may have changed since the last run, so its state is taken anew."""
        if stage.snapshot is None or stage.live:
            stage.snapshot = self.cut.snapshots[stage.node.name] = snapshot
            self.changed = True

    def snapshot(self, stage: Stage, call: list[Task], snapshot: bytes) -> None:
        """The node's state after a call."""
        name = stage.node.name
        stage.snapshot = snapshot
        if not stage.keeps_newest:
            last = call[-1].flight
            last.snapshots = last.snapshots or {}
            last.snapshots[name] = snapshot
            call[0].flight.batched_until = max(call[0].flight.batched_until, last.order)
            return
        self.cut.snapshots[name] = snapshot
        self.changed = True
        for task in call:
            feed = task.flight.feed
            if feed.lane.live:
                self.urgent = True
            elif not stage.side:
                positions = self.cut.node_positions.setdefault(name, {})
                positions[feed.name] = max(positions.get(feed.name, 0), task.flight.index + 1)
