"""The file that holds a run's last checkpoint, from which --resume continues.

It starts with `{"version": 3, "graph": {...}}`, which says what ran. Each further line is a checkpoint, and
holds only the failures and snapshots that are new since the line before. A torn last line is ignored.
"""

import base64
import json
from pathlib import Path
from typing import Any, NamedTuple

from flowdet.engine.resume.upgrade import upgrade
from flowdet.engine.scheduling.progress import Checkpoint
from flowdet.engine.statistics import FrameCounts
from flowdet.errors import FlowdetError
from flowdet.files import write_whole, writing
from flowdet.platform.disk import sync

NAME = "journal.jsonl"
VERSION = 3
COMPACT_AT = 1 << 20  # bytes added since it was last written whole


class Recorded(NamedTuple):
    graph: dict[str, Any]  # the fingerprint of what ran
    checkpoint: Checkpoint
    inputs: dict[str, str]  # for each listing, a digest of the items before the checkpoint


class Journal:
    def __init__(self, path: Path, graph: dict[str, Any], *, synced: bool) -> None:
        self.path = path
        self.synced = synced
        self.header = _line({"version": VERSION, "graph": graph})
        self._added = COMPACT_AT
        self._failures = 0
        self._snapshots: dict[str, bytes] = {}

    def restart(self) -> None:
        """The next checkpoint is written as a whole new file."""
        self._added = COMPACT_AT

    def write(self, checkpoint: Checkpoint, inputs: dict[str, str]) -> None:
        afresh = self._added >= COMPACT_AT
        if afresh:
            self._added, self._failures, self._snapshots = 0, 0, {}
        account = checkpoint.account
        changed = {
            name: state for name, state in checkpoint.snapshots.items() if self._snapshots.get(name) != state
        }
        line = _line(
            {
                "frames": {
                    name: [one.done, one.dropped, one.failed] for name, one in account.sources.items()
                },
                "positions": checkpoint.positions,
                "node_positions": checkpoint.node_positions,
                "inputs": inputs,
                "failures": account.failures[self._failures :],
                "failures_ahead": checkpoint.failures_ahead,
                "closed": checkpoint.closed,
                "snapshots": {name: base64.b64encode(state).decode() for name, state in changed.items()},
            }
        )
        added, self._added = self._added + len(line), COMPACT_AT  # if this fails, nothing may follow it
        with writing(self.path):
            if afresh:
                write_whole(self.path, self.header + line, before_rename=sync if self.synced else None)
            else:
                with self.path.open("ab") as file:
                    file.write(line)
            if self.synced:
                sync(self.path.parent if afresh else self.path)
        self._added = added
        self._failures, self._snapshots = len(account.failures), dict(checkpoint.snapshots)


def read_journal(path: Path, today: dict[str, Any] | None = None) -> Recorded:
    """`today` is the fingerprint of the graph to resume, with which an old journal is to be compared."""
    try:
        # A power cut can leave zeros where the last line was being added.
        lines = path.read_bytes().partition(b"\0")[0].split(b"\n")[:-1]
        header, *entries = map(json.loads, lines)
        if header["version"] not in range(1, VERSION + 1):
            raise FlowdetError(f"{path} is of version {header['version']}. Resume it with a newer flowdet.")
        graph = dict(header["graph"])
        joined = entries[-1] | {
            "failures": [failure for entry in entries for failure in entry["failures"]],
            "snapshots": {name: state for entry in entries for name, state in entry["snapshots"].items()},
        }
        if header["version"] < VERSION:
            upgrade(header["version"], graph["nodes"], joined, today["nodes"] if today else {})
        return Recorded(graph, _checkpoint(joined), dict(joined["inputs"]))
    except OSError as error:
        raise FlowdetError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise FlowdetError(
            f"{path} is damaged, so this run cannot be resumed. Run it again in a new folder."
        ) from None


def _checkpoint(entry: dict[str, Any]) -> Checkpoint:
    checkpoint = Checkpoint()
    checkpoint.account.sources = {name: FrameCounts(*counts) for name, counts in entry["frames"].items()}
    checkpoint.account.failures = entry["failures"]
    checkpoint.snapshots = {name: base64.b64decode(state) for name, state in entry["snapshots"].items()}
    checkpoint.positions = dict(entry["positions"])
    checkpoint.node_positions = dict(entry["node_positions"])
    checkpoint.failures_ahead = list(entry["failures_ahead"])
    checkpoint.closed = dict(entry["closed"])
    return checkpoint


def _line(value: Any) -> bytes:
    return json.dumps(value).encode() + b"\n"
