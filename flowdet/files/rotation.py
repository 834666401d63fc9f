"""Series of numbered files, NAME.000001.EXT and on, for outputs of runs that never end.

Results, video, the event log and footage all name and find their files here. The disk budget reads names by
the same rule, so that it knows which file of a series is still being written.
"""

import contextlib
import glob
import re
from dataclasses import dataclass
from pathlib import Path, PurePath

from flowdet.platform.disk import remove_if_free

_DIGITS = 6
_NUMBERED = re.compile(rf"(.*)\.(\d{{{_DIGITS},}})((?:\.\w+)+)")  # a suffix may have parts: .coco.json


def split_number(name: str) -> tuple[str, int | None]:
    """Gives ("a.mp4", 7) for "a.000007.mp4", and ("a.mp4", None) for "a.mp4"."""
    match = _NUMBERED.fullmatch(name)
    return (match[1] + match[3], int(match[2])) if match else (name, None)


@dataclass(frozen=True)
class Series:
    """The files STEM.NUMBER.SUFFIX."""

    stem: Path
    suffix: str
    digits: int = _DIGITS

    @property
    def unnumbered(self) -> Path:
        return Path(f"{self.stem}{self.suffix}")

    def path(self, number: int) -> Path:
        return Path(f"{self.stem}.{number:0{self.digits}d}{self.suffix}")

    def files(self) -> list[tuple[int, Path]]:
        """The numbered files that are on the disk, in order, each with its number."""
        found, own_name = [], self.unnumbered.name
        for path in self.stem.parent.glob(f"{glob.escape(self.stem.name)}.*{self.suffix}"):
            name, number = split_number(path.name)
            if name == own_name and number is not None:
                found.append((number, path))
        return sorted(found)

    def last_number(self) -> int:
        """0 if there is no numbered file."""
        return max((number for number, _ in self.files()), default=0)

    def remove_after(self, number: int) -> bool:
        """Deletes the files with a higher number. Returns whether there were any."""
        later = [path for own, path in self.files() if own > number]
        for path in later:
            path.unlink(missing_ok=True)
        return bool(later)


@dataclass(frozen=True)
class Rotation:
    """When a writer starts the next part of a series, and how many parts it keeps.

    Snapshots count parts from 0 and file names count from 1. A part is never renamed, so a snapshot can
    refer to it. If there is no limit of size or time, the first part has no number in its name.
    """

    megabytes: float | None = None
    seconds: float | None = None
    keep: int | None = None

    def due(self, size: int, age: float) -> bool:
        too_big = self.megabytes is not None and size >= self.megabytes * 1e6
        too_old = self.seconds is not None and age >= self.seconds
        return size > 0 and (too_big or too_old)

    def path(self, series: Series, part: int) -> Path:
        return series.path(part + 1) if part or self.megabytes or self.seconds else series.unnumbered

    def remove_after(self, series: Series, part: int) -> bool:
        """Deletes the later parts. Returns whether there were any."""
        return series.remove_after(part + 1)

    def prune(self, series: Series, part: int) -> None:
        """Leaves the newest `keep` parts, of which `part` is the last."""
        if not self.keep:
            return
        for number, path in [(1, series.unnumbered), *series.files()]:
            if number <= part + 1 - self.keep:
                remove_if_free(path)


def pattern_in(folder: str, pattern: str) -> str:
    """A glob for files in a folder, whose own name is taken as it is. It is for a node's `Traits`."""
    return PurePath(glob.escape(folder), pattern).as_posix()


def part_pattern(folder: str, stem: str, suffix: str) -> str:
    """A glob for the numbered parts, for `Traits.expendable`."""
    return pattern_in(folder, f"{stem}.{'[0-9]' * _DIGITS}{suffix}")


def free_parts(folder: Path, suffix: str) -> dict[str, int]:
    """For each stem that has files with content in the folder, the first part after those files."""
    free: dict[str, int] = {}
    for path in folder.glob(f"*{suffix}"):
        name, number = split_number(path.name)
        stem = name.removesuffix(suffix)
        with contextlib.suppress(FileNotFoundError):  # the disk budget may delete a file at any time
            if path.stat().st_size:
                free[stem] = max(free.get(stem, 0), number or 1)
    return free
