"""Admits frames at the sources. Files wait for room in the window; a live source drops its oldest frame."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from flowdet.engine.scheduling.dispatch import has_credit
from flowdet.engine.scheduling.flow import Flow
from flowdet.engine.scheduling.progress import Cut
from flowdet.engine.scheduling.state import Feed, Task, Worker
from flowdet.engine.wire import messages
from flowdet.engine.wire.messages import TaskResult
from flowdet.engine.wire.values import pack_value
from flowdet.errors import FlowdetError
from flowdet.graph.plan import Plan
from flowdet.node.listing import Entry, Listing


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


# Behind a frame that is stuck, no more than this are finished. Each is kept until the cut can pass it.
MOST_RETIRED_EARLY = 4096

EndTask = Callable[[Task, TaskResult, float], None]


def _from(listing: Listing, first: int) -> Iterator[tuple[int, Entry]]:
    return ((index, listing[index]) for index in range(first, len(listing)))


class Admission:
    def __init__(
        self, plan: Plan, feeds: Mapping[str, Feed], flow: Flow, start: Cut, end_task: EndTask
    ) -> None:
        self.feeds = feeds
        self.flow = flow
        self.end_task = end_task
        self.limit = float("inf") if plan.limit is None else plan.limit
        self.stopped = self.closed = False
        self.asked_until = 0.0  # the last moment at which frames were wanted
        for name, feed in feeds.items():
            if (listing := plan.listings.get(name)) is not None:
                self.extend(name, _from(listing, feed.next_index))
                feed.complete = len(listing) == listing.whole_length
        self.closing = Closing(feeds.values(), flow, start)

    def extend(self, source: str, entries: Iterable[tuple[int, Entry]]) -> None:
        """Gives a warm engine another listing, as (index, entry) pairs."""
        self.feeds[source].entries.append(iter(entries))

    def stop(self, for_good: bool = False) -> None:
        """A stream's frame that is already on its way is still let in, unless this is for good."""
        self.stopped = True
        self.closed |= for_good
        if for_good:
            self.closing.due.clear()
        for feed in self.feeds.values():
            self._shed(feed)

    def exhausted(self) -> bool:
        """No frame will be admitted from now on."""
        return self.stopped or not any(self._has_more(feed) for feed in self.feeds.values())

    def idle(self) -> bool:
        """No frame is in flight, nor will one be read. A request of a shared process is a frame's work."""
        if not self.flow.idle or not self.exhausted():
            return False
        return not any(feed.pulls and feed.stage.fused for feed in self.feeds.values())

    def close_sources(self, now: float) -> None:
        self.closing.close_ended(now)
        while self.closing.due and self.idle():
            self.stopped = self.closed = True  # nothing may follow a closing frame
            self.closing.close_the_rest(now)

    def _has_more(self, feed: Feed) -> bool:
        if feed.stage.node.kind == "listing":
            return bool(feed.entries)
        # A source that is down keeps trying while others go on, but holds the run open only for its retries.
        node = feed.stage.node
        given_up = feed.failed_starts > (node.max_retries if node.on_error == "skip" else 0)
        return feed.newest is not None or not (feed.ended or given_up or feed.next_index >= self.limit)

    def admit(self, now: float) -> list[tuple[Worker, Task]]:
        """Admits what there is room for, and returns the requests to make of streams."""
        pulls: list[tuple[Worker, Task]] = []
        if self.stopped:
            return pulls
        self.asked_until = now
        listings = []
        for feed in self.feeds.values():
            if feed.stage.node.kind == "listing":
                listings.append(feed)
                continue
            if feed.newest and feed.in_flight < feed.window:
                self._let_in(feed, now)
            for worker in feed.stage.workers:
                wanted = has_credit(worker, feed.stage.prefetch)
                while wanted and self._wants_pull(feed):
                    feed.pulls += 1
                    pull = self.flow.source_task(feed, now)
                    if feed.crashed:
                        pull.inputs, pull.deaths = dict(feed.crashed.inputs), feed.crashed.deaths
                    pulls.append((worker, pull))
        while listings:  # in turns, so that no source has to wait behind another's whole window
            listings = [feed for feed in listings if self._admit_entry(feed, now)]
        return pulls

    def _wants_pull(self, feed: Feed) -> bool:
        stage = feed.stage
        # After a death, one at a time: a frame that dies with its "done" unsent would look like no progress.
        credit = 1 if stage.deaths else stage.prefetch
        room = stage.node.live or _has_room(feed, feed.pulls)
        return room and feed.pulls < credit and not feed.ended and feed.next_index + feed.pulls < self.limit

    def _admit_entry(self, feed: Feed, now: float) -> bool:
        while feed.entries and _has_room(feed):
            if (following := next(feed.entries[0], None)) is None:
                feed.entries.popleft()
                continue
            task = self.flow.source_task(feed, now)
            flight = task.flight
            flight.index, (flight.name, flight.time, item) = following
            try:
                task.inputs[messages.ITEM] = messages.make_payload((pack_value(item), [], 0))
            except FlowdetError as error:
                raise FlowdetError(f'node "{feed.name}", item "{flight.name}": {error}') from None
            feed.next_index = flight.index + 1
            self.flow.admit(task)
            self.flow.enqueue(task)
            return True
        return False

    def answered(self, worker: Worker, task: Task, result: TaskResult, now: float) -> None:
        """A stream's answer to a request."""
        flight = task.flight
        feed = flight.feed
        feed.pulls -= 1
        if result.identity:
            flight.index, flight.name, flight.time = result.identity
        if result.status > messages.FAILED:
            feed.ended |= result.status not in (messages.NOT_YET, messages.DOWN)
            feed.complete |= result.status == messages.ENDED
            return
        feed.next_index, feed.crashed = flight.index + 1, None
        feed.frames_read += 1
        flight.read_at = feed.last_read_at = result.end
        self.flow.meter.task(task, worker, result)
        if not feed.lane.live and not self.closed:  # its room was taken when it was asked for
            self.flow.admit(task)
            self.end_task(task, result, now)
            return
        self._shed(feed)
        feed.newest = (task, result)
        self.flow.pool.hold(_buffers(result))
        if self.stopped:
            self._shed(feed)
        elif feed.in_flight < feed.window:
            self._let_in(feed, now)

    def _let_in(self, feed: Feed, now: float) -> None:
        (task, result), feed.newest = feed.newest, None
        self.flow.admit(task)
        self.end_task(task, result, now)
        self.flow.pool.release(_buffers(result))

    def _shed(self, feed: Feed) -> None:
        if feed.newest:
            (task, result), feed.newest = feed.newest, None
            self.flow.pool.release(_buffers(result))
            self.flow.ledger.shed(task.flight, result.value if result.status == messages.FAILED else None)


def _has_room(feed: Feed, promised: int = 0) -> bool:
    return feed.in_flight + promised < feed.window and feed.lane.retired_early < MOST_RETIRED_EARLY


def _buffers(result: TaskResult) -> list[int]:
    outputs = result.value.values() if result.status == messages.OK else ()
    return [buffer for payload in outputs for buffer in payload.buffers]
