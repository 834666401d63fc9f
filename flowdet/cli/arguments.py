"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

GraphName = Annotated[
    str,
    typer.Argument(
        metavar="GRAPH", help="A graph file, or a name from `flowdet graphs`.", show_default=False
    ),
]
Settings = Annotated[
    list[str] | None,
    typer.Argument(metavar="[SETTING]...", help="param=value, node.key=value or devices.NAME.key=value."),
]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The run folder; by default a new one under runs/.")
]
Frames = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Read at most N frames from each source.")
]
Executor = Annotated[
    str, typer.Option(metavar="process|inline|ray", help="inline uses one process; ray, a cluster.")
]
Resume = Annotated[bool, typer.Option("--resume", help="Continue the run in --out from where it stopped.")]
DashboardAddress = Annotated[
    str | None,
    typer.Option(
        metavar="[HOST:]PORT", help="Serve a live page and /metrics; on loopback unless given a host."
    ),
]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="No progress and no closing table.")]
