"""Child processes that call one function, and that can be ended with all that they have started.

A child is a new interpreter, which never imports the parent's `__main__`. Its arguments come by pipe, so they
may hold secrets. It leads its own process group, so the terminal's Ctrl-C does not reach it.
"""

import contextlib
import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from flowdet.platform.signals import console_signals, disregard

if sys.platform == "win32":
    import msvcrt

    from flowdet.platform.windows import Job

# Only `sys` is imported before the path is set, or a user's json.py could shadow the real module.
_BOOT = f"import sys; sys.path[:] = sys.argv[2:]; del sys.argv[2:]; import {__name__} as it; it.boot()"


class Child:
    def __init__(
        self,
        function: str,
        arguments: Sequence[Any],
        *,
        control: socket.socket | None = None,
        inherited: Sequence[int] = (),
        environment: Mapping[str, str] | None = None,
        tied: bool = False,
    ) -> None:
        """`function` is "module:name". It gets `control`, if given, and then `arguments`, which are JSON.

        Windows has no `inherited` descriptors. A `tied` child and its descendants end when this process
        does, however that ends.
        """
        passed = [*inherited, control.fileno()] if control and sys.platform != "win32" else inherited
        reading, writing = os.pipe()
        with contextlib.ExitStack() as held:
            held.callback(os.close, writing)
            try:
                self.process = _popen(reading, passed, dict(environment or os.environ))
            finally:
                os.close(reading)
            self.pid = self.process.pid
            if sys.platform == "win32":
                # The child is still waiting for its arguments, so it has started nothing outside the job.
                self._job = held.enter_context(contextlib.closing(Job(self.pid))) if tied else None
            with contextlib.suppress(OSError):  # the child has died, as its exit status will show
                call = [function, arguments, control and _share(control, self.pid), passed, tied]
                os.write(writing, json.dumps(call).encode() + b"\n")
            self._held = held.pop_all()

    def kill(self) -> None:
        """Kills the child and its descendants, apart from those that have left its process group."""
        if sys.platform != "win32":
            kill_group(self.pid)
        elif self._job:
            self._job.terminate()
        else:
            self.process.kill()

    def close(self) -> None:
        self._held.close()


def _share(control: socket.socket, pid: int) -> int | str:
    if sys.platform == "win32":
        return control.share(pid).hex()
    return control.fileno()


def _take_shared(shared: Any) -> socket.socket:
    if sys.platform == "win32":
        return socket.fromshare(bytes.fromhex(shared))
    return socket.socket(fileno=shared)


def _popen(pipe: int, inherited: Sequence[int], environment: dict[str, str]) -> "subprocess.Popen[bytes]":
    if sys.platform == "win32":
        os.set_handle_inheritable(pipe := msvcrt.get_osfhandle(pipe), True)
        # A virtual environment's python.exe only starts the real one, which would have another pid.
        python = getattr(sys, "_base_executable", sys.executable)
        if python != sys.executable:
            environment["__PYVENV_LAUNCHER__"] = sys.executable
        return subprocess.Popen(
            [python, "-c", _BOOT, str(pipe), *search_path()],
            env=environment,
            # With a `handle_list`, the standard streams are inherited only if one of them is given.
            stderr=sys.__stderr__ or subprocess.DEVNULL,
            startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": [pipe]}),
            creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
        )
    command = [sys.executable, "-c", _BOOT, str(pipe), *search_path()]
    return subprocess.Popen(command, env=environment, pass_fds=[*inherited, pipe], start_new_session=True)


def search_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]


def parent_lives(pid: int) -> bool:
    """An open socket does not prove that the parent lives, as a process that it forked may hold the socket.

    Windows has no fork, so there the socket is proof enough.
    """
    return sys.platform == "win32" or os.getppid() == pid


def kill_group(leader: int) -> None:
    """Does nothing on Windows, where a job object ends a tied child and its descendants."""
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


def boot() -> NoReturn:
    """Runs in the child: reads the function and its arguments from the pipe, and calls it."""
    disregard(console_signals())
    pipe = int(sys.argv.pop())
    if sys.platform == "win32":
        pipe = msvcrt.open_osfhandle(pipe, os.O_RDONLY)
    with open(pipe, "rb", closefd=False) as from_parent:
        if not (line := from_parent.readline()):
            os._exit(1)  # the parent was killed first
    function, arguments, shared, inherited, tied = json.loads(line)
    if shared is not None:
        arguments.insert(0, control := _take_shared(shared))
        control.set_inheritable(False)
    for descriptor in (*inherited, pipe):
        os.set_inheritable(descriptor, False)
    if tied and sys.platform != "win32":
        threading.Thread(target=_end_with_parent, args=(pipe,), name="lifeline", daemon=True).start()
    else:
        os.close(pipe)
    if sys.stdout:
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    call_and_exit(lambda: pkgutil.resolve_name(function)(*arguments))


def _end_with_parent(pipe: int) -> None:
    os.read(pipe, 1)  # nothing more is written, so this returns when the parent's end closes
    kill_group(os.getpid())


def call_and_exit(function: Callable[[], object]) -> NoReturn:
    """Exits without Python's shutdown, which would wait for any thread that a node has left running."""
    status = 1
    try:
        function()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(Exception):
            sys.stdout.flush()
        os._exit(status)
