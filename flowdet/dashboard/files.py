"""Serves a file whole, or the range of it that a browser's player asks for."""

import os
import re
from collections.abc import Generator
from http import HTTPStatus
from pathlib import Path

from flowdet.dashboard.server import Response

_CHUNK_BYTES = 256 << 10
_RANGE = re.compile(r"bytes=([0-9]{1,18})-([0-9]{0,18})|bytes=-([0-9]{1,18})")


def file_response(path: Path, content_type: str, range_header: str) -> Response:
    """Raises OSError if it has gone. Any header but a single range gets the whole file, as HTTP allows."""
    size = os.path.getsize(path)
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
    return Response(_chunks(path, start, end), content_type, status, headers)


def _chunks(path: Path, start: int, end: int) -> Generator[bytes, None, None]:
    with open(path, "rb") as file:
        file.seek(start)
        for at in range(start, end, _CHUNK_BYTES):
            yield file.read(min(_CHUNK_BYTES, end - at))
