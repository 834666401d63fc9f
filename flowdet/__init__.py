"""Detection pipelines from a YAML graph: a process per node, tensors in shared memory."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

from flowdet.errors import BadFrame, FlowdetError, GraphError, NotSeekable, OptionError, RunError
from flowdet.version import __version__

# onnxruntime reads this when it is imported, and reports home unless told not to.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from flowdet import testing
    from flowdet.api.graph_builder import Graph
    from flowdet.api.pipeline import Pipeline
    from flowdet.api.run import run
    from flowdet.api.stream import stream
    from flowdet.node import (
        LONG_SIDE,
        MIN_SCORE,
        ORIGINAL_SIZE,
        WANTED_BY,
        WHEN_MOVING,
        Fact,
        Frame,
        InputPath,
        Need,
        Node,
        Source,
        Tensor,
        Traits,
        note,
        tally,
    )
    from flowdet.node.functions import function

__all__ = [
    "LONG_SIDE",
    "MIN_SCORE",
    "ORIGINAL_SIZE",
    "WANTED_BY",
    "WHEN_MOVING",
    "BadFrame",
    "Fact",
    "FlowdetError",
    "Frame",
    "Graph",
    "GraphError",
    "InputPath",
    "Need",
    "Node",
    "NotSeekable",
    "OptionError",
    "Pipeline",
    "RunError",
    "Source",
    "Tensor",
    "Traits",
    "__version__",
    "function",
    "note",
    "run",
    "stream",
    "tally",
    "testing",
]

# Loaded on first use: the command line imports this package before it knows whether it needs numpy.
_HOMES = {
    "Graph": "flowdet.api.graph_builder",
    "Pipeline": "flowdet.api.pipeline",
    "function": "flowdet.node.functions",
    "run": "flowdet.api.run",
    "stream": "flowdet.api.stream",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'flowdet' has no attribute {name!r}")
    if name == "testing":
        return importlib.import_module("flowdet.testing")
    return getattr(importlib.import_module(_HOMES.get(name, "flowdet.node")), name)


def __dir__() -> list[str]:
    return __all__
