"""The signals that stop a run, and how a process's end is put into words."""

from __future__ import annotations

import signal
import sys

# The terminal has closed. Windows has no such signal.
HANGUP: int | None = getattr(signal, "SIGHUP", None)

_HINTS = {"SIGKILL": " (kill -9, or out of memory)", "SIGSEGV": " (a segmentation fault)"}
_WINDOWS_FAULTS = {0xC0000005: " (an access violation)", 0xC00000FD: " (a stack overflow)"}


def console_signals() -> list[signal.Signals]:
    """The signals that the keyboard sends. Workers get them too, but only the supervisor may act."""
    if sys.platform == "win32":
        return [signal.SIGINT, signal.SIGBREAK]
    return [signal.SIGINT]


def stop_signals() -> list[signal.Signals]:
    """The signals that ask a run to stop. Under nohup, SIGHUP is not one of them."""
    hangup = [signal.Signals(HANGUP)] if HANGUP and signal.getsignal(HANGUP) != signal.SIG_IGN else []
    return [*console_signals(), signal.SIGTERM, *hangup]


def disregard(numbers: list[signal.Signals]) -> None:
    for number in numbers:
        signal.signal(number, lambda *_: None)  # child programs would inherit SIG_IGN


def describe_exit(status: int) -> str:
    if status >= 0xC0000000:  # how Windows reports a fault
        return f"crashed with status 0x{status:X}{_WINDOWS_FAULTS.get(status, '')}"
    if status >= 0:
        return f"exited with status {status}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    return f"was killed by {name}{_HINTS.get(name, '')}"
