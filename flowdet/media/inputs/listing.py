"""From what a user types (a folder, glob, file, list file or data.yaml) to files with keys.

A key is a file's path below the place that was named, without its extension. Paths stay strings here,
since a million Path objects would cost more than the listing. They have forward slashes on Windows too.
"""

import glob
import os
import re
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

from flowdet.errors import FlowdetError, did_you_mean
from flowdet.files.text import as_path, read_lines
from flowdet.media.image.suffixes import IMAGES
from flowdet.media.inputs import modality
from flowdet.media.inputs.data_yaml import YAML_SUFFIXES, DataYaml
from flowdet.media.inputs.left_out import LeftOut, Reason
from flowdet.media.video.suffixes import VIDEOS
from flowdet.platform.disk import with_slashes

LISTS = (".txt", ".lst", ".list")
_LABEL_TYPES = frozenset({".txt", ".xml", ".json", ".yaml", ".yml", ".names", ".cache"})
_LITTER = frozenset({"__macosx", "@eadir", "$recycle.bin", ".ds_store", "thumbs.db", "desktop.ini"})
_DIGITS = re.compile(r"0*([0-9]+)")


class ListedFile(NamedTuple):
    key: str
    path: str


def suffix(path: str) -> str:
    dot = path.rfind(".")
    return path[dot:].lower() if dot > path.rfind("/") else ""


def is_media(path: str) -> bool:
    return (extension := suffix(path)) in IMAGES or extension in VIDEOS


def identity(path: str) -> Hashable:
    """The same for every path and link to one file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return path
    # Some network file systems give all files the inode 0.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def natural(key: str) -> str:
    """A sort key that puts 2 before 10, and a folder's files together. Strings compare fastest."""
    numbered = _DIGITS.sub(lambda run: f"0{chr(len(run[1]))}{run[1]}", key.lower().replace("/", "\1"))
    return f"{numbered}\0{key}"


def list_files(
    place: str, port: str = "image", split: str = "val", left_out: LeftOut | None = None
) -> list[ListedFile]:
    """The images at a place, or else its videos. Only a list file's order means anything."""
    place, left_out = with_slashes(place), left_out or LeftOut()
    if os.path.isfile(place):
        if suffix(place) in YAML_SUFFIXES:
            return _in_data_yaml(Path(place), port, split, left_out)
        return keyed(_listed(Path(place)) if is_list(place) else [place])
    if os.path.isdir(place):
        root = with_slashes(os.path.join(place, ""))
        paths = list(walk(root, left_out))
    elif glob.has_magic(place):
        root, paths = _matching(place, left_out)
    else:
        raise FlowdetError(f"{place} does not exist.{_suggestion(place) or ' Check the path.'}")

    images, videos = [], []
    for path in paths:
        if (extension := suffix(path)) in IMAGES:
            images.append(path)
        elif extension in VIDEOS:
            videos.append(path)
        elif extension not in _LABEL_TYPES:
            left_out.add(Reason.UNKNOWN_TYPE if os.path.exists(path) else Reason.BROKEN_LINK, [path])
    left_out.add(Reason.VIDEO, videos if images else ())
    if not images and not videos:
        verb = "holds" if os.path.isdir(place) else "matches"
        raise FlowdetError("\n".join([f"{place} {verb} no image or video.", *left_out.notes()]))
    return keyed(images or videos, root)


def _in_data_yaml(file: Path, port: str, split: str, left_out: LeftOut) -> list[ListedFile]:
    """A data.yaml's files. YOLOv11-RGBT's names only the visible ones; the infrared lie beside them."""
    description = DataYaml(file)
    parts = list(map(str, description.places(port, split)))
    if any(suffix(part) in YAML_SUFFIXES for part in parts):
        raise FlowdetError(f"{file} names another YAML file, where a folder or list should be.")
    thermal = modality.strip_words(port)[1] if description.is_shared(port, split) else None
    listings = []
    for part in parts:
        other = None if thermal is None else modality.counterpart(part, thermal)
        files = list_files(other or part, left_out=left_out)
        if thermal is not None and not other and is_list(part):
            files = _counterparts_of_listed(files, thermal) or files
        listings.append(files)
    return listings[0] if len(parts) == 1 else keyed([file.path for files in listings for file in files])


def _counterparts_of_listed(files: list[ListedFile], thermal: bool) -> list[ListedFile]:
    def stem(path: str) -> str:
        return modality.split(Path(path).stem)[0]

    by_stem: dict[str, dict[str, str]] = {}
    for folder in {os.path.dirname(file.path) for file in files}:
        other = modality.counterpart(folder, thermal)
        paths = sorted(filter(is_media, walk(other, LeftOut(), deep=False))) if other else ()
        by_stem[folder] = {stem(path): path for path in paths}
    found = ((file.key, by_stem[os.path.dirname(file.path)].get(stem(file.path))) for file in files)
    return [ListedFile(key, path) for key, path in found if path]


def is_list(place: str) -> bool:
    return suffix(place) in LISTS


def keyed(paths: list[str], root: str | None = None) -> list[ListedFile]:
    """Without a `root`, keys start below the folder that all paths share."""
    if root is None:
        paths = list(map(with_slashes, paths))
        common = os.path.commonprefix(paths)  # noqa: RUF071  the next line cuts it back to a folder
        root = common[: common.rfind("/") + 1]
    return [ListedFile(_printable(path[len(root) : len(path) - len(suffix(path))]), path) for path in paths]


def _printable(key: str) -> str:
    """Escapes the bytes of a file's name that are not UTF-8, as frame names go into JSON."""
    return key if key.isascii() else os.fsencode(key).decode(errors="backslashreplace")


def walk(root: str, left_out: LeftOut, deep: bool = True) -> Iterator[str]:
    """Files at any depth, less litter, hidden ones and the pictures of earlier runs."""
    pending: list[tuple[str, frozenset[str]]] = [(root, frozenset())]
    while pending:
        folder, above = pending.pop()
        if (real := os.path.realpath(folder)) in above:  # a link that leads back up
            continue
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if _is_litter(entry.name):
                        continue
                    # is_dir() raises for a link that leads to itself.
                    is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                    path = with_slashes(entry.path)
                    if entry.name[0] == ".":
                        if is_folder or is_media(entry.name):
                            left_out.add(Reason.HIDDEN, [path + "/" * is_folder])
                    elif not is_folder:
                        yield path
                    elif _is_run_folder(path):
                        left_out.add(Reason.EARLIER_RUN, [f"{path}/"])
                    elif deep:
                        pending.append((path, above | {real}))
        except OSError as error:
            raise FlowdetError(f"{folder} cannot be listed: {error.strerror}.") from None


def _is_litter(name: str) -> bool:
    """What file managers and archivers leave behind."""
    return name.lower() in _LITTER or name.startswith("._")


def _is_run_folder(folder: str) -> bool:
    return os.path.exists(f"{folder}/graph.yaml") and os.path.exists(f"{folder}/journal.jsonl")


def _matching(pattern: str, left_out: LeftOut) -> tuple[str, list[str]]:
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
    matches = glob.iglob("/".join([*folders, last]), root_dir=root or None, recursive=True)
    for match in map(with_slashes, matches):
        if not any(map(_is_litter, match.split("/"))):
            path = root + match
            paths.update(dict.fromkeys(walk(path, left_out) if os.path.isdir(path) else [path]))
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


def _suggestion(place: str) -> str:
    folder, name = os.path.split(place.rstrip("/"))
    try:
        offer = did_you_mean(name, os.listdir(folder or ".")[:2000])
    except OSError:
        return ""
    return f" {offer}" if offer.startswith("Did") else ""
