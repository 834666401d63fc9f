"""A worker's end of the socket.

Results may be deferred, so that several travel in one message. But the next call may block for any time, so
a second thread sends what has been deferred too long. The lock is between the threads of this one process.
"""

import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import zmq
import zmq.backend

from flowdet.engine.memory.arena import Buffer
from flowdet.engine.wire import messages
from flowdet.engine.wire.messages import Message
from flowdet.errors import FlowdetError
from flowdet.platform.endpoint import Endpoint

OVERDUE_S = 0.005
TROUBLE_SENDER = b"trouble "  # before the worker's number, in the identity of the socket for its troubles
_TROUBLE_ANSWER_MS = 5000

# The `send` of a socket is a wrapper in Python, for features that signals do not use.
send_bytes: Callable[..., Any] = zmq.backend.Socket.send


class Link:
    def __init__(self, endpoint: Endpoint, worker: int, context: "zmq.Context[Any] | None" = None) -> None:
        """A hosted node shares the supervisor's `context`."""
        self._owns_context = context is None
        self._socket = (context or zmq.Context()).socket(zmq.DEALER)
        self._socket.routing_id = str(worker).encode()
        self._socket.sndhwm = self._socket.rcvhwm = 0  # credit bounds the queues; a limit would block or drop
        endpoint.connect(self._socket)
        self._pack = messages.message_packer()
        self._lock = threading.RLock()
        self._owner = threading.get_ident()
        self._inbox: deque[Message] = deque()  # what arrived during a wait for a loan
        self._notes: deque[Message] = deque()  # notes and tallies, which may come from any thread
        self.member = 0  # which of the worker's nodes is at work
        self._deferred: deque[list[messages.TaskResult]] = deque()  # a deque, which needs no lock
        self._has_deferred = threading.Event()
        self._overdue_s = OVERDUE_S
        self._flusher: threading.Thread | None = None
        self._endpoint, self._worker = endpoint, worker
        self._troubles: dict[tuple[str, str], str | None] = {}  # as last sent, by node and source
        self._trouble_socket: zmq.Socket[bytes] | None = None
        self._trouble_lock = threading.Lock()

    def close(self) -> None:
        with self._lock, self._trouble_lock:
            self._socket.close(linger=1000)
            if self._trouble_socket:
                self._trouble_socket.close(linger=0)
        self._has_deferred.set()
        if self._owns_context:
            self._socket.context.term()

    def send(self, message: Message) -> None:
        with self._lock:
            while self._notes:
                send_bytes(self._socket, self._pack(self._notes.popleft()))
            send_bytes(self._socket, self._pack(message))

    def receive(self) -> Message:
        """Nothing is deferred by now, so the other thread leaves the socket alone."""
        return self._inbox.popleft() if self._inbox else messages.read_message(self._socket.recv())

    def wait(self, woken: socket.socket) -> bool:
        """Sleeps until a message has come or `woken` can be read, and says whether a message has."""
        if self._inbox:
            return True
        readable, _, _ = zmq.select([self._socket, woken.fileno()], [], [])
        return self._socket in readable

    def borrow(self, task: int, nbytes: int) -> Buffer:
        with self._lock:
            self.send(messages.Borrow(task, min(nbytes, 1 << 62)))
            while not isinstance(answer := messages.read_message(self._socket.recv()), messages.Loan):
                self._inbox.append(answer)
        if answer.buffer is None:
            raise FlowdetError(answer.refusal)
        return answer.buffer

    def note(self, text: str) -> None:
        if threading.get_ident() == self._owner:
            self.send(messages.Note(str(text)))
        else:
            self.send_later(messages.Note(str(text)))

    def tally(self, name: str, amount: int) -> None:
        self.send_later(messages.Tally(str(name), int(amount), self.member))

    def trouble(self, node: str, source: str, reason: str | None) -> None:
        """Sends a change at once, from any thread.

        The worker may be waiting on its own socket for a frame that is hours away, so this takes another.
        Waiting for the answer keeps the change ahead of what the worker sends next, such as its last message.
        """
        with self._trouble_lock:
            if self._troubles.get((node, source)) == reason or self._socket.closed:
                return
            self._troubles[node, source] = reason
            if self._trouble_socket is None:
                self._trouble_socket = self._socket.context.socket(zmq.DEALER)
                self._trouble_socket.routing_id = TROUBLE_SENDER + b"%d" % self._worker
                self._endpoint.connect(self._trouble_socket)
            self._trouble_socket.send(messages.message_packer()(messages.Trouble(node, source, reason)))
            if self._trouble_socket.poll(_TROUBLE_ANSWER_MS):
                self._trouble_socket.recv()

    def send_later(self, message: Message) -> None:
        """Sends it along with the next message. Safe from any thread."""
        self._notes.append(message)

    def defer(self, results: list[messages.TaskResult]) -> None:
        self._deferred.append(results)

    def flush(self) -> None:
        with self._lock:
            results: list[messages.TaskResult] = []
            while self._deferred:
                results += self._deferred.popleft()
            if results:
                self.send(messages.Done(results))

    def flush_soon(self, defer_s: float) -> None:
        self._overdue_s = max(OVERDUE_S, 2 * defer_s)
        if not self._has_deferred.is_set():
            self._has_deferred.set()
            if self._flusher is None:
                self._flusher = threading.Thread(target=self._flush_the_overdue, daemon=True)
                self._flusher.start()

    def _flush_the_overdue(self) -> None:
        while self._has_deferred.wait() and not self._socket.closed:
            self._has_deferred.clear()  # before looking, so that a later result wakes this thread again
            time.sleep(self._overdue_s)
            with self._lock:
                if not self._socket.closed:
                    self.flush()
