import contextlib
import dataclasses
import glob
import math
import os
import re
import time
from collections.abc import Generator, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

import numpy as np
from pydantic import Field

from flowdet.detection.reader import Reader
from flowdet.detection.with_model import NO_CAMERA, OWN_CONF, Share
from flowdet.detection.zone_shapes import KNOWN_LABELS, OWN_ZONES, check_names, read_own_zones
from flowdet.errors import FlowdetError, OptionError, did_you_mean
from flowdet.media.image.pixels import DecodedImage
from flowdet.media.inputs.paths import SYNTHETIC, ResolvedInputs
from flowdet.media.video.cameras import Cameras
from flowdet.media.video.convert import FrameConverter, shown_size
from flowdet.media.video.footage_file import FootageFile, fault_in_file
from flowdet.media.video.frames import FrameSet, paced
from flowdet.media.video.reader import VideoOptions, url_file_name
from flowdet.node import LONG_SIDE, ORIGINAL_SIZE, WANTED_BY, WHEN_MOVING, Frame, InputPath, Traits, tally
from flowdet.redaction import hide_url
from flowdet.site import footage, timeline
from flowdet.site.camera_gates import CameraGates
from flowdet.site.event_files import PORTS
from flowdet.site.footage import FootageWriter
from flowdet.site.motion import OWN_IGNORE, Area, check_areas
from flowdet.site.stand_in import MainStream, StandIn
from flowdet.site.timeline import Stretch, Timeline
from flowdet.urls import is_url, split_url

_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "srt", "rtp", "udp", "tcp", "file")
_LOGIN_OR_HOST = re.compile(r":[^/\\]*@|(^|[/\\])\d+(\.\d+){3}(:|/|\\|$)|\w:\d+(/|\\|$)")
_AN_ADDRESS = "A camera's address looks like rtsp://USER:PASSWORD@HOST/PATH."
_NO_PIXELS = np.empty((0, 0), np.uint8)
_CLIP_APART_S = 1e6  # each file's time starts at 0, so in the footage they are laid this far apart
_RESTART_S = 0.1  # the least gap in the footage between two runs


class Camera(Reader):
    """One camera of a site: a pair, or colour or thermal alone. It keeps its last minutes for `clips`.

    It is a `reader` that is made for `each`, as all cameras have the same outputs: `rgb` and `ir`, of which
    one may be skipped; the picture's `size`; its own `zones`; and `footage`. "synthetic" is a still view of
    a street, where someone passes now and then.

    Of video it converts only the frames and the pixels that the graph needs. Behind it, `motion` has it leave
    the pictures out of the frames where nothing moves. The report counts those as `held back`,
    and `wanted_by` names the nodes that want each of the others.

    read:
      type: camera
      each:
        gate: {rgb: synthetic, ir: synthetic, zones: {fence: {line: [0.5, 0, 0.5, 1]}}}
        shed: {ir: synthetic}
      each_options: ${each}
    """

    rgb: InputPath | None = None
    """The colour camera: a URL, a device, a video, a folder of videos, or "synthetic"."""
    ir: InputPath | None = None
    """The thermal camera."""
    zones: dict[str, Any] | None = None
    """Its own, written as for the node `zones`. They take the place of those there that name no source."""
    conf: Share | None = None
    """Its own threshold, which takes the place of that of `nms`."""
    ignore: list[Area] | None = None
    """Its own areas where movement does not count, written as for `motion`. They add to those there."""
    footage: bool = True
    """Keeps three minutes in the run folder. A stream's H.264 or H.265 is copied, and the rest is encoded."""
    footage_from: dict[str, InputPath] = {}
    """The main streams, as {rgb: URL, ir: URL}. Clips are cut from these, and they are not decoded. `rgb` and
    `ir` can then be small substreams of the same view."""
    carry_on: bool = True
    count: Annotated[int, Field(ge=1)] = 90
    """How many frames "synthetic" generates, at 10 a second."""

    paths: ClassVar[dict[str, str]]  # type: ignore[misc]  # no option here, but made of `rgb` and `ir`

    _timeline: Timeline | None = None
    _wanted_by: list[str] | None = None  # the nodes that want the frame in hand; None if it has no gates
    _connected: Cameras | None = None  # from `setup` until the first frame is asked for
    _origin = _offset = 0.0  # to the footage's clock: from the camera's, and from the last frame's time

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        vars(self)["paths"] = {port: place for port in PORTS if (place := getattr(self, port))}

    @cached_property
    def traits(self) -> Traits:
        traits = super().traits
        if self._offers_reduction:  # also for a picture that it lacks, as `motion` fills that in
            carriers: dict[Any, str] = {ORIGINAL_SIZE: "size", WANTED_BY: "wanted_by"}
            traits = dataclasses.replace(traits, fact_outputs=dict.fromkeys(PORTS, carriers))
        return dataclasses.replace(
            traits,
            role=None,  # not all its outputs are pictures
            preload=("av", "cv2"),
            writes_files=self.footage,
            no_files_options={"footage": False},
            expendable=[f"{footage.FOLDER}/*/*{footage.SUFFIX}"],
            kept_files=[f"{footage.FOLDER}/*/{timeline.NAME}"],
        )

    @cached_property
    def _offers_reduction(self) -> bool:
        """As for a `reader`. Both pictures must have the one `size`."""
        if type(self) is not Camera or self.reduce_to or self._homography:
            return False
        return self.align and self._inputs.kind in ("clips", "cameras")

    @property
    def _long_side(self) -> int | None:
        """Its `size` is always there, so the needs alone tell whether it may reduce."""
        return self._needed_side(PORTS) if self._offers_reduction else None

    @cached_property
    def _gates(self) -> CameraGates | None:
        """Where all that read its pictures want them only when something moves."""
        asked = {port: self.need_at(port, WHEN_MOVING, unread={}) for port in self.paths}
        known = {port: tests for port, tests in asked.items() if tests is not None}
        # With no footage, an event's still can only come from the frame's own pictures.
        lacks_footage = not self.footage and self.need_at("footage", LONG_SIDE, unread=0) is None
        if not self._offers_reduction or known != asked or not any(known.values()) or lacks_footage:
            return None
        return CameraGates(known, self.ignore or ())

    @property
    def outputs(self) -> tuple[str, ...]:
        own = (*PORTS, "size", "zones", "footage", "wanted_by")
        return tuple(dict.fromkeys([*own, *self._size_outputs.values()]))

    @property
    def gives(self) -> dict[str, Any]:
        return {**super().gives, "zones": "zones", "footage": "footage"}

    def output_facts(self, source: str) -> dict[str, Any]:
        stated: dict[Any, Any] = {OWN_CONF: self.conf, OWN_IGNORE: self.ignore}
        own = {fact: value for fact, value in stated.items() if value is not None}
        pictures = {port: own if port in self.paths else {**own, NO_CAMERA: True} for port in PORTS}
        return {**pictures, "zones": {OWN_ZONES: self.zones}}

    def input_needs(self) -> dict[str, Any]:
        """It has no input, but this is when the nodes after it have said which labels there are."""
        known = self.need_at("zones", KNOWN_LABELS) or {}
        if self.node_name in known:
            check_names(read_own_zones(self.node_name, self.zones), {self.node_name: known[self.node_name]})
        return {}

    @cached_property
    def _inputs(self) -> ResolvedInputs:
        try:
            return ResolvedInputs(self.paths, self.split, self.camera, self.pair_map)
        except FlowdetError as error:
            named = (port for port, place in self.paths.items() if place in str(error))
            raise OptionError(next(named, self._lead), str(error)) from None

    def preflight(self) -> None:
        if not self.paths:
            raise FlowdetError("it has no picture. Write {rgb: ADDRESS}, {ir: ADDRESS}, or both in one.")
        for port, place in self.paths.items():
            if fault := _fault_in_url(place):
                raise OptionError(port, f"{fault} {_AN_ADDRESS}")
        for port, place in self.footage_from.items():
            if fault := self._fault_in_footage_from(port, place):
                raise OptionError("footage_from", fault, within=[port])
        read_own_zones(self.node_name, self.zones)
        check_areas(self.ignore or ())
        super().preflight()

    def _fault_in_footage_from(self, port: str, place: str) -> str | None:
        if port not in PORTS:
            return f'there is no port "{hide_url(port)}". {did_you_mean(port, PORTS)}'
        if port not in self.paths:
            return f'this camera has no "{port}". Give it the address of the substream.'
        if fault := _fault_in_url(place):
            return f"{fault} {_AN_ADDRESS}"
        if self._inputs.kind == "cameras":
            is_stream = is_url(place) and not place.startswith("file:")
            return None if is_stream else f'"{port}" is live, and this is no stream. {_AN_ADDRESS}'
        if len(self._inputs.clips) != 1:
            return f'"{port}" must then be a camera or one video file.'
        if is_url(place) and not url_file_name(place):
            return f'"{port}" is a file, and this is a live stream. Give two of one kind.'
        return None if is_url(place) else fault_in_file(port, place, self._video_options)

    def setup(self) -> None:
        """Joins the streams now, so that the wait for a key frame passes while other nodes start."""
        super().setup()
        if self._inputs.kind == "cameras" and all(map(is_url, self.paths.values())):
            self._open_footage()
            self._connected = super()._cameras()
            self._connected.connect()

    def _cameras(self) -> Cameras:
        connected, self._connected = self._connected, None
        return connected or super()._cameras()

    def close(self) -> None:
        if self._connected:
            self._connected.close()
        super().close()

    def frames(self) -> Iterator[Any]:
        if not self._connected:
            self._open_footage()
        return super().frames()

    def _open_footage(self) -> None:
        stems = {port: footage.stem_of(self.out_dir, self.node_name, port) for port in self.paths}
        formats = {port: dataclasses.replace(self._formats[port], keep_depth=False) for port in self.paths}
        self._writers: dict[str, FootageWriter] = {}
        if self.footage:
            self._timeline = Timeline(footage.folder_of(self.out_dir, self.node_name))
            self._origin = self._footage_origin(stems)
            for port, stem in stems.items():
                self._writers[port] = FootageWriter(
                    stem, FrameConverter(formats[port]), self._origin, self.live
                )

    def _footage_origin(self, stems: Mapping[str, Path]) -> float:
        """Live footage follows what is there, even if the clock was set back. A file's keeps its place."""
        if not self.live:
            return 0
        filmed_until = max(map(footage.filmed_until, stems.values()))
        if self._inputs.kind == "cameras":
            return max(time.time(), filmed_until + _RESTART_S) - time.monotonic()
        return math.ceil(max(0, filmed_until + _RESTART_S) / _CLIP_APART_S) * _CLIP_APART_S

    @property
    def _video_options(self) -> VideoOptions:
        sinks, streams = dict(vars(self).get("_writers", {})), {}
        for port in sinks.keys() & self.footage_from.keys() if self._inputs.kind == "cameras" else ():
            main = MainStream(sinks[port], self.silence_s)
            sinks[port], streams[port] = StandIn(main), (self.footage_from[port], main)
        return dataclasses.replace(super()._video_options, footage=sinks, footage_streams=streams)

    def _framesets(self) -> Generator[FrameSet | None]:
        framesets = self._generated() if self._inputs.kind == SYNTHETIC else super()._framesets()
        files = {
            port: FootageFile(port, place, self._video_options, self._writers[port])
            for port, place in self.footage_from.items()
            if self._writers and self._inputs.clips
        }
        with contextlib.closing(framesets), contextlib.ExitStack() as stack:
            for file in files.values():
                stack.callback(file.close)
            for frameset in framesets:
                if frameset:
                    self._keep(frameset, files)
                yield frameset
        if self._timeline and not self.live:
            self._timeline.end()

    def _keep(self, frameset: FrameSet, files: Mapping[str, FootageFile]) -> None:
        if frameset.monotonic is not None:
            # A camera's thread has kept each frame, also those with no partner.
            self._offset = self._origin + frameset.monotonic - frameset.time
            return
        clip_start = frameset.position[0] * _CLIP_APART_S
        self._offset = self._origin + clip_start
        for file in files.values():
            file.keep_until(clip_start, frameset.time)
        for port, image in frameset.images.items():
            if self._writers and port not in files and not isinstance(image, str):
                self._writers[port].add_picture(image, clip_start + frameset.time)

    def _generated(self) -> Generator[FrameSet | None]:
        from flowdet.media.synthetic.still_camera import watch

        framesets = watch(list(self.paths), self.count * self.repeat, self.seed, self._position[1])
        yield from paced(framesets) if self.realtime or self.camera else framesets

    def items(self) -> Any:
        listed = super().items()
        return None if self._inputs.kind == SYNTHETIC else listed

    def snapshot(self) -> Any:
        position = super().snapshot()
        return {"version": 1, "position": position, "gates": self._gates.state()} if self._gates else position

    def restore(self, state: Any) -> None:
        has_gates = isinstance(state, Mapping)
        super().restore(state["position"] if has_gates else state)
        if has_gates and self._gates:
            self._gates.restore(state["gates"])

    def _converted(self, frame: Frame, images: Mapping[str, Any]) -> dict[str, DecodedImage]:
        """Of a frame that no node wants, only the sizes."""
        if self._gates and not any(isinstance(image, str) for image in images.values()):
            self._wanted_by = self._gates.wanting(images, self._converter.by_port, frame.time or 0)
            if not self._wanted_by:
                tally("held back")
                return {port: DecodedImage(_NO_PIXELS, *shown_size(image)) for port, image in images.items()}
        return super()._converted(frame, images)

    def _outputs(self, frame: Frame, pictures: Mapping[str, DecodedImage]) -> dict[str, Any]:
        lead = pictures[self._lead]
        if self._timeline:
            self._timeline.record(self._stretch(frame, pictures))
        outputs = {} if self._wanted_by == [] else super()._outputs(frame, pictures)
        if self._wanted_by:
            outputs["wanted_by"] = self._wanted_by
        return outputs | {
            "size": {"width": lead.width, "height": lead.height},
            "zones": self.zones,
            "footage": {"offset": self._offset},
        }

    def _stretch(self, frame: Frame, pictures: Mapping[str, DecodedImage]) -> Stretch:
        sizes = {port: (picture.width, picture.height) for port, picture in pictures.items()}
        stretch = Stretch(frame.index, frame.time or 0, self._offset, self.live, [*sizes[self._lead]])
        matrix = self._aligner.matrix(sizes["rgb"], sizes["ir"]) if self._homography else None
        if matrix is None:
            return stretch
        return stretch._replace(homography=matrix.tolist(), thermal_size=[*sizes["ir"]])


def _fault_in_url(place: str) -> str | None:
    """One that is sure to fail, and would otherwise be tried for ever. It quotes no part of a password."""
    scheme, found, _ = place.partition("://")
    if not found:
        # A relative path has been joined to its folder by now.
        typed = any(f"{one}{mark}" in place.lower() for one in _SCHEMES for mark in (":", "//"))
        if not (typed or _LOGIN_OR_HOST.search(place)) or os.path.exists(place) or glob.glob(place):
            return None
        return 'This address lacks its "://".' if typed else "This address lacks its protocol."
    if scheme not in _SCHEMES:
        return f'"{scheme:.20}" is no protocol of a camera. {did_you_mean(scheme, _SCHEMES)}'
    try:
        url = urlsplit(split_url(place).escaped())
        _ = url.port
    except ValueError:
        return "Its host or port cannot be read."
    if scheme not in ("file", "udp", "rtp") and (not url.hostname or " " in url.hostname):
        return "This address has no host, or a space in it."
    return None
