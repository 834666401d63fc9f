"""An event's own clips, from the run folder alone, whether or not it shares their files with other events."""

import contextlib
import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from flowdet.site.clip_file import ClipFile
from flowdet.site.event_files import CLIP, PORTS, file_of

_READ_FILES = 16  # the events of a page are in few files, and a long one takes milliseconds to read


class StoredClip(NamedTuple):
    path: Path
    moment_s: float | None  # where the event is in its `own_mp4`; an earlier release does not tell


def stored_clips(run_folder: Path, event_id: Any) -> dict[str, StoredClip]:
    """Those that are on the disk, by port and the main one first. It reads no frames."""
    paths = {port: run_folder / file_of(event_id, f".{port}{CLIP}") for port in PORTS}
    # The main clip of an earlier release does not name its port. It is the first that has no other clip.
    main_port = next((port for port in PORTS if not paths[port].exists()), PORTS[0])
    found: dict[str, StoredClip] = {}
    for port, path in [(main_port, run_folder / file_of(event_id, CLIP)), *paths.items()]:
        with contextlib.suppress(FileNotFoundError):
            clip = _clip_file(path)
            entry = clip.entry_of(path.name)
            found.setdefault(entry.port if entry else port, StoredClip(path, entry and clip.moment_of(entry)))
    return found


@dataclass(frozen=True)
class _Content:
    """Equal for all the links to a file, until it changes."""

    status: tuple[int, ...]
    path: Path = field(compare=False)


def _clip_file(path: Path) -> ClipFile:
    status = path.stat()
    return _read(_Content((status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns), path))


@functools.lru_cache(_READ_FILES)
def _read(content: _Content) -> ClipFile:
    return ClipFile.at(content.path)


def own_mp4(path: Path) -> bytes:
    """Only the event's frames of a file in clips/, not encoded again. Raises OSError if it is gone.

    The bytes are the same each time, so they can be served in ranges.
    """
    with path.open("rb") as file:
        clip = ClipFile(file)
        if entry := clip.entry_of(path.name):
            return clip.own_mp4(file, entry)
        file.seek(0)
        return file.read()
