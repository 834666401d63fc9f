"""The run folder's record of the last cut, from which --resume continues.

`journal.jsonl` starts with `{"version": 1, "graph": {...}}`, which says what ran. Each further line is a cut,
and holds only the failures and snapshots that are new since the line before. A torn last line is ignored.
"""

import base64
import json
from pathlib import Path
from typing import Any

from flowdet.engine.scheduling.ledger import Cut
from flowdet.errors import FlowdetError
from flowdet.files import write_whole, writing

NAME = "journal.jsonl"
VERSION = 1
COMPACT_AT = 1 << 20  # bytes added since it was last written whole


class Journal:
    def __init__(self, folder: Path, graph: dict[str, Any]) -> None:
        self.path = folder / NAME
        self.header = _line({"version": VERSION, "graph": graph})
        self._added = COMPACT_AT
        self._failures = 0
        self._snapshots: dict[str, bytes] = {}

    def write(self, cut: Cut, inputs: dict[str, str]) -> None:
        """`inputs` is a digest, for each source, of the items before the cut."""
        afresh = self._added >= COMPACT_AT
        if afresh:
            self._added, self._failures, self._snapshots = 0, 0, {}
        account = cut.account
        changed = {name: state for name, state in cut.snapshots.items() if self._snapshots.get(name) != state}
        line = _line(
            {
                "frames": [account.done, account.dropped, account.failed],
                "positions": cut.positions,
                "inputs": inputs,
                "failures": account.failures[self._failures :],
                "snapshots": {name: base64.b64encode(state).decode() for name, state in changed.items()},
            }
        )
        added, self._added = self._added + len(line), COMPACT_AT  # if this fails, nothing may follow it
        with writing(self.path):
            if afresh:
                write_whole(self.path, self.header + line)
            else:
                with self.path.open("ab") as file:
                    file.write(line)
        self._added = added
        self._failures, self._snapshots = len(account.failures), dict(cut.snapshots)


def read_journal(folder: Path) -> tuple[dict[str, Any], Cut, dict[str, str]]:
    """What ran, its last cut, and the digests of the input up to that cut."""
    path = folder / NAME
    cut = Cut()
    inputs: dict[str, str] = {}
    try:
        header, *entries = (json.loads(line) for line in path.read_bytes().split(b"\n")[:-1])
        if header["version"] != VERSION:
            raise FlowdetError(f"{path} is of version {header['version']}. Resume it with a newer flowdet.")
        for entry in entries:
            cut.account.done, cut.account.dropped, cut.account.failed = entry["frames"]
            cut.account.failures += entry["failures"]
            cut.positions, inputs = dict(entry["positions"]), dict(entry["inputs"])
            cut.snapshots |= {name: base64.b64decode(state) for name, state in entry["snapshots"].items()}
        return dict(header["graph"]), cut, inputs
    except OSError as error:
        raise FlowdetError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise FlowdetError(
            f"{path} is damaged, so this run cannot be resumed. Run it again in a new folder."
        ) from None


def _line(value: Any) -> bytes:
    return json.dumps(value).encode() + b"\n"
