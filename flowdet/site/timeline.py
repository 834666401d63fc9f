"""Where a camera's frames lie in its footage.

Footage has a clock of its own, which never jumps and never goes back. The frames' times do both: each file
starts at 0, and a live camera follows the wall clock when that is set. So the camera records each *stretch*
of frames whose times lie a fixed offset from the footage's. It does so on the disk, beside the footage, as
`clips` sees only the frames that have events, and after a kill it takes events from the log.
"""

import json
from pathlib import Path
from typing import NamedTuple

from flowdet.files import write_whole, writing
from flowdet.media.video.frames import CLOCK_TIME
from flowdet.site import footage

NAME = "timeline.json"
VERSION = 1
_KEPT = 200  # stretches
_SAME_S = 1e-3
_VIEW = ("live", "size", "homography", "thermal_size")


class Stretch(NamedTuple):
    first_index: int
    first_time: float
    offset: float  # added to a frame's time, it gives the footage's
    live: bool  # a file's frames can come again, and a live camera's cannot
    size: list[int] | None = None  # the width and height that boxes refer to
    homography: list[list[float]] | None = None  # from the thermal picture to that size
    thermal_size: list[int] | None = None  # which the homography is for; the footage may be larger

    @classmethod
    def assumed(cls, time: float, offset: float = 0) -> "Stretch":
        """For a camera that has recorded none."""
        return cls(0, time, offset, live=time > CLOCK_TIME)

    def goes_on_with(self, later: "Stretch") -> bool:
        same_view = all(getattr(self, name) == getattr(later, name) for name in _VIEW)
        return same_view and abs(self.offset - later.offset) < _SAME_S


class Timeline:
    """As it was on the disk when this was made. Only the camera writes it."""

    def __init__(self, footage_folder: Path) -> None:
        self._path = footage_folder / NAME
        self._stretches: list[Stretch] = []
        self.ended = False  # its files have been read to their end
        try:
            stored = json.loads(self._path.read_bytes())
        except (FileNotFoundError, ValueError):  # a power cut may leave it empty
            return
        self._stretches, self.ended = [Stretch(*one) for one in stored["stretches"]], stored["ended"]

    def record(self, stretch: Stretch) -> None:
        """Takes each frame as a stretch that begins there."""
        last = self._stretches[-1] if self._stretches else None
        if last and not self.ended and last.first_index <= stretch.first_index and last.goes_on_with(stretch):
            return
        # After a resume, the later ones are of frames that were taken back.
        kept = [one for one in self._stretches[-_KEPT:] if one.first_index < stretch.first_index]
        if not (kept and kept[-1].goes_on_with(stretch)):
            kept.append(stretch)
        self._stretches, self.ended = kept, False
        self._write()

    def end(self) -> None:
        self.ended = True
        self._write()

    def stretch_of(self, time: float, index: float, now: float | None = None) -> Stretch:
        """That of an event which happened at `time`, no later than the frame of this index and time.

        An event is told some frames after it has happened, by when another stretch may have begun.
        """
        begun = [one for one in self._stretches if one.first_index <= index] or self._stretches[:1]
        if not begun:
            return Stretch.assumed(time)
        *earlier, current = begun
        if current.first_time - _SAME_S <= time and (now is None or time <= now + _SAME_S):
            return current
        return next((one for one in reversed(earlier) if one.first_time - _SAME_S <= time), current)

    def _write(self) -> None:
        stored = {"version": VERSION, "stretches": self._stretches, "ended": self.ended}
        with writing(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(self._path, json.dumps(stored).encode())


class Timelines(dict[str, Timeline]):
    """Those of a run's cameras, by source. Each is read when it is first asked for."""

    def __init__(self, run_folder: Path) -> None:
        self._run_folder = run_folder

    def __missing__(self, source: str) -> Timeline:
        self[source] = Timeline(footage.folder_of(self._run_folder, source))
        return self[source]
