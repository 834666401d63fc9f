"""The folder detections.parquet, which can be wound back to the state after any frame.

A Parquet file cannot grow. So rows wait in a hidden file that can, and become a numbered part once there are
enough of them. The state counts the rows of the part in hand. Winding back takes that many from the waiting
rows, or from the part if it has been written since.
"""

import contextlib
import itertools
from pathlib import Path
from typing import Any

import msgpack

from flowdet.errors import FlowdetError
from flowdet.files import write_whole
from flowdet.files.rotation import Series, part_pattern
from flowdet.files.storage import GrowingFile
from flowdet.platform.disk import remove_if_free, sync

FOLDER = "detections.parquet"
_STEM, _SUFFIX = "part", ".parquet"
PART_BYTES = 8_000_000  # of waiting rows, which bounds the memory that writing a part takes
PART_S = 600  # of the frames' own time, so that a quiet camera's rows do not wait for days


def parts_pattern(folder: str) -> str:
    """A glob for the parts of a writer in that folder."""
    return part_pattern(str(Path(folder, FOLDER)), _STEM, _SUFFIX)


class ParquetParts:
    """Call `rewind` before the first `add`. `keep` is how many rotations keep their parts."""

    def __init__(self, folder: Path, keep: int | None) -> None:
        self._parts = Series(folder / FOLDER / _STEM, _SUFFIX)
        self._waiting = Series(folder / ".writer-rows", ".msgpack")
        self._keep = keep
        self._file: GrowingFile | None = None
        # Unless a state is restored, what is there already is another writer's, and stays.
        self._number = max(self._parts.last_number(), self._waiting.last_number()) + 1
        self._rows = self._bytes = 0
        self._since: float | None = None
        self._firsts = [1]  # the first part of each rotation that is kept
        self.size = 0  # the bytes of rows since the last rotation, before compression

    def state(self) -> list[Any]:
        return [self._number, self._rows, self._bytes, self._since, list(self._firsts), self.size]

    def rewind(self, state: list[Any]) -> None:
        self.close()
        self._number, self._rows, self._bytes, self._since, firsts, self.size = state
        self._firsts = list(firsts)
        part, waiting = self._parts.path(self._number), self._waiting.path(self._number)
        part.parent.mkdir(exist_ok=True)
        size = self._recover_waiting_rows(waiting, part)
        self._parts.remove_after(self._number - 1)
        self._waiting.remove_after(self._number)
        for unfinished in part.parent.glob(".*.part"):
            unfinished.unlink()
        for number, path in self._waiting.files():
            if number < self._number:  # its writer was killed, and the run went on with other options
                self._write_part(number, path)
        self._file = GrowingFile(waiting)
        self._file.rewind(size)

    def _recover_waiting_rows(self, waiting: Path, part: Path) -> int:
        """Sees to it that the file starts with the state's rows, and returns where those end."""
        rows, size = _unpacked(waiting, self._rows)
        if len(rows) == self._rows:
            return size
        if part.exists():
            from flowdet.detection.parquet_files import read_rows

            rows = read_rows(part)[: self._rows]
        may_be_pruned = self._keep or self._parts.last_number() > self._number  # or by the disk budget
        if len(rows) < self._rows and (part.exists() or not may_be_pruned):
            raise FlowdetError(
                f"{part.parent} has lost results: {part.name} had {self._rows:,} rows and now has"
                f" {len(rows):,}. Start again without --resume."
            )
        self._rows, data = len(rows), _packed(rows)
        write_whole(waiting, data, before_rename=sync)
        sync(waiting.parent)  # before the part is deleted
        return len(data)

    def add(self, rows: list[dict[str, Any]], time: float | None) -> None:
        overdue = time is not None and self._since is not None and time - self._since >= PART_S
        if overdue or self._bytes >= PART_BYTES:
            self._start_next_part()
        if rows:
            assert self._file
            self._file.add(data := _packed(rows))
            if self._since is None and time is not None:
                self._since = float(time)
            self._rows += len(rows)
            self._bytes += len(data)
            self.size += len(data)

    def rotate(self) -> None:
        """Ends the part in hand, and deletes the parts from before the newest `keep` rotations."""
        self._start_next_part()
        self.size = 0
        if self._keep:
            self._firsts = [*self._firsts, self._number][-self._keep :]
            for number, path in self._parts.files():
                if number < self._firsts[0]:
                    remove_if_free(path)

    def _start_next_part(self) -> None:
        if self._rows:
            self.finish()
            self._number, self._rows, self._bytes, self._since = self._number + 1, 0, 0, None
            self._file = GrowingFile(self._waiting.path(self._number))

    def finish(self) -> None:
        """Writes the rows that wait. After a failed `rewind` it leaves everything alone."""
        if self._file:
            self.close()
            self._write_part(self._number, self._waiting.path(self._number))

    def _write_part(self, number: int, waiting: Path) -> None:
        from flowdet.detection.parquet_files import write_rows

        rows, _ = _unpacked(waiting)
        earlier = [path for own, path in self._parts.files() if own < number]
        if rows or not earlier:  # a run without boxes leaves a table with columns
            write_rows(self._parts.path(number), rows, earlier)
        waiting.unlink()

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None


def _packed(rows: list[dict[str, Any]]) -> bytes:
    packer = msgpack.Packer(default=str, unicode_errors="replace")  # str is for integers beyond 64 bits
    return b"".join(map(packer.pack, rows))


def _unpacked(path: Path, most: int | None = None) -> tuple[list[dict[str, Any]], int]:
    """The file's first rows, and where they end. What a kill or a power cut has torn is left out."""
    rows, end = [], 0
    with contextlib.suppress(FileNotFoundError, ValueError), path.open("rb") as file:
        unpacker = msgpack.Unpacker(file, max_buffer_size=0)
        for row in itertools.islice(unpacker, most):
            if not isinstance(row, dict):
                break
            rows.append(row)
            end = unpacker.tell()
    return rows, end
