"""Choosing an executor. Light to import, so that the workers' imports overlap with checking the graph."""

import contextlib
from contextlib import AbstractContextManager

from flowdet.cluster.executor import RayServer
from flowdet.engine.workers.launch import ForkServer
from flowdet.errors import GraphError, did_you_mean

EXECUTORS = ("process", "inline", "ray")


def server_for(executor: str) -> AbstractContextManager[ForkServer | None]:
    if executor not in EXECUTORS:
        raise GraphError(f'there is no executor "{executor}". {did_you_mean(executor, EXECUTORS)}')
    try:
        if executor == "inline":
            return contextlib.nullcontext()
        return RayServer() if executor == "ray" else ForkServer()
    except OSError as error:
        raise GraphError(
            f"cannot start the workers: {error.strerror}. Check this process's limits."
        ) from None
