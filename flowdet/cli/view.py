import contextlib
import time
from pathlib import Path
from typing import Annotated

import typer

from flowdet.api import log


def view(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="RUN_FOLDER", help="A run's --out, or a folder under runs/.", show_default=False
        ),
    ],
    dashboard: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:]PORT", help="Where to serve it; by default 8090 or any free port, on loopback."
        ),
    ] = None,
) -> None:
    """Show the events and clips of a run, going or ended, in a browser."""
    from flowdet.dashboard.folder_view import serve_folder

    with (
        contextlib.closing(serve_folder(folder, dashboard)) as server,
        contextlib.suppress(KeyboardInterrupt),
    ):
        log.say_with_secret(f"the events are at {server.url}{server.warning}")
        while True:
            time.sleep(60)
