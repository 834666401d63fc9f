"""Samples where a worker's calls are, for `flowdet profile`.

py-spy reads the worker's threads from outside. A thread of the same interpreter gets to look only where the
lock is released, which is at calls and at the ends of loops, so it would blame a slow line that calls nothing
on whatever comes next. Where py-spy cannot run, such a thread looks instead, and no lines are shown.

A call is on the worker's own thread, on one of the threads that `concurrency` starts, or in a task of the
event loop. A task that awaits is on no thread, so this one reads its stack from its chain of coroutines.
"""

import functools
import os
import random
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, dropwhile, pairwise, repeat, starmap, takewhile, zip_longest
from operator import attrgetter, itemgetter
from types import CodeType, CoroutineType
from typing import Any

from flowdet import engine, node, platform
from flowdet.engine.wire.messages import Call, Stacks
from flowdet.engine.workers import concurrent_calls
from flowdet.engine.workers.marked_runner import position_marked
from flowdet.platform.py_spy import CannotRecord, Place, Recording, Samples

MOST_A_WORKER, MOST_A_CORE = 125, 250  # looks a second
# Samples a second. One costs a busy core up to 1.5 ms, and a quarter of that for each call thread.
MOST_RECORDED_A_WORKER, MOST_RECORDED_A_CORE, FEWEST_RECORDED = 100, 17, 2
# py-spy tells what it saw only when it ends, and costs as much to start as 40 samples. It is restarted after
# this many, so that a worker that is killed has told the rest.
SAMPLES_A_RECORDING = 400
SEND_EVERY_S = 1.0
NOTHING_TO_SEE_S = 0.1  # between looks, while py-spy sees all that there is
MOST_DEPTH = 60
MOST_AT_ONCE = 4  # threads or tasks in one look, so that its cost hardly grows with `concurrency`
# Plain Python would keep the lock for 5 ms, and so never be seen in a task that is shorter.
SWITCH_S = 0.0001
FREEING = Call("(freeing its variables on return)", "", 0, 0)  # a node's own time, but on none of its lines
_PLUMBING = tuple(os.path.dirname(str(package.__file__)) + os.sep for package in (engine, node, platform))
_NODE_PACKAGE = os.path.dirname(node.__file__) + os.sep
_EVENT_LOOP = f"{_NODE_PACKAGE}event_loop.py"  # slow to import

_Places = tuple[tuple[CodeType, int | None], ...]  # innermost first


def sample_interval(workers: int, cores: int) -> float:
    """Seconds between a worker's own looks. Each takes a core for a moment, even if the worker is idle."""
    return max(1 / MOST_A_WORKER, workers / cores / MOST_A_CORE)


def recording_rate(workers: int, cores: int, concurrency: int) -> int:
    """py-spy's samples a second for one worker, so that all of them together take under 3% of the cores."""
    call_threads = concurrency if concurrency > 1 else 0
    affordable = MOST_RECORDED_A_CORE * cores / workers / (1 + call_threads / 4)
    return max(FEWEST_RECORDED, min(MOST_RECORDED_A_WORKER, round(affordable)))


class StackSampler:
    def __init__(
        self,
        every_s: float,
        rate: int,
        at_work: Callable[[], tuple[int, int]],
        send: Callable[[Stacks], None],
    ) -> None:
        """Samples the calls of the calling thread's `MarkedRunner`.

        `every_s` is for this sampler's own looks, and `rate` for py-spy. `at_work` gives a task in hand, or
        0, and which node has it.
        """
        self._every_s, self._rate, self._at_work, self._send = every_s, rate, at_work, send
        self._sampled = threading.get_ident()
        self._running = threading.Lock()  # an Event would cost several times as much to wait on
        self._running.acquire()
        self._seen: defaultdict[tuple[int, _Places], list[float]] = defaultdict(list)
        self._cpu = 0.0
        self._random = random.Random()
        self._recording: Recording | None = None
        self._call_sites: set[Place] = set()
        self._why_no_lines = ""
        self._begin_recording()
        self._thread = threading.Thread(target=self._sample, name="flowdet-sampler", daemon=True)
        sys.setswitchinterval(SWITCH_S)
        self._thread.start()

    def stop(self) -> None:
        self._running.release()
        self._thread.join()

    def _sample(self) -> None:
        jitter = self._random.uniform  # or it could fall in step with the frames
        first_task = 0  # it pays for imports and fresh memory, so it is left out
        looked = sent = recording_since = time.monotonic()
        while not self._running.acquire(timeout=self._pause() * jitter(0.5, 1.5)):
            (task, member), now = self._at_work(), time.monotonic()
            first_task = first_task or task
            if task not in (0, first_task):
                # A native call that keeps the lock allows one look, when it returns, which stands for it all.
                for places, calls in self._look():
                    self._seen[member, places].append((now - looked) * calls)
            looked = now
            if now - sent > SEND_EVERY_S:
                self._flush()
                sent = now
            if self._recording and now - recording_since > SAMPLES_A_RECORDING / self._rate:
                self._end_recording()
                self._begin_recording()
                looked = recording_since = time.monotonic()
        self._end_recording()
        self._flush()

    def _pause(self) -> float:
        may_await = "flowdet.node.event_loop" in sys.modules
        return self._every_s if may_await or not self._recording else NOTHING_TO_SEE_S

    def _begin_recording(self) -> None:
        try:
            self._recording = None if self._why_no_lines else Recording(self._rate)
        except CannotRecord as error:
            self._why_no_lines = str(error)

    def _end_recording(self) -> None:
        recording, self._recording = self._recording, None
        try:
            seen = Counter(_calls_recorded(recording.finish() if recording else []))
        except CannotRecord as error:
            self._why_no_lines = str(error)
            return
        self._call_sites.update(site for _, stack in seen if (site := _call_site(stack)))
        stacks = [(member, self._own_of(stack), n, n / self._rate) for (member, stack), n in seen.items()]
        self._send(Stacks(stacks, 0.0))  # py-spy's time is not on the worker's clock

    def _own_of(self, stack: tuple[Place, ...]) -> list[Call]:
        """Python frees a function's variables after its frame has gone, so that shows at the line that called
        it. For the node's own method that line is flowdet's, but the time is still the node's."""
        if stack[-1] in self._call_sites:
            return [FREEING]
        return _own(Call(function, file, 0, line) for function, file, line in stack)

    def _look(self) -> Iterator[tuple[_Places, float]]:
        """Where some of the calls in hand are, each with the number of calls that it stands for."""
        threads = [(thread.name, thread.ident or 0) for thread in threading.enumerate()]
        callers = [ident for name, ident in threads if name == "flowdet-call"] or [self._sampled]
        for thread, calls in self._some_of([] if self._recording else callers):
            places = _places_of(thread)
            is_idle = places[0][0].co_filename == concurrent_calls.__file__
            if not is_idle and not _passes_through(places, _EVENT_LOOP):
                yield places, calls
        for loop in (ident for name, ident in threads if name == "flowdet-loop"):
            if not self._recording and _passes_through(places := _places_of(loop), _EVENT_LOOP):
                yield places, 1.0
            for coroutine, calls in self._some_of(_awaiting_calls()):
                if _own_calls(places := _places_awaited(coroutine)):
                    yield places, calls

    def _some_of(self, many: Sequence[Any]) -> list[tuple[Any, float]]:
        chosen = many if len(many) <= MOST_AT_ONCE else self._random.sample(many, MOST_AT_ONCE)
        return [(one, len(many) / len(chosen)) for one in chosen]

    def _flush(self) -> None:
        stacks = [
            (member, _own_calls(places), len(weights), sum(weights))
            for (member, places), weights in self._seen.items()
        ]
        self._seen.clear()
        before, self._cpu = self._cpu, time.thread_time()
        self._send(Stacks(stacks, self._cpu - before, self._why_no_lines))


def _calls_recorded(threads: list[Samples]) -> Iterator[tuple[int, tuple[Place, ...]]]:
    """The stacks that were in a call, each with the position of its node.

    A coroutine runs on the loop's thread, while the thread that bears its node's mark waits for it.
    """
    for moment in zip_longest(*map(reversed, threads), fillvalue=()):
        members = [_member_at_work(stack) for stack in moment]
        waiting = None
        running = []
        for member, stack in zip(members, moment, strict=True):
            has_coroutine = any(file == _EVENT_LOOP for _, file, _ in stack)
            if member is None and has_coroutine:
                running.append(stack)
            elif has_coroutine:
                waiting = member
            elif member is not None:
                yield member, stack
        if waiting is not None:
            yield from ((waiting, stack) for stack in running)


def _call_site(stack: tuple[Place, ...]) -> Place | None:
    """The line at which flowdet has called the node's own code, if the stack goes that far."""
    for outer, inner in pairwise(stack):
        if outer[1].startswith(_NODE_PACKAGE) and not inner[1].startswith(_PLUMBING):
            return outer
    return None


def _member_at_work(stack: tuple[Place, ...]) -> int | None:
    positions = (position_marked(file) for _, file, _ in stack)
    return next((position for position in positions if position is not None), None)


def _places_of(thread: int) -> _Places:
    """Built-ins alone walk the stack, so the thread cannot move on while its frames are held. Their variables
    would outlive the call, and the engine would take those for arrays that the node keeps."""
    innermost = map(itemgetter(thread), starmap(sys._current_frames, [()]))
    frames = takewhile(bool, accumulate(chain(innermost, repeat("f_back")), getattr))
    return tuple(map(attrgetter("f_code", "f_lineno"), frames))


def _passes_through(places: _Places, file: str) -> bool:
    return any(code.co_filename == file for code, _ in places)


def _awaiting_calls() -> list[Any]:
    """The coroutines of the node's calls that await something.

    One that only waits for its turn on the loop is left out, or its `await` would be blamed for the computing
    of the others. So are the tasks that the node has started, which show as its wait for them.
    """
    import asyncio

    from flowdet.node.event_loop import the_loop

    return [
        coroutine
        for task in asyncio.all_tasks(the_loop())
        if (awaited := getattr(task, "_fut_waiter", None)) is not None
        and not awaited.done()
        and isinstance(coroutine := task.get_coro(), CoroutineType)
        and coroutine.cr_code.co_filename == _EVENT_LOOP
    ]


def _places_awaited(coroutine: Any) -> _Places:
    """Like `_places_of`, it holds no frame. Empty if the coroutine ends in the meantime."""
    places = []
    while isinstance(coroutine, CoroutineType):
        try:
            places.append(attrgetter("cr_code", "cr_frame.f_lineno")(coroutine))
        except AttributeError:
            return ()
        coroutine = coroutine.cr_await
    return tuple(reversed(places))


@functools.lru_cache(maxsize=1024)
def _own_calls(places: _Places) -> list[Call]:
    return _own(
        Call(getattr(code, "co_qualname", code.co_name), code.co_filename, code.co_firstlineno, line or 0)
        for code, line in reversed(places)
    )


def _own(calls: Iterable[Call]) -> list[Call]:
    """From the node's method inwards. Empty while the engine handles the node's values."""
    from_the_engine = dropwhile(lambda call: not call.file.startswith(_PLUMBING), calls)
    own = list(dropwhile(lambda call: call.file.startswith(_PLUMBING), from_the_engine))
    return own[: MOST_DEPTH - 1] + own[-1:] if len(own) > MOST_DEPTH else own
