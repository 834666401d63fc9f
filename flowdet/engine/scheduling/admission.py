"""Admits frames at the sources. Files wait for room in the window; a live source drops its oldest frame.

After a source's last frame comes a *closing frame* for each node that has an `on_source_end`. A file that has
really ended is closed at once, and for good. A file that is only cut short, by --frames or Ctrl-C, may be
resumed. It is closed last of all, and that stays out of the checkpoint, so that a resume undoes it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping

from flowdet.engine.memory.pool import IDLE_S
from flowdet.engine.scheduling.dispatch import has_credit
from flowdet.engine.scheduling.flow import Flow
from flowdet.engine.scheduling.progress import Checkpoint
from flowdet.engine.scheduling.segments import SegmentedReading, can_be_segmented
from flowdet.engine.scheduling.state import MOST_RETIRED_EARLY, SourceState, Task, Worker
from flowdet.engine.wire import messages
from flowdet.engine.wire.messages import TaskResult
from flowdet.graph.plan import Plan
from flowdet.node.listing import Entry, Listing


class Closing:
    def __init__(self, sources: Iterable[SourceState], flow: Flow, start: Checkpoint) -> None:
        self.flow = flow
        self.start = start
        self.due = [source for source in sources if source.ending_nodes]  # yet to be closed

    def close_ended(self, now: float) -> None:
        for source in [
            source
            for source in self.due
            if source.complete and not source.has_entries and not source.waiting_frame
        ]:
            self._close(source, now, undone_by_resume=False)

    def close_the_rest(self, now: float) -> None:
        """Closes the sources that were cut short, cameras first. Call it once nothing is in flight or due."""
        live = [source for source in self.due if source.order_group.live]
        for source in live or list(self.due):
            self._close(source, now, undone_by_resume=not live)

    def _close(self, source: SourceState, now: float, undone_by_resume: bool) -> None:
        self.due.remove(source)
        read_more = source.next_index != self.start.positions.get(source.name, 0)
        closed_before = 0 if read_more else self.start.closed.get(source.name, 0)  # by an earlier run
        for number, ending_node in enumerate(source.ending_nodes):
            if number >= closed_before:
                task = self.flow.source_task(source, now)
                frame = task.frame
                frame.index, frame.name = source.next_index + number, f"end of {source.name}"
                frame.ending_node, frame.undone_by_resume = ending_node, undone_by_resume
                self.flow.admit(task)
                self.flow.finish(task, {}, now)


EndTask = Callable[[Task, TaskResult, float], None]


def _from(listing: Listing, first: int) -> Iterator[tuple[int, Entry]]:
    return ((index, listing[index]) for index in range(first, len(listing)))


class Admission:
    def __init__(
        self, plan: Plan, sources: Mapping[str, SourceState], flow: Flow, start: Checkpoint, end_task: EndTask
    ) -> None:
        self.sources = sources
        self.flow = flow
        self.end_task = end_task
        self.limit = float("inf") if plan.limit is None else plan.limit
        self.stopped = self.closed = False
        self.asked_until = 0.0  # the last moment at which frames were wanted
        for name, source in sources.items():
            if (listing := plan.listings.get(name)) is not None:
                self.extend(name, _from(listing, source.next_index))
                source.complete = len(listing) == listing.whole_length
        self.segmented = {
            source: SegmentedReading(source, flow) for source in sources.values() if can_be_segmented(source)
        }
        self.closing = Closing(sources.values(), flow, start)

    def extend(self, source: str, entries: Iterable[tuple[int, Entry]]) -> None:
        """Gives a listing more to read, as (index, entry) pairs."""
        self.sources[source].entries.append(iter(entries))

    def stop(self, for_good: bool = False) -> None:
        """Asks for no more frames. Unless it is `for_good`, a frame that is on its way is still admitted."""
        self.stopped = True
        self.closed |= for_good
        if for_good:
            self.closing.due.clear()
        for source in self.sources.values():
            self._drop_waiting_frame(source)

    def exhausted(self) -> bool:
        """Whether no frame will be admitted from now on."""
        return self.stopped or not any(map(self._has_more, self.sources.values()))

    def idle(self) -> bool:
        """Whether no frame is in flight or will be read. A shared process works on a frame as it reads it."""
        if not self.flow.idle or not self.exhausted():
            return False
        return not any(source.requests and source.station.shared for source in self.sources.values())

    def close_sources(self, now: float) -> None:
        self.closing.close_ended(now)
        while self.closing.due and self.idle():
            self.stopped = self.closed = True  # nothing may follow a closing frame
            self.closing.close_the_rest(now)

    def _has_more(self, source: SourceState) -> bool:
        if source.station.node.kind == "listing":
            return source.has_entries
        # A source that is down keeps trying while others go on, but holds the run open only for its retries.
        node, failed = source.station.node, source.failed_starts
        given_up = failed and (node.on_error != "skip" or failed > node.max_retries)
        return source.waiting_frame is not None or not (
            source.ended or given_up or source.next_index >= self.limit
        )

    def admit(self, now: float) -> Iterator[tuple[Worker, Task]]:
        """Admits what there is room for, and yields the tasks that must go to a certain source's worker."""
        for reading in self.segmented.values():
            yield from reading.next_tasks(now, admitting=not self.stopped)
        if self.stopped:
            return
        self.asked_until = now
        listings = []
        for source in self.sources.values():
            if source.station.node.kind == "listing":
                if source not in self.segmented:
                    listings.append(source)
                continue
            if source.waiting_frame and source.in_flight < source.window:
                self._admit_waiting_frame(source, now)
            for worker in source.station.workers if source.requests < source.station.prefetch else ():
                wanted = self._requests_wanted(source) if has_credit(worker, source.station.prefetch) else 0
                for _ in range(wanted):
                    source.requests += 1
                    request = self.flow.source_task(source, now)
                    if source.crashed:
                        request.instructions, request.deaths = (
                            source.crashed.instructions,
                            source.crashed.deaths,
                        )
                    yield worker, request
        while listings:  # in turns, so that no source has to wait behind another's whole window
            listings = [source for source in listings if self._admit_entry(source, now)]

    def _requests_wanted(self, source: SourceState) -> int:
        station = source.station
        # After a death, frames are asked for one at a time. Otherwise a worker could die again before it has
        # reported the frames that it did read, and so seem to make no progress.
        credit = 1 if station.deaths else station.prefetch
        room = credit if station.node.live else _room(source)
        most = 0 if source.ended else min(credit, room, self.limit - source.next_index)
        return int(most) - source.requests

    def _admit_entry(self, source: SourceState, now: float) -> bool:
        if _room(source) <= 0 or (following := source.next_entry()) is None:
            return False
        self.flow.enqueue(self.flow.admit_entry(source, *following, now))
        return True

    def answered(self, worker: Worker, task: Task, result: TaskResult, now: float) -> None:
        """Takes a stream's answer to a request for a frame."""
        frame = task.frame
        source = frame.source
        source.requests -= 1
        if result.identity:
            frame.index, frame.name, frame.time = result.identity
        if source.dry_since is not None:
            until = result.end if result.status == messages.NOT_YET else result.start
            self.flow.meter.add_dry_spell(source.name, until - source.dry_since)
        elif result.status == messages.NOT_YET:
            self.flow.meter.add_dry_spell(source.name, result.end - result.start)
        source.dry_since = result.end if result.status == messages.NOT_YET else None
        if result.status > messages.FAILED:
            source.ended |= result.status not in (messages.NOT_YET, messages.DOWN)
            source.complete |= result.status == messages.ENDED
            if result.end - source.last_read_at > IDLE_S:  # or an idle stream would be lent buffers for ever
                source.station.sizes = ()
            return
        source.next_index, source.crashed = frame.index + 1, None
        source.frames_read += 1
        if source.station.node.traits.paced and frame.time is not None:
            self.flow.meter.paces[source.name].add(frame.time)
        frame.read_at = source.last_read_at = result.end
        self.flow.meter.task(task, worker, result)
        if not source.order_group.live and not self.closed:  # its room was taken when it was asked for
            self.flow.admit(task)
            self.end_task(task, result, now)
            return
        self._drop_waiting_frame(source)
        source.waiting_frame = (task, result)
        self.flow.pool.retain(_buffers(result))
        if self.stopped:
            self._drop_waiting_frame(source)
        elif source.in_flight < source.window:
            self._admit_waiting_frame(source, now)

    def _admit_waiting_frame(self, source: SourceState, now: float) -> None:
        assert source.waiting_frame
        (task, result), source.waiting_frame = source.waiting_frame, None
        self.flow.admit(task)
        self.end_task(task, result, now)
        self.flow.pool.release(_buffers(result))

    def _drop_waiting_frame(self, source: SourceState) -> None:
        if source.waiting_frame:
            (task, result), source.waiting_frame = source.waiting_frame, None
            self.flow.pool.release(_buffers(result))
            self.flow.progress.drop_unadmitted(
                task.frame, result.value if result.status == messages.FAILED else None
            )


def _room(source: SourceState) -> int:
    """How many more of its frames may be in flight."""
    stuck = source.order_group.retired_early >= MOST_RETIRED_EARLY
    return 0 if stuck else source.window - source.in_flight


def _buffers(result: TaskResult) -> list[int]:
    outputs = result.value.values() if result.status == messages.OK else ()
    return [buffer for payload in outputs for buffer in payload.buffers]
