"""The supervisor's handle on the launcher, the process that starts and ends the workers.

Light to import, so that the launcher's imports can start before the graph is even read.
"""

import contextlib
import json
import os
import socket
import subprocess
from typing import TYPE_CHECKING, Any

from flowdet.errors import FlowdetError
from flowdet.platform.children import Child, kill_group
from flowdet.platform.endpoint import Endpoint, new_keys, remove_address, socket_pair
from flowdet.platform.shared_memory import create_shared_memory
from flowdet.platform.signals import describe_exit

if TYPE_CHECKING:
    import zmq

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS")

# glibc would give each large array back to the kernel, and faulting it in again can cost more than the work.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}


class Launcher:
    def __init__(self) -> None:
        self.arena = create_shared_memory()
        self.status_page = create_shared_memory()
        self.control, theirs = socket_pair()
        self.listening = False
        self._keys = new_keys()
        self._address = ""
        self._unread = b""
        self._pids: dict[int, int] = {}  # of the living workers
        with theirs:
            self._child = Child(
                "flowdet.engine.workers.launcher_loop:main",
                [os.getpid(), self._keys, self.arena.handle, self.status_page.handle],
                control=theirs,
                inherited=[*self.arena.inherited, *self.status_page.inherited],
                # No thread pool may exist before a fork. Each worker sets its own counts afterwards.
                environment=KEEP_FREED_MEMORY | dict(os.environ) | dict.fromkeys(THREAD_VARIABLES, "1"),
            )

    def send(self, *commands: list[Any]) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` reports its death
            self.control.sendall(b"".join(json.dumps(command).encode() + b"\n" for command in commands))

    def receive(self) -> list[list[Any]]:
        """Call when `control` is readable."""
        try:
            data = self.control.recv(1 << 16)
        except ConnectionError:
            data = b""
        if not data:
            self._kill_leftovers()
            raise FlowdetError(
                f"the process that starts the workers {describe_exit(self._child.process.wait())}. "
                "If memory ran out, free some or use fewer replicas."
            )
        *lines, self._unread = (self._unread + data).split(b"\n")
        events = [json.loads(line) for line in lines]
        for event in events:
            match event:
                case ["failed", reason]:
                    raise FlowdetError(f"{reason}.")
                case ["ready", address]:
                    self._address = address
                case ["started", worker, pid]:
                    self._pids[worker] = pid
                case ["exited", worker, _]:
                    del self._pids[worker]
        return events

    def listen(self, signals: "zmq.Socket[bytes]") -> None:
        """Call when it is ready, before any worker is started."""
        self.send(["listening", Endpoint(self._address, self._keys).bind(signals).address])
        self.listening = True

    def close(self) -> None:
        """When this returns, no worker is left."""
        if self.control.fileno() < 0:
            return
        with contextlib.suppress(OSError):
            self.control.shutdown(socket.SHUT_RDWR)
        self.control.close()
        process = self._child.process
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        if process.returncode:
            self._kill_leftovers()
        self._child.close()
        remove_address(self._address)  # the launcher does too, unless it was killed
        self.arena.close()
        self.status_page.close()

    def _kill_leftovers(self) -> None:
        """The workers end with a launcher that is killed, but not always what they have started."""
        while self._pids:
            kill_group(self._pids.popitem()[1])
