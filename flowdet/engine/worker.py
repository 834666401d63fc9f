"""A worker's life: say hello, set the node up, answer calls until told to stop."""

import atexit
import contextlib
import gc
import io
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

import zmq

from flowdet.engine import wire
from flowdet.engine.arena import Arena, Buffer
from flowdet.engine.board import Board
from flowdet.engine.launch import THREAD_VARIABLES
from flowdet.engine.runner import Brief, Runner, explain
from flowdet.errors import FlowdetError
from flowdet.node import listener, process_listener

# Results of calls that came together go back together, but none is held for longer than this.
HOLD_S = 0.0005


def serve(address: str, worker: int, row: int, arena: int, board: Board, hosted: Any = None) -> None:
    """`hosted` is the node's class, when this is a thread of the supervisor and not a process."""
    context = zmq.Context()
    socket = context.socket(zmq.DEALER)
    socket.routing_id = str(worker).encode()
    socket.sndhwm = socket.rcvhwm = 0  # credit bounds the queues; a high-water mark would block or drop
    socket.connect(address)
    try:
        _Worker(socket, row, board).serve(Arena(arena), hosted)
    finally:
        socket.close(linger=1000)
        context.term()


class _Worker:
    def __init__(self, socket: Any, row: int, board: Board) -> None:
        self.socket = socket
        self.row = row
        self.board = board
        self.pack = wire.signal_packer()
        self.inbox: deque[list[Any]] = deque()  # what arrived while it waited for a loan
        self.said: deque[list[Any]] = deque()  # from a node's own threads, which must not touch the socket
        self.thread = threading.get_ident()

    def send(self, *message: Any) -> None:
        while self.said:
            self.socket.send(self.pack(self.said.popleft()))
        self.socket.send(self.pack(message))

    def receive(self) -> list[Any]:
        return self.inbox.popleft() if self.inbox else wire.read_signal(self.socket.recv())

    def say(self, *message: Any) -> None:
        if threading.get_ident() == self.thread:
            self.send(*message)
        else:
            self.said.append(list(message))

    def note(self, text: str) -> None:
        self.say(wire.NOTE, str(text))

    def tally(self, name: str, amount: int) -> None:
        self.say(wire.TALLY, str(name), int(amount))

    def borrow(self, task: int, nbytes: int) -> Buffer:
        self.send(wire.BORROW, task, min(nbytes, 1 << 62))
        while (message := wire.read_signal(self.socket.recv()))[0] != wire.LOAN:
            self.inbox.append(message)
        if isinstance(message[1], str):
            raise FlowdetError(message[1])
        return int(message[1])

    def serve(self, arena: Arena, hosted: Any) -> None:
        self.send(wire.HELLO)
        message = self.receive()
        if message[0] == wire.STOP:
            self.send(wire.CLOSED)
            return
        brief = Brief(**wire.unpack_value(message[1]))
        runner = Runner(brief, arena, self.borrow)
        listener.set(self)
        with self.reporting("setup"):
            if hosted:
                brief.target = hosted
            else:
                process_listener.append(self)
                _take_on(brief)
            self.send(wire.READY, runner.start())
        while (message := self.receive())[0] == wire.CALLS:
            self.answer(runner, message[1])
        with self.reporting("close"):
            try:
                runner.close()
            finally:
                if not hosted:
                    _end_as_a_script_would()
        self.send(wire.CLOSED)

    @contextlib.contextmanager
    def reporting(self, method: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self.send(wire.BROKEN, method, explain(error))

    def answer(self, runner: Runner, calls: list[list[list[Any]]]) -> None:
        board, row = self.board, self.row
        results: list[wire.Result] = []
        now = held_since = time.monotonic()
        for call in calls:
            runner.broken |= board.stopping
            board.begin(row, call[0][0], now)
            results += runner.call(call)
            board.end(row)
            now = results[-1].end
            if now - held_since > HOLD_S or results[-1].status:
                self.send(wire.DONE, results)
                results, held_since = [], now
        if results:
            self.send(wire.DONE, results)


def _end_as_a_script_would() -> None:
    """A worker ends without Python's own shutdown, on which a node that never closes its file relies."""
    atexit._run_exitfuncs()
    for thing in gc.get_objects():  # few, as all that came from the fork server is frozen
        if issubclass(type(thing), io.IOBase):
            with contextlib.suppress(ValueError, NotImplementedError, AttributeError):  # closed, or detached
                thing.flush()


def _take_on(brief: Brief) -> None:
    """Makes this process the node's: its CPUs, its thread counts and its class."""
    if brief.cpus:
        os.sched_setaffinity(0, brief.cpus)
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(brief.threads)))
    if "cv2" in sys.modules:
        sys.modules["cv2"].setNumThreads(brief.threads)
    if brief.threads > 1:
        from threadpoolctl import threadpool_limits

        threadpool_limits(brief.threads)
    if brief.target is not None:
        import cloudpickle

        # A class from the user's own notebook or script, which no import could find.
        brief.target = cloudpickle.loads(brief.target)
