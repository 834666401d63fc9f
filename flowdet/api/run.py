"""`flowdet.run`."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flowdet.api.executors import open_executor
from flowdet.api.running import Run
from flowdet.graph.load import GraphSource, Settings, load_plan


def run(
    graph: GraphSource,
    params: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    settings: Settings = (),
    frames: int | None = None,
    executor: str = "process",
    resume: bool = False,
) -> dict[str, Any]:
    """Runs a graph to its end and returns the report, as in report.json.

    `graph` is a file, the name of a graph that ships, or a Graph. Raises GraphError if the run is refused,
    and RunError if it is stopped. Failed frames raise nothing: they are in the report.
    """
    began = time.monotonic()
    with open_executor(executor) as opened:
        plan = load_plan(graph, settings, params, frames=frames)
        running = Run(plan, opened, None if out is None else Path(out), resume=resume, began=began)
        report = running.execute()
    running.raise_if_cut_short(report)
    return report
