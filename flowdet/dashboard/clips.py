"""The newest events in a run folder, and their stills and clips, served whole or in the ranges that a
browser's player asks for.

Nodes write these files, and may roll them over or delete them at any moment.
"""

import contextlib
import functools
import json
import os
import re
from collections.abc import Generator
from http import HTTPStatus
from pathlib import Path
from typing import Any

from flowdet.dashboard.server import Request, Response
from flowdet.files.storage import safe_name
from flowdet.site.event_clips import own_mp4
from flowdet.site.event_files import CLIP, FOLDER, STILL
from flowdet.site.event_log import recent_events

LISTED = 24
MEDIA_TYPES = {CLIP: "video/mp4", STILL: "image/jpeg"}
_TAIL_BYTES = 32 << 10

_CHUNK_BYTES = 256 << 10
_RANGE = re.compile(r"bytes=([0-9]{1,18})-([0-9]{0,18})|bytes=-([0-9]{1,18})")


def newest_events(folder: Path) -> list[dict[str, Any]]:
    """The newest first. Each has `still` and `clip`: the name of that file, or None if it is not there."""
    try:
        recent = recent_events(folder, _TAIL_BYTES)
    except OSError:
        return []
    events = {str(event["id"]): event for event in reversed(recent[-LISTED:]) if "id" in event}
    for name, event in events.items():
        for key, suffix in (("still", STILL), ("clip", CLIP)):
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


def clip_response(folder: Path, request: Request) -> Response:
    if path := media_file(folder, request.name):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            content = (
                _own_mp4(path, status.st_size, status.st_mtime_ns)
                if path.suffix == CLIP
                else path.read_bytes()
            )
            return _ranged(content, MEDIA_TYPES[path.suffix], request.range)
    return Response(b"There is no such clip or still.\n", status=HTTPStatus.NOT_FOUND)


@functools.lru_cache(maxsize=2)
def _own_mp4(path: Path, size: int, date: int) -> bytes:
    """The file may hold the footage of other events too. A player asks for one clip several times over."""
    return own_mp4(path)


def _ranged(content: bytes, content_type: str, range_header: str) -> Response:
    """Any header but a single range gets all of it, as HTTP allows."""
    size = len(content)
    start, end, status, headers = 0, size, HTTPStatus.OK, {"Accept-Ranges": "bytes"}
    if asked := _RANGE.fullmatch(range_header):
        first, last, tail = asked.groups()
        start = max(0, size - int(tail)) if tail else int(first)
        end = min(size, int(last) + 1) if last else size
        if start >= end:
            unmet = HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
            return Response(status=unmet, headers={"Content-Range": f"bytes */{size}"})
        status, headers["Content-Range"] = HTTPStatus.PARTIAL_CONTENT, f"bytes {start}-{end - 1}/{size}"
    headers["Content-Length"] = str(end - start)
    return Response(_chunks(content, start, end), content_type, status, headers)


def _chunks(content: bytes, start: int, end: int) -> Generator[bytes, None, None]:
    """The server's time limit is for each write, and a slow link would not carry a whole clip in that."""
    for at in range(start, end, _CHUNK_BYTES):
        yield content[at : min(at + _CHUNK_BYTES, end)]
