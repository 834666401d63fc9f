"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from flowdet.api.executors import EXECUTORS
from flowdet.errors import FlowdetError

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
ExecutorName = Annotated[
    str,
    typer.Option("--executor", metavar="|".join(EXECUTORS), help="inline uses one process; ray, a cluster."),
]
Resume = Annotated[bool, typer.Option("--resume", help="Continue the run in --out from where it stopped.")]
DashboardAddress = Annotated[
    str | None,
    typer.Option(
        metavar="[HOST:]PORT", help="Serve a live page and /metrics; on loopback unless given a host."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of the tables.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="No progress and no closing table.")]


def class_renames(texts: list[str]) -> dict[str, str]:
    pairs = [[word.strip() for word in pair.split("=")] for text in texts for pair in text.split(",")]
    if wrong := [pair for pair in pairs if len(pair) != 2 or not all(pair)]:
        raise FlowdetError(f'--map takes OLD=NEW, such as People=person, not "{"=".join(wrong[0])}".')
    return dict(pairs)
