"""A writer's files, which can be wound back to the state after any frame.

The state is each file's length. Formats with a file for each frame or source keep a ledger of the files
they made, so its length says which of them to delete. The last frame's bytes are also kept aside, to mend a
file whose last line was torn after its length had been reported. Parquet, which is not text, has its own
way: see ParquetParts.
"""

import contextlib
import itertools
import json
import os
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack

from flowdet.detection import formats
from flowdet.detection.formats import FORMATS, FrameResult
from flowdet.detection.parquet_parts import ParquetParts
from flowdet.files import write_whole, writing
from flowdet.files.rotation import Rotation, Series, free_parts
from flowdet.files.storage import GrowingFile, caseless, safe_name, safe_name_between
from flowdet.node import note

STATE_VERSION = 1
_TABLES = {kind: form.suffix for kind, form in FORMATS.items() if not form.folder and kind != "parquet"}
_MOST_FOLDERS_IN_A_NAME = 8


@dataclass(frozen=True)
class CocoIds:
    image: Callable[[str], int | str | None]
    categories: Mapping[str, Any]


def file_patterns(kinds: Collection[str]) -> list[str]:
    """Globs for all that a writer of these formats makes in its folder."""
    folders = [f"{form.folder}/**/*{form.suffix}" for kind in kinds if (form := FORMATS[kind]).folder]
    return ["detections.*", "detections.parquet/*", ".writer-*", *folders]


class ResultFiles:
    def __init__(
        self,
        folder: Path,
        kinds: Collection[str],
        rotation: Rotation,
        *,
        by_source: bool = False,
        coco: CocoIds | None = None,
    ) -> None:
        self._folder, self._kinds, self._rotation = folder, list(dict.fromkeys(kinds)), rotation
        self._by_source, self._coco = by_source, coco
        self._since: float | None = None
        self._extras: list[str] | None = None  # the CSV's own columns, once its header is written
        self._mot_origin = formats.MOT_ORIGIN
        self._tables: dict[str, GrowingFile] = {}
        self._source_files: dict[tuple[str, str], GrowingFile] = {}  # by kind and source
        self._ready = False
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            self._ledger = GrowingFile(folder / ".writer-files")
            self._last = GrowingFile(folder / ".writer-last")
            # Unless a state is restored, what is there already is another writer's, and stays.
            self._part = max(free_parts(folder, end).get("detections", 0) for end in _TABLES.values())
            self._ledger.size = self._ledger.stored()
            self._parquet = ParquetParts(folder, rotation.keep) if "parquet" in kinds else None

    def state(self) -> dict[str, Any]:
        return {
            "version": STATE_VERSION,
            "part": self._part,
            "since": self._since,
            "sizes": {kind: file.size for kind, file in self._tables.items()},
            "source_files": [[*key, file.path.name, file.size] for key, file in self._source_files.items()],
            "ledger": self._ledger.size,
            "extras": self._extras,
            **({"parquet": self._parquet.state()} if self._parquet else {}),
            "mot_origin": self._mot_origin,
        }

    def rewind(self, state: Mapping[str, Any]) -> None:
        self._ready = True  # even if this fails: what is there must not be taken for a fresh start
        with writing(self._folder):
            self._close_tables()
            self._close_source_files()
            self._part, self._since, self._extras = state["part"], state["since"], state["extras"]
            self._mot_origin = state["mot_origin"]
            tables = {}
            for kind in self._kinds:
                if kind in _TABLES:
                    moved_on = self._rotation.remove_after(self._series(kind), self._part)
                    tables[kind] = file = self._open(kind)
                    size = state["sizes"].get(kind, 0)
                    self._mend(kind, file, size)
                    may_be_pruned = moved_on or self._rotation.keep  # by `keep`, or by the disk budget
                    file.rewind(size if file.stored() or not may_be_pruned else 0)
            self._tables = tables
            if self._parquet:
                self._parquet.rewind(state["parquet"])
            for kind, source, name, size in state["source_files"]:
                file = GrowingFile(self._folder / str(FORMATS[kind].folder) / name)
                self._source_files[kind, source] = file
                file.rewind(size)
            for made in self._made_since(state["ledger"]):
                if made.resolve().is_relative_to(self._folder.resolve()):
                    made.unlink(missing_ok=True)
                    made.with_name(f".{made.name}.part").unlink(missing_ok=True)
            self._ledger.rewind(state["ledger"])

    def _mend(self, kind: str, file: GrowingFile, size: int) -> None:
        if file.stored() < size:
            with contextlib.suppress(ValueError, KeyError, TypeError, StopIteration):
                unpacker = msgpack.Unpacker()
                unpacker.feed(self._last.read(0))
                part, offset, data = next(unpacker)[kind]
                if part == self._part and offset <= file.stored():
                    file.put(offset, data)

    def write(self, result: FrameResult) -> None:
        """Writes the frame to every file, or to none."""
        if not self._ready:
            self.rewind(self.state())
        before = self.state()
        try:
            with writing(self._folder):
                self._rotate(time.time() if result.frame.time is None else result.frame.time)
                self._write(result)
        except Exception:
            self.rewind(before)
            raise

    def _write(self, result: FrameResult) -> None:
        texts = {kind: self._text(kind, result).encode(errors="replace") for kind in self._tables}
        self._last.put(0, msgpack.packb({k: (self._part, self._tables[k].size, v) for k, v in texts.items()}))
        for kind, data in texts.items():
            if data:
                self._tables[kind].add(data)
        if self._parquet:
            self._parquet.add(formats.table_rows(result), result.frame.time)
        for kind in self._kinds:
            if FORMATS[kind].file_per_source:
                self._source_file(kind, result.frame.source).add(self._text(kind, result).encode())
            elif folder := FORMATS[kind].folder:
                text, path = self._text(kind, result), self._free_path(folder, FORMATS[kind].suffix, result)
                self._ledger.add(self._ledger_line(path))
                path.parent.mkdir(parents=True, exist_ok=True)
                write_whole(path, text.encode())

    def _source_file(self, kind: str, source: str) -> GrowingFile:
        if (kind, source) not in self._source_files:
            form = FORMATS[kind]
            series = Series(self._folder / str(form.folder) / safe_name(source), form.suffix)
            parts = (Rotation().path(series, part) for part in itertools.count())
            path = next(path for path in parts if not self._is_taken(path))
            self._ledger.add(self._ledger_line(path))
            path.parent.mkdir(parents=True, exist_ok=True)
            self._source_files[kind, source] = file = GrowingFile(path)
            file.rewind(0)
        return self._source_files[kind, source]

    def _text(self, kind: str, result: FrameResult) -> str:
        if kind == "mot":
            return formats.mot_text(result, self._mot_origin)
        if text := FORMATS[kind].text:
            return text(result)
        started = self._tables[kind].size > 0
        if not result.rows:
            return ""
        if kind == "csv":
            if self._extras is None:
                self._extras = [name for name in result.rows[0] if name not in formats.STANDARD]
            return ("" if started else formats.csv_header(self._extras)) + formats.csv_rows(
                result, self._extras
            )
        image_id = self._coco.image(result.frame.name) if self._coco else None
        if self._coco and image_id is None:
            note("Frames that the annotation file does not list are left out of the COCO results.")
            return ""
        entries = formats.coco_entries(result, image_id, self._coco.categories if self._coco else None)
        if self._coco and len(entries) < len(result.rows):
            note("Classes that the annotation file does not list are left out of the COCO results.")
        return (",\n" if started else "[\n") + ",\n".join(entries) if entries else ""

    def _free_path(self, folder: str, suffix: str, result: FrameResult) -> Path:
        frame = result.frame
        *above, stem = map(safe_name, frame.name.split("/", _MOST_FOLDERS_IN_A_NAME))
        above = [f"{part}_" if part.lower().endswith(suffix) else part for part in above]
        place = self._folder.joinpath(folder, *[safe_name(frame.source)] * self._by_source, *above)
        path, repeats = place / (stem + suffix), 0
        while os.path.lexists(path) and self._is_taken(path):
            note(
                f"Some frames share a name, so their files in {folder}/ end in ~SOURCE-INDEX."
                " With several sources, the writer's option by_source gives each a folder."
            )
            repeats += 1
            mark = f"~{safe_name(frame.source, 128)}-{frame.index}" + (f"~{repeats}" if repeats > 1 else "")
            path = place / safe_name_between("", stem, mark + suffix)
        return path

    def _is_taken(self, path: Path) -> bool:
        """A file that the ledger lacks was left by a power cut, and may be written again."""
        if self._ledger.has(self._ledger_line(path)):
            return True
        if not path.exists():
            return False
        # Some file systems take "A.txt" and "a.txt" for one file, so it may be listed in another spelling.
        spelling = caseless(str(path))
        alike = (made for made in self._made_since(0) if caseless(str(made)) == spelling)
        return any(made.exists() and made.samefile(path) for made in alike)

    def _made_since(self, offset: int) -> list[Path]:
        # A power cut can leave zeros in place of the last lines.
        lines = self._ledger.read(offset).partition(b"\0")[0].split(b"\n")[:-1]
        return [self._folder / json.loads(line) for line in lines]

    def _ledger_line(self, path: Path) -> bytes:
        return json.dumps(str(path.relative_to(self._folder))).encode() + b"\n"

    def _rotate(self, now: float) -> None:
        if self._rotation.seconds and self._since is None:
            self._since = now
        size = max((file.size for file in self._tables.values()), default=0)
        if self._parquet:
            size = max(size, self._parquet.size)
        if self._rotation.due(size, abs(now - (self._since or 0))):
            if self._parquet:
                self._parquet.rotate()
            self._finish_tables()
            kinds = list(self._tables)
            self._close_tables()
            self._part, self._since = self._part + 1, now if self._rotation.seconds else None
            for kind in kinds:
                self._tables[kind] = self._open(kind)
                self._tables[kind].rewind(0)
                self._rotation.prune(self._series(kind), self._part)

    def _series(self, kind: str) -> Series:
        return Series(self._folder / "detections", _TABLES[kind])

    def _open(self, kind: str) -> GrowingFile:
        path = self._rotation.path(self._series(kind), self._part)
        return GrowingFile(path, b"\n]\n" if kind == "coco" else b"")

    def _finish_tables(self) -> None:
        """A table that got no row is still a valid file. Its size stays 0, so a resume starts it anew."""
        for kind, empty in (("csv", formats.csv_header(self._extras or [])), ("coco", "[]\n")):
            if kind in self._tables and not self._tables[kind].size:
                self._tables[kind].put(0, empty.encode())

    def _close_tables(self) -> None:
        while self._tables:
            self._tables.popitem()[1].close()

    def _close_source_files(self) -> None:
        while self._source_files:
            self._source_files.popitem()[1].close()

    def close(self) -> None:
        if not self._ready:
            self.rewind(self.state())
        try:
            with writing(self._folder):
                self._finish_tables()
                if self._parquet:
                    self._parquet.finish()
        finally:
            if self._parquet:
                self._parquet.close()
            self._close_tables()
            self._close_source_files()
            self._ledger.close()
            self._last.close()
