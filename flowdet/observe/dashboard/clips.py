"""The newest events in a run folder, and their stills and clips.

Nodes write these files, and may roll them over or delete them at any moment.
"""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

LISTED = 24
FOLDER = "clips"
MEDIA_TYPES = {".mp4": "video/mp4", ".jpg": "image/jpeg"}
_TAIL_BYTES = 64 << 10


def newest_events(folder: Path) -> list[dict[str, Any]]:
    """The newest first. Each has `still` and `clip`, which say whether that file is there."""
    events: dict[str, dict[str, Any]] = {}
    # events.jsonl sorts after the numbered files into which it has rolled over.
    for path in sorted(folder.glob("events*.jsonl"), reverse=True):
        for event in reversed(_last_events(path)):
            name = event["id"]
            still, clip = (media_file(folder, name + suffix) is not None for suffix in (".jpg", ".mp4"))
            events.setdefault(name, event | {"still": still, "clip": clip})
            if len(events) == LISTED:
                return list(events.values())
    return list(events.values())


def _last_events(path: Path) -> list[dict[str, Any]]:
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
            lines = file.read(_TAIL_BYTES).splitlines()
    except OSError:
        return []
    events = []
    for line in lines[-2 * LISTED :]:
        with contextlib.suppress(ValueError):  # the first line may be cut, and the last half written
            event = json.loads(line, parse_constant=lambda _: None)  # browsers refuse NaN
            if isinstance(event, dict) and isinstance(event.get("id"), str):
                events.append(event)
    return events


def media_file(folder: Path, name: str) -> Path | None:
    """The still or clip of that name, unless it is missing, or a link or `..` leads out of their folder."""
    with contextlib.suppress(OSError, ValueError):  # no file can have such a name
        path = Path(os.path.realpath(folder / FOLDER / name))
        if path.parent == folder.resolve() / FOLDER and path.suffix in MEDIA_TYPES and path.is_file():
            return path
    return None
