"""From what a user types (a folder, glob, file, list file or data.yaml) to files with keys.

A key is a file's path below the place that was named, without its extension. Paths stay strings here,
since a million Path objects would cost more than the listing.
"""

import glob
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from flowdet.errors import FlowdetError, did_you_mean
from flowdet.media.image.suffixes import IMAGES as IMAGES
from flowdet.media.inputs import datasets
from flowdet.media.video.suffixes import VIDEOS as VIDEOS
from flowdet.node import note
from flowdet.text import as_path, read_lines

LISTS = (".txt", ".lst", ".list")
_CLUTTER = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN"})
_DIGITS = re.compile(r"0*([0-9]+)")


class ListedFile(NamedTuple):
    key: str
    path: str


def suffix(path: str) -> str:
    dot = path.rfind(".")
    return path[dot:].lower() if dot > path.rfind("/") else ""


def natural(key: str) -> str:
    """Sorts 2 before 10, and a folder's files together. A string, since those compare fastest."""
    numbered = _DIGITS.sub(lambda run: f"0{chr(len(run[1]))}{run[1]}", key.lower().replace("/", "\1"))
    return f"{numbered}\0{key}"


def list_files(place: str, port: str = "image", split: str = "val") -> list[ListedFile]:
    """The images at a place, or else its videos. Only a list file's order means anything."""
    if os.path.isfile(place):
        if suffix(place) in datasets.SUFFIXES:
            parts = datasets.Dataset(Path(place)).places(port, split)
            if any(suffix(str(part)) in datasets.SUFFIXES for part in parts):
                raise FlowdetError(f"{place} names another YAML file, where a folder or list should be.")
            listings = [list_files(str(part), port) for part in parts]
            return listings[0] if len(parts) == 1 else keyed([f.path for some in listings for f in some])
        return keyed(_listed(Path(place)) if is_list(place) else [place])
    if os.path.isdir(place):
        root = os.path.join(place, "")
        paths = list(walk(root, IMAGES | VIDEOS))
    elif glob.has_magic(place):
        root, paths = _matching(place)
    else:
        raise FlowdetError(f"{place} does not exist.{_near(place) or ' Check the path.'}")
    images = [path for path in paths if suffix(path) in IMAGES]
    if 0 < len(images) < len(paths):
        note(f"{place} has videos, but only the images are read. A glob such as *.mp4 reads those.")
    paths = images or paths
    if not paths:
        raise FlowdetError(f"{place} {'holds' if os.path.isdir(place) else 'matches'} no image or video.")
    return keyed(paths, root)


def is_list(place: str) -> bool:
    return suffix(place) in LISTS


def keyed(paths: list[str], root: str | None = None) -> list[ListedFile]:
    if root is None:
        common = os.path.commonprefix(paths)  # noqa: RUF071  cut back to a folder below
        root = common[: common.rfind("/") + 1]
    return [ListedFile(_printable(path[len(root) : len(path) - len(suffix(path))]), path) for path in paths]


def _printable(key: str) -> str:
    """A name must travel as UTF-8, which a file's name need not be."""
    return key if key.isascii() else os.fsencode(key).decode(errors="backslashreplace")


def walk(root: str, suffixes: Collection[str]) -> Iterator[str]:
    """Files at any depth, less hidden ones, an archiver's clutter and the pictures of earlier runs."""
    pending: list[tuple[str, frozenset[str]]] = [(root, frozenset())]
    while pending:
        folder, above = pending.pop()
        if (real := os.path.realpath(folder)) in above:  # a link that leads back up
            continue
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name[0] == "." or entry.name in _CLUTTER:
                        continue
                    if not entry.is_dir():
                        if suffix(entry.name) in suffixes:
                            yield entry.path
                    elif not _is_run_folder(entry.path):
                        pending.append((entry.path, above | {real}))
        except OSError as error:
            raise FlowdetError(f"{folder} cannot be listed: {error.strerror}.") from None


def _is_run_folder(folder: str) -> bool:
    return os.path.exists(f"{folder}/graph.yaml") and os.path.exists(f"{folder}/journal.jsonl")


def _matching(pattern: str) -> tuple[str, list[str]]:
    """Leading folders that exist are taken as spelled, since a name may hold brackets."""
    root = ""
    *folders, last = pattern.split("/")
    while folders:
        spellings = (folders[0], re.sub(r"\[([*?\[])\]", r"\1", folders[0]))
        if not (found := [name for name in spellings if os.path.isdir(f"{root}{name}/")]):
            break
        root += found[0] + "/"
        folders.pop(0)
    paths: dict[str, None] = {}
    for match in glob.iglob("/".join([*folders, last]), root_dir=root or None, recursive=True):
        if _CLUTTER.isdisjoint(match.split("/")):
            if suffix(match) in IMAGES or suffix(match) in VIDEOS:
                paths[root + match] = None
            elif os.path.isdir(root + match):
                paths.update(dict.fromkeys(walk(root + match, IMAGES | VIDEOS)))
    return root, list(paths)


def _listed(file: Path) -> list[str]:
    """A path a line, relative to the list or else to the working folder, as training code has it."""
    lines = [(number, _unquoted(line)) for number, line in read_lines(file)]
    if not lines:
        raise FlowdetError(f"{file} lists no files.")
    for base in (file.parent, Path.cwd(), file.parent.parent):
        if any(os.path.exists(os.path.join(base, line)) for _, line in lines[:100]):
            break
    else:
        raise FlowdetError(
            f"{file}:{lines[0][0]}: {lines[0][1]!r:.200} does not exist."
            " Each line should be an image's path, absolute or relative to the list."
        )
    start = os.path.abspath(base)
    return [os.path.normpath(os.path.join(start, line)) for _, line in lines]


def _unquoted(line: str) -> str:
    if len(line) > 1 and line[0] == line[-1] and line[0] in "\"'":
        line = line[1:-1]
    return as_path(line)


def _near(place: str) -> str:
    folder, name = os.path.split(place.rstrip("/"))
    try:
        offer = did_you_mean(name, os.listdir(folder or ".")[:2000])
    except OSError:
        return ""
    return f" {offer}" if offer.startswith("Did") else ""
