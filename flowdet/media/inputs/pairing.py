"""Matching the files of several ports by key, never by position, so that a missing file shifts nothing."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, overload

from flowdet.errors import FlowdetError
from flowdet.files.text import some
from flowdet.media.inputs import dji, modality, pair_map
from flowdet.media.inputs.data_yaml import YAML_SUFFIXES
from flowdet.media.inputs.key_rules import best_keys
from flowdet.media.inputs.left_out import LeftOut, Reason
from flowdet.media.inputs.listing import is_list, list_files, natural, suffix
from flowdet.media.inputs.same_picture import Listings, separate
from flowdet.node import note
from flowdet.platform.disk import with_slashes

NamedPaths = tuple[str, dict[str, Path]]


@dataclass
class PairedFiles(Sequence[NamedPaths]):
    """A sequence of (name, {port: path})."""

    ports: tuple[str, ...]
    rows: list[tuple[str, ...]] = field(default_factory=list)  # a name, then a path for each port
    left_out: LeftOut = field(default_factory=LeftOut)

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


def find_pairs(
    places: Mapping[str, str | Path], split: str = "val", map_file: str | None = None
) -> PairedFiles:
    """Lists and pairs the places, such as {"rgb": "M3FD/Vis", "ir": "M3FD/Ir"}. One place will do."""
    given = {port: with_slashes(str(place)) for port, place in places.items()}
    map_file = map_file and with_slashes(map_file)
    first = next(iter(given.values()))
    same_place = len({os.path.abspath(place) for place in given.values()}) == 1
    pairs = PairedFiles(tuple(given))
    left_out = pairs.left_out
    if same_place and not map_file and suffix(first) in pair_map.SUFFIXES and os.path.isfile(first):
        stated = pair_map.PairMap(Path(first), pairs.ports)
        return _as_stated(pairs, stated, stated.listings())

    listings = {port: list_files(place, port, split, left_out) for port, place in given.items()}
    if any(left_out.paths.values()):
        left_out.discard({file.path for files in listings.values() for file in files} | {map_file or ""})
    if map_file:
        return _as_stated(pairs, pair_map.PairMap(Path(map_file), pairs.ports), listings)
    single = all(len(listings[port]) == 1 and listings[port][0].path == given[port] for port in given)
    if not single and (found := pair_map.flir_map_beside(listings)):
        pairs.rows = pair_map.PairMap(found, pairs.ports).match(listings, left_out)
        if pairs:  # it covers only FLIR's videos, not the stills beside them
            note(f"The files are paired as {found} states.")
            return pairs

    described = suffix(first) in YAML_SUFFIXES
    apart = separate(listings, left_out, asked=same_place and not described)
    if not all(apart.values()):
        example = min(left_out.paths[Reason.SAME_PICTURE])
        advice = (
            "Name both in the data.yaml, by keys like val_rgb and val_ir" if described else "Check both paths"
        )
        raise FlowdetError(
            f"{' and '.join(given)} lead to the same pictures, such as {example}, which cannot be both"
            f" colour and thermal. {advice}, or give one folder twice if you mean it."
        )
    _pair_by_key(pairs, apart, named=single, ordered=is_list(first))
    if not pairs:
        raise FlowdetError(
            f"No files pair up, since their names have nothing in common: {_examples(apart)}."
            " State the pairs in a CSV file, and give it as the reader's option pair_map."
        )
    _note_if_swapped(pairs)
    return pairs


def _as_stated(pairs: PairedFiles, stated: pair_map.PairMap, listings: Listings) -> PairedFiles:
    pairs.rows = stated.match(listings, pairs.left_out)
    if not pairs:
        raise FlowdetError(
            f"No row of the pair map fits the files: {stated.first_row()}, but {_examples(listings)}."
        )
    _note_if_swapped(pairs)
    return pairs


def _examples(listings: Listings) -> str:
    keys = {port: sorted(file.key for file in files) for port, files in listings.items()}
    return "; ".join(f"{port} has {some(names, 3) or 'no file'}" for port, names in keys.items())


def _note_if_swapped(pairs: PairedFiles) -> None:
    names = ("/".join(Path(path).with_suffix("").parts[-3:]) for path in pairs.rows[0][1:])
    said = [modality.split(name)[1] for name in names]
    if set(said) == {True, False} and said == [not modality.is_thermal(port) for port in pairs.ports]:
        first = ", ".join(f"{port} reads {path}" for port, path in pairs[0][1].items())
        note(f"By their names, the colour and thermal files are swapped: {first}.")


def _pair_by_key(pairs: PairedFiles, listings: Listings, *, named: bool, ordered: bool) -> None:
    """`named` files, one a port, belong together whatever their keys; `ordered` keeps a list's order."""
    ports = list(listings.values())
    keys = best_keys([[file.key for file in files] for files in ports])
    if named and len({one for (one,) in keys}) > 1:
        keys = [[ports[0][0].key]] * len(ports)
    groups: list[dict[str, list[str]]] = [{} for _ in ports]
    for group, files, names in zip(groups, ports, keys, strict=True):
        for file, name in zip(files, names, strict=True):
            group.setdefault(name, []).append(file.path)
    everything = {name: None for group in groups for name in group}
    for name in everything if ordered else sorted(everything, key=natural):
        found = [group.get(name, []) for group in groups]
        counts = set(map(len, found))
        if counts == {1}:
            pairs.rows.append((name, *[paths[0] for paths in found]))
        elif 0 in counts:
            pairs.left_out.add(Reason.NO_PARTNER, (path for paths in found for path in paths))
        else:
            _add_duplicates(pairs, name, [sorted(paths) for paths in found])


def _add_duplicates(pairs: PairedFiles, name: str, found: list[list[str]]) -> None:
    """1.jpg beside 1.png are two frames if every port has both, and are then named in full."""
    if len({tuple(map(suffix, paths)) for paths in found}) == 1:
        note(f"Some files share a key, such as {some(found[0])}. Each is a frame, named with its extension.")
        pairs.rows += [(name + suffix(paths[0]), *paths) for paths in zip(*found, strict=True)]
        return
    shared = Counter(suffix(path) for paths in found for path in paths)
    chosen = [min(paths, key=lambda path: (dji.lens_rank(path), -shared[suffix(path)])) for paths in found]
    pairs.rows.append((name, *chosen))
    for paths, kept in zip(found, chosen, strict=True):
        paths.remove(kept)
        for path in paths:
            same_lens = dji.lens_rank(path) == dji.lens_rank(kept)
            pairs.left_out.add(Reason.DUPLICATE if same_lens else Reason.OTHER_LENS, [path])
