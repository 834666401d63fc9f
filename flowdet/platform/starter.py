"""Starting and ending workers, for the launcher: by fork on Linux, and as new interpreters elsewhere.

The processes that a worker has started are killed when it exits, and the workers end when the launcher dies.
"""

import atexit
import contextlib
import ctypes
import gc
import os
import pkgutil
import signal
import socket
import sys
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from flowdet.platform.children import Child, call_and_exit, kill_group
from flowdet.platform.signals import console_signals, stop_signals

_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15


class Starter(ABC):
    """Call its methods only on the main thread."""

    def __init__(self) -> None:
        self.woken, self._wake = socket.socketpair()  # `woken` is readable when a worker may have ended
        self._wake.setblocking(False)

    @abstractmethod
    def start(self, function: str, arguments: Sequence[Any]) -> int:
        """`function` is "module:name", and `arguments` are JSON. Returns the pid, or raises OSError."""

    @abstractmethod
    def kill(self, pid: int) -> None:
        """The worker must not have been reaped yet, or its pid could belong to another process."""

    @abstractmethod
    def reap(self) -> Iterator[tuple[int, int]]:
        """The pid and the status of each worker that has exited."""

    @abstractmethod
    def end_all(self) -> None:
        """Kills every worker, and returns when all have ended."""


class Forker(Starter):
    def __init__(self, private: socket.socket) -> None:
        """Each worker closes its inherited copy of the `private` socket."""
        assert sys.platform == "linux"
        super().__init__()
        self._private = (private, self.woken, self._wake)
        self._pids: set[int] = set()
        signal.set_wakeup_fd(self._wake.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def start(self, function: str, arguments: Sequence[Any]) -> int:
        assert sys.platform == "linux"
        gc.freeze()  # or the collector would write to every shared page in every worker
        parent = os.getpid()

        def become_worker() -> None:
            _die_with(parent)
            os.setpgid(0, 0)
            atexit._clear()
            signal.set_wakeup_fd(-1)
            for number in {signal.SIGCHLD, *stop_signals()} - {*console_signals()}:
                signal.signal(number, signal.SIG_DFL)
            for inherited in self._private:
                inherited.close()
            if "numpy.random" in sys.modules:
                sys.modules["numpy.random"].seed()  # or every replica would draw the same numbers
            pkgutil.resolve_name(function)(*arguments)

        if not (pid := os.fork()):
            call_and_exit(become_worker)
        self._pids.add(pid)
        return pid

    def kill(self, pid: int) -> None:
        assert sys.platform == "linux"
        os.kill(pid, signal.SIGKILL)

    def reap(self) -> Iterator[tuple[int, int]]:
        assert sys.platform == "linux"
        # The group is killed before its leader is reaped, while its id cannot be anyone else's.
        while self._pids and (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            kill_group(ended.si_pid)
            pid, status = os.waitpid(ended.si_pid, 0)
            if pid in self._pids:
                self._pids.remove(pid)
                yield pid, os.waitstatus_to_exitcode(status)

    def end_all(self) -> None:
        for pid in self._pids:
            self.kill(pid)  # a worker that was just forked has no group yet
            kill_group(pid)
        for pid in self._pids:
            os.waitpid(pid, 0)


class Spawner(Starter):
    def __init__(self) -> None:
        super().__init__()
        self._children: dict[int, Child] = {}
        self._exited: deque[Child] = deque()

    def start(self, function: str, arguments: Sequence[Any]) -> int:
        child = Child(function, arguments, tied=True)
        self._children[child.pid] = child
        threading.Thread(target=self._wait_for, args=(child,), daemon=True).start()
        return child.pid

    def _wait_for(self, child: Child) -> None:
        child.process.wait()
        self._exited.append(child)
        with contextlib.suppress(OSError):  # a wake-up is pending already
            self._wake.send(b"!")

    def kill(self, pid: int) -> None:
        self._children[pid].kill()

    def reap(self) -> Iterator[tuple[int, int]]:
        while self._exited:
            child = self._children.pop(self._exited.popleft().pid)
            # This kills the child's descendants. The group's id cannot be reused while any of them lives.
            child.kill()
            child.close()
            yield child.pid, child.process.returncode

    def end_all(self) -> None:
        for child in self._children.values():
            child.kill()
        for child in self._children.values():
            child.process.wait()


@contextlib.contextmanager
def dying_with(parent: int) -> Iterator[None]:
    """Has Linux kill this process if its parent dies, while this process is too busy to watch for that."""
    _die_with(parent)
    yield
    _prctl(_PR_SET_PDEATHSIG, 0)


def name_this_process(name: str) -> None:
    """Sets the name that `top` shows. Only Linux allows it, and keeps 15 bytes."""
    if sys.platform == "linux":
        _prctl(_PR_SET_NAME, name.encode())


def _die_with(parent: int) -> None:
    assert sys.platform == "linux"
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def _prctl(option: int, argument: Any) -> None:
    ctypes.CDLL(None).prctl(option, argument, 0, 0, 0)
