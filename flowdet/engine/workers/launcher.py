"""The supervisor's handle on the fork server. Light to import, so that the server's imports can start
before the graph is even read."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from typing import Any

from flowdet.engine.memory.arena import nameless_file
from flowdet.errors import FlowdetError

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS")

# glibc would give each large array back to the kernel, and faulting it in again can cost more than the work.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}

_BOOT = """import json, sys
sys.path[:], *arguments = json.loads(sys.argv.pop())
from flowdet.engine.workers.launcher_loop import main
main(*arguments)"""


class ForkServer:
    def __init__(self) -> None:
        self.arena = nameless_file()
        self.status_page = nameless_file()
        self.control, theirs = socket.socketpair()
        self.address: str | None = None
        self._unread = b""
        self._pids: dict[int, int] = {}  # of the living workers
        descriptors = (theirs.fileno(), self.arena, self.status_page)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, json.dumps([search_path(), os.getpid(), *descriptors])],
                pass_fds=descriptors,
                # No thread pool may exist before a fork. Each worker sets its own counts afterwards.
                env=KEEP_FREED_MEMORY | dict(os.environ) | dict.fromkeys(THREAD_VARIABLES, "1"),
                start_new_session=True,
            )

    def send(self, *orders: list[Any]) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` reports its death
            self.control.sendall(b"".join(json.dumps(order).encode() + b"\n" for order in orders))

    def receive(self) -> list[list[Any]]:
        """Call when `control` is readable."""
        try:
            data = self.control.recv(1 << 16)
        except ConnectionError:
            data = b""
        if not data:
            self._kill_leftovers()
            raise FlowdetError(
                f"the process that starts the workers {describe_exit(self.process.wait())}. "
                "If memory ran out, free some or use fewer replicas."
            )
        *lines, self._unread = (self._unread + data).split(b"\n")
        events = [json.loads(line) for line in lines]
        for event in events:
            match event:
                case ["failed", reason]:
                    raise FlowdetError(f"{reason}.")
                case ["ready", address]:
                    self.address = address
                case ["forked", worker, pid]:
                    self._pids[worker] = pid
                case ["exited", worker, _]:
                    del self._pids[worker]
        return events

    def close(self) -> None:
        """When this returns, no worker is left."""
        if self.control.fileno() < 0:
            return
        with contextlib.suppress(OSError):
            self.control.shutdown(socket.SHUT_RDWR)
        self.control.close()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        if self.process.returncode:
            self._kill_leftovers()
        if self.address:  # the server removes it, unless it was killed
            shutil.rmtree(os.path.dirname(self.address.removeprefix("ipc://")), ignore_errors=True)
        os.close(self.arena)
        os.close(self.status_page)

    def _kill_leftovers(self) -> None:
        """The kernel kills the workers of a server that is killed, but not what they have started."""
        while self._pids:
            kill_group(self._pids.popitem()[1])


def kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def stop_signals() -> list[signal.Signals]:
    """The signals that ask a run to stop. Under nohup, SIGHUP is not one."""
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    return [signal.SIGINT, signal.SIGTERM, *hangup]


def search_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    hint = {"SIGKILL": " (kill -9, or out of memory)", "SIGSEGV": " (a segmentation fault)"}.get(name, "")
    return f"was killed by {name}{hint}"
