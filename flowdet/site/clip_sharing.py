"""Saves clips so that those which overlap are hard links to one file, which holds their footage once."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from flowdet.files import write_whole, writing
from flowdet.platform.disk import is_tied_up, replace
from flowdet.site.clip_file import ClipFile, Entry, plain_clip
from flowdet.site.excerpt import Excerpt
from flowdet.site.footage import Packet

# A file takes the events that begin within this many clips' lengths of its start, so that the disk budget has
# old files to delete in a scene that never rests. The next file repeats one clip's length, so a tenth more.
_CLIPS_LONG = 10
_OPEN = 6  # files of each picture that are tried, as an event may be told a minute late
_REMEMBERED = 64  # files of each picture, as a resume may take the newest ones back


class SharedClips:
    """Serves one thread at a time. A shared file is known by the name of its first event."""

    def __init__(self, folder: Path, list_path: Path) -> None:
        """The list names each picture's latest files, so that they go on growing after a restart."""
        self._folder, self._list_path = folder, list_path
        self._read: dict[str, ClipFile] = {}
        self._latest: dict[str, list[str]] = {}
        with contextlib.suppress(FileNotFoundError, ValueError):  # a power cut may leave it empty
            self._latest = json.loads(list_path.read_bytes())["latest"]

    def save(self, source: str, entry: Entry, excerpt: Excerpt, room_since: float) -> None:
        """A file that began before `room_since` stops growing, as the disk has no room for so long a one."""
        name, picture = entry.name, f"{source}/{entry.port}"
        longest_s = _CLIPS_LONG * (entry.span.end - excerpt.packets[0].time)
        full_before = max(excerpt.packets[0].time - longest_s, room_since)
        with writing(self._folder / name):
            for first, lacking in self._takers(picture, excerpt, full_before):
                with contextlib.suppress(FileNotFoundError):  # the disk budget has deleted it
                    if self._join(first, entry, excerpt, lacking):
                        return
            # It is listed first, so that no kill leaves a file that the next event does not find.
            self._remember(picture, name)
            write_whole(self._folder / name, plain_clip(excerpt, entry))

    def withdraw(self, name: str) -> None:
        """Deletes a clip, and all that it and later ones have added to its file. Withdraw those too."""
        path = self._folder / name
        with writing(path), contextlib.suppress(FileNotFoundError):
            with path.open("r+b") as file:
                ClipFile(file).cut_back(file, name)
            path.unlink()
        self._read.clear()

    def _takers(self, picture: str, excerpt: Excerpt, full_before: float) -> list[tuple[str, list[Packet]]]:
        """The files in which the excerpt begins, each with the frames that it lacks, the fewest first."""
        files = dict(self._open_files(picture))
        newest_start = max((file.frames[0].time for file in files.values()), default=0)
        takers = []
        for first, file in files.items():
            lacking, since = file.lacks_of(excerpt), file.frames[0].time
            # An older file still takes an event that is told late, and begins before the next file does.
            is_full = newest_start == since < full_before
            if lacking is not None and not (lacking and is_full):
                takers.append((first, lacking))
        return sorted(takers, key=lambda taker: len(taker[1]))

    def _open_files(self, picture: str) -> Iterator[tuple[str, ClipFile]]:
        found = 0
        for first in reversed(self._latest.get(picture, [])):
            if found < _OPEN and (file := self._file(first)):
                found += 1
                yield first, file
            else:
                self._read.pop(first, None)

    def _file(self, first: str) -> ClipFile | None:
        path = self._folder / first
        try:
            if first not in self._read or self._read[first].size != path.stat().st_size:
                self._read[first] = ClipFile.at(path)
        except FileNotFoundError:
            return None
        file = self._read[first]
        return file if file.entries and file.entries[0].name == first else None

    def _join(self, first: str, entry: Entry, excerpt: Excerpt, lacking: list[Packet]) -> bool:
        """Fails where the file system has no links, and on Windows while a player has the file open."""
        path, link = self._folder / first, self._folder / f".{entry.name}.link"
        if is_tied_up(path):
            return False
        try:
            if not _link(path, link):
                return False
            if self._read[first].is_plain and not self._read[first].is_all_of(excerpt):
                self._let_grow(first)
                if not _link(path, link):
                    return False
            with link.open("r+b") as file:
                self._read[first].add(file, entry, lacking)
            replace(link, self._folder / entry.name)
        finally:
            link.unlink(missing_ok=True)  # a rename leaves it if both names were of this file already
        return True

    def _let_grow(self, first: str) -> None:
        """Puts a fragmented file in the place of a plain one, for each event that has it."""
        path, plain = self._folder / first, self._read[first]
        with path.open("rb") as file:
            fragmented = plain.fragmented(file)
        others = [self._folder / entry.name for entry in plain.entries if entry.name != first]
        others = [other for other in dict.fromkeys(others) if other.exists() and other.samefile(path)]
        write_whole(path, fragmented)
        self._read[first] = ClipFile.at(path)
        for other in others:
            link = other.with_name(f".{other.name}.link")
            if _link(path, link):
                replace(link, other)

    def _remember(self, picture: str, name: str) -> None:
        earlier = [first for first in self._latest.get(picture, []) if first != name]
        self._latest[picture] = [*earlier, name][-_REMEMBERED:]
        self._read.pop(name, None)
        write_whole(self._list_path, json.dumps({"version": 1, "latest": self._latest}).encode())


def _link(path: Path, link: Path) -> bool:
    link.unlink(missing_ok=True)  # a kill may have left it
    try:
        os.link(path, link)
    except OSError:
        return False
    return True
