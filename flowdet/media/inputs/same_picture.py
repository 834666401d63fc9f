"""Keeps a picture from being both the colour and the thermal one, where two ports' files overlap."""

import os
from collections.abc import Hashable, Mapping

from flowdet.errors import FlowdetError
from flowdet.media.inputs import modality
from flowdet.media.inputs.left_out import LeftOut, Reason
from flowdet.media.inputs.listing import ListedFile, identity
from flowdet.media.inputs.mixed_folder import two_kinds
from flowdet.node import note

Listings = Mapping[str, list[ListedFile]]


def separate(listings: Listings, left_out: LeftOut, asked: bool = False) -> Listings:
    """Gives each file that colour and thermal ports share to one side, or else leaves it out.

    If the user `asked` for the very same place twice and its files are of one kind, both sides get all.
    """
    thermal = {port: modality.is_thermal(port) for port in listings}
    if len(set(thermal.values())) < 2 or not _may_share_files(listings):
        return listings
    ids = {path: identity(path) for path in {file.path for files in listings.values() for file in files}}

    def sides(listed: Listings) -> list[set[Hashable]]:
        """The colour ports' files, and the thermal ports'."""
        ports = [[port for port in listed if thermal[port] == side] for side in (False, True)]
        return [{ids[file.path] for port in side for file in listed[port]} for side in ports]

    in_colour, in_thermal = sides(listings)
    if not (shared := in_colour & in_thermal):
        return listings
    keys = {file.path: file.key for files in listings.values() for file in files if ids[file.path] in shared}
    owners = _thermal_by_name(keys)
    names_tell = len(set(owners.values())) > 1
    if not names_tell and in_colour != in_thermal and shared in (in_colour, in_thermal):
        # As with *.jpg and *_b.jpg: the narrower choice is the one that was meant.
        owners = dict.fromkeys(keys, shared == in_thermal)
    elif not names_tell and asked:
        if examples := two_kinds(sorted(keys)):
            raise FlowdetError(
                f"{' and '.join(listings)} are given the same files, which seem to be of two cameras, as"
                f" {' and '.join(examples)} are. No name tells which is thermal: give each port a glob of"
                " its own, or state the pairs in a CSV file, as the reader's option pair_map."
            )
        note(f"{' and '.join(listings)} are given the same files, and no name tells colour from thermal.")
        return listings

    listings = {
        port: [file for file in files if owners.get(file.path) in (None, thermal[port])]
        for port, files in listings.items()
    }
    in_colour, in_thermal = sides(listings)
    shared = in_colour & in_thermal
    kept = {port: [f for f in files if ids[f.path] not in shared] for port, files in listings.items()}
    read = {os.path.abspath(file.path) for files in kept.values() for file in files}
    lost = keys if not all(kept.values()) else [path for path in keys if os.path.abspath(path) not in read]
    left_out.add(Reason.SAME_PICTURE, lost)
    return kept


def _may_share_files(listings: Listings) -> bool:
    """Folders list their files' inode numbers, which spares a large data set a system call for each file."""
    seen: set[int] = set()
    for files in listings.values():
        own = set()
        for folder in {file.path[: file.path.rfind("/") + 1] for file in files}:
            try:
                with os.scandir(folder or ".") as entries:
                    own.update([0 if entry.is_symlink() else entry.inode() for entry in entries])
            except (OSError, ValueError):
                return True
        if 0 in own or not seen.isdisjoint(own):
            return True
        seen |= own
    return False


def _thermal_by_name(keys: Mapping[str, str]) -> dict[str, bool | None]:
    """Where only one kind is marked, as in 1.png and 1_ir.png, the unmarked files are the other kind."""
    said = {path: modality.split(key)[1] for path, key in keys.items()}
    marked = set(said.values()) - {None}
    unmarked = marked == {False} if marked else None
    return {path: unmarked if thermal is None else thermal for path, thermal in said.items()}
