"""The server of `flowdet view`: the events and clips of a run folder, with no run behind it."""

import contextlib
import json
import time
from pathlib import Path

from flowdet.api.running import REPORT_EVERY_S
from flowdet.dashboard.access import Token
from flowdet.dashboard.events import EventFinder
from flowdet.dashboard.page import events_html
from flowdet.dashboard.server import Response, Server
from flowdet.dashboard.stored_graph import NAME as GRAPH
from flowdet.errors import FlowdetError, GraphError
from flowdet.platform.disk import belongs_to_this_user
from flowdet.site.event_log import log_files

PORT = "8090"  # not the run's usual 8080, which it may need while this is open
_SILENT_S = 4 * REPORT_EVERY_S


def serve_folder(folder: Path, address: str | None) -> Server:
    """It listens once this returns. With no address it takes PORT, or any free port if that is in use."""
    if not (folder / GRAPH).is_file() and not any(path.is_file() for path in log_files(folder)):
        found = f"has no {GRAPH} and no events" if folder.is_dir() else "is no folder"
        raise FlowdetError(f"{folder} {found}. Give the folder of a run: its --out, or one under runs/.")
    finder = EventFinder(folder, lambda: is_going(folder))
    finder.index.load()
    html = events_html(folder.resolve().name).encode(errors="replace")
    routes = {
        "/": lambda request: Response(html, "text/html; charset=utf-8"),
        "/healthz": lambda request: Response(b"ok\n"),
        **finder.routes,
    }
    token = Token(folder)
    with contextlib.suppress(OSError):  # in a read-only folder, the token lasts as long as this process
        if belongs_to_this_user(folder):
            token.keep_in(folder)
    if address is None:
        with contextlib.suppress(GraphError):
            return Server(PORT, routes, token)
    return Server(address or "0", routes, token)


def is_going(folder: Path) -> bool:
    """A run that was killed leaves a report that says "running", but does not write it again.

    The folder's lock would tell too, but to try it could refuse a run that is just starting.
    """
    report = folder / "report.json"
    try:
        is_fresh = time.time() - report.stat().st_mtime < _SILENT_S
        return is_fresh and bool(json.loads(report.read_bytes())["status"] == "running")
    except (OSError, ValueError, KeyError):
        return False
