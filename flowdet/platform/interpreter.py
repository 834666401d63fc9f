"""A child process that runs another Python, perhaps as old as 3.8, without this Python's packages.

The child imports flowdet from this installation, so it can use only the modules that need nothing but numpy.
Plain values pass over its standard input and output, which work on every system and through a wrapper
script. The child stays in this process's group, so whatever ends a worker ends the child too.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import IO, Any, NamedTuple, NoReturn

from flowdet.platform.signals import console_signals, disregard

TOO_OLD = 38  # the child's exit status
_GREETING = b"flowdet's interpreter is ready\n"
_CLOSE_S = 10
_PR_SET_PDEATHSIG = 1

# The working folder and PYTHONPATH go last, or this Python's packages could hide the child's own.
_BOOT = "; ".join(
    [
        "import sys",
        f"sys.version_info < (3, 8) and sys.exit({TOO_OLD})",
        "sys.path[:] = [entry for entry in sys.path if entry] + sys.argv[3:]",
        "import importlib.util as util",
        "spec = util.spec_from_file_location('flowdet', sys.argv[1])",
        "sys.modules['flowdet'] = util.module_from_spec(spec)",
        "spec.loader.exec_module(sys.modules['flowdet'])",
        f"import {__name__} as it",
        "it.boot(sys.argv[2])",
    ]
)


class Channel(NamedTuple):
    """Its methods raise EOFError or OSError once the other side has gone."""

    incoming: IO[bytes]
    outgoing: IO[bytes]

    def send(self, message: Any) -> None:
        self.outgoing.write(pickle.dumps(message, protocol=4))
        self.outgoing.flush()

    def receive(self) -> Any:
        try:
            return pickle.load(self.incoming)
        except pickle.UnpicklingError as error:  # cut short
            raise EOFError from error


class Interpreter:
    def __init__(self, python: str, module: str, on_death: Callable[[int], None] | None = None) -> None:
        """Calls `serve(channel)` of `module` in the child, or raises OSError.

        If the child ends before `close`, another thread calls `on_death` with its exit status.
        """
        self._on_death = on_death
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONHOME"}
        folders = filter(None, environment.pop("PYTHONPATH", "").split(os.pathsep))
        command = [python, "-c", _BOOT, str(sys.modules["flowdet"].__file__), module, os.getcwd(), *folders]
        started: Future[subprocess.Popen[bytes]] = Future()
        # Linux kills the child when the thread that started it ends, so this thread waits for the child.
        self._parent = threading.Thread(target=self._watch, args=(command, environment, started), daemon=True)
        self._parent.start()
        self._process = started.result()
        assert self._process.stdout and self._process.stdin
        self.channel = Channel(self._process.stdout, self._process.stdin)

    def _watch(
        self, command: list[str], environment: dict[str, str], started: Future[subprocess.Popen[bytes]]
    ) -> None:
        try:
            process = subprocess.Popen(
                command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        except (OSError, ValueError) as error:
            started.set_exception(error)
            return
        started.set_result(process)
        status = process.wait()
        if self._on_death:
            self._on_death(status)

    def greets(self) -> bool:
        """Waits for the child's greeting, skipping what a wrapper script prints. False if it ends first."""
        return any(line.endswith(_GREETING) for line in self.channel.incoming)

    def status(self) -> int:
        """Waits for the child to end, and kills it if it takes too long. For when its channel has broken."""
        self._parent.join(_CLOSE_S)
        self._process.kill()
        self._parent.join()
        return self._process.wait()

    def kill(self) -> None:
        self._on_death = None
        self._process.kill()

    def close(self) -> None:
        self._on_death = None
        with contextlib.suppress(OSError):
            self.channel.outgoing.close()
        self.status()
        self.channel.incoming.close()


def boot(module: str) -> None:
    """Runs in the child. Its stdout carries the channel, so whatever it prints goes to stderr."""
    disregard(console_signals())
    if sys.platform == "linux":  # elsewhere it ends with its group or job, or when it next reads
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    with open(os.dup(0), "rb") as incoming, open(os.dup(1), "wb") as outgoing:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        outgoing.write(_GREETING)
        outgoing.flush()
        __import__(module, fromlist=["serve"]).serve(Channel(incoming, outgoing))


def exit_as(status: int) -> NoReturn:
    """Ends this process in the way that gives this exit status, or by the same signal."""
    if sys.platform != "win32" and status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # only the child's core dump is useful
        ctypes.CDLL(None).signal(-status, 0)  # SIG_DFL, which `signal` sets only on the main thread
        signal.raise_signal(-status)
    os._exit(ctypes.c_int32(status).value)


class SegmentAddress(NamedTuple):
    name: str  # a file's path, or the name of a segment
    offset: int = 0
    inode: int = 0  # tells two files apart that had the same path


def map_access(writable: bool) -> int:
    return mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ


def map_segment(address: SegmentAddress, length: int, writable: bool) -> mmap.mmap:
    """Maps a segment of the parent's shared memory."""
    if sys.platform == "win32":
        return mmap.mmap(-1, length, tagname=address.name, access=map_access(writable))
    if address.inode:
        descriptor = os.open(address.name, os.O_RDWR)
    else:
        from _posixshmem import shm_open

        descriptor = shm_open(f"/{address.name}", os.O_RDWR, mode=0o600)
    try:
        return mmap.mmap(descriptor, length, access=map_access(writable), offset=address.offset)
    finally:
        os.close(descriptor)
