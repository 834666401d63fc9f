import contextlib
import dataclasses
import glob
import os
import re
from collections.abc import Generator, Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

from pydantic import Field

from flowdet.detection.reader import Reader
from flowdet.detection.with_model import OWN_CONF, Share
from flowdet.detection.zone_shapes import KNOWN_LABELS, OWN_ZONES, check_names, read_own_zones
from flowdet.errors import FlowdetError, OptionError, did_you_mean
from flowdet.media.image.pixels import DecodedImage
from flowdet.media.inputs.paths import SYNTHETIC, ResolvedInputs
from flowdet.media.video.convert import FrameConverter
from flowdet.media.video.frames import FrameSet, paced
from flowdet.media.video.reader import VideoOptions
from flowdet.node import Frame, InputPath, Traits
from flowdet.site import footage
from flowdet.site.footage import FootageWriter
from flowdet.site.motion import OWN_IGNORE, Area, check_areas
from flowdet.urls import split_url

_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "srt", "rtp", "udp", "tcp", "file")
_LOGIN_OR_HOST = re.compile(r":[^/\\]*@|(^|[/\\])\d+(\.\d+){3}(:|/|\\|$)|\w:\d+(/|\\|$)")
_CLIP_APART_S = 1e6  # each file's time starts at 0, so in the footage they are laid this far apart


class Camera(Reader):
    """One camera of a site: a pair, or colour or thermal alone. It keeps its last minutes for `clips`.

    It is a `reader` that is made for `each`, as all cameras have the same outputs: `rgb` and `ir`, of which
    one may be skipped; the picture's `size`; its own `zones`; and `footage`. "synthetic" is a still view of
    a street, where someone passes now and then.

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
    carry_on: bool = True
    count: Annotated[int, Field(ge=1)] = 90
    """How many frames "synthetic" generates, at 10 a second."""

    paths: ClassVar[dict[str, str]]  # type: ignore[misc]  # no option here, but made of `rgb` and `ir`

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        vars(self)["paths"] = {port: place for port in ("rgb", "ir") if (place := getattr(self, port))}

    @cached_property
    def traits(self) -> Traits:
        return dataclasses.replace(
            super().traits,
            role=None,  # not all its outputs are pictures
            preload=("av", "cv2"),
            writes_files=self.footage,
            no_files_options={"footage": False},
            expendable=[f"{footage.FOLDER}/*/*{footage.SUFFIX}"],
        )

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(["rgb", "ir", "size", "zones", "footage", *self._size_outputs.values()]))

    @property
    def gives(self) -> dict[str, Any]:
        return {**super().gives, "zones": "zones", "footage": "footage"}

    def output_facts(self, source: str) -> dict[str, Any]:
        stated: dict[Any, Any] = {OWN_CONF: self.conf, OWN_IGNORE: self.ignore}
        own = {fact: value for fact, value in stated.items() if value is not None}
        return {"rgb": own, "ir": own, "zones": {OWN_ZONES: self.zones}}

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
                raise OptionError(
                    port, f"{fault} A camera's address looks like rtsp://USER:PASSWORD@HOST/PATH."
                )
        read_own_zones(self.node_name, self.zones)
        check_areas(self.ignore or ())
        super().preflight()

    def frames(self) -> Iterator[Any]:
        stems = {port: footage.stem_of(self.out_dir, self.node_name, port) for port in self.paths}
        formats = {port: dataclasses.replace(self._formats[port], keep_depth=False) for port in self.paths}
        writers = {port: FootageWriter(stems[port], FrameConverter(formats[port])) for port in self.paths}
        self._writers = writers if self.footage else {}
        return super().frames()

    @property
    def _video_options(self) -> VideoOptions:
        return dataclasses.replace(super()._video_options, footage=vars(self).get("_writers", {}))

    def _framesets(self) -> Generator[FrameSet | None]:
        if self._inputs.kind == "cameras":  # whose threads keep every frame, also those that find no partner
            yield from super()._framesets()
            return
        framesets = self._generated() if self._inputs.kind == SYNTHETIC else super()._framesets()
        with contextlib.closing(framesets):
            for frameset in framesets:
                for port, image in frameset.images.items() if frameset and self._writers else ():
                    if frameset and not isinstance(image, str):
                        self._writers[port].add_picture(
                            image, frameset.time + frameset.position[0] * _CLIP_APART_S
                        )
                yield frameset

    def _generated(self) -> Generator[FrameSet | None]:
        from flowdet.media.synthetic.still_camera import watch

        framesets = watch(list(self.paths), self.count * self.repeat, self.seed, self._position[1])
        yield from paced(framesets) if self.realtime or self.camera else framesets

    def items(self) -> Any:
        listed = super().items()
        return None if self._inputs.kind == SYNTHETIC else listed

    def _outputs(self, frame: Frame, pictures: Mapping[str, DecodedImage]) -> dict[str, Any]:
        lead = pictures[self._lead]
        return super()._outputs(frame, pictures) | {
            "size": {"width": lead.width, "height": lead.height},
            "zones": self.zones,
            "footage": {"offset": self._position[0] * _CLIP_APART_S},
        }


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
