"""Arguments and printing that the `model` commands share."""

import contextlib
import functools
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

import typer

from flowdet.errors import FlowdetError

_LINE_SECONDS = 10

ModelName = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="An ONNX detector, hf://OWNER/REPO/FILE or dod-t.", show_default=False
    ),
]
FactSettings = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[SETTING]...", help="size=, names=, anchors= or family=, where the file lacks them."
    ),
]
GraphSettings = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[SETTING]...", help="As for `flowdet run`, such as size=416 or read.split=train."
    ),
]
Rgb = Annotated[
    str | None,
    typer.Option("--rgb", "--source", metavar="PATH", help="Pictures: a folder, glob, list or data.yaml."),
]
Ir = Annotated[str | None, typer.Option(metavar="PATH", help="Thermal pictures, or the partners of --rgb.")]
OwnGraph = Annotated[
    str | None,
    typer.Option(
        "--graph", metavar="GRAPH", help="Your graph, with a param `model`. By default dod or single."
    ),
]
MostFrames = Annotated[int, typer.Option(min=1, metavar="N", help="Use at most N frames, evenly spread.")]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="OUT.onnx", help="Where to write the model.")]


@contextlib.contextmanager
def printing_notes() -> Iterator[None]:
    """Shows each of the nodes' notes once, as a run does."""
    from flowdet.node import listener

    say_once = functools.cache(lambda text: print(f"flowdet: {text}", file=sys.stderr))
    token = listener.set(SimpleNamespace(note=say_once, tally=lambda *_: None, trouble=lambda *_: None))
    try:
        yield
    finally:
        listener.reset(token)


def progress(steps: Sequence[int], title: str) -> Iterator[int]:
    """A bar on a terminal, and otherwise a plain line now and then."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import track

        yield from track(steps, title, console=Console(stderr=True), transient=True)
        return
    due = 0.0
    for done, step in enumerate(steps):
        if time.monotonic() >= due:
            print(f"{title}: {done} of {len(steps)}", file=sys.stderr)
            due = time.monotonic() + _LINE_SECONDS
        yield step


def check_not_the_model(output: Path, model: Path) -> None:
    """Not even --overwrite replaces the model that a command reads."""
    if output.exists() and output.samefile(model):
        raise FlowdetError(f"{output} is the model itself. Give another -o.")
