import contextlib
import dataclasses
from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from flowdet.errors import BadFrame, FlowdetError, OptionError, did_you_mean
from flowdet.lazy_list import LazyList, repeated
from flowdet.media.image import pixels, stacks
from flowdet.media.image.pixels import DecodedImage
from flowdet.media.image.reader import read_picture
from flowdet.media.inputs.modality import is_thermal
from flowdet.media.inputs.paths import ResolvedInputs, device_trouble
from flowdet.media.video import cameras, clips
from flowdet.media.video.convert import FrameConverter
from flowdet.media.video.frames import FrameSet, paced
from flowdet.media.video.reader import VideoOptions
from flowdet.node import Frame, InputPath, Source, Tensor, Traits, note, tally

_Count = Annotated[int, Field(ge=1)]
_Percent = Annotated[float, Field(ge=0, le=100)]
_Finite = Annotated[float, Field(allow_inf_nan=False)]
_Seconds = Annotated[float, Field(gt=0, le=1e9)]
_Row = tuple[_Finite, _Finite, _Finite]
_Text = Annotated[str, Field(coerce_numbers_to_str=True)]

_MODULES_FOR = {"clips": ("av",), "cameras": ("av",), "synthetic": ("flowdet.media.synthetic.panning",)}


def _explain_matrix(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except ValidationError:  # which has a complaint for each row and number
        raise ValueError(
            "should be three rows of three numbers, such as [[1, 0, 0], [0, 1, 0], [0, 0, 1]]"
        ) from None


_Matrix = Annotated[tuple[_Row, _Row, _Row], WrapValidator(_explain_matrix)]


class Reader(Source):
    """Reads images, video or cameras, with an output for each key of `paths`.

    Files are paired by name, and their decoding is spread over the replicas. Colour is uint8 BGR
    [H,W,3]. A port named like `ir` or `thermal` is uint8 [H,W], brought to the colour frame's size.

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
    percentiles: tuple[_Percent, _Percent] = pixels.PERCENTILES
    """The percentiles of each 16-bit or float picture that become 0 and 255."""
    levels: tuple[_Finite, _Finite] | None = None
    """Fixed thermal values that become 0 and 255, in place of the percentiles."""
    keep_depth: bool = False
    """Gives 16-bit pictures as uint16 and deeper ones as float32, unmapped."""
    align: bool = True
    """Resizes thermal pictures to the colour frame."""
    homography: _Matrix | None = None
    """A 3x3 matrix from thermal pixels to colour pixels, used in place of resizing."""
    max_pixels: _Count = pixels.MAX_PIXELS
    """A larger picture fails before it is decoded."""
    reduce_to: _Count | None = None
    """Decodes a JPEG at 1/2, 1/4 or 1/8 where its long side stays this long. Adds the output `size`."""
    pair: Literal["auto", "frame", "time"] = "auto"
    """How video files pair up. "auto" goes by frame number while they have one rate and no gap."""
    tolerance_ms: Annotated[float, Field(ge=0, le=10_000)] = 50
    """The most that the frames of a pair may be apart in time."""
    offset_ms: Annotated[float, Field(ge=-3.6e6, le=3.6e6)] = 0
    """Added to the thermal (or second) port's times. Negative for a camera whose frames arrive later."""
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

    _position = (0, 0)

    @cached_property
    def traits(self) -> Traits:
        down = device_trouble(self.paths.values())
        preload = _MODULES_FOR.get(self._inputs.kind, ())
        return Traits(
            role="reader", split=self.split, position_moves="before_yield", down=down, preload=preload
        )

    @property
    def outputs(self) -> tuple[str, ...]:
        return (*self.paths, *["size"] * bool(self.reduce_to))

    @property
    def gives(self) -> dict[str, Tensor]:
        dtype = None if self.keep_depth else "uint8"
        return {
            port: Tensor(dtype, (None, None, 3)[: 2 + (wanted.channels == 3)])
            for port, wanted in self._formats.items()
        }

    @cached_property
    def _thermal(self) -> list[str]:
        return [port for port in self.paths if is_thermal(port)]

    @cached_property
    def _formats(self) -> dict[str, pixels.PortFormat]:
        reduce_to = None if self.homography else self.reduce_to  # the matrix is in the files' own pixels
        wanted = pixels.PortFormat(
            3, self.percentiles, self.levels, self.keep_depth, self.max_pixels, reduce_to
        )
        return {
            port: dataclasses.replace(
                wanted,
                channels=self.channels.get(port, 1 if port in self._thermal else 3),
                levels=self.levels if port in self._thermal or not self._thermal else None,
            )
            for port in self.paths
        }

    @cached_property
    def _lead(self) -> str:
        return next((port for port in self.paths if port not in self._thermal), next(iter(self.paths)))

    @cached_property
    def _inputs(self) -> ResolvedInputs:
        try:
            return ResolvedInputs(self.paths, self.split, self.camera, self.pair_map)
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
            tolerance_s=self.tolerance_ms / 1000,
            offset_s=self.offset_ms / 1000,
            **{name: getattr(self, name) for name in same},
        )

    def preflight(self) -> None:
        libav_ports = [name for name, value in self.libav.items() if isinstance(value, dict)]
        for option, ports in (("channels", list(self.channels)), ("libav", libav_ports)):
            for port in ports:
                if port not in self.paths:
                    raise OptionError(option, f'there is no port "{port}". {did_you_mean(port, self.paths)}')
        if 2 in self.channels.values():
            raise OptionError("channels", "a port has 1 or 3.")
        if self.percentiles[0] >= self.percentiles[1]:
            raise OptionError("percentiles", "the first should be below the second.")
        if self.levels and self.levels[0] == self.levels[1]:
            raise OptionError("levels", "the two should differ.")
        if self.homography and np.linalg.matrix_rank(self.homography) < 3:
            raise OptionError("homography", "this matrix has no inverse.")
        if self.homography and len(self._thermal) in (0, len(self.paths)):
            raise OptionError("homography", "it needs a colour port and a thermal one, such as rgb and ir.")
        if self.pair == "frame" and self.offset_ms:
            raise OptionError("offset_ms", 'it has no effect while "pair" is "frame".')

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
            images = {port: made.ir if port in self._thermal else made.rgb for port in self.paths}
            return self._outputs(
                frame, {p: DecodedImage.of(pixels.conform(i, self._formats[p])) for p, i in images.items()}
            )
        pages = item.get(stacks.PAGES, {})
        pictures = {
            port: read_picture(item[port], wanted, frame.empty, pages.get(port))
            for port, wanted in self._formats.items()
        }
        return self._outputs(frame, pictures)

    def length(self) -> int | None:
        if self._inputs.kind != "clips":
            return self.count * self.repeat if self._inputs.kind == "synthetic" else None
        try:
            frames = clips.count_frames(self._inputs.clips, self._video_options)
        except FlowdetError as error:
            raise OptionError("paths", str(error)) from None
        return frames and frames * self.repeat

    def frames(self) -> Iterator[Any]:
        if trouble := device_trouble(self.paths.values()):
            raise FlowdetError(trouble)
        convert = {port: FrameConverter(wanted) for port, wanted in self._formats.items()}
        size = None  # the lead's, which holds while it is silent, so that boxes keep their meaning
        with contextlib.closing(self._framesets()) as framesets:
            for frameset in framesets:
                if frameset is None:
                    yield None
                    continue
                frame = self.next_frame()
                frame.name, frame.time, self._position = frameset.name, frameset.time, frameset.position
                if failures := [image for image in frameset.images.values() if isinstance(image, str)]:
                    yield BadFrame(" ".join(failures))
                    continue
                images = {port: convert[port](image) for port, image in frameset.images.items()}
                size = images[self._lead].shape[:2] if self._lead in images else size
                present = next(iter(images.values()))
                for port in self.paths.keys() - images.keys():
                    tally(f"blank {port}")
                    images[port] = np.zeros(
                        self._formats[port].shape(*size or present.shape[:2]), present.dtype
                    )
                yield self._outputs(frame, {port: DecodedImage.of(image) for port, image in images.items()})

    def _framesets(self) -> Generator[FrameSet | None]:
        if self._inputs.kind == "cameras":
            yield from cameras.Cameras(self.paths, self._video_options).framesets()
        elif self._inputs.kind == "synthetic":
            from flowdet.media.synthetic.panning import pan

            thermal = {port: port in self._thermal for port in self.paths}
            yield from paced(pan(thermal, self.count * self.repeat, self.seed, self._position[1]))
        else:
            framesets = clips.play(
                repeated(self._inputs.clips, self.repeat), self._video_options, self._position
            )
            yield from paced(framesets) if self.realtime or self.camera else framesets

    def snapshot(self) -> tuple[int, int]:
        return self._position

    def restore(self, state: tuple[int, int]) -> None:
        self._position = state

    def _outputs(self, frame: Frame, pictures: Mapping[str, DecodedImage]) -> dict[str, Any]:
        outputs: dict[str, Any] = {port: picture.pixels for port, picture in pictures.items()}
        lead = pictures[self._lead]
        if self.align or self.homography:
            height, width = lead.pixels.shape[:2]
            for port in self._thermal:
                outputs[port] = pixels.align(outputs[port], (width, height), self.homography, frame.empty)
        if self.reduce_to:
            outputs["size"] = {"width": lead.width, "height": lead.height}
        return outputs
