"""Has py-spy record this process's Python stacks from outside, without ever pausing it."""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile

_PR_SET_PTRACER = 0x59616D61
_TRIES_TO_STOP, _TRY_S = 30, 0.25  # it heeds the signal only at its next sample

Place = tuple[str, str, int]  # a function, its file and a line
Samples = list[tuple[Place, ...]]  # one thread's stacks in the order of time, each outermost first


class CannotRecord(Exception):
    """Its text is a clause that tells a user why."""


def find_program() -> str | None:
    """The one that was installed with flowdet comes first, as its environment may not be activated."""
    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    folders = os.pathsep.join(sysconfig.get_path("scripts", scheme) for scheme in schemes)
    return shutil.which("py-spy", path=folders) or shutil.which("py-spy")


class Recording:
    def __init__(self, rate: int) -> None:
        """Returns once py-spy is taking `rate` samples a second. It ends by itself if this process dies."""
        if sys.platform != "linux":
            raise CannotRecord("flowdet reads them with py-spy, and only on Linux")
        if not (program := find_program()):
            raise CannotRecord("py-spy is not installed")
        # Under Yama a child may not read its parent. This admits our own descendants, and nobody else.
        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(os.getpid()), 0, 0, 0)
        self._held = contextlib.ExitStack()
        try:
            self._start(program, rate)
        except OSError as error:
            self._held.close()
            raise CannotRecord(f"py-spy could not be started ({error.strerror})") from error

    def _start(self, program: str, rate: int) -> None:
        # The file has no name, so a worker that is killed leaves nothing behind.
        self._file = self._held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        command = [program, "record", "--pid", str(os.getpid()), "--rate", str(rate), "--nonblocking"]
        command += ["--idle", "--full-filenames", "--format", "speedscope"]
        command += ["--output", f"/proc/self/fd/{self._file.fileno()}"]
        self._process = self._held.enter_context(
            subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[self._file.fileno()],
                env={},  # RUST_LOG would have it fill the pipe
                errors="replace",
            )
        )
        said = []
        for line in self._process.stdout or ():
            if "Sampling process" in line:
                return
            said.append(line.strip())
        self._held.close()
        complaint = next(filter(None, said), "it gave no reason")
        if "permission" in complaint.lower():
            raise CannotRecord("this system does not let py-spy read a worker (ptrace is forbidden)")
        raise CannotRecord(f"py-spy failed ({complaint.removeprefix('Error: ')[:200]})")

    def finish(self) -> list[Samples]:
        """Every thread's samples. Those of the threads that are still alive end at the same moment."""
        with self._held:
            self._interrupt()
            written = self._file.read()
        if not written and self._process.returncode == -signal.SIGINT:  # it had only just begun
            return []
        try:
            recorded = json.loads(written)
        except ValueError:
            raise CannotRecord("py-spy ended without its samples") from None
        places = [(one["name"], one["file"], one["line"] or 0) for one in recorded["shared"]["frames"]]
        return [
            [tuple(places[index] for index in stack) for stack in thread["samples"]]
            for thread in recorded["profiles"]
        ]

    def _interrupt(self) -> None:
        """It misses a signal that comes before its handler is set, if it inherited that one as ignored."""
        for _ in range(_TRIES_TO_STOP):
            self._process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_TRY_S)
                return
        self._process.kill()
