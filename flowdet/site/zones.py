import hashlib
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from flowdet.detection import upgrade
from flowdet.detection.detections import Detections, checked
from flowdet.detection.writer import Positive
from flowdet.detection.zone_shapes import (
    KNOWN_LABELS,
    OWN_ZONES,
    Zone,
    check_names,
    read_own_zones,
    read_zones,
    zones_on,
)
from flowdet.errors import FlowdetError, OptionError
from flowdet.files.rotation import part_pattern
from flowdet.media.image.fed import as_read
from flowdet.node import LONG_SIDE, ORIGINAL_SIZE, Frame, Node, Outputs, Tensor, Traits, tally
from flowdet.site import event_log, scenes
from flowdet.site.event_files import FILES_SAVED, named_files
from flowdet.site.event_log import EventLog, recent_events
from flowdet.site.track import Seconds, is_all_held, numbers_in
from flowdet.site.tracking import LOST_S, Moment, seconds_between
from flowdet.site.zone_watch import Event, Found, ZoneWatch

EVENT_VERSION = 1
_END = "end"  # in the ids of the events that come after a source's last frame
_NO_SIZE = 'Zones are shares of the picture, so its size is needed: connect "image" or "geometry".'


@dataclass
class _Camera:
    watch: ZoneWatch
    own_zones: Mapping[str, Any] | None
    numbered_tracks: Sequence[int] = ()  # those that 0.2 began, whose events' ids end in a number
    before: Moment | None = None
    done_until: int = -1  # the last frame that an earlier worker had
    shapes: dict[str, Any] | None = None  # of its zones, once they have been worked out


class _Repeats(NamedTuple):
    """Most frames of a quiet camera only hold the boxes of the one before, and its watch is spared those."""

    digest: int  # of the last boxes, with their tracks
    may_rest_s: float
    last_spared: Moment | None = None


class Zones(Node):
    """Makes an event when a track enters or leaves a polygon, or crosses a line.

    A track is where the middle of its box's lower edge is. One that starts inside a polygon enters it, and
    one that ends inside leaves it. Events are decided on a track's history, so one bad box makes none and a
    trembling box makes one; each comes a few frames late, with the time at which it happened. The events of
    all sources are written to events.jsonl in the run folder, once each through crashes and --resume, and a
    frame that decides any gives them as a list.

    Connect `image` or `geometry`, for the picture's size. The input `zones` takes each
    `camera`'s own.

    zones:
      type: zones
      inputs: {detections: track.detections, image: read.rgb}
      options:
        zones:
          yard: {polygon: [[0.1, 0.5], [0.6, 0.5], [0.6, 1], [0.1, 1]], labels: [person]}
          gate: {line: [0.8, 0.3, 0.8, 1]}
    """

    inputs = ("detections", "image", "geometry", "zones")
    optional = ("image", "geometry", "zones")
    outputs = ("events",)
    accepts = {"detections": "detections", "geometry": "geometry", "image": Tensor(), "zones": "zones"}
    gives = {"events": "events"}

    zones: dict[str, Any]
    """By name, each with a `polygon` of three or more [x, y], or a `line` [x1, y1, x2, y2], in shares of the
    picture from its top left. With `sources` or `labels`, a zone is only for those. A track counts
    there once its score is `min_score`, and it has been inside, or over the line, for `min_dwell_s`."""
    margin: Annotated[float, Field(ge=0, le=100)] = 0.25
    """After an event, a track must get this far from the edge before it can make another there. It is a
    share of the box's longer side, and never under 1% of the picture's."""
    lost_s: Seconds = LOST_S
    """A moving track that is out of sight for longer has ended; one that has stood still gets up to a minute.
    It should be no less than the tracker's."""
    save: bool = True
    """Whether to write events.jsonl. Only one node of a graph can."""
    rotate_mb: Positive | None = None
    """At this many megabytes events.jsonl becomes events.000001.jsonl, and so on, and starts anew."""

    _known_labels: dict[str, list[str]] = {}

    @cached_property
    def _zones(self) -> list[Zone]:
        return read_zones(self.zones)

    @cached_property
    def traits(self) -> Traits:
        parts = [part_pattern("", "events", ".jsonl")]
        return Traits(
            zones=self.zones,
            writes_files=self.save,
            no_files_options={"save": False},
            expendable_last=parts,
            kept_files=["events.jsonl", scenes.NAME],
            fact_inputs={"geometry": ORIGINAL_SIZE},
            from_feed={"image": as_read},
        )

    def input_needs(self) -> dict[str, Any]:
        # Of the image, only the size is used.
        return {"image": {LONG_SIDE: 0}, "zones": {KNOWN_LABELS: self._known_labels}}

    def preflight(self) -> None:
        _ = self._zones

    def preflight_inputs(self, connected: Mapping[str, Sequence[Any]]) -> None:
        if "image" not in connected and "geometry" not in connected:
            raise FlowdetError(_NO_SIZE)

    def preflight_sources(self, labels: Mapping[str, Sequence[str] | None]) -> None:
        check_names(self._zones, labels)
        self._known_labels = {}
        for source, own in self.facts_at("zones", OWN_ZONES).items():
            try:
                check_names(read_own_zones(source, own), labels)
            except OptionError:
                self._known_labels[source] = list(labels[source] or ())

    def exclusive_resources(self) -> list[str]:
        return [f'the file "{event_log.NAME}"'] if self.save else []

    def setup(self) -> None:
        self._log = EventLog(self.out_dir, self.rotate_mb) if self.save else None
        self._scenes = scenes.Scenes(self.out_dir) if self.save else None
        self._cameras: dict[str, _Camera] = {}
        # Each source's state, packed when it changes, so that a snapshot costs little with many cameras.
        self._packed: dict[str, bytes] = {}
        self._repeats: dict[str, _Repeats] = {}

    def process(
        self,
        frame: Frame,
        detections: Detections,
        image: NDArray[Any] | None = None,
        geometry: Mapping[str, Any] | None = None,
        zones: Mapping[str, Any] | None = None,
    ) -> Outputs:
        if geometry is not None:
            size = int(geometry["width"]), int(geometry["height"])
        elif image is not None:
            size = image.shape[1], image.shape[0]
        else:
            raise FlowdetError(_NO_SIZE)
        table, camera = _checked(detections), self._camera(frame.source)
        is_edited = zones != camera.own_zones
        if is_edited:
            state, camera.own_zones = camera.watch.state(), zones
            camera.watch, camera.shapes = self._watch(frame.source, zones), None
            camera.watch.restore(state)
        if frame.index <= camera.done_until:
            return self._given_before(frame)
        self._record_scene(frame, camera, size)
        now = (frame.index, None if frame.time is None else float(frame.time))
        digest = zlib.crc32(table["box"].tobytes() + table["track"].tobytes())
        if not is_edited and is_all_held(table) and self._spare(frame.source, now, digest):
            return None
        events = self._watch_spared(frame.source)
        seconds = camera.before and seconds_between(camera.before, now)
        events += camera.watch.end_all(now) if seconds is None else []
        events += camera.watch.update(now, seconds or 0, size, _boxes(table))
        camera.before = now
        outputs = self._give(frame, now, events)
        self._repeats[frame.source] = _Repeats(digest, camera.watch.may_rest_s)
        return outputs

    def _spare(self, source: str, now: Moment, digest: int) -> bool:
        """Notes a frame of held boxes, if the watch can do without it."""
        before, repeats = self._cameras[source].before, self._repeats.get(source)
        if not before or not repeats or digest != repeats.digest:
            return False
        seconds = seconds_between(before, now)
        if seconds is None or seconds >= repeats.may_rest_s:
            return False
        self._repeats[source] = repeats._replace(last_spared=now)
        return True

    def _watch_spared(self, source: str) -> list[Event]:
        """Shows the watch the last of the frames that it was spared, as things were still in sight then."""
        camera, repeats = self._cameras[source], self._repeats.get(source)
        if not camera.before or not repeats or not repeats.last_spared:
            return []
        before, camera.before = camera.before, repeats.last_spared
        return camera.watch.repeat(camera.before, seconds_between(before, camera.before) or 0)

    def _record_scene(self, frame: Frame, camera: _Camera, size: tuple[int, int]) -> None:
        if self._scenes is None or frame.time is None:  # each photo would have a scene of its own
            return
        if camera.shapes is None:
            camera.shapes = scenes.shapes_of(zones_on(frame.source, self._zones, camera.own_zones))
        scene = scenes.Scene(list(size), camera.shapes, scenes.video_of(frame.name))
        self._scenes.record(frame.source, frame.index, scene)

    def on_source_end(self, frame: Frame) -> Outputs:
        camera = self._camera(frame.source)
        events = self._watch_spared(frame.source)
        if not camera.before:
            return None
        # What stands before a camera does not leave because the site is stopped.
        events += camera.watch.catch_up() if frame.paused else camera.watch.end_all(camera.before)
        outputs = self._give(frame, camera.before, events, _END)
        self._repeats.pop(frame.source, None)
        return outputs

    def _camera(self, source: str) -> _Camera:
        if source not in self._cameras:
            before, state, own, numbered = None, None, None, []
            if source in self._packed:
                stored = msgpack.unpackb(self._packed[source], unicode_errors="surrogatepass")
                before, state, own, numbered = upgrade.zones_state(stored)
            self._cameras[source] = camera = _Camera(self._watch(source, own), own, numbered)
            if before and state:
                repeats = self._repeats.get(source)
                last_frame = repeats.last_spared if repeats and repeats.last_spared else before
                camera.before, camera.done_until = tuple(before), last_frame[0]
                camera.watch.restore(state)
        return self._cameras[source]

    def _watch(self, source: str, own: Mapping[str, Any] | None) -> ZoneWatch:
        return ZoneWatch(zones_on(source, self._zones, own), self.margin, self.lost_s)

    def _give(self, frame: Frame, moment: Moment, found: list[Event], mark: str = "") -> Outputs:
        source, events = frame.source, []
        for number, event in enumerate(found, 1):
            is_numbered = event["track"] in self._cameras[source].numbered_tracks
            suffix = number if is_numbered else _digest(frame.name, number, event)
            name = f"{_id_prefix(source, moment[0])}{mark}{suffix}"
            events.append({"version": EVENT_VERSION, "id": name, "source": source, **event})
        camera = self._cameras.pop(source)  # if the write fails, it goes back to its packed state
        if self.need_at("events", FILES_SAVED):
            events = [event | named_files(event["id"]) for event in events]
        if events and self._log:
            self._log.add(events)
        self._cameras[source] = camera
        self._packed[source] = msgpack.packb(
            [moment, camera.watch.state(), camera.own_zones, camera.numbered_tracks],
            unicode_errors="surrogatepass",
        )
        for event in events:
            tally(event["kind"])
        return {"events": events} if events else None

    def _given_before(self, frame: Frame) -> Outputs:
        """Beside a camera this node cannot go back, yet a resume reads a file's last frames again."""
        recent = recent_events(self.out_dir) if self._log else []
        prefix = _id_prefix(frame.source, frame.index)
        events = [
            one for one in recent if one["id"].startswith(prefix) and not one["id"].startswith(prefix + _END)
        ]
        return {"events": events} if events else None

    def snapshot(self) -> dict[str, Any]:
        return {
            "version": 2,
            "sources": dict(self._packed),
            "repeats": msgpack.packb(self._repeats, unicode_errors="surrogatepass"),
            "log": self._log and self._log.state(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._cameras, self._packed, self._repeats = {}, dict(state["sources"]), {}
        if "repeats" in state:
            stored = msgpack.unpackb(state["repeats"], use_list=False, unicode_errors="surrogatepass")
            self._repeats = {source: _Repeats(*own) for source, own in stored.items()}
        if self._log and state["log"]:
            self._log.rewind(state["log"])

    def close(self) -> None:
        if self._log:
            self._log.close()


def _id_prefix(source: str, index: int) -> str:
    return f"{source}-{index:06d}-"


def _digest(*content: Any) -> str:
    """Ends an id. A frame's number comes again after a kill and in every run, so it cannot name an event.

    A digest of the event can, and unlike a random name it is the same when a file is read again.
    """
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:10]


def _checked(detections: Detections) -> Mapping[str, Any]:
    if isinstance(detections, Mapping) and "track" not in detections:
        raise FlowdetError('The detections have no column "track". Put a `track` node before this one.')
    table: Mapping[str, Any] = checked(detections, ["track"])
    try:
        return {**table, "track": np.asarray(table["track"], np.int64).reshape(len(table["box"]))}
    except (TypeError, ValueError):
        raise FlowdetError('The column "track" should have a whole number for each box.') from None


def _boxes(table: Mapping[str, Any]) -> list[Found]:
    boxes, tracks = table["box"].astype(np.float64), table["track"]
    labels = table.get("label", table.get("class"))
    scores = numbers_in(table, "score", 0) if "score" in table else None
    held = table.get("held")
    return [
        Found(
            int(tracks[row]),
            boxes[row].tolist(),
            None if labels is None else str(labels[row]),
            None if scores is None else scores[row],
            held is not None and bool(held[row]),
        )
        for row in np.flatnonzero(np.isfinite(boxes).all(axis=1)).tolist()
    ]
