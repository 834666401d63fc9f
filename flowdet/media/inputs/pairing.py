"""Matching the files of several ports by key, never by position, so that a missing file shifts nothing.

Keys are tried as they are, then without modality words, then without whatever else sets all of one
port's names apart. The rule that pairs the most wins.
"""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, overload

from flowdet.errors import FlowdetError
from flowdet.media.inputs import modality
from flowdet.media.inputs.listing import ListedFile, is_list, list_files, natural, suffix
from flowdet.node import note, tally
from flowdet.text import some

_Keys = list[list[str]]  # for each port, for each of its files
NamedPaths = tuple[str, dict[str, Path]]


@dataclass
class PairedFiles(Sequence[NamedPaths]):
    """A sequence of (name, {port: path})."""

    ports: tuple[str, ...]
    rows: list[tuple[str, ...]] = field(default_factory=list)  # a name, then a path for each port
    partnerless: list[str] = field(default_factory=list)
    doubles: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> NamedPaths: ...
    @overload
    def __getitem__(self, index: slice) -> list[NamedPaths]: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[one] for one in range(len(self))[index]]
        name, *paths = self.rows[index]
        return name, {port: Path(path) for port, path in zip(self.ports, paths, strict=True)}

    def tell(self) -> None:
        """Names and counts the files that are left out."""
        for files, count, why in (
            (self.partnerless, "unpaired", "without a partner"),
            (self.doubles, "duplicates", "with the same key as another (a duplicate)"),
        ):
            if files:
                subject = "1 file is" if len(files) == 1 else f"{len(files):,} files are"
                note(f"{subject} left out, {why}: {some(files, 50)}")
                tally(count, len(files))


def find_pairs(places: Mapping[str, str | Path], split: str = "val") -> PairedFiles:
    """Lists and pairs the places, such as {"rgb": "M3FD/Vis", "ir": "M3FD/Ir"}. One place will do."""
    listings = {port: list_files(str(place), port, split) for port, place in places.items()}
    single = all(len(listings[port]) == 1 and listings[port][0].path == str(places[port]) for port in places)
    pairs = pair(listings, named=single, ordered=is_list(str(next(iter(places.values())))))
    if not pairs:
        examples = "; ".join(
            f"{port} has {some([f.key for f in files], 3)}" for port, files in listings.items()
        )
        raise FlowdetError(f"No files pair up, since their names have nothing in common: {examples}.")
    _remark_if_swapped(pairs)
    return pairs


def _remark_if_swapped(pairs: PairedFiles) -> None:
    names = ("/".join(Path(path).with_suffix("").parts[-3:]) for path in pairs.rows[0][1:])
    said = [modality.split(name)[1] for name in names]
    if set(said) == {True, False} and said == [not modality.is_thermal(port) for port in pairs.ports]:
        first = ", ".join(f"{port} reads {path}" for port, path in pairs[0][1].items())
        note(f"By their names, the colour and thermal files are swapped: {first}.")


def pair(
    listings: Mapping[str, list[ListedFile]], *, named: bool = False, ordered: bool = False
) -> PairedFiles:
    """`named` files were given one by one and belong together; `ordered` keeps the first port's order."""
    ports = _separated(listings)
    keys = _best_keys(ports)
    if named and len({one for (one,) in keys}) > 1:
        keys = [[ports[0][0].key]] * len(ports)
    groups: list[dict[str, list[str]]] = [{} for _ in ports]
    for group, files, names in zip(groups, ports, keys, strict=True):
        for file, name in zip(files, names, strict=True):
            group.setdefault(name, []).append(file.path)
    pairs = PairedFiles(tuple(listings))
    everything = {name: None for group in groups for name in group}
    for name in everything if ordered else sorted(everything, key=natural):
        found = [group.get(name, []) for group in groups]
        counts = set(map(len, found))
        if counts == {1}:
            pairs.rows.append((name, *[paths[0] for paths in found]))
        elif 0 in counts:
            pairs.partnerless += [path for paths in found for path in paths]
        else:
            _add_doubles(pairs, name, [sorted(paths) for paths in found])
    return pairs


def _add_doubles(pairs: PairedFiles, name: str, found: list[list[str]]) -> None:
    """1.jpg beside 1.png are two frames if every port has both, and are then named in full."""
    if len({tuple(map(suffix, paths)) for paths in found}) == 1:
        note(f"Some files share a key, such as {some(found[0])}. Each is a frame, named with its extension.")
        pairs.rows += [(name + suffix(paths[0]), *paths) for paths in zip(*found, strict=True)]
        return
    shared = Counter(suffix(path) for paths in found for path in paths)
    chosen = [max(paths, key=lambda path: shared[suffix(path)]) for paths in found]
    pairs.rows.append((name, *chosen))
    for paths, kept in zip(found, chosen, strict=True):
        paths.remove(kept)
        pairs.doubles += paths


def _separated(listings: Mapping[str, list[ListedFile]]) -> list[list[ListedFile]]:
    """Where a colour and a thermal port were given the same files, each takes those of its own kind."""
    ports = list(listings.values())
    thermal = [modality.is_thermal(port) for port in listings]
    if len(set(thermal)) < 2 or any(set(files) != set(ports[0]) for files in ports[1:]):
        return ports
    kinds = [modality.split(file.key)[1] for file in ports[0]]
    if True not in kinds or set(kinds) == {True}:
        note(f"{' and '.join(listings)} are given the same files, and no name tells colour from thermal.")
        return ports
    return [[f for f, kind in zip(ports[0], kinds, strict=True) if bool(kind) == own] for own in thermal]


def _best_keys(ports: list[list[ListedFile]]) -> _Keys:
    best: _Keys = []
    most, complete = -1, min(map(len, ports))
    for keys in _candidates([[_composed(file.key) for file in files] for files in ports]):
        if len(ports) == 1:
            return keys
        if (count := len(set(keys[0]).intersection(*keys[1:]))) > most:
            best, most = keys, count
        if most == complete:
            break
    return best


def _composed(key: str) -> str:
    """A Mac stores an accent apart from its letter."""
    return key if key.isascii() else unicodedata.normalize("NFC", key)


def _candidates(keys: _Keys) -> Iterator[_Keys]:
    def each(change: Callable[[str], str], source: _Keys) -> _Keys:
        return [list(map(change, names)) for names in source]

    yield keys
    plain = each(lambda key: modality.split(key)[0], keys)
    yield plain
    yield _without_marks(plain)
    stems = each(lambda key: key.rpartition("/")[2], plain)
    if all(len(set(names)) == len(names) for names in stems) and _folders_say_nothing(plain):
        yield stems


def _folders_say_nothing(keys: _Keys) -> bool:
    """Not so where two ports both have folders: set00/1 is no partner for set01/1."""
    return sum(any("/" in key for key in names) for names in keys) <= 1


def _without_marks(keys: _Keys) -> _Keys:
    """Drops a last folder, first word or last word that is in all keys of a port, but not of the others."""
    for pattern in (r"[^/]+/(?=[^/]+$)", r"(?<![^/])[^\W\d_]+[_\-. ]?(?=[^/]+$)", r"[_\-. ]?[^\W\d_]+\d?$"):
        mark = re.compile(pattern)
        marks = [{found[0] if (found := mark.search(key)) else "" for key in names} for names in keys]
        several = all(len(names) > 1 for names in keys)
        if several and all(len(one) == 1 for one in marks) and len(set.union(*marks)) > 1:
            keys = [[mark.sub("", key, count=1) or os.path.basename(key) for key in names] for names in keys]
    return keys
