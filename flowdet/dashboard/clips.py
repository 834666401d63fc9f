"""The newest events in a run folder, and their stills and clips.

Nodes write these files, and may roll them over or delete them at any moment.
"""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from flowdet.files.storage import safe_name
from flowdet.site.event_log import recent_events

LISTED = 24
FOLDER = "clips"
MEDIA_TYPES = {".mp4": "video/mp4", ".jpg": "image/jpeg"}
_TAIL_BYTES = 32 << 10


def newest_events(folder: Path) -> list[dict[str, Any]]:
    """The newest first. Each has `still` and `clip`: the name of that file, or None if it is not there."""
    try:
        recent = recent_events(folder, _TAIL_BYTES)
    except OSError:
        return []
    events = {str(event["id"]): event for event in reversed(recent[-LISTED:]) if "id" in event}
    for name, event in events.items():
        for key, suffix in (("still", ".jpg"), ("clip", ".mp4")):
            file = safe_name(name) + suffix
            event[key] = file if media_file(folder, file) else None
    return list(json.loads(json.dumps(events), parse_constant=lambda _: None).values())  # browsers refuse NaN


def media_file(folder: Path, name: str) -> Path | None:
    """The still or clip of that name, unless it is missing, or a link or `..` leads out of their folder."""
    with contextlib.suppress(OSError, ValueError):  # no file can have such a name
        path = Path(os.path.realpath(folder / FOLDER / name))
        if path.parent == folder.resolve() / FOLDER and path.suffix in MEDIA_TYPES and path.is_file():
            return path
    return None
