"""Keeps the frame account, and the *checkpoint*: the last point from which the run could be resumed.

Files and cameras need different things.

- A file can be read again, so its position moves only past frames that have retired, and a node in one
  order group of files keeps the snapshot that it took at that position.
- A camera cannot, so nothing written from it is taken back: its nodes keep their newest snapshot. So does a
  node that several order groups share. Beside such a snapshot stands how far the node had come in each file.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from flowdet.engine.scheduling.state import FrameState, OrderGroup, Task
from flowdet.engine.statistics import Failure, FrameCounts
from flowdet.graph.plan import Plan

MAX_FAILURES_LISTED = 1000


@dataclass
class Account:
    """The frame account: how each source's frames have ended."""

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

    def enter(self, frame: FrameState) -> None:
        counts = self.sources[frame.source.name]
        if frame.failure and len(self.failures) < MAX_FAILURES_LISTED:
            self.failures.append(failure_of(frame))
        if frame.ending_node:  # it was not read, so it is in no count
            return
        if frame.failure:
            counts.failed += 1
        elif frame.dropped:
            counts.dropped += 1
        else:
            counts.done += 1

    def copy(self) -> "Account":
        return Account({name: replace(counts) for name, counts in self.sources.items()}, self.failures[:])


def failure_of(frame: FrameState) -> Failure:
    assert frame.failure
    node, reason = frame.failure
    return Failure(name=frame.name, node=node, reason=reason, source=frame.source.name, index=frame.index)


@dataclass
class Checkpoint:
    account: Account = field(default_factory=Account)
    positions: dict[str, int] = field(default_factory=dict)  # each source's next index
    snapshots: dict[str, bytes] = field(default_factory=dict)
    # By node and file source, the first frame that the node's snapshot lacks. It may be past `positions`.
    node_positions: dict[str, dict[str, int]] = field(default_factory=dict)
    # Frames past `positions` that failed. One that a node has gone past cannot succeed when it is read again.
    failures_ahead: list[Failure] = field(default_factory=list)
    closed: dict[str, int] = field(default_factory=dict)  # closing frames that followed each file's last

    def copy(self) -> "Checkpoint":
        return Checkpoint(
            self.account.copy(),
            dict(self.positions),
            dict(self.snapshots),
            {node: dict(positions) for node, positions in self.node_positions.items()},
            self.failures_ahead[:],
            dict(self.closed),
        )


class Progress:
    def __init__(self, plan: Plan, order_groups: Mapping[str, OrderGroup], start: Checkpoint) -> None:
        self.checkpoint = checkpoint = start.copy()
        self.latest = dict(start.snapshots)  # what a worker that replaces a dead one starts from
        self._keeps_newest: set[str] = set()
        self._awaiting_first: set[str] = set()  # the states whose snapshot after setup() is to be kept
        for node in plan.nodes.values():
            for key, sources in plan.states_of(node.name).items() if node.snapshots else ():
                own = {order_groups[source] for source in sources}
                live = any(order_group.live for order_group in own)
                if live or len(own) > 1 or node.name in plan.side_nodes:
                    self._keeps_newest.add(key)
                if live or key not in self.latest:  # a camera's node may have changed since the last run
                    self._awaiting_first.add(key)
        for source in order_groups:
            checkpoint.account.sources.setdefault(source, FrameCounts())
        # A camera's frames that were in flight when the last run ended are gone.
        for source, counts in checkpoint.account.sources.items():
            counts.dropped += checkpoint.positions.get(source, 0) - counts.read
        checkpoint.failures_ahead = [
            failure
            for failure in checkpoint.failures_ahead
            if any(
                failure["index"] < past.get(failure["source"], 0)
                for past in checkpoint.node_positions.values()
            )
        ]
        self.account = checkpoint.account.copy()
        self._changed = False
        self.urgent = False  # the checkpoint has moved in a way that a kill must not undo
        self.halted_at: float = float("inf")  # frames from this order on were cut short, and are redone

    def take_change(self) -> bool:
        """Whether the checkpoint has moved since the last call, so that the journal should take it."""
        changed, self._changed = self._changed, False
        return changed

    # Frames

    def admit(self, frame: FrameState) -> None:
        order_group = frame.source.order_group
        if not order_group.live and not frame.undone_by_resume:
            order_group.past_checkpoint.append(frame)
        elif not frame.ending_node:
            self._move_past(frame)

    def drop_unadmitted(self, frame: FrameState, failure: str | None) -> None:
        """Counts a frame that was read but never admitted."""
        frame.dropped = True
        frame.failure = (frame.source.name, failure) if failure else None
        self.account.enter(frame)
        if frame.source.order_group.live:
            self.checkpoint.account.enter(frame)
            self._move_past(frame)

    def fail(self, frame: FrameState) -> None:
        if (
            not frame.source.order_group.live
            and frame.order < self.halted_at
            and not self.earlier_failure(frame)
        ):
            self.checkpoint.failures_ahead.append(failure_of(frame))

    def earlier_failure(self, frame: FrameState) -> Failure | None:
        wanted = (frame.source.name, frame.index)
        return next(
            (one for one in self.checkpoint.failures_ahead if (one["source"], one["index"]) == wanted), None
        )

    def retire(self, frame: FrameState) -> None:
        self.account.enter(frame)
        order_group = frame.source.order_group
        if frame.undone_by_resume:
            return
        if order_group.live:
            self.checkpoint.account.enter(frame)
            self._changed = True
            return
        order_group.retired_early += 1
        frames = order_group.past_checkpoint
        while frames and not frames[0].open and frames[0].order < self.halted_at:
            oldest = frames.popleft()
            order_group.retired_early -= 1
            order_group.in_batch.append(oldest)
            order_group.batched_until = max(order_group.batched_until, oldest.batched_until)
            if oldest.order >= order_group.batched_until:
                self._advance(order_group)

    def _advance(self, order_group: OrderGroup) -> None:
        checkpoint = self.checkpoint
        for frame in order_group.in_batch:
            checkpoint.account.enter(frame)
            self._move_past(frame)
            if frame.snapshots:
                checkpoint.snapshots.update(frame.snapshots)
            if checkpoint.failures_ahead and (failure := self.earlier_failure(frame)):
                checkpoint.failures_ahead.remove(failure)
        order_group.in_batch.clear()

    def _move_past(self, frame: FrameState) -> None:
        checkpoint, source = self.checkpoint, frame.source.name
        if frame.ending_node:
            checkpoint.closed[source] = frame.index + 1 - checkpoint.positions.get(source, 0)
        else:
            checkpoint.positions[source] = frame.index + 1
            if checkpoint.closed:  # the source had more to give after all
                checkpoint.closed.pop(source, None)
        self._changed = True

    # Snapshots

    def first_snapshots(self, snapshots: Mapping[str, bytes]) -> None:
        for key in self._awaiting_first.intersection(snapshots):
            self._awaiting_first.remove(key)
            self.latest[key] = self.checkpoint.snapshots[key] = snapshots[key]
            self._changed = True

    def snapshots(self, call: list[Task], snapshots: Mapping[str, bytes]) -> None:
        """Takes the states of a worker's nodes after a call."""
        self.latest.update(snapshots)
        first, last = call[0].frame, call[-1].frame
        for key, snapshot in snapshots.items():
            if key not in self._keeps_newest:
                last.snapshots = last.snapshots or {}
                last.snapshots[key] = snapshot
                first.batched_until = max(first.batched_until, last.order)
            elif not last.undone_by_resume:
                self._keep_newest(call, key, snapshot)

    def _keep_newest(self, call: list[Task], key: str, snapshot: bytes) -> None:
        is_new = snapshot != self.checkpoint.snapshots.get(key)
        self.checkpoint.snapshots[key] = snapshot
        self._changed = True
        for task in call:
            source = task.frame.source
            if source.order_group.live:
                self.urgent |= is_new
            elif not task.station.side:
                positions = self.checkpoint.node_positions.setdefault(key, {})
                positions[source.name] = max(positions.get(source.name, 0), task.frame.index + 1)
