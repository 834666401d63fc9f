"""The process that forks the workers, after importing the heavy libraries once and starting no threads.

It also ends them. It runs in a session of its own, so it outlives any signal to the supervisor's group just
long enough to kill the workers and remove the socket. The standard library's fork server does neither, and
imports `__main__` again.

Each worker leads a process group, which is killed when it exits, so what a node starts ends with it.

Lines of JSON pass over `control`:
    in   ["path", [...]]  ["import", [module, ...]]  ["fork", worker, row]  ["kill", worker]
    out  ["ready", address]  ["failed", reason]  ["forked", worker, pid]  ["exited", worker, status]
"""

import atexit
import contextlib
import ctypes
import gc
import importlib
import json
import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from types import ModuleType
from typing import Annotated, Any

from flowdet.engine.workers.launcher import kill_group, stop_signals

PRELOADED = ("numpy", "cv2", "onnxruntime", "flowdet.engine.workers.worker")
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15


def _prctl(option: int, argument: Any) -> None:
    ctypes.CDLL(None).prctl(option, argument, 0, 0, 0)


def _die_with(parent: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def _preload(modules: Any) -> None:
    for module in modules:
        with contextlib.suppress(Exception):  # the worker that needs it will say why
            _build_validators(importlib.import_module(module))


def _build_validators(module: ModuleType) -> None:
    """Of the options of the module's nodes. Each worker would otherwise take time and memory for its own."""
    from flowdet.node import Node
    from flowdet.options import options_of

    for cls in list(vars(module).values()):
        if isinstance(cls, type) and issubclass(cls, Node):
            for option in options_of(cls).values():
                _ = option.adapter


def _warm_pydantic() -> None:
    """For its first validator, pydantic searches every installed package for plugins."""
    from pydantic import Field, TypeAdapter

    with contextlib.suppress(Exception):  # a broken plugin is the worker's to report
        TypeAdapter(Annotated[int, Field(ge=0)])


def _private_folder() -> str:
    """A socket's path may be 107 bytes at most, which a long TMPDIR would pass."""
    for base in (os.environ.get("TMPDIR"), "/tmp", os.environ.get("XDG_RUNTIME_DIR"), "/var/tmp", "/dev/shm"):
        if base and len(os.fsencode(os.path.abspath(base))) <= 70:
            with contextlib.suppress(OSError):
                return tempfile.mkdtemp(prefix="flowdet-", dir=os.path.abspath(base))
    raise OSError("no folder for the run's socket can be written. Set TMPDIR to a short, writable path")


class _ForkLoop:
    def __init__(self, supervisor: int, control: socket.socket, arena: int, status_page: int) -> None:
        self.supervisor = supervisor
        self.control = control
        self.arena = arena
        self.status_page = status_page
        self.address = ""
        self.pids: dict[int, int] = {}
        self.outbox: list[list[Any]] = []
        self.woken, self.wake = socket.socketpair()

    def serve(self, folder: str) -> None:
        self.address = f"ipc://{folder}/signals"
        self.wake.setblocking(False)
        signal.set_wakeup_fd(self.wake.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.outbox.append(["ready", self.address])
        poller = select.poll()
        for descriptor in (self.control, self.woken):
            poller.register(descriptor, select.POLLIN)
        unread = b""
        # The parent is checked as well as the pipe, which something that the supervisor forked may hold open.
        while os.getppid() == self.supervisor:
            self.reap()
            if self.outbox:
                self.control.sendall(b"".join(json.dumps(line).encode() + b"\n" for line in self.outbox))
                self.outbox.clear()
            readable = dict(poller.poll(500))
            if self.woken.fileno() in readable:
                self.woken.recv(4096)
            if self.control.fileno() in readable:
                if not (data := self.control.recv(1 << 16)):
                    return
                *lines, unread = (unread + data).split(b"\n")
                for line in lines:
                    self.obey(json.loads(line))

    def obey(self, order: list[Any]) -> None:
        match order:
            case ["path", folders]:
                sys.path[:] = folders
            case ["import", modules]:
                _preload(modules)
            case ["fork", worker, row]:
                self.fork(worker, row)
            case ["kill", victim]:
                for pid in (pid for pid, worker in self.pids.items() if worker == victim):
                    os.kill(pid, signal.SIGKILL)  # not reaped yet, so the pid cannot be anyone else's

    def fork(self, worker: int, row: int) -> None:
        gc.freeze()  # or the collector would write to every shared page in every worker
        server = os.getpid()
        try:
            pid = os.fork()
        except OSError as error:
            self.outbox.append(["failed", f"cannot start a worker: {error.strerror}. Use fewer replicas"])
            return
        if pid:
            self.pids[pid] = worker
            self.outbox.append(["forked", worker, pid])
            return
        status = 1
        try:
            _die_with(server)
            os.setpgid(0, 0)
            self.become_worker(worker, row)
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            with contextlib.suppress(Exception):
                sys.stdout.flush()
            os._exit(status)

    def become_worker(self, worker: int, row: int) -> None:
        from flowdet.engine.workers.status_page import StatusPage
        from flowdet.engine.workers.worker import serve

        atexit._clear()
        signal.set_wakeup_fd(-1)
        for number in {signal.SIGCHLD, *stop_signals()} - {signal.SIGINT}:
            signal.signal(number, signal.SIG_DFL)
        for inherited in (self.control, self.woken, self.wake):
            inherited.close()
        _prctl(_PR_SET_NAME, b"flowdet-worker")
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()  # or every replica would draw the same numbers
        serve(self.address, worker, row, self.arena, StatusPage(self.status_page))

    def reap(self) -> None:
        # The group is killed before its leader is reaped, while its id cannot be anyone else's.
        while self.pids and (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            kill_group(ended.si_pid)
            pid, status = os.waitpid(ended.si_pid, 0)
            if pid in self.pids:
                self.outbox.append(["exited", self.pids.pop(pid), os.waitstatus_to_exitcode(status)])

    def end_workers(self) -> None:
        for pid in self.pids:
            os.kill(pid, signal.SIGKILL)  # one just forked has no group yet
            kill_group(pid)
        for pid in self.pids:
            os.waitpid(pid, 0)


def main(supervisor: int, control: int, arena: int, status_page: int) -> None:
    # While it imports there is nothing to clean up, and it cannot watch the pipe.
    _die_with(supervisor)
    for number in stop_signals():
        signal.signal(number, lambda *_: None)  # the supervisor decides; SIG_IGN would pass to programs run
    for descriptor in (control, arena, status_page):
        os.set_inheritable(descriptor, False)
    if sys.stdout:
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    _preload(PRELOADED)
    _warm_pydantic()
    _prctl(_PR_SET_PDEATHSIG, 0)
    _prctl(_PR_SET_NAME, b"flowdet-server")
    server = _ForkLoop(supervisor, socket.socket(fileno=control), arena, status_page)
    try:
        folder = _private_folder()
    except OSError as error:
        server.control.sendall(json.dumps(["failed", str(error)]).encode() + b"\n")
        return
    try:
        with contextlib.suppress(ConnectionError):
            server.serve(folder)
    except BaseException:
        traceback.print_exc()
    finally:
        server.end_workers()
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)
