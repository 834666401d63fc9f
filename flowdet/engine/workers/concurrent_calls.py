"""A worker that has several calls in hand at once, for a node with `concurrency`.

Each call in hand has a thread with a `Runner` of its own, so it takes the same path as any other call. Plain
code runs on that thread. A coroutine runs on the worker's one event loop, while the thread waits for it.

A ZeroMQ socket is for one thread, so the worker's main thread does all the talking. The other threads leave
it errands, and wake it.
"""

import contextlib
import functools
import queue
import socket
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

from flowdet.engine.memory.arena import Buffer
from flowdet.engine.wire import messages
from flowdet.engine.wire.messages import Message, TaskRequest, TaskResult
from flowdet.engine.workers.link import Link
from flowdet.engine.workers.runner import Runner
from flowdet.engine.workers.status_page import StatusPage
from flowdet.errors import FlowdetError
from flowdet.node.caller import start_node_thread

Call = list[TaskRequest]
Inbox = queue.SimpleQueue[Call]  # a thread's next call


class ConcurrentCalls:
    def __init__(self, runner: Runner, most: int, link: Link, status_page: StatusPage, row: int) -> None:
        self._runner, self._most = runner, most
        self._link, self._status_page, self._row = link, status_page, row
        self._waiting: deque[Call] = deque()
        self._in_hand: dict[int, float] = {}  # when each call began, by its first task, oldest first
        self._idle_threads: list[Inbox] = []
        self._errands: deque[Callable[[], None]] = deque()
        self._woken, self._wake = socket.socketpair()
        self._wake.setblocking(False)
        self._cpu = time.process_time()

    def serve(self) -> Message:
        """Answers calls until another message has come and every call has ended. Returns that message."""
        last: Message | None = None
        self._woken.setblocking(False)
        with self._woken, self._wake:
            while last is None or self._in_hand:
                if self._link.wait(self._woken):
                    if isinstance(message := self._link.receive(), messages.Calls):
                        self._waiting += message.calls
                    else:
                        last = message
                with contextlib.suppress(BlockingIOError):
                    self._woken.recv(4096)
                while self._errands:
                    self._errands.popleft()()
                self._begin_calls()
                self._link.flush()
        return last

    def _begin_calls(self) -> None:
        while self._waiting and len(self._in_hand) < self._most:
            call = self._waiting.popleft()
            self._in_hand[call[0].id] = time.monotonic()
            (self._idle_threads.pop() if self._idle_threads else self._start_thread()).put(call)
        # The oldest call is the first to reach `timeout_s`, so the supervisor is shown that one.
        if oldest := next(iter(self._in_hand.items()), None):
            self._status_page.begin(self._row, *oldest)
        else:
            self._status_page.end(self._row)

    def _start_thread(self) -> Inbox:
        inbox: Inbox = queue.SimpleQueue()
        start_node_thread("flowdet-call", functools.partial(self._work, inbox))
        return inbox

    def _end_call(self, inbox: Inbox, results: list[TaskResult]) -> None:
        del self._in_hand[results[0].task]
        self._idle_threads.append(inbox)
        # The process has one CPU clock, so a call is charged what has been used since the last one ended.
        before, self._cpu = self._cpu, time.process_time()
        self._link.defer([result._replace(cpu=(self._cpu - before) / len(results)) for result in results])

    def _lend(self, loan: Future[Buffer], task: int, nbytes: int) -> None:
        try:
            loan.set_result(self._link.borrow(task, nbytes))
        except FlowdetError as error:
            loan.set_exception(error)

    # On the calls' threads

    def _work(self, inbox: Inbox) -> None:
        runner = self._runner.sibling(self._borrow)
        while call := inbox.get():
            runner.cancelling = self._status_page.stopping
            try:
                self._leave_errand(functools.partial(self._end_call, inbox, runner.call(call)))
            except BaseException as error:  # it would end a worker that has one thread, and so ends this one
                self._leave_errand(functools.partial(_raise, error))

    def _borrow(self, task: int, nbytes: int) -> Buffer:
        loan: Future[Buffer] = Future()
        self._leave_errand(functools.partial(self._lend, loan, task, nbytes))
        return loan.result()

    def _leave_errand(self, errand: Callable[[], None]) -> None:
        self._errands.append(errand)
        with contextlib.suppress(OSError):  # enough wake-ups are pending, or the last errand has been run
            self._wake.send(b"!")


def _raise(error: BaseException) -> None:
    raise error
