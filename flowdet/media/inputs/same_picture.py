"""Keeps a picture from being both the colour and the thermal one, where two ports' files overlap."""

import contextlib
import os
import random
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from flowdet.errors import FlowdetError
from flowdet.media.inputs import modality
from flowdet.media.inputs.left_out import LeftOut, Reason
from flowdet.media.inputs.listing import ListedFile, identity, suffix
from flowdet.media.video.suffixes import VIDEOS
from flowdet.node import note

Listings = Mapping[str, list[ListedFile]]

_SAMPLED_FILES = 24
_AFTER_LAST_NUMBER = re.compile(r"(?<=\d)[^\d/]*$")
_NEARLY_GREY = 8  # compression tints a grey picture by up to this much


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


def two_kinds(paths: Sequence[str]) -> tuple[str, str] | None:
    """An example of each, if about half the files differ from the rest in ending, colour or size."""
    shots = _grouped(paths, (_AFTER_LAST_NUMBER.sub("", os.path.splitext(path)[0]) for path in paths))
    twins = [files for files in shots if len(files) > 1]  # as 7.jpg and 7_b.jpg are
    if sum(map(len, twins)) >= 0.8 * len(paths):
        return twins[0][0], twins[0][1]

    sample = sorted(random.Random(0).sample(paths, min(len(paths), _SAMPLED_FILES)))
    looks = {path: _look(picture) for path in sample if (picture := _first_picture(path)) is not None}
    for trait, least in ((0, 1), (1, 2)):  # any two photos may differ in size
        kinds = _grouped(list(looks), (look[trait] for look in looks.values()))
        if len(kinds) == 2 and min(map(len, kinds)) >= max(least, len(looks) / 5):
            return kinds[0][0], kinds[1][0]
    return None


def _grouped(paths: Sequence[str], keys: Iterable[Hashable]) -> list[list[str]]:
    groups = defaultdict(list)
    for path, key in zip(paths, keys, strict=True):
        groups[key].append(path)
    return list(groups.values())


def _look(picture: NDArray[Any]) -> tuple[bool, tuple[int, ...]]:
    """Whether it is grey, and its size either way up."""
    some = picture[::4, ::4]
    return bool((some.max(axis=2) - some.min(axis=2)).max() <= _NEARLY_GREY), tuple(sorted(picture.shape[:2]))


def _first_picture(path: str) -> NDArray[Any] | None:
    """None for a file that will fail by name when its turn comes."""
    from flowdet.media.image.reader import read_image

    if suffix(path) not in VIDEOS:
        with contextlib.suppress(FlowdetError):
            return read_image(path)
        return None

    from flowdet.media.image.pixels import PortFormat
    from flowdet.media.video.clip_reader import ClipReader
    from flowdet.media.video.convert import FrameConverter
    from flowdet.media.video.reader import VideoOptions

    with (
        contextlib.suppress(FlowdetError),
        contextlib.closing(ClipReader("", path, VideoOptions(""))) as clip,
    ):
        first = next(clip.images()).image
        return None if isinstance(first, str) else FrameConverter(PortFormat())(first)
    return None
