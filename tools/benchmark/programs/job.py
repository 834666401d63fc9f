"""A program's orders, and its answer."""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

VARIABLE = "BENCHMARK_JOB"  # in the environment, so that the processes that a peer starts have it too


def job() -> SimpleNamespace:
    return SimpleNamespace(**json.loads(os.environ[VARIABLE]))


def answer(**figures: float) -> None:
    Path(job().answer).write_text(json.dumps(figures))


def role() -> str | None:
    """Which node of a peer's graph this process is; None in the one that starts the graph."""
    return sys.argv[1] if len(sys.argv) > 1 else None
