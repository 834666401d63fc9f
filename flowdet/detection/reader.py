import contextlib
import dataclasses
import json
import math
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from flowdet.errors import BadFrame, FlowdetError, NotSeekable, OptionError, did_you_mean
from flowdet.media.alignment.aligner import Aligner, Homography
from flowdet.media.alignment.rig_file import Rows
from flowdet.media.image import pixels, stacks
from flowdet.media.image.frame_files import read_files
from flowdet.media.image.levels import PERCENTILES
from flowdet.media.image.pixels import DecodedImage
from flowdet.media.inputs.modality import is_thermal, strip_words
from flowdet.media.inputs.paths import SYNTHETIC, ResolvedInputs, device_trouble
from flowdet.media.video import cameras, clips
from flowdet.media.video.frames import FrameSet, paced, thinned
from flowdet.media.video.listing import Seeker, listed_frames
from flowdet.media.video.pictures import BlackPictures, FrameSetConverter, blank_tally
from flowdet.media.video.reader import VideoOptions
from flowdet.node import LONG_SIDE, ORIGINAL_SIZE, Frame, InputPath, Source, Tensor, Traits, note
from flowdet.node.listing import LazyList, repeated

_Count = Annotated[int, Field(ge=1)]
_Percent = Annotated[float, Field(ge=0, le=100)]
_Finite = Annotated[float, Field(allow_inf_nan=False)]
_Seconds = Annotated[float, Field(gt=0, le=1e9)]
_Text = Annotated[str, Field(coerce_numbers_to_str=True)]

_MODULES_FOR = {"clips": ("av",), "cameras": ("av",), "synthetic": ("flowdet.media.synthetic.panning",)}


class Reader(Source):
    """Reads images, video or cameras, with an output for each key of `paths`.

    Files are paired by name. Replicas share out the images, or a video by its key frames. Colour is uint8
    BGR [H,W,3]. A port named like `ir` or `thermal` is uint8 [H,W], brought to the colour frame's size.

    read:
      type: reader
      options:
        paths: {rgb: synthetic, ir: synthetic}
      replicas: auto
    """

    paths: Annotated[dict[str, InputPath], Field(min_length=1)]
    """For each port: a folder, glob, image, list file, data.yaml, video, URL, camera, or "synthetic"."""
    split: str = "val"
    """The part of a data.yaml to read."""
    pair_map: InputPath | None = None
    """A CSV or JSON file that says which files belong together, where their names do not."""
    repeat: _Count = 1
    """Reads the files this many times over, for benchmarks."""
    count: _Count = 24
    """How many frames "synthetic" generates: stills, or with `realtime` or `camera` a panning video."""
    seed: Annotated[int, Field(ge=0)] = 0
    """Chooses the generated scenes."""
    channels: dict[str, Annotated[int, Field(ge=1, le=3)]] = {}
    """1 or 3 for a port, where its name suggests the other."""
    percentiles: tuple[_Percent, _Percent] = PERCENTILES
    """The percentiles of each 16-bit or float picture that become 0 and 255. At the default, outliers such
    as a fire are set aside first, and video is kept from flickering."""
    levels: tuple[_Finite, _Finite] | None = None
    """Fixed thermal values that become 0 and 255, in place of the percentiles."""
    keep_depth: bool = False
    """Gives 16-bit pictures as uint16 and deeper ones as float32, unmapped."""
    align: bool = True
    """Resizes thermal pictures to the colour frame."""
    homography: Homography | None = None
    """In place of resizing: a file from `flowdet align`, or a 3x3 matrix from thermal to colour pixels."""
    max_pixels: _Count = pixels.MAX_PIXELS
    """A larger picture fails before it is decoded."""
    reduce_to: _Count | None = None
    """Decodes a JPEG at 1/2, 1/4 or 1/8 where its long side stays this long, also for `draw` and `clahe`.
    Sizes and boxes stay in the file's own pixels. It has no effect where a node needs every pixel. Adds the
    output `size`. Without it, a `reader` makes pictures only as large as the graph needs."""
    pair: Literal["auto", "frame", "time"] = "auto"
    """How video files pair up. "auto" goes by frame number while they have one rate and no gap."""
    tolerance_ms: Annotated[float, Field(ge=0, le=10_000)] = 50
    """The most that the frames of a pair may be apart in time. At 50, it grows to suit slow cameras."""
    offset_ms: Annotated[float, Field(ge=-3.6e6, le=3.6e6)] = 0
    """Added to the thermal (or second) port's times. Negative for a camera whose frames arrive later."""
    fps: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The most frames a second to take of video or a camera, evenly by time. The rest are no drops."""
    hwaccel: str | None = None
    """Decodes video on this kind of hardware, with no fallback to the CPU. Only cuda has been tried."""
    realtime: bool = False
    """Plays video files no faster than they were filmed, still without loss."""
    camera: bool | None = None
    """True plays clips as a camera would, dropping frames under load. By default the address tells."""
    carry_on: bool = False
    """Goes on when one camera is silent or one clip has ended, with black in its place."""
    silence_s: _Seconds = 3
    """A camera that sends nothing for this long is reported and reconnected."""
    connect_s: _Seconds = 30
    """The source is down if a camera has given no frame by then. That stops a run with no other source."""
    give_up_s: _Seconds | None = None
    """An outage this long is an error, which stops the run unless `on_error` is skip. Never, by default."""
    libav: dict[str, _Text | dict[str, _Text]] = {}
    """FFmpeg's input options, such as {rtsp_transport: udp}, or for one port {ir: {video_size: 640x512}}."""
    certificate: InputPath | None = None
    """A PEM file of the certificates to trust for rtsps and https: the cameras' own, or their authority's."""

    _position: tuple[int, ...] = (0, 0)

    @cached_property
    def traits(self) -> Traits:
        down = device_trouble(self._places.values())
        preload = _MODULES_FOR.get(self._inputs.kind, ())
        carriers = self._size_carriers if self.reduce_to or self._offers_reduction else {}
        rig = self._aligner.rig
        return Traits(
            role="reader",
            split=self.split,
            identity={"the rig file": json.dumps(rig.calibrations)} if rig else {},
            position_moves="before_yield",
            paced=self.realtime and not self.live and self._inputs.kind != "images",
            frame_gap_s=1 / self.fps if self.fps else 0,
            down=down,
            preload=("cv2", *preload),
            fact_outputs={port: {ORIGINAL_SIZE: output} for port, output in carriers.items()},
            warning_tallies={
                blank_tally(port): f'has no "{port}" picture: black is in its place.' for port in self._places
            },
        )

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self._places, *self._size_outputs.values()]))

    @property
    def _size_outputs(self) -> dict[str, str]:
        return self._size_carriers if self.reduce_to or self._long_side else {}

    @cached_property
    def _size_carriers(self) -> dict[str, str]:
        """For each port, the output that carries the size in the file when pictures may be reduced."""
        like_lead = [self._lead, *self._thermal] if self.align or self._homography else [self._lead]
        return {port: "size" if port in like_lead else f"{port}_size" for port in self._places}

    @cached_property
    def _offers_reduction(self) -> bool:
        """A subclass may use the pictures itself, and a homography is in the files' own pixels."""
        if type(self) is not Reader or self.reduce_to or self._homography:
            return False
        is_generated = SYNTHETIC in self._places.values()
        return not is_generated and self._places.keys().isdisjoint(self._size_carriers.values())

    @property
    def _long_side(self) -> int | None:
        """The pixels that the graph needs, if it has taken up the offer by reading the output `size`."""
        if not self._offers_reduction or self.need_at("size", LONG_SIDE, unread=0) is not None:
            return None
        return self._needed_side(self._places)

    def _needed_side(self, ports: Iterable[str]) -> int | None:
        """None if the readers of those ports need every pixel, or none at all."""
        sides = [self.need_at(port, LONG_SIDE, unread=0) for port in ports]
        side = max(math.inf if side is None else side for side in sides)
        return math.ceil(side) if 0 < side < math.inf else None

    @cached_property
    def _followers(self) -> list[str]:
        """The ports that are brought to the size of the lead's picture."""
        return [port for port in self._thermal if self.align and port != self._lead]

    @property
    def _every_pixel_is_needed(self) -> bool:
        """The ports are reduced together or not at all, as a node may join them."""
        return any(self.need_at(port, LONG_SIDE, unread=0) is None for port in self._places)

    @property
    def gives(self) -> dict[str, Tensor]:
        dtype = None if self.keep_depth else "uint8"
        return {
            port: Tensor(dtype, (None, None, 3)[: 2 + (wanted.channels == 3)])
            for port, wanted in self._formats.items()
        }

    @cached_property
    def _places(self) -> dict[str, str]:
        """A camera's entry in an `each` is passed whole as `paths`, and may name its rig file too."""
        return {port: place for port, place in self.paths.items() if port != "homography"}

    @cached_property
    def _homography(self) -> Rows | str | None:
        return self.paths.get("homography", self.homography)

    @cached_property
    def _aligner(self) -> Aligner:
        try:
            return Aligner(self._homography, self._thermal)
        except FlowdetError as error:
            raise OptionError("paths" if "homography" in self.paths else "homography", str(error)) from None

    @cached_property
    def _thermal(self) -> list[str]:
        return [port for port in self._places if is_thermal(port)]

    @property
    def _has_both_kinds(self) -> bool:
        return 0 < len(self._thermal) < len(self._places)

    @cached_property
    def _formats(self) -> dict[str, pixels.PortFormat]:
        # A homography is in the files' own pixels.
        reduce_to = None if self._homography or self._every_pixel_is_needed else self.reduce_to
        wanted = pixels.PortFormat(
            3, self.percentiles, self.levels, self.keep_depth, self.max_pixels, reduce_to
        )
        return {
            port: dataclasses.replace(
                wanted,
                channels=self.channels.get(port, 1 if port in self._thermal else 3),
                levels=self.levels if port in self._thermal or not self._thermal else None,
                radiometric=port in self._thermal or (not self._thermal and strip_words(port)[1] is None),
            )
            for port in self._places
        }

    @cached_property
    def _lead(self) -> str:
        return next((port for port in self._places if port not in self._thermal), next(iter(self._places)))

    @cached_property
    def _inputs(self) -> ResolvedInputs:
        try:
            return ResolvedInputs(self._places, self.split, self.camera, self.pair_map)
        except FlowdetError as error:
            raise OptionError("paths", str(error)) from None

    @property
    def live(self) -> bool:
        return self._inputs.kind == "cameras" or bool(self.camera)

    @property
    def _video_options(self) -> VideoOptions:
        same = ("pair", "carry_on", "silence_s", "connect_s", "give_up_s", "libav", "max_pixels", "threads")
        return VideoOptions(
            self._lead,
            source=self.node_name,
            formats=self._formats,
            tolerance_s=self.tolerance_ms / 1000,
            offset_s=self.offset_ms / 1000,
            fps=self.fps,
            hwaccel=self.hwaccel,
            certificate=self.certificate,
            **{name: getattr(self, name) for name in same},
        )

    def preflight(self) -> None:
        libav_ports = [name for name, value in self.libav.items() if isinstance(value, dict)]
        for option, ports in (("channels", list(self.channels)), ("libav", libav_ports)):
            for port in ports:
                if port not in self._places:
                    raise OptionError(
                        option, f'there is no port "{port}". {did_you_mean(port, self._places)}'
                    )
        if 2 in self.channels.values():
            raise OptionError("channels", "a port has 1 or 3.")
        if self.percentiles[0] >= self.percentiles[1]:
            raise OptionError("percentiles", "the first should be below the second.")
        if self.levels and self.levels[0] == self.levels[1]:
            raise OptionError("levels", "the two should differ.")
        self._video_options.check()
        self._check_homography()
        if self.fps and self._inputs.kind == "images":
            raise OptionError("fps", "it thins video by its times, and these are stills. Leave it out.")
        if self.pair == "frame" and self.offset_ms:
            raise OptionError("offset_ms", 'it has no effect while "pair" is "frame".')

    def _check_homography(self) -> None:
        if self._homography is None:
            return
        if self.homography and "homography" in self.paths:
            raise OptionError(
                "homography", f"this camera has {self._homography} already. Remove one of the two."
            )
        if not self._has_both_kinds:
            raise OptionError("homography", "it needs a colour port and a thermal one, such as rgb and ir.")
        if not self._aligner.rig and np.linalg.matrix_rank(np.array(self._homography)) < 3:
            raise OptionError("homography", "this matrix has no inverse.")

    def setup(self) -> None:
        if self.reduce_to and self._every_pixel_is_needed:
            note(
                f'reduce_to has no effect on "{self.node_name}": a node after it needs every pixel, or does '
                "not say what size it needs."
            )

    def items(self) -> Sequence[Any] | None:
        inputs = self._inputs
        inputs.pairs.left_out.tell()
        if inputs.kind == "synthetic":
            note("These scenes are synthetic: generated drawings, not camera images.")
            scenes = LazyList(self.count, lambda index: (f"synthetic_{index:05d}{'DN'[index % 2]}", index))
            return None if self.realtime or self.camera else repeated(scenes, self.repeat)
        return repeated(stacks.with_pages(inputs.pairs), self.repeat) if inputs.kind == "images" else None

    def load(self, frame: Frame, item: int | Mapping[str, Any]) -> dict[str, Any]:
        if isinstance(item, int):
            from flowdet.media.synthetic.scenes import scene

            made = scene(item, self.seed)
            images = {port: made.ir if port in self._thermal else made.rgb for port in self._places}
            return self._outputs(
                frame, {p: DecodedImage.of(pixels.conform(i, self._formats[p])) for p, i in images.items()}
            )
        if frame.index == 0:  # so one replica watches, and a resumed run does not say it again
            self._start_watch(frame)
        if self._inputs.kind == "clips":
            return self._outputs(frame, self._converted(frame, self._seeker.images(item)))
        pictures = read_files(
            item,
            self._formats,
            frame.empty,
            long_side=self._long_side,
            lead=self._lead,
            followers=self._followers,
        )
        return self._outputs(frame, pictures)

    def seekable_items(self, limit: int | None) -> Sequence[Mapping[str, Any]] | None:
        if self._inputs.kind != "clips" or type(self).frames is not Reader.frames:
            return None
        if self.realtime:
            raise NotSeekable('"realtime" plays the frames one after another')
        return listed_frames(self._inputs.clips, self._video_options, self.repeat, limit)

    @cached_property
    def _seeker(self) -> Seeker:
        return Seeker(self._places, self._video_options)

    @cached_property
    def _converter(self) -> FrameSetConverter:
        return FrameSetConverter(self._formats, self._long_side, self._followers)

    def _converted(self, frame: Frame, images: Mapping[str, Any]) -> dict[str, DecodedImage]:
        return self._converter(images, frame.empty)

    def length(self) -> int | None:
        if self._inputs.kind != "clips":
            return self.count * self.repeat if self._inputs.kind == "synthetic" and not self.fps else None
        try:
            frames = clips.count_frames(self._inputs.clips, self._video_options)
        except FlowdetError as error:
            raise OptionError("paths", str(error)) from None
        return frames * self.repeat if frames and not self.fps else None

    def frames(self) -> Iterator[Any]:
        if trouble := device_trouble(self._places.values()):
            raise FlowdetError(trouble)
        black = BlackPictures(self._formats, self._lead, self._aligner.calibrated_shapes(list(self._places)))
        with contextlib.closing(self._framesets()) as framesets:
            for frameset in thinned(framesets, self.fps, self._position) if self.fps else framesets:
                if frameset is None:
                    yield None
                    continue
                frame = self.next_frame()
                frame.name, frame.time, self._position = frameset.name, frameset.time, frameset.position
                if frame.index == 0 and self._inputs.kind != "synthetic":
                    self._start_watch(frame)
                outputs: dict[str, Any] | BadFrame
                try:
                    pictures = self._converted(frame, frameset.images)
                    black.fill_in(pictures)
                    outputs = self._outputs(frame, pictures)
                except BadFrame as failure:
                    outputs = failure
                yield outputs

    def _cameras(self) -> cameras.Cameras:
        return cameras.Cameras(self._places, self._video_options)

    def _framesets(self) -> Generator[FrameSet | None]:
        if self._inputs.kind == "cameras":
            yield from self._cameras().framesets()
        elif self._inputs.kind == "synthetic":
            from flowdet.media.synthetic.panning import pan

            thermal = {port: port in self._thermal for port in self._places}
            yield from paced(pan(thermal, self.count * self.repeat, self.seed, self._position[1]))
        else:
            framesets = clips.play(
                repeated(self._inputs.clips, self.repeat), self._video_options, self._position
            )
            yield from paced(framesets) if self.realtime or self.camera else framesets

    def snapshot(self) -> tuple[int, ...]:
        return self._position

    def restore(self, state: tuple[int, ...]) -> None:
        self._position = state

    def close(self) -> None:
        if "_aligner" in vars(self):
            self._aligner.close()
        if "_seeker" in vars(self):
            self._seeker.close()

    def _start_watch(self, frame: Frame) -> None:
        if self._has_both_kinds and (self.align or self._homography):
            self._aligner.start_watch(frame.source)

    def _outputs(self, frame: Frame, pictures: Mapping[str, DecodedImage]) -> dict[str, Any]:
        if long_side := self._long_side:
            pictures = {
                port: picture if port in self._followers else pixels.reduce(picture, long_side, frame.empty)
                for port, picture in pictures.items()
            }
        outputs: dict[str, Any] = {port: picture.pixels for port, picture in pictures.items()}
        lead = pictures[self._lead]
        if self.align or self._homography:
            is_reduced = not self.reduce_to and lead.pixels.shape[:2] != (lead.height, lead.width)
            for port in self._thermal:
                outputs[port] = self._aligner.align(port, outputs[port], lead.pixels, frame.empty, is_reduced)
        for port, output in self._size_outputs.items():
            original = lead if output == "size" else pictures[port]
            outputs[output] = {"width": original.width, "height": original.height}
        return outputs
