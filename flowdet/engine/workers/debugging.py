"""A worker has no terminal, so a breakpoint in it says how to get one."""

import pdb
import sys
from typing import Any, NoReturn

from flowdet.errors import FlowdetError


def explain_breakpoints() -> None:
    """`breakpoint()` calls `pdb.set_trace`, unless PYTHONBREAKPOINT turns it off or names another hook."""
    pdb.set_trace = _refuse


def _refuse(*_: Any, **__: Any) -> NoReturn:
    caller = sys._getframe(1)
    raise FlowdetError(
        f"it reached a breakpoint at {caller.f_code.co_filename}:{caller.f_lineno}, but a worker has no "
        'terminal. To debug it, add --executor inline to the command, or pass executor="inline" in Python.'
    )
