import re
from typing import Annotated, Any

import typer

from flowdet.api import log
from flowdet.cli.arguments import (
    DashboardAddress,
    ExecutorName,
    Frames,
    GraphName,
    Out,
    Quiet,
    Resume,
    Settings,
)


def run(
    graph: GraphName,
    settings: Settings = None,
    out: Out = None,
    frames: Frames = None,
    executor_name: ExecutorName = "process",
    resume: Resume = False,
    record: Annotated[
        list[str] | None, typer.Option(metavar="NODE.PORT", help="Record an output, for the replay node.")
    ] = None,
    dashboard: DashboardAddress = None,
    quiet: Quiet = False,
    log_format: Annotated[
        log.LogFormat, typer.Option(help="times puts the time before each message; json makes it an object.")
    ] = "plain",
) -> None:
    """Run a graph."""
    from flowdet.api.executors import open_executor

    log.log_format = log_format
    with open_executor(executor_name) as executor:
        from flowdet.cli.running import account_text, closing_text, run_plan, watched
        from flowdet.graph.load import load_plan

        plan = load_plan(
            graph,
            settings or (),
            frames=frames,
            extra_nodes=_recorders(record or []),
            on_built_ins=executor.preload,
        )
        with watched(plan, dashboard, executor, out) as (plan, watchers):
            running, report = run_plan(plan, executor, out, resume=resume, quiet=quiet, watchers=watchers)
    if log_format != "plain":
        ending = {key: report[key] for key in ("status", "frames", "fps", "folder")}
        log.say(f"{report['status']}; {account_text(report['frames'])}", **ending)
    elif not quiet and not report["error"]:
        print(closing_text(report))
    raise typer.Exit(running.exit_status)


def _recorders(ports: list[str]) -> dict[str, Any]:
    return {
        "record_" + re.sub(r"[^\w-]", "_", port): {
            "type": "record",
            "inputs": {"value": port},
            "options": {"name": port},
        }
        for port in ports
    }
