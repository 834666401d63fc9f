"""The launcher: the process that starts the workers, and ends them.

It runs in a process group of its own, so it outlives any signal to the supervisor's group just long enough to
kill the workers and remove the socket and the shared memory. multiprocessing does none of that, and imports
`__main__` again.

On Linux it is a fork server, which imports the heavy libraries once and starts no threads.

Lines of JSON pass over `control`:
    in   ["path", [...]]  ["import", [module, ...]]  ["listening", address]  ["start", worker, row]
         ["kill", worker]
    out  ["ready", address]  ["failed", reason]  ["started", worker, pid]  ["exited", worker, status]
"""

import contextlib
import importlib
import json
import selectors
import socket
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Annotated, Any

from flowdet.platform import portable
from flowdet.platform.children import parent_lives
from flowdet.platform.endpoint import Endpoint, new_address, remove_address
from flowdet.platform.shared_memory import MemoryHandle, open_shared_memory
from flowdet.platform.signals import disregard, stop_signals
from flowdet.platform.starter import Forker, Spawner, Starter, dying_with, name_this_process

WORKER = "flowdet.engine.workers.worker"
PRELOADED = ("numpy", WORKER)  # the nodes' own libraries follow, once the graph is known


def _preload(modules: Iterable[str]) -> None:
    for module in modules:
        with contextlib.suppress(Exception):  # the worker that needs it will say why
            _build_validators(importlib.import_module(module))


def _build_validators(module: ModuleType) -> None:
    """Builds those of the module's nodes before the fork, so that no worker has to build its own."""
    from flowdet.node import Node
    from flowdet.node.options import options_of

    for cls in list(vars(module).values()):
        if isinstance(cls, type) and issubclass(cls, Node):
            for option in options_of(cls).values():
                _ = option.adapter


def _warm_pydantic() -> None:
    """For its first validator, pydantic searches every installed package for plugins."""
    from pydantic import Field, TypeAdapter

    with contextlib.suppress(Exception):  # a broken plugin is the worker's to report
        TypeAdapter(Annotated[int, Field(ge=0)])


class _LauncherLoop:
    def __init__(
        self, starter: Starter, control: socket.socket, endpoint: Endpoint, memories: Iterable[MemoryHandle]
    ) -> None:
        self.starter = starter
        self.control = control
        self.endpoint = endpoint
        self.memories = list(memories)
        self.workers: dict[int, int] = {}  # by pid
        self.outbox: list[list[Any]] = [["ready", endpoint.address]]

    def serve(self, supervisor: int) -> None:
        # Not epoll, whose descriptor the forked workers would share.
        selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        for source in (self.control, self.starter.woken):
            selector.register(source, selectors.EVENT_READ)
        unread = b""
        while parent_lives(supervisor):
            self.outbox += (["exited", self.workers.pop(pid), status] for pid, status in self.starter.reap())
            if self.outbox:
                self.control.sendall(b"".join(json.dumps(line).encode() + b"\n" for line in self.outbox))
                self.outbox.clear()
            readable = [key.fileobj for key, _ in selector.select(0.5)]
            if self.starter.woken in readable:
                self.starter.woken.recv(4096)
            if self.control in readable:
                if not (data := self.control.recv(1 << 16)):
                    return
                *lines, unread = (unread + data).split(b"\n")
                for line in lines:
                    self.carry_out(json.loads(line))

    def carry_out(self, command: list[Any]) -> None:
        match command:
            case ["path", folders]:
                sys.path[:] = folders
            case ["import", modules] if isinstance(self.starter, Forker):
                _preload(modules)
            case ["listening", address]:
                self.endpoint = self.endpoint._replace(address=address)
            case ["start", worker, row]:
                self.start(worker, row)
            case ["kill", victim]:
                for pid in (pid for pid, worker in self.workers.items() if worker == victim):
                    self.starter.kill(pid)

    def start(self, worker: int, row: int) -> None:
        try:
            pid = self.starter.start(f"{WORKER}:main", [*self.endpoint, worker, row, *self.memories])
        except OSError as error:
            self.outbox.append(["failed", f"cannot start a worker: {error.strerror}. Use fewer replicas"])
        else:
            self.workers[pid] = worker
            self.outbox.append(["started", worker, pid])


def main(control: socket.socket, supervisor: int, keys: list[str], *memories: MemoryHandle) -> None:
    disregard(stop_signals())  # the supervisor decides
    if not portable():
        with dying_with(supervisor):  # while it imports, there is nothing to clean up
            _preload(PRELOADED)
            _warm_pydantic()
    name_this_process("flowdet-server")
    with contextlib.ExitStack() as at_the_end, contextlib.suppress(ConnectionError):
        for memory in memories:
            at_the_end.callback(open_shared_memory(memory).close)
        try:
            address = new_address()
        except OSError as error:
            control.sendall(json.dumps(["failed", str(error)]).encode() + b"\n")
            return
        at_the_end.callback(remove_address, address)
        starter = Spawner() if portable() else Forker(control)
        at_the_end.callback(starter.end_all)
        _LauncherLoop(starter, control, Endpoint(address, keys), memories).serve(supervisor)
