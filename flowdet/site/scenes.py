"""What each camera's events refer to: its picture's size, its zones and the video that it was reading.

All three can change in the course of a run, and an old event is to be shown as it was. So `zones` adds a line
here at each change. Lines are never taken back: after a resume, a later line stands over the earlier ones.
"""

import contextlib
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from flowdet.detection.zone_shapes import Zone
from flowdet.media.video.frames import split_frame_name

NAME = ".scenes.jsonl"
VERSION = 1


class Scene(NamedTuple):
    size: list[int]
    shapes: dict[str, dict[str, Any]]  # by zone
    video: str | None  # its name without the suffix


def shapes_of(zones: Sequence[Zone]) -> dict[str, dict[str, Any]]:
    """As a graph writes them."""
    return {
        zone.name: {"line": zone.points.ravel().tolist()}
        if zone.is_line
        else {"polygon": zone.points.tolist()}
        for zone in zones
    }


def video_of(frame_name: str) -> str | None:
    clip, _ = split_frame_name(frame_name) or ("", "")
    return clip or None


class Scenes:
    """As they were on the disk when this was made, and those that it has recorded since."""

    def __init__(self, run_folder: Path) -> None:
        self._path = run_folder / NAME
        self._scenes: dict[str, list[tuple[int, Scene]]] = defaultdict(list)  # each with its first frame
        text = b""
        with contextlib.suppress(OSError):
            text = self._path.read_bytes()
        self._is_torn = bool(text) and not text.endswith(b"\n")
        for line in text.splitlines():
            with contextlib.suppress(ValueError):  # a power cut has torn it
                stored = json.loads(line)
                scene = Scene(*(stored[key] for key in Scene._fields))
                self._scenes[stored["source"]].append((stored["index"], scene))

    def at(self, source: str, index: int) -> Scene | None:
        return next(
            (scene for first, scene in reversed(self._scenes.get(source, ())) if first <= index), None
        )

    def record(self, source: str, index: int, scene: Scene) -> None:
        known = self._scenes[source]
        if known and known[-1][0] <= index and known[-1][1] == scene:
            return
        line = json.dumps({"version": VERSION, "source": source, "index": index, **scene._asdict()})
        try:
            with self._path.open("a") as file:
                file.write("\n" * self._is_torn + line + "\n")
        except OSError:  # No frame is failed for this. It is tried again with the next.
            self._is_torn = True
        else:
            self._is_torn = False
            known.append((index, scene))
