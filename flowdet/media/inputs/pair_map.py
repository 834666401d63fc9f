"""Pairs stated outright: a CSV file with a row a pair, or JSON such as FLIR's rgb_to_thermal_vid_map.json."""

import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from flowdet.errors import FlowdetError
from flowdet.files.text import as_path, read_json, read_text, some
from flowdet.media.inputs import modality
from flowdet.media.inputs.left_out import LeftOut, Reason
from flowdet.media.inputs.listing import ListedFile, identity, is_media, keyed, natural, suffix
from flowdet.node import note
from flowdet.platform.disk import with_slashes

SUFFIXES = (".csv", ".tsv", ".json")
FLIR_NAME = "rgb_to_thermal_vid_map.json"
_MAX_BYTES = 2**28
_Row = tuple[str, list[str]]  # where it stands, and its cells


class PairMap:
    def __init__(self, path: Path, ports: Sequence[str]) -> None:
        self.path, self._ports = path, list(ports)
        self._is_json = path.suffix.lower() == ".json"
        rows = _json_rows(path) if self._is_json else _csv_rows(path)
        rows = [(where, [cell.strip() for cell in cells]) for where, cells in rows if "".join(cells).strip()]
        start, columns = self._header(rows)
        self._has_header = columns is not None
        colour_first = sorted(ports, key=modality.is_thermal)
        columns = columns or [colour_first.index(port) for port in ports]
        self._rows: list[_Row] = []
        for where, cells in rows[start:]:
            if not self._has_header and (count := sum(map(bool, cells))) > len(ports):
                raise FlowdetError(
                    f"{where}: there are {count} columns. Name those of the files in a header line,"
                    f" as {' and '.join(ports)}."
                )
            cells += [""] * (max(columns) + 1 - len(cells))
            if not self._has_header or cells != rows[start - 1][1]:  # joined files repeat the header
                self._rows.append((where, [as_path(cells[column]) for column in columns]))
        if not self._rows:
            raise FlowdetError(f"{path} states no pairs. Give a row a pair: {', '.join(colour_first)}.")

    def _header(self, rows: list[_Row]) -> tuple[int, list[int] | None]:
        """Where the pairs start, and each port's column if a line above them names it."""
        for index, (where, cells) in enumerate(rows[:10]):
            if any(map(is_media, cells)):
                return index, None
            found = [_columns_of(port, cells) for port in self._ports]
            if all(found) and len({columns[0] for columns in found}) == len(found):
                for port, columns in zip(self._ports, found, strict=True):
                    if len(columns) > 1:
                        names = " and ".join(cells[column] for column in columns)
                        raise FlowdetError(f'{where}: {names} could each hold the files. Call one "{port}".')
                return index + 1, [columns[0] for columns in found]
        return 0, None

    def listings(self) -> dict[str, list[ListedFile]]:
        """Each port's files, for a map that is the only input. Its paths start from its own folder."""
        listings = {}
        for column, port in enumerate(self._ports):
            paths = (os.path.abspath(self.path.parent / cells[column]) for _, cells in self._rows)
            listings[port] = keyed([path for path in dict.fromkeys(paths) if os.path.isfile(path)])
        return listings

    def match(self, listings: Mapping[str, list[ListedFile]], left_out: LeftOut) -> list[tuple[str, ...]]:
        """For each row whose files are listed: the frame's name, then a path for each port."""
        indexes = [_FileIndex(listings[port], self.path.parent) for port in self._ports]
        rows = self._rows
        found = _look_up(indexes, rows)
        if not self._has_header and not any(map(all, found)):
            rows = [(where, cells[::-1]) for where, cells in rows]
            if not any(map(all, found := _look_up(indexes, rows))):
                return []
            if self.path.name == FLIR_NAME:
                note(f"By {self.path}, the colour and thermal files are swapped.")

        lead = self._ports.index(min(self._ports, key=modality.is_thermal))
        frames: dict[str, tuple[str, ...]] = {}
        for (where, cells), row in zip(rows, found, strict=True):
            if len(files := [file for file in row if file]) < len(row):
                left_out.add(Reason.NOT_FOUND, (c for c, f in zip(cells, row, strict=True) if c and not f))
                continue
            frame = (files[lead].key, *(file.path for file in files))
            if frames.setdefault(files[lead].path, frame) != frame:
                raise FlowdetError(f"{where}: {cells[lead]} has another partner in an earlier row. Keep one.")
        used = {path for _, *paths in frames.values() for path in paths}
        if used:
            unused = (file.path for files in listings.values() for file in files if file.path not in used)
            left_out.add(Reason.NO_PARTNER, unused)
        # The order of a JSON object's keys means nothing.
        return (
            sorted(frames.values(), key=lambda row: natural(row[0])) if self._is_json else [*frames.values()]
        )

    def first_row(self) -> str:
        where, cells = self._rows[0]
        return f"{where} has {' and '.join(cells)}"


def flir_map_beside(listings: Mapping[str, list[ListedFile]]) -> Path | None:
    """FLIR's download has its map in the folder that holds the colour and the thermal folder."""
    if len(listings) != 2:
        return None
    ends = [
        os.path.abspath(pick(f.path for f in files)) for files in listings.values() for pick in (min, max)
    ]
    if len({Path(end).drive for end in ends}) > 1:
        return None
    path = Path(os.path.commonpath([os.path.dirname(end) for end in ends]), FLIR_NAME)
    return path if os.path.isfile(path) else None


def _columns_of(port: str, header: list[str]) -> list[int]:
    """The columns that bear the port's name, or else a word for its kind, as "Thermal file" does for ir."""
    named = [index for index, cell in enumerate(header) if cell.casefold() == port.casefold()]
    kind = modality.is_thermal(port)
    return named or [
        index
        for index, cell in enumerate(header)
        if modality.strip_words(cell)[1] == kind and not re.search(r"\d{2}", cell)
    ]


def _csv_rows(path: Path) -> list[_Row]:
    text = read_text(path, _MAX_BYTES)
    # Not csv.Sniffer, which takes the dots or underscores of file names for delimiters.
    lines = text.split("\n", 100)[:100]
    delimiter = max("\t;|,", key=lambda mark: sum(mark in line for line in lines))
    if sum(delimiter in line for line in lines) < sum(bool(line.strip()) for line in lines) / 2:
        text, delimiter = text.replace("\t", " "), " "
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        return [(f"{path}:{reader.line_num}", row) for row in reader if row and not row[0].startswith("# ")]
    except csv.Error as error:
        raise FlowdetError(f"{path}:{reader.line_num}: this is not valid CSV: {error}.") from None


def _json_rows(path: Path) -> list[_Row]:
    """{"a.jpg": "b.jpg"}, [["a.jpg", "b.jpg"]] or [{"rgb": "a.jpg", "ir": "b.jpg"}]."""
    document = read_json(path, _MAX_BYTES, object_pairs_hook=tuple)  # so that a repeated name is seen
    if isinstance(document, tuple) and len(document) == 1 and isinstance(document[0][1], list):
        document = document[0][1]  # as in {"pairs": [...]}
    entries = list(map(list, document)) if isinstance(document, tuple) else document
    if isinstance(entries, list) and all(isinstance(entry, tuple) for entry in entries):
        objects = list(map(dict, entries))
        header = list(dict.fromkeys(key for entry in objects for key in entry))
        entries = [header, *([str(entry.get(key) or "") for key in header] for entry in objects)]
    if not isinstance(entries, list) or not all(
        isinstance(entry, list) and all(isinstance(cell, str | None) for cell in entry) for entry in entries
    ):
        raise FlowdetError(f'{path} is no pair map. It should read {{"colour.jpg": "thermal.jpg", ...}}.')
    return [(str(path), [cell or "" for cell in entry]) for entry in entries]


class _FileIndex:
    """Finds a listed file by what a map calls it: the end of its path, with or without the extension."""

    def __init__(self, files: list[ListedFile], folder: Path) -> None:
        self._files, self._folder = files, folder
        self._by_depth: dict[int, dict[tuple[str, ...], list[ListedFile]]] = {}

    def find(self, cell: str, where: str) -> ListedFile | None:
        parts = _parts(cell)
        found = self._ending_in(parts)
        if not found and os.path.isfile(path := os.path.join(self._folder, cell)):
            return self._by_identity.get(identity(path))
        if re.match(r"/|\w:/", cell):  # it may have been written on another machine
            while not found and len(parts) > 2:
                found = self._ending_in(parts := parts[1:])
        if len(found) > 1:
            found = [file for file in found if suffix(file.path) == suffix(cell)] or found
        if len(found) > 1:
            found = [
                f for f in found if f.path == with_slashes(os.path.abspath(self._folder / cell))
            ] or found
        if len(found) > 1:
            paths = some(sorted(file.path for file in found), 3)
            raise FlowdetError(f'{where}: "{cell}" could be any of {paths}. Give its folder too.')
        return found[0] if found else None

    def _ending_in(self, parts: tuple[str, ...]) -> list[ListedFile]:
        if (depth := len(parts)) not in self._by_depth:
            index = self._by_depth[depth] = defaultdict(list)
            for file in dict.fromkeys(self._files):
                index[_parts(os.path.abspath(file.path))[-depth:]].append(file)
        return self._by_depth[depth].get(parts, [])

    @cached_property
    def _by_identity(self) -> dict[Hashable, ListedFile]:
        return {identity(file.path): file for file in self._files}


def _parts(path: str) -> tuple[str, ...]:
    stem = path[: -len(suffix(path))] if is_media(path) else path
    return tuple(os.path.normpath(modality.composed(stem)).split(os.sep))


def _look_up(indexes: list[_FileIndex], rows: list[_Row]) -> list[list[ListedFile | None]]:
    return [
        [index.find(cell, where) if cell else None for index, cell in zip(indexes, cells, strict=True)]
        for where, cells in rows
    ]
