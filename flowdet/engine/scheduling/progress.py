"""Keeps the frame account, and the *cut*: the last point from which the run could be resumed.

Files and cameras need different things.

- A file can be read again, so its position moves only past frames that have retired, and a node in one
  lane of files keeps the snapshot that it took at that position.
- A camera cannot, so nothing written from it is taken back: its nodes keep their newest snapshot. So does a
  node that several lanes share. Beside such a snapshot stands how far the node had come in each file.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from flowdet.engine.scheduling.state import Flight, Lane, Task
from flowdet.engine.statistics import Failure, FrameCounts
from flowdet.graph.plan import Plan

MAX_FAILURES_LISTED = 1000


@dataclass
class Account:
    sources: dict[str, FrameCounts] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)

    @property
    def done(self) -> int:
        return sum(counts.done for counts in self.sources.values())

    @property
    def dropped(self) -> int:
        return sum(counts.dropped for counts in self.sources.values())

    @property
    def failed(self) -> int:
        return sum(counts.failed for counts in self.sources.values())

    @property
    def read(self) -> int:
        return sum(counts.read for counts in self.sources.values())

    def enter(self, flight: Flight) -> None:
        counts = self.sources[flight.feed.name]
        if flight.failure and len(self.failures) < MAX_FAILURES_LISTED:
            self.failures.append(failure_of(flight))
        if flight.closer:  # it was not read, so it is in no count
            return
        if flight.failure:
            counts.failed += 1
        elif flight.dropped:
            counts.dropped += 1
        else:
            counts.done += 1

    def copy(self) -> "Account":
        return Account({name: replace(counts) for name, counts in self.sources.items()}, self.failures[:])


def failure_of(flight: Flight) -> Failure:
    assert flight.failure
    node, reason = flight.failure
    return Failure(name=flight.name, node=node, reason=reason, source=flight.feed.name, index=flight.index)


@dataclass
class Cut:
    account: Account = field(default_factory=Account)
    positions: dict[str, int] = field(default_factory=dict)  # each source's next index
    snapshots: dict[str, bytes] = field(default_factory=dict)
    # Node -> file source -> the next index that the node's snapshot lacks. It may be past `positions`.
    node_positions: dict[str, dict[str, int]] = field(default_factory=dict)
    # Frames past `positions` that failed. One that a node has gone past cannot succeed when it is read again.
    failures_ahead: list[Failure] = field(default_factory=list)
    closed: dict[str, int] = field(default_factory=dict)  # closing frames that followed each file's last

    def copy(self) -> "Cut":
        return Cut(
            self.account.copy(),
            dict(self.positions),
            dict(self.snapshots),
            {node: dict(positions) for node, positions in self.node_positions.items()},
            self.failures_ahead[:],
            dict(self.closed),
        )


class Ledger:
    def __init__(self, plan: Plan, lanes: Mapping[str, Lane], start: Cut) -> None:
        self.cut = cut = start.copy()
        self.latest = dict(start.snapshots)  # what a worker that replaces a dead one starts from
        self._keeps_newest: set[str] = set()
        self._to_take: set[str] = set()  # the states whose first snapshot in this run counts
        for node in plan.nodes.values():
            for key, sources in plan.states_of(node.name).items() if node.snapshots else ():
                own = {lanes[source] for source in sources}
                live = any(lane.live for lane in own)
                if live or len(own) > 1 or node.name in plan.side_nodes:
                    self._keeps_newest.add(key)
                if live or key not in self.latest:  # a camera's node may have changed since the last run
                    self._to_take.add(key)
        for source in lanes:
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
        if not lane.live and not flight.provisional:
            lane.past_cut.append(flight)
        elif not flight.closer:
            self._move_past(flight)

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
        if flight.provisional:
            return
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
        cut, source = self.cut, flight.feed.name
        if flight.closer:
            cut.closed[source] = flight.index + 1 - cut.positions.get(source, 0)
        else:
            cut.positions[source] = flight.index + 1
            if cut.closed:  # it had more to give after all
                cut.closed.pop(source, None)
        self.changed = True

    # Snapshots

    def first_snapshots(self, snapshots: Mapping[str, bytes]) -> None:
        for key in self._to_take.intersection(snapshots):
            self._to_take.remove(key)
            self.latest[key] = self.cut.snapshots[key] = snapshots[key]
            self.changed = True

    def snapshots(self, call: list[Task], snapshots: Mapping[str, bytes]) -> None:
        """The states of a worker's nodes after a call."""
        self.latest.update(snapshots)
        first, last = call[0].flight, call[-1].flight
        for key, snapshot in snapshots.items():
            if key not in self._keeps_newest:
                last.snapshots = last.snapshots or {}
                last.snapshots[key] = snapshot
                first.batched_until = max(first.batched_until, last.order)
            elif not last.provisional:
                self._keep_newest(call, key, snapshot)

    def _keep_newest(self, call: list[Task], key: str, snapshot: bytes) -> None:
        self.cut.snapshots[key] = snapshot
        self.changed = True
        for task in call:
            feed = task.flight.feed
            if feed.lane.live:
                self.urgent = True
            elif not task.step.stage.side:
                positions = self.cut.node_positions.setdefault(key, {})
                positions[feed.name] = max(positions.get(feed.name, 0), task.flight.index + 1)
