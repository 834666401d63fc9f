"""events.jsonl. Its length is its state, so it can be wound back to the end of any frame.

When it is full it is renamed, unlike a writer's parts, so that its readers need know only one name.
"""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from flowdet.files import writing
from flowdet.files.rotation import Rotation, Series
from flowdet.files.storage import GrowingFile

NAME = "events.jsonl"
_RECENT_BYTES = 1 << 20


class EventLog:
    def __init__(self, folder: Path, rotate_mb: float | None = None) -> None:
        self._series, self._rotation = _series(folder), Rotation(rotate_mb)
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            self._file = GrowingFile(self._series.unnumbered)
            self._parts = self._series.last_number()
        self._file.size = self._file.stored()  # unless a state is restored, it is another node's, and stays

    def state(self) -> dict[str, Any]:
        return {"size": self._file.size, "parts": self._parts}

    def rewind(self, state: Mapping[str, Any]) -> None:
        with writing(self._file.path):
            size = state["size"]
            if self._parts > state["parts"]:  # it has been renamed since
                if not self._rename(self._series.path(state["parts"] + 1), self._series.unnumbered):
                    size = 0
                self._series.remove_after(state["parts"] + 1)
            self._parts = state["parts"]
            self._file.rewind(size)

    def _rename(self, old: Path, new: Path) -> bool:
        """Fails if the disk budget has deleted the file or, on Windows, while someone reads it."""
        self._file.close()
        try:
            old.replace(new)
        except (FileNotFoundError, PermissionError):
            return False
        finally:
            self._file = GrowingFile(self._series.unnumbered)
            self._file.size = self._file.stored()
        return True

    def add(self, events: Sequence[Mapping[str, Any]]) -> None:
        """All of them, or none."""
        with writing(self._file.path):
            if self._rotation.due(self._file.size, 0):
                self._parts += self._rename(self._file.path, self._series.path(self._parts + 1))
            try:
                self._file.add("".join(json.dumps(event) + "\n" for event in events).encode())
            except OSError:
                self._file.rewind(self._file.size)
                raise

    def close(self) -> None:
        self._file.close()


def recent_events(folder: Path, most_bytes: int = _RECENT_BYTES) -> list[dict[str, Any]]:
    """Those at the end of the log, oldest first. The log may be written meanwhile."""
    text, series = b"", _series(folder)
    for path in (series.unnumbered, series.path(series.last_number())):
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            wanted = most_bytes - len(text)
            file.seek(max(0, file.seek(0, os.SEEK_END) - wanted))
            text = file.read(wanted) + text
    events = []
    for line in text.splitlines():
        with contextlib.suppress(ValueError):  # the first and the last may not be whole
            events.append(json.loads(line))
    return [event for event in events if isinstance(event, dict)]


def log_files(folder: Path) -> Iterator[Path]:
    """The current one comes first, so a file that is renamed meanwhile is met twice, and is not missed."""
    series = _series(folder)
    yield series.unnumbered
    yield from (path for _, path in series.files())


def _series(folder: Path) -> Series:
    path = folder / NAME
    return Series(path.with_suffix(""), path.suffix)
