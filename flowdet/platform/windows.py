"""The calls of Windows that the standard library lacks."""

from __future__ import annotations

import ctypes
import sys
from ctypes import wintypes
from typing import Any

assert sys.platform == "win32"

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
for _function in (_kernel32.CreateJobObjectW, _kernel32.OpenProcess):
    _function.restype = wintypes.HANDLE

_EXTENDED_LIMITS = 9
_DIE_ON_UNHANDLED_EXCEPTION, _KILL_ON_JOB_CLOSE = 0x400, 0x2000
_PROCESS_TERMINATE, _PROCESS_SET_QUOTA = 0x1, 0x100
_FEATURES = {"avx2": 40, "asimddp": 43}  # PF_AVX2_ and PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE


class _ExtendedLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION of a 64-bit process."""

    _fields_ = (
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("rest", ctypes.c_uint64 * 15),
    )


def _checked(result: Any) -> Any:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


class Job:
    """A process and all that it starts. They end when the job is closed, or when its owner dies."""

    def __init__(self, pid: int) -> None:
        self._handle = wintypes.HANDLE(_checked(_kernel32.CreateJobObjectW(None, None)))
        # Without the first flag, a crash would wait for someone to close the system's dialog box.
        limits = _ExtendedLimits(flags=_DIE_ON_UNHANDLED_EXCEPTION | _KILL_ON_JOB_CLOSE)
        _checked(
            _kernel32.SetInformationJobObject(
                self._handle, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
            )
        )
        rights = _PROCESS_TERMINATE | _PROCESS_SET_QUOTA
        process = wintypes.HANDLE(_checked(_kernel32.OpenProcess(rights, False, pid)))
        try:
            _checked(_kernel32.AssignProcessToJobObject(self._handle, process))
        finally:
            _kernel32.CloseHandle(process)

    def terminate(self) -> None:
        _kernel32.TerminateJobObject(self._handle, 1)

    def close(self) -> None:
        _kernel32.CloseHandle(self._handle)


def cpu_features() -> frozenset[str]:
    return frozenset(name for name, code in _FEATURES.items() if _kernel32.IsProcessorFeaturePresent(code))
