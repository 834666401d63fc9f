"""events.jsonl. Its length is its state, so it can be wound back to the end of any frame.

When it is full it is renamed, unlike a writer's parts, so that its readers need know only one name.
"""

import contextlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from flowdet.files import writing
from flowdet.files.rotation import Rotation, part_pattern
from flowdet.files.storage import GrowingFile

NAME = "events.jsonl"
_RECENT_BYTES = 1 << 20


class EventLog:
    def __init__(self, folder: Path, rotate_mb: float | None = None) -> None:
        self._folder, self._rotation = folder, Rotation(rotate_mb)
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            self._file = GrowingFile(folder / NAME)
            self._parts = _count_parts(folder)
        self._file.size = self._file.stored()  # unless a state is restored, it is another node's, and stays

    def state(self) -> dict[str, Any]:
        return {"size": self._file.size, "parts": self._parts}

    def rewind(self, state: Mapping[str, Any]) -> None:
        with writing(self._file.path):
            size = state["size"]
            if self._parts > state["parts"]:  # it has been renamed since
                renamed = _part(self._folder, state["parts"] + 1)
                size *= self._rename(renamed, self._folder / NAME)
                self._rotation.remove_after(self._folder / "events", ".jsonl", state["parts"])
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
            self._file = GrowingFile(self._folder / NAME)
            self._file.size = self._file.stored()
        return True

    def add(self, events: Sequence[Mapping[str, Any]]) -> None:
        """All of them, or none."""
        with writing(self._file.path):
            if self._rotation.due(self._file.size, 0):
                self._parts += self._rename(self._file.path, _part(self._folder, self._parts + 1))
            try:
                self._file.add("".join(json.dumps(event) + "\n" for event in events).encode())
            except OSError:
                self._file.rewind(self._file.size)
                raise

    def close(self) -> None:
        self._file.close()


def recent_events(folder: Path, most_bytes: int = _RECENT_BYTES) -> list[dict[str, Any]]:
    """Those at the end of the log, oldest first. The log may be written meanwhile."""
    text = b""
    for path in (folder / NAME, _part(folder, _count_parts(folder))):
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            wanted = most_bytes - len(text)
            file.seek(max(0, file.seek(0, os.SEEK_END) - wanted))
            text = file.read(wanted) + text
    events = []
    for line in text.splitlines():
        with contextlib.suppress(ValueError):  # the first and the last may not be whole
            events.append(json.loads(line))
    return [event for event in events if isinstance(event, dict)]


def _part(folder: Path, number: int) -> Path:
    return folder / f"events.{number:06d}.jsonl"


def _count_parts(folder: Path) -> int:
    return max(
        (int(path.suffixes[0][1:]) for path in folder.glob(part_pattern("", "events", ".jsonl"))), default=0
    )
