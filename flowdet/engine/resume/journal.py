"""The file that holds a run's last checkpoint, from which --resume continues.

It starts with `{"version": 4, "graph": {...}}`, which says what ran. Each further line is a checkpoint, and
holds only what is new since the line before, so that a frame costs the same however many sources there are.
A torn last line is ignored.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

from flowdet.engine.resume.delta import difference, patched
from flowdet.engine.resume.upgrade import upgrade
from flowdet.engine.scheduling.progress import Checkpoint
from flowdet.engine.statistics import FrameCounts
from flowdet.errors import FlowdetError
from flowdet.files import write_whole, writing
from flowdet.platform.disk import sync

NAME = "journal.jsonl"
VERSION = 4
COMPACT_AT = 1 << 20  # bytes added since it was last written whole
_TABLES = ("frames", "positions", "node_positions", "inputs")  # a line has only their changed rows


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
        self._tables: dict[str, dict[str, Any]] = {}

    def restart(self) -> None:
        """The next checkpoint is written as a whole new file."""
        self._added = COMPACT_AT

    def write(self, checkpoint: Checkpoint, inputs: dict[str, str]) -> None:
        afresh = self._added >= COMPACT_AT
        if afresh:
            self._added, self._failures, self._snapshots, self._tables = 0, 0, {}, {}
        account = checkpoint.account
        tables: dict[str, dict[str, Any]] = {
            "frames": {name: [one.done, one.dropped, one.failed] for name, one in account.sources.items()},
            "positions": dict(checkpoint.positions),
            "node_positions": {node: dict(own) for node, own in checkpoint.node_positions.items()},
            "inputs": dict(inputs),
        }
        line = _line(
            {
                **{name: _changed(self._tables.get(name, {}), tables[name]) for name in _TABLES},
                "failures": account.failures[self._failures :],
                "failures_ahead": checkpoint.failures_ahead,
                "closed": checkpoint.closed,
                "snapshots": {
                    name: difference(self._snapshots.get(name, b""), state)
                    for name, state in _changed(self._snapshots, checkpoint.snapshots).items()
                },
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
        self._added, self._tables = added, tables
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
        if header["version"] < VERSION:
            joined = upgrade(header["version"], graph["nodes"], entries, today["nodes"] if today else {})
        else:
            joined = _joined(entries)
        return Recorded(graph, _checkpoint(joined), dict(joined["inputs"]))
    except OSError as error:
        raise FlowdetError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise FlowdetError(
            f"{path} is damaged, so this run cannot be resumed. Run it again in a new folder."
        ) from None


def _changed(before: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in now.items() if before.get(key) != value}


def _joined(entries: list[dict[str, Any]]) -> dict[str, Any]:
    """The last checkpoint, whole."""
    snapshots: dict[str, bytes] = {}
    for entry in entries:
        for name, pieces in entry["snapshots"].items():
            snapshots[name] = patched(snapshots.get(name, b""), pieces)
    tables = {name: {key: row for entry in entries for key, row in entry[name].items()} for name in _TABLES}
    failures = [failure for entry in entries for failure in entry["failures"]]
    return entries[-1] | tables | {"failures": failures, "snapshots": snapshots}


def _checkpoint(entry: dict[str, Any]) -> Checkpoint:
    checkpoint = Checkpoint()
    checkpoint.account.sources = {name: FrameCounts(*counts) for name, counts in entry["frames"].items()}
    checkpoint.account.failures = entry["failures"]
    checkpoint.snapshots = dict(entry["snapshots"])
    checkpoint.positions = dict(entry["positions"])
    checkpoint.node_positions = dict(entry["node_positions"])
    checkpoint.failures_ahead = list(entry["failures_ahead"])
    checkpoint.closed = dict(entry["closed"])
    return checkpoint


def _line(value: Any) -> bytes:
    return json.dumps(value).encode() + b"\n"
