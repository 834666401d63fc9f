"""events.jsonl. Its length is its state, so it can be wound back to the end of any frame."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from flowdet.files import writing
from flowdet.media.outputs.storage import GrowingFile

NAME = "events.jsonl"
_RECENT_BYTES = 1 << 20


class EventLog:
    def __init__(self, folder: Path) -> None:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            self._file = GrowingFile(folder / NAME)
        self._file.size = self._file.stored()  # unless a state is restored, it is another node's, and stays

    def state(self) -> dict[str, Any]:
        return {"size": self._file.size}

    def rewind(self, state: Mapping[str, Any]) -> None:
        with writing(self._file.path):
            self._file.rewind(state["size"])

    def add(self, events: Sequence[Mapping[str, Any]]) -> None:
        """All of them, or none."""
        with writing(self._file.path):
            try:
                self._file.add("".join(json.dumps(event) + "\n" for event in events).encode())
            except OSError:
                self._file.rewind(self._file.size)
                raise

    def recent(self) -> list[dict[str, Any]]:
        start = max(0, self._file.size - _RECENT_BYTES)
        lines = self._file.read(start).splitlines()
        return [json.loads(line) for line in (lines[1:] if start else lines)]

    def close(self) -> None:
        self._file.close()
