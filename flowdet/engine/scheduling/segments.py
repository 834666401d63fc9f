"""Shares a seekable source, such as a video, out among its replicas.

A *segment* runs from a key frame to the next, and one worker reads it in order. So a second worker is always
far ahead of the first, further than any window reaches. Frames are still admitted in order. Those in between
are admitted unread, which takes no shared memory, and what the second worker reads goes on through the
stateless nodes until it has to wait for its turn at a stateful one.

The oldest segment always has its ordinary window. Anything more is read only while the stateless nodes are
short of work, and while the frames that wait hold little memory. Where they would hold much, as whole
pictures do, the source slows down to one reader's pace.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from flowdet.engine.scheduling.dispatch import has_credit
from flowdet.engine.scheduling.flow import Flow
from flowdet.engine.scheduling.state import MOST_RETIRED_EARLY, WAITING, FrameState, SourceState, Task, Worker

BYTES_FOR_EACH_READER = 128 << 20  # of shared memory, which frames may hold for the sake of reading ahead
LARGEST_SHARE = 1 / 4  # of the run's memory, likewise


def can_be_segmented(source: SourceState) -> bool:
    """In a process that it shares with a stateful or batched node, a source is read as any listing is."""
    node = source.station.node
    return node.seekable and node.stateless and node.batch == 1


@dataclass(slots=True)
class _Segment:
    unsent: deque[int] = field(default_factory=deque)  # indices
    worker: Worker | None = None


class SegmentedReading:
    def __init__(self, source: SourceState, flow: Flow) -> None:
        self._source, self._station, self._flow = source, source.station, flow
        self._segments: deque[_Segment] = deque()
        self._last_index: int | None = None  # of the entries that have been looked at
        self._unread: dict[int, Task] = {}  # by index: admitted, and not sent
        self._admitted: deque[FrameState] = deque()  # from the oldest that has not retired
        self._stateless = [visit.station for visit in source.route if visit.queue is None]

    def next_tasks(self, now: float, admitting: bool) -> Iterator[tuple[Worker, Task]]:
        """Send each before taking the next. A run that is stopping reads only what has been admitted."""
        while self._admitted and not self._admitted[0].open:
            self._admitted.popleft()
        if admitting:
            self._look_ahead()
        else:
            self._forget_cancelled()
        if self._station.queued:  # a dead worker's tasks, each of which needs an idle worker
            return
        segments, slots = self._segments, self._station.slots
        while len(segments) > 1 and not segments[0].unsent:
            segments.popleft()
        credit, readers = 1 if slots else self._station.prefetch, 0
        for segment in segments:
            if not segment.unsent:
                continue
            if readers == self._source.readers or (worker := self._worker_for(segment)) is None:
                break
            room = credit - len(worker.calls) if has_credit(worker, credit) else 0
            for _ in range(min(room, slots.free) if slots else room):
                if not segment.unsent or not self._may_read(segment.unsent[0], is_oldest=not readers):
                    break
                if (task := self._task_at(segment.unsent[0], now, admitting)) is None:
                    break
                segment.unsent.popleft()
                yield worker, task
            readers += 1

    def _look_ahead(self) -> None:
        source = self._source
        room = max(source.window, source.read_ahead) - source.in_flight - len(source.looked_at)
        if source.order_group.retired_early >= MOST_RETIRED_EARLY:
            return
        for _ in range(room):
            if (following := source.next_entry()) is None:
                return
            index, entry = following
            if entry.is_key_frame or index - 1 != self._last_index:
                self._segments.append(_Segment())
            self._segments[-1].unsent.append(index)
            self._last_index = index
            source.looked_at.append(following)

    def _forget_cancelled(self) -> None:
        """An error cancels the frames after its own, which are the newest."""
        while self._unread and next(reversed(self._unread.values())).state != WAITING:
            self._unread.popitem()

    def _worker_for(self, segment: _Segment) -> Worker | None:
        workers = self._station.workers
        if segment.worker not in workers:
            last = self._segments[-1]  # which may have more frames than have been looked at
            taken = [other.worker for other in self._segments if other.unsent or other is last]
            free = (worker for worker in workers if worker.ready and worker not in taken)
            segment.worker = min(free, key=lambda worker: len(worker.calls), default=None)
        return segment.worker

    def _may_read(self, index: int, is_oldest: bool) -> bool:
        source, admitted, pool = self._source, self._admitted, self._flow.pool
        if source.in_flight - len(self._unread) < source.window:
            return True
        task = self._unread.get(index)
        if is_oldest and task and task.frame.order - admitted[0].order < source.window:
            return True
        if source.readers == 1:
            return False
        busy = sum(one.queued + sum(len(own.calls) for own in one.workers) for one in self._stateless)
        if busy >= source.window:
            return False
        return pool.lent < min(source.readers * BYTES_FOR_EACH_READER, pool.cap * LARGEST_SHARE)

    def _task_at(self, index: int, now: float, admitting: bool) -> Task | None:
        """Admits the frames up to that one. Gives None for a frame that a stopping run will not read."""
        source = self._source
        while index not in self._unread and admitting:
            task = self._flow.admit_entry(source, *source.looked_at.popleft(), now)
            task.state = WAITING
            self._station.waiting += 1
            self._unread[task.frame.index] = task
            self._admitted.append(task.frame)
        if (found := self._unread.pop(index, None)) is None:
            return None
        self._station.waiting -= 1
        found.ready_at = found.frame.admitted = now  # until now it has waited for room, as any frame does
        return found
