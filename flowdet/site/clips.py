import json
import threading
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from flowdet.errors import FlowdetError
from flowdet.files import write_whole, writing
from flowdet.files.storage import GrowingFile
from flowdet.media.image.fed import as_read
from flowdet.node import (
    LONG_SIDE,
    ORIGINAL_SIZE,
    WHEN_MOVING,
    Frame,
    Tensor,
    Traits,
    note,
    overrides_process,
    tally,
)
from flowdet.site import spool
from flowdet.site.clip_file import Entry, Span
from flowdet.site.clip_sharing import SharedClips
from flowdet.site.event_files import CLIP, FILES_SAVED, FOLDER, PORTS, STILL, file_of
from flowdet.site.event_footage import EventFootage, FootageShelf, QuietWatch, extra_for
from flowdet.site.excerpt import SAME_MOMENT_S
from flowdet.site.footage import KEPT_S
from flowdet.site.recent_pictures import RecentPictures, Shown
from flowdet.site.spool import EventSink
from flowdet.site.stills import EventZones, still_of
from flowdet.site.timeline import Stretch

QUIET_S = 15  # with no new footage for this long, a live camera's clip is cut from what there is
_POLL_S = 0.5
_CLIP_SUFFIXES = (CLIP, *(f".{port}{CLIP}" for port in PORTS))

_Seconds = Annotated[float, Field(ge=0, le=KEPT_S / 3)]


class Clips(EventSink):
    """Saves a clip and a still of each event, as clips/ID.mp4 and clips/ID.jpg.

    The clip is cut from the footage that a `camera` source keeps, so it has every frame, however many the
    graph drops. It starts at a key frame. A pair's thermal clip is clips/ID.ir.mp4. Clips that overlap are
    hard links to one file, which shows all of their events. The still shows the event's moment, with its box
    and its zone on `rgb` and `ir`. In a burst of events it is at most 640 pixels wide, for each picture. The
    report counts the `clips`, and the events `without footage`. It needs only `events` and `footage`.

    clips:
      type: clips
      inputs: {events: zones.events, footage: read.footage, rgb: read.rgb, ir: read.ir}
      options: {catch_up: true}
    """

    inputs = ("events", "footage", *PORTS, "geometry")
    accepts = {port: Tensor() if port in PORTS else port for port in inputs}
    traits = Traits(
        writes_files=True,
        expendable=[f"{FOLDER}/*.mp4", f"{FOLDER}/*.jpg"],
        kept_files=[spool.FILES],
        preload=["av"],
        fact_inputs={"geometry": ORIGINAL_SIZE},
        from_feed=dict.fromkeys(PORTS, as_read),
        needs_one_of=("events", *PORTS),
    )

    before_s: _Seconds = 5
    """How long before its event a clip starts, at the least."""
    after_s: _Seconds = 5
    """How long after its event it ends."""

    @property
    def optional(self) -> tuple[str, ...]:
        """A source's last events come after its last frame. A subclass's `process` counts on events."""
        return self.inputs[1:] if overrides_process(self, Clips) else self.inputs

    def preflight_inputs(self, connected: Collection[str]) -> None:
        if "events" not in connected:
            raise FlowdetError('Its input "events" reads nothing. Connect it to those of a `zones` node.')
        if "footage" not in connected:
            raise FlowdetError('Clips are cut from footage. Connect "footage" to that of a `camera` source.')

    def input_needs(self) -> dict[str, Any]:
        # Where the pictures are reduced or left out, the still comes from the footage.
        pictures = {port: {LONG_SIDE: 0, WHEN_MOVING: {}} for port in PORTS}
        return {"events": {FILES_SAVED: True}, **pictures}

    def exclusive_resources(self) -> list[str]:
        return [f'the folder "{FOLDER}" for the clips of "{{source}}"']

    def setup(self) -> None:
        self._quiet, self._zones = QuietWatch(), EventZones(self.out_dir)
        self._recent: dict[str, RecentPictures] = defaultdict(RecentPictures)  # by source
        self._cutting = threading.Lock()
        with self._cutting, writing(self.out_dir):
            (self.out_dir / FOLDER).mkdir(parents=True, exist_ok=True)
            self._shared = SharedClips(self.out_dir / FOLDER, self._spool_folder / "shared-clips")
            self._start()
            self._withdraw_short_clips()
            # The ids of the events of files, a line each. A resume takes back those past its snapshot.
            self._from_files = GrowingFile(self._spool_folder / "from-files")
            self._from_files.size = self._from_files.stored()

    def _withdraw_short_clips(self) -> None:
        """Those that a stop cut short. A shared file then grows again as it does in an unbroken run."""
        shelf = FootageShelf(self.out_dir, self._quiet)
        for waiting in self._spool.waiting():
            if shelf.find(waiting, self.before_s, self.after_s).may_grow_on_resume:
                self._withdraw_clips(waiting.event["id"])

    def _withdraw_clips(self, event_id: Any) -> None:
        for suffix in _CLIP_SUFFIXES:
            self._shared.withdraw(self._path(event_id, suffix).name)

    def _missed(self) -> list[dict[str, Any]]:
        """Only a live camera's: a file's come again."""
        timed = [event for event in super()._missed() if event.get("time") is not None]
        shelf = FootageShelf(self.out_dir, self._quiet)
        return [event for event in timed if shelf.stretch_of(event).live]

    def process(self, frame: Frame, events: Any = None, footage: Any = None, **pictures: Any) -> None:
        ports = [port for port in PORTS if pictures.get(port) is not None]
        shown = Shown([pictures[port] for port in ports], (pictures.get("geometry") or {}).get("width"))
        if events is not None:
            # The camera may have held its pictures back.
            self._take(frame, events, shown, PORTS if shown.width and not ports else ports)
        if ports and frame.time is not None:
            self._recent[frame.source].offer(frame.time, shown)

    def _take(self, frame: Frame, events: Any, shown: Shown, ports: Sequence[str]) -> None:
        shelf = FootageShelf(self.out_dir, self._quiet)
        for given in self._checked(events):
            if "id" not in given:
                raise FlowdetError(
                    f'An event needs an "id" to name its clip, but has only {", ".join(given)}.'
                )
            at = given["time"] if isinstance(given.get("time"), int | float) else frame.time
            event = given | {"source": frame.source, "time": at}
            if at is None:  # photos have no footage
                self._save_shown(event, shown)
                continue
            stretch = shelf.stretch_of(event, frame)
            if not stretch.live:
                with writing(self._from_files.path):
                    self._from_files.add(json.dumps(event["id"]).encode() + b"\n")
            elif frame.time is not None:  # A file's stills must not depend on where a resume began.
                self._recent[frame.source].event_told(frame.time)
            self._save_shown(event, self._pictures_in_hand(frame, at, shown, shelf, stretch))
            self._spool.add(event, extra_for(stretch, ports), even_if_known=not stretch.live)

    def _pictures_in_hand(
        self, frame: Frame, at: float, shown: Shown, shelf: FootageShelf, stretch: Stretch
    ) -> Shown | None:
        """Those for the still of an event at that time. None if the still is to come from the footage."""
        is_late = frame.time is not None and abs(frame.time - at) > SAME_MOMENT_S
        is_reduced = any(picture.shape[1] < (shown.width or 0) for picture in shown.pictures)
        if not is_late and not is_reduced:
            return shown
        if kept := self._recent[frame.source].at(at):
            return kept
        return None if shelf.reaches_back_to(frame.source, at + stretch.offset) else shown

    def _save_shown(self, event: Mapping[str, Any], shown: Shown | None) -> None:
        if shown and shown.pictures:
            still = still_of(event, shown.pictures, self._zones.of(event), shown.width)
            self._save(self._path(event["id"], STILL), still)

    def _work(self) -> None:
        while not self._stopping.wait(_POLL_S):
            with self._cutting:
                self._cut_all(closing=False)

    def _cut_all(self, closing: bool) -> None:
        import av

        shelf = FootageShelf(self.out_dir, self._quiet)
        held_up: set[str] = set()  # sources
        for waiting in self._spool.waiting():
            found, source = shelf.find(waiting, self.before_s, self.after_s), waiting.event["source"]
            # A file's events are cut in their order, so a resume takes back only the end of a shared file.
            is_filmed = source not in held_up and found.is_filmed(QUIET_S)
            if not is_filmed and found.may_grow_on_resume:
                held_up.add(source)
            try:
                self._save_still(waiting.event, found, is_last_chance=is_filmed or closing)
                if is_filmed or closing:
                    self._save_clips(waiting.event, found)
            except av.FFmpegError as error:
                note(f'Some footage of "{source}" is damaged: {error.strerror}.')
            # Where a file was only cut short, the event waits on, and a resume cuts its clip again.
            if is_filmed or (closing and not found.may_grow_on_resume):
                self._spool.remove(waiting)

    def _save_still(self, event: Mapping[str, Any], found: EventFootage, is_last_chance: bool) -> None:
        path = self._path(event["id"], STILL)
        if not path.exists() and (pictures := found.pictures(or_nearest=is_last_chance)):
            self._save(path, still_of(event, pictures, self._zones.of(event)))

    def _save_clips(self, event: Mapping[str, Any], found: EventFootage) -> None:
        saved, span = 0, Span(found.start, found.at, found.end)
        try:
            for port, excerpt in found.excerpts().items():
                path = self._path(event["id"], f".{port}{CLIP}" if saved else CLIP)
                entry = Entry(path.name, port, span)
                self._shared.save(event["source"], entry, excerpt, found.room_since(port))
                saved += 1
        finally:
            tally("clips" if saved else "without footage")
        if not saved:
            note(f'Some events of "{event["source"]}" have no clip, as there is no footage of their time.')

    def _save(self, path: Path, data: bytes) -> None:
        with writing(path):
            write_whole(path, data)

    def _path(self, event_id: Any, suffix: str) -> Path:
        return self.out_dir / file_of(event_id, suffix)

    def snapshot(self) -> dict[str, Any]:
        return {"version": 2, "from_files": self._from_files.size}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Takes back the later events of files. Those that still happen come again."""
        size = min(state.get("from_files", 0), self._from_files.size)
        # A power cut can leave zeros, or a torn line, at the end.
        lines = self._from_files.read(size).partition(b"\0")[0].split(b"\n")[:-1]
        taken_back = {str(json.loads(line)) for line in lines}
        with self._cutting, writing(self.out_dir):
            for waiting in self._spool.waiting():
                if str(waiting.event["id"]) in taken_back:
                    self._spool.remove(waiting)
            for event_id in taken_back:
                self._path(event_id, STILL).unlink(missing_ok=True)
                self._withdraw_clips(event_id)
            self._from_files.rewind(size)

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()
        self._from_files.close()
        self._checked(())
        self._cut_all(closing=True)
