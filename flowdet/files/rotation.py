"""Outputs in numbered parts, for runs that never end. A part is never renamed, so a state can name it."""

import contextlib
import glob
import re
from dataclasses import dataclass
from pathlib import Path, PurePath


@dataclass(frozen=True)
class Rotation:
    megabytes: float | None = None
    seconds: float | None = None
    keep: int | None = None

    def due(self, size: int, age: float) -> bool:
        too_big = self.megabytes is not None and size >= self.megabytes * 1e6
        return size > 0 and (too_big or (self.seconds is not None and age >= self.seconds))

    def path(self, stem: Path, suffix: str, part: int) -> Path:
        numbered = part or self.megabytes or self.seconds
        return Path(f"{stem}.{part + 1:06d}{suffix}" if numbered else f"{stem}{suffix}")

    def remove_after(self, stem: Path, suffix: str, part: int) -> bool:
        """Whether there were any."""
        later = [path for number, path in _parts(stem, suffix) if number > part]
        for path in later:
            path.unlink(missing_ok=True)
        return bool(later)

    def prune(self, stem: Path, suffix: str, part: int) -> None:
        """Leaves the newest `keep` parts, of which `part` is the last."""
        for number, path in _parts(stem, suffix) if self.keep else ():
            if number <= part - (self.keep or 0):
                path.unlink(missing_ok=True)


def _parts(stem: Path, suffix: str) -> list[tuple[int, Path]]:
    pattern = re.compile(rf"{re.escape(stem.name)}(?:\.(\d{{6,}}))?{re.escape(suffix)}")
    matches = ((pattern.fullmatch(path.name), path) for path in stem.parent.iterdir())
    return [(int(match[1] or 1) - 1, path) for match, path in matches if match]


def part_pattern(folder: str, stem: str, suffix: str) -> str:
    """Matches the numbered parts, for `Traits.expendable`."""
    return PurePath(glob.escape(folder), f"{stem}.{'[0-9]' * 6}{suffix}").as_posix()


def free_parts(folder: Path, suffix: str) -> dict[str, int]:
    """For each stem that has files in the folder, the first part after them."""
    free: dict[str, int] = {}
    for path in folder.glob(f"*{suffix}"):
        match = re.fullmatch(r"(.*?)(?:\.(\d{6,}))?", path.name.removesuffix(suffix))
        with contextlib.suppress(FileNotFoundError):  # the disk budget may delete one at any time
            if match and path.stat().st_size:
                free[match[1]] = max(free.get(match[1], 0), int(match[2] or 1))
    return free
