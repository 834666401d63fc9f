"""The order in which a run's files were finished, kept in the run folder.

Files' dates cannot tell it: a board without a battery starts in the past, and any clock can be stepped. So
files are listed as they turn up. The list is JSON lines: a version, then names, of which a later one wins.
"""

import contextlib
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from flowdet.files import write_whole

NAME = ".file-order"
VERSION = 1
_SPARE_LINES = 1000  # so that a short list is not written anew all the time
_DATE_ERROR_S = 5.0  # FAT rounds dates, and a file server has a clock of its own


class FileOrder:
    def __init__(self, folder: Path) -> None:
        self._path = folder / NAME
        self._names: dict[str, None] = {}
        self._lines: int | None = None  # None while the stored list may be torn, or lack some names
        self._append(self._stored_names())

    def update(self, dates: Mapping[str, float], changed: Sequence[str]) -> list[str]:
        """Takes the files that are there, each with its date, and gives their names, oldest first.

        Those that are new or `changed` go to the end. Only among these do the dates decide.
        """
        self._names = {name: None for name in self._names if name in dates}
        latest = {*changed, *(name for name in dates if name not in self._names)}
        # A date in the future was given before the clock was set back, so its file is among the older ones.
        now = time.time() + _DATE_ERROR_S
        ordered = sorted(latest, key=lambda name: (dates[name] <= now, dates[name], name))
        self._append(ordered)
        try:
            self._store(ordered)
        except OSError:  # the disk is full, and this order is needed to make room on it
            self._lines = None
        return list(self._names)

    def _append(self, names: Sequence[str]) -> None:
        for name in names:
            self._names.pop(name, None)
            self._names[name] = None

    def _store(self, latest: Sequence[str]) -> None:
        if self._lines is None or self._lines > 2 * len(self._names) + _SPARE_LINES:
            write_whole(self._path, _json_lines([{"version": VERSION}, *self._names]))
            self._lines = len(self._names)
        elif latest:
            with self._path.open("ab") as file:
                file.write(_json_lines(latest))
            self._lines += len(latest)

    def _stored_names(self) -> list[str]:
        return [entry for entry in self._stored_entries() if isinstance(entry, str)]

    def _stored_entries(self) -> Iterator[object]:
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            for line in file:
                with contextlib.suppress(ValueError):  # a kill or a power cut has torn it
                    yield json.loads(line)


def _json_lines(entries: Sequence[object]) -> bytes:
    return "".join(json.dumps(entry) + "\n" for entry in entries).encode()
