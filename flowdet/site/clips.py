import contextlib
import math
import os
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from pydantic import Field

from flowdet.detection.drawing import annotate
from flowdet.errors import FlowdetError
from flowdet.files import write_whole, writing
from flowdet.files.storage import safe_name
from flowdet.media.image.fed import as_read
from flowdet.media.video.frames import CLOCK_TIME
from flowdet.node import Frame, Tensor, Traits, note, tally
from flowdet.site import footage
from flowdet.site.excerpt import Excerpt, find_excerpt
from flowdet.site.spool import EventSink, Waiting

FOLDER = "clips"
QUIET_S = 15  # with no new footage for this long, a clip is cut from what there is
_QUIET_FILE_S = 120  # a file is also quiet while the graph is slow
_POLL_S = 0.5
_PORTS = ("rgb", "ir")
_STILL_HEIGHT, _STILL_QUALITY = 720, 85

_Seconds = Annotated[float, Field(ge=0, le=footage.KEPT_S / 3)]


class Clips(EventSink):
    """Saves a clip and a still of each event, as clips/ID.mp4 and clips/ID.jpg.

    The clip is cut from the footage that a `camera` source keeps, so it has every frame, however many the
    graph drops. It starts at a key frame. A pair's thermal clip is clips/ID.ir.mp4. The still shows the
    event's box on `rgb` and `ir`. The report counts the `clips`, and the events `without footage`.

    clips:
      type: clips
      inputs: {events: zones.events, footage: read.footage, rgb: read.rgb, ir: read.ir}
      options: {catch_up: true}
    """

    inputs = ("events", "footage", *_PORTS)
    optional = ("footage", *_PORTS)  # a source's last events come after its last frame
    accepts = {"events": "events", "footage": "footage"} | dict.fromkeys(_PORTS, Tensor())
    traits = Traits(
        writes_files=True,
        expendable=[f"{FOLDER}/*.mp4", f"{FOLDER}/*.jpg"],
        preload=["av"],
        from_feed=dict.fromkeys(_PORTS, as_read),
    )

    before_s: _Seconds = 5
    """How long before its event a clip starts, at the least."""
    after_s: _Seconds = 5
    """How long after its event it ends."""

    def preflight_inputs(self, connected: Collection[str]) -> None:
        if "footage" not in connected:
            raise FlowdetError('Clips are cut from footage. Connect "footage" to that of a `camera` source.')

    def exclusive_resources(self) -> list[str]:
        return [f'the folder "{FOLDER}" for the clips of "{{source}}"']

    def setup(self) -> None:
        self._offsets: dict[str, float] = {}  # from each source's times to those of its footage
        self._last_cut: dict[Path, tuple[tuple[float, float], Path]] = {}  # for each series of segments
        self._began = time.time()
        with writing(self.out_dir):
            (self.out_dir / FOLDER).mkdir(parents=True, exist_ok=True)
        self._start()

    def _missed(self) -> list[dict[str, Any]]:
        """Only a camera's: a file's come again, with their place in the footage."""
        return [event for event in super()._missed() if (event.get("time") or 0) > CLOCK_TIME]

    def process(
        self, frame: Frame, events: Any, footage: Mapping[str, float] | None = None, **pictures: Any
    ) -> None:
        if footage:
            self._offsets[frame.source] = footage["offset"]
        shown = [picture for port in _PORTS if (picture := pictures.get(port)) is not None]
        for given in self._checked(events):
            if "id" not in given:
                raise FlowdetError(
                    f'An event needs an "id" to name its clip, but has only {", ".join(given)}.'
                )
            at = given["time"] if isinstance(given.get("time"), int | float) else frame.time
            event = given | {"source": frame.source, "time": at}
            if shown:
                self._save_still(event, shown)
            if at is not None:
                self._spool.add(event, self._offsets.get(frame.source))

    def _work(self) -> None:
        while not self._stopping.wait(_POLL_S):
            self._cut_all(finished_only=True)

    def _cut_all(self, finished_only: bool) -> None:
        stored: dict[Path, list[footage.Segment]] = {}
        for waiting in self._spool.waiting():
            stems = [footage.stem_of(self.out_dir, waiting.event["source"], port) for port in _PORTS]
            stored |= {stem: footage.segments(stem) for stem in stems if stem not in stored}
            at = waiting.event["time"] + (waiting.extra or 0)
            # In whole seconds, so that events of nearly one moment can share a file.
            span = math.floor(at - self.before_s), math.ceil(at + self.after_s)
            if not finished_only or self._is_filmed([stored[stem] for stem in stems], span[1]):
                self._cut(waiting, {stem: stored[stem] for stem in stems}, at, span)

    def _is_filmed(self, series: list[list[footage.Segment]], end: float) -> bool:
        newest = [segments[-1] for segments in series if segments]
        growing = [footage.written_at(segment) for segment in newest if segment.start <= end]
        quiet_s = QUIET_S if end > CLOCK_TIME else _QUIET_FILE_S
        return bool(newest and not growing) or time.time() - max([self._began, *growing]) > quiet_s

    def _cut(
        self, waiting: Waiting, stored: Mapping[Path, list[footage.Segment]], at: float, span: tuple[int, int]
    ) -> None:
        import av

        event, saved = waiting.event, 0
        for stem, segments in stored.items():
            if excerpt := find_excerpt(segments, span[0], at, span[1]):
                try:
                    self._save_clip(
                        excerpt, stem, self._path(event, f".{stem.name}.mp4" if saved else ".mp4")
                    )
                    saved += 1
                    if not self._path(event, ".jpg").exists() and (still := excerpt.picture(at)) is not None:
                        self._save_still(event, [still])
                except av.FFmpegError as error:
                    note(f'Some footage of "{event["source"]}" is damaged: {error.strerror}.')
        tally("clips" if saved else "without footage")
        if not saved:
            note(f'Some events of "{event["source"]}" have no clip, as there is no footage of their time.')
        self._spool.remove(waiting)

    def _save_clip(self, excerpt: Excerpt, stem: Path, path: Path) -> None:
        extent = excerpt.packets[0].time, excerpt.packets[-1].time
        last_extent, twin = self._last_cut.get(stem, (None, path))
        self._last_cut[stem] = extent, path
        if extent == last_extent:
            with contextlib.suppress(OSError):  # not every file system has links
                return os.link(twin, path)
        with writing(path):
            return write_whole(path, excerpt.mp4())

    def _save_still(self, event: Mapping[str, Any], pictures: list[NDArray[Any]]) -> None:
        marked: Any = {"box": np.reshape(event.get("box", []), (-1, 4))}
        if "box" in event:
            marked |= {
                column: [event[column]] for column in ("label", "track") if event.get(column) is not None
            }
        still = annotate(pictures, marked, max_height=_STILL_HEIGHT)
        with writing(path := self._path(event, ".jpg")):
            write_whole(path, simplejpeg.encode_jpeg(still, _STILL_QUALITY, "BGR", "420"))

    def _path(self, event: Mapping[str, Any], suffix: str) -> Path:
        return self.out_dir / FOLDER / (safe_name(str(event["id"])) + suffix)

    def snapshot(self) -> dict[str, Any]:
        return {"version": 1, "offsets": self._offsets}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._offsets = state["offsets"]

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()
        self._checked(())
        self._cut_all(finished_only=False)
