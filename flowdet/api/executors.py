"""The executors, by name.

This module is light to import, and each executor is imported only when it is opened. So the launcher's
imports overlap with this process's own, and with checking the graph.
"""

import importlib.util
from collections.abc import Callable
from typing import TYPE_CHECKING

from flowdet.engine.workers.launcher import Launcher
from flowdet.errors import GraphError, did_you_mean

if TYPE_CHECKING:
    from flowdet.engine.executors.executor import Executor


def _process() -> "Executor":
    launcher = Launcher()
    from flowdet.engine.executors.process import ProcessExecutor

    return ProcessExecutor(launcher)


def _inline() -> "Executor":
    from flowdet.engine.executors.inline import InlineExecutor

    return InlineExecutor()


def _ray() -> "Executor":
    if importlib.util.find_spec("ray") is None:
        raise GraphError('the executor "ray" needs Ray. Install it with: pip install ray')
    launcher = Launcher()
    from flowdet.cluster.driver import RayExecutor

    return RayExecutor(launcher)


EXECUTORS: dict[str, Callable[[], "Executor"]] = {"process": _process, "inline": _inline, "ray": _ray}


def open_executor(name: str = "process") -> "Executor":
    """Use the executor in a `with` block."""
    if name not in EXECUTORS:
        raise GraphError(f'there is no executor "{name}". {did_you_mean(name, EXECUTORS)}')
    try:
        return EXECUTORS[name]()
    except OSError as error:
        raise GraphError(
            f"cannot start the workers: {error.strerror}. Check this process's limits."
        ) from None
