"""A Pipeline's requests, from the thread that makes one until its future is done.

A request waits in a queue, is taken by the feed as a frame, and is answered by the collector. It may be
cancelled only in the queue. Whoever removes it from `_waiting` or `_running` completes its future, and does
so outside the lock, since a future's callbacks are the caller's code.
"""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import Future
from typing import NamedTuple

from flowdet.api.conversion import FeedConversion
from flowdet.api.handover import Handover, Values, copy_of, has_large_array
from flowdet.api.results import Result
from flowdet.errors import BadFrame, RunError
from flowdet.node import Frame, Source

IDLE_S = 0.05  # an idle feed answers "no frame yet" this often, so that the run can be stopped


class Label(NamedTuple):
    """What a caller has named and timed a request."""

    name: str
    time: float | None


class RequestQueue:
    def __init__(self, errors_as_results: bool) -> None:
        self.conversion = FeedConversion()
        self.window = 1  # how many requests may be unanswered before `add_copy` waits
        self.busy_wait_s = IDLE_S  # how long the feed may block while frames are in flight
        self.ready = threading.Event()  # the workers are set up, or never will be
        self.failure_told = False  # a future has carried the reason why the run stopped
        self._errors_as_results = errors_as_results
        self._lock = threading.RLock()  # a Pipeline may be collected, and so closed, while it is held
        self._has_request = threading.Condition(self._lock)
        self._may_return = threading.Condition(self._lock)
        self._waiting: OrderedDict[Future[Result], tuple[Values | Handover, Label | None]] = OrderedDict()
        self._running: dict[int, Future[Result]] = {}  # by the frame's index
        self._last_index = -1  # of the requests that the feed has taken; only closing frames come after it
        self._closing: dict[int, Result] = {}
        self._added = self._done = 0
        self._feed_is_idle = False
        self._closed = False
        self._stopped: RunError | None = None
        self._collector_thread: threading.Thread | None = None

    # For callers

    def add(self, values: Values | Handover, label: Label | None) -> Future[Result]:
        """Queues a request, and neither waits nor copies."""
        future: Future[Result] = Future()
        future.add_done_callback(self._on_done)
        with self._lock:
            if self._closed:
                raise RunError("the pipeline is closed. Make another, or close this one later.")
            if self._stopped:
                self._fail(future, self._stopped)
            else:
                self._waiting[future] = (values, label)
                self._added += 1
                self._has_request.notify()
        return future

    def add_copy(self, values: Values, label: Label | None) -> Future[Result]:
        """Returns once the values are copied and the request is within the window."""
        if has_large_array(values):
            with self._lock:
                handover = Handover(values) if self._feed_is_idle and not self._waiting else None
                if handover:
                    future, place = self.add(handover, label), self._added
            if handover:
                future.add_done_callback(lambda _: handover.release_caller())  # the run may stop first
                handover.wait()
                return self._wait_for_room(future, place)
        values = copy_of(values)
        with self._lock:
            future, place = self.add(values, label), self._added
        return self._wait_for_room(future, place)

    def _wait_for_room(self, future: Future[Result], place: int) -> Future[Result]:
        """Callers go on in the order in which they came."""
        with self._lock:
            while place - self._done > self.window and not self.in_callback() and not future.done():
                self._may_return.wait()
        return future

    def close(self) -> None:
        """Lets the feed end once it has taken every request."""
        with self._lock:
            self._closed = True
            self._has_request.notify()

    def closing_results(self) -> list[Result]:
        """What the nodes' `on_source_end` gave, or why that failed."""
        with self._lock:
            results = [self._closing[index] for index in sorted(self._closing)]
        return [one for one in results if one.error or any(v is not None for v in one.values.values())]

    def in_callback(self) -> bool:
        """On the thread that answers requests, to wait for an answer is to wait for ever."""
        return threading.current_thread() is self._collector_thread

    def _on_done(self, future: Future[Result]) -> None:
        with self._lock:
            self._done += 1
            self._may_return.notify_all()
            cancelled_in_queue = self._waiting.pop(future, None) is not None
        if cancelled_in_queue:
            future.set_running_or_notify_cancel()  # or concurrent.futures.wait would not see it

    # For the run

    def frames(self, feed: Source) -> Iterator[Values | None]:
        self.ready.set()
        while True:
            while self._waiting:
                yield self._take(feed.next_frame())
            yield None  # before it blocks, since a worker may be holding frames back to send them together
            with self._lock:
                if not self._waiting:
                    if self._closed:
                        return
                    self._feed_is_idle = True
                    self._has_request.wait(self.busy_wait_s if self._running else IDLE_S)
                    self._feed_is_idle = False

    def _take(self, frame: Frame) -> Values | None:
        with self._lock:
            if not self._waiting:
                return None
            future, (values, label) = self._waiting.popitem(last=False)
            if not future.set_running_or_notify_cancel():
                return None
            self._running[frame.index] = future
            self._last_index = frame.index
        if label:
            frame.name, frame.time = label
        if isinstance(values, Handover):
            return self.conversion.outputs(values.copy(frame.empty), None)
        return self.conversion.outputs(values, frame.empty)

    def answer(self, result: Result) -> None:
        self._collector_thread = threading.current_thread()
        with self._lock:
            future = self._running.pop(result.index, None)
            if result.index > self._last_index:
                self._closing.setdefault(result.index, result)
        if future is None:  # no request's frame, or the request has had its answer
            return
        if result.error is None or self._errors_as_results:
            future.set_result(result)
        else:
            future.set_exception(BadFrame(result.error))

    def stop(self, failure: BaseException | None) -> None:
        """The run has ended. Fails every request that is left, and all that follow."""
        cause = str(failure) or repr(failure) if failure else 'it was interrupted, or has had its "frames".'
        with self._lock:
            stopped = RunError(f"the pipeline has stopped: {cause}", getattr(failure, "report", None))
            stopped.__cause__ = failure
            self._stopped = stopped
            left = [*self._running.values()]
            left += [future for future in self._waiting if future.set_running_or_notify_cancel()]
            self._running.clear()
            self._waiting.clear()
        self._collector_thread = threading.current_thread()
        for future in left:
            self._fail(future, stopped)
        self.ready.set()

    def _fail(self, future: Future[Result], stopped: RunError) -> None:
        self.failure_told = True
        # Each future gets an exception of its own, as a traceback grows each time that it is raised.
        error = RunError(str(stopped), stopped.report)
        error.__cause__ = stopped.__cause__
        future.set_exception(error)
