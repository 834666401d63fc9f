"""Finds events in a run's log, the latest first, without reading all of it for each question.

The log is in the order of deciding, not of time. Its files are renamed when full, deleted by the disk budget
and cut back by a resume, all while they are read here. So the index is kept in memory only, for each file,
and is checked against the disk before each answer.
"""

import contextlib
import json
import math
import os
import re
import threading
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowdet.site.event_log import log_files

FILTERS = ("source", "zone", "label")
NO_TIME = -math.inf  # the events of photos come last
_BLOCK_BYTES = 1 << 20  # read at a time, so that other threads have their turn
_TRIES = 3

# A line as `zones` writes it gives its keys several times faster than JSON does. Any other line is parsed.
_PLAIN_LINE = re.compile(
    rb'\{"version": \d+, "id": "([^"]*)", "source": ("[^"]*"), "index": \d+, "time": (\d+\.\d+), '
    rb'"kind": "\w+", ("zone": "[^"]*"), "track": \d+, ("label": "[^"]*"), .*\}\n|.*\n'
)


class Position(NamedTuple):
    """An event's place in the order. It holds whatever becomes of that event, or of any other."""

    time: float
    id: bytes  # as JSON spells it


class Search(NamedTuple):
    wanted: Mapping[str, str] = {}  # by the keys in FILTERS
    since: float | None = None
    until: float | None = None
    before: Position | None = None
    limit: int = 24


class Page(NamedTuple):
    events: list[dict[str, Any]]
    next: Position | None  # what `before` is for the following page, if there is one
    total: int  # on all pages


def position_of(event: Mapping[str, Any]) -> Position:
    time = event.get("time")
    is_timed = isinstance(time, int | float) and math.isfinite(time)
    return Position(
        float(event["time"]) if is_timed else NO_TIME, json.dumps(str(event["id"]))[1:-1].encode()
    )


class EventIndex:
    def __init__(self, run_folder: Path) -> None:
        self._run_folder = run_folder
        self._files: dict[int | Path, _IndexedFile] = {}  # by inode, which a rename keeps
        self._lock = threading.Lock()

    def log_bytes(self) -> int:
        size = 0
        for path in log_files(self._run_folder):
            with contextlib.suppress(OSError):
                size += path.stat().st_size
        return size

    def load(self) -> None:
        """Spares the first question the wait."""
        with self._lock, contextlib.suppress(OSError):  # the question will meet it again
            self._refresh()

    def find(self, search: Search) -> Page:
        with self._lock:
            for _ in range(_TRIES):
                self._refresh()
                page, is_whole = self._page(search)
                if is_whole:
                    break
            return page

    def choices(self) -> dict[str, list[str]]:
        """The values that events have, for each of FILTERS."""
        with self._lock:
            self._refresh()
            groups = {group for _, block in self._blocks() for group in block.groups}
        columns = {key: {group[place] for group in groups} for place, key in enumerate(FILTERS)}
        return {key: sorted(one for one in values if one is not None) for key, values in columns.items()}

    def _refresh(self) -> None:
        files = {}
        for path in log_files(self._run_folder):
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                key = os.fstat(file.fileno()).st_ino or path
                files[key] = indexed = self._files.get(key) or _IndexedFile(path)
                indexed.catch_up(path, file)
        self._files = files

    def _blocks(self) -> Iterator[tuple[Path, "_Block"]]:
        return ((file.path, block) for file in self._files.values() for block in file.blocks)

    def _page(self, search: Search) -> tuple[Page, bool]:
        """Also whether each of its lines was still where the index has it."""
        total, places = 0, {}
        for path, block in self._blocks():
            matching = block.matching(search)
            total += int(matching.sum())
            for row in block.latest(matching, search.before, search.limit + 1):
                places[Position(float(block.times[row]), bytes(block.ids[row]))] = (
                    path,
                    int(block.starts[row]),
                )
        latest = sorted(places, reverse=True)
        shown = latest[: search.limit]
        events = [event for one in shown if (event := _read(*places[one])) and position_of(event) == one]
        return Page(events, shown[-1] if len(latest) > len(shown) else None, total), len(events) == len(shown)


class _IndexedFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.blocks: list[_Block] = []
        self._seen = (0, 0)  # the file's size and date

    def catch_up(self, path: Path, file: BinaryIO) -> None:
        """A file that was cut back may have grown past its old length since, so its bytes are compared."""
        self.path, status = path, os.fstat(file.fileno())
        if self._seen == (seen := (status.st_size, status.st_mtime_ns)):
            return
        blocks: list[_Block] = []
        start = 0
        while text := _whole_lines(file, start):
            checksum, known = zlib.crc32(text), self.blocks[len(blocks) : len(blocks) + 1]
            is_same = known and (known[0].start, known[0].checksum) == (start, checksum)
            blocks.append(known[0] if is_same else _Block(text, start, checksum))
            start += len(text)
        self.blocks, self._seen = blocks, seen


def _whole_lines(file: BinaryIO, start: int) -> bytes:
    """A block's worth. The last line of a file may still be being written."""
    file.seek(start)
    text = file.read(_BLOCK_BYTES) + file.readline()
    return text[: text.rfind(b"\n") + 1]


class _Block:
    """The events of some lines, as columns that are sorted by position."""

    def __init__(self, text: bytes, start: int, checksum: int) -> None:
        self.start, self.checksum = start, checksum
        ends = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1
        starts = np.concatenate([[0], ends[:-1]])
        lines = _PLAIN_LINE.findall(text)
        for row in [row for row, line in enumerate(lines) if not line[0]]:
            lines[row] = _keys_by_parsing(text[starts[row] : ends[row]])
        ids, sources, times, zones, labels = zip(*lines, strict=True)
        numbers: dict[tuple[bytes, ...], int] = {}
        group = [numbers.setdefault(one, len(numbers)) for one in zip(sources, zones, labels, strict=True)]
        self.groups = [_decoded(*one) for one in numbers]  # each has a value for each of FILTERS
        self.times, self.ids = np.array(list(map(float, times))), np.array(ids)
        order = np.lexsort((self.ids, self.times))
        order = order[self.ids[order] != b""]
        self.times, self.ids = self.times[order], self.ids[order]
        self.starts, self._group = starts[order] + start, np.array(group, np.int32)[order]

    def matching(self, search: Search) -> NDArray[np.bool_]:
        wanted = [(FILTERS.index(key), value) for key, value in search.wanted.items()]
        fits = np.array([all(group[place] == value for place, value in wanted) for group in self.groups])
        matching: NDArray[np.bool_] = fits[self._group]
        if search.since is not None:
            matching &= self.times >= search.since
        if search.until is not None:
            matching &= (self.times <= search.until) & (self.times != NO_TIME)
        return matching

    def latest(self, matching: NDArray[np.bool_], before: Position | None, count: int) -> list[int]:
        if before:
            is_earlier = (self.times < before.time) | (self.times == before.time) & (self.ids < before.id)
            matching = matching & is_earlier
        return list(np.flatnonzero(matching)[-count:].tolist())


def _decoded(source: bytes, zone: bytes, label: bytes) -> tuple[str | None, ...]:
    values = _parsed(b'{"source": %b, %b, %b}' % (source, zone, label))
    return tuple(None if values.get(key) is None else str(values[key]) for key in FILTERS)


def _keys_by_parsing(line: bytes) -> tuple[bytes, ...]:
    """As the pattern gives them. The id is empty if the line is no event."""
    event = _parsed(line)
    if "id" not in event:
        event = {"id": ""}
    time, name = position_of(event)
    source, zone, label = (json.dumps(event.get(key)).encode() for key in FILTERS)
    return name, source, repr(time).encode(), b'"zone": ' + zone, b'"label": ' + label


def _parsed(line: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(event := json.loads(line, parse_constant=lambda _: None), dict):  # browsers refuse NaN
            return event
    return {}


def _read(path: Path, start: int) -> dict[str, Any] | None:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(start)
        if "id" in (event := _parsed(file.readline())):
            return event
    return None
