import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from flowdet.errors import FlowdetError, OptionError, did_you_mean
from flowdet.media import pixels
from flowdet.media.images import Picture, read_picture
from flowdet.media.modality import is_thermal
from flowdet.media.pairing import Pairs, find_pairs
from flowdet.node import Frame, InputPath, Source, Tensor, note

SYNTHETIC = "synthetic"

_Count = Annotated[int, Field(ge=1)]
_Percent = Annotated[float, Field(ge=0, le=100)]
_Finite = Annotated[float, Field(allow_inf_nan=False)]
_Row = tuple[_Finite, _Finite, _Finite]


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
    repeat: _Count = 1
    """Reads the files this many times over, for benchmarks."""
    count: _Count = 24
    """How many scenes "synthetic" generates."""
    seed: Annotated[int, Field(ge=0)] = 0
    """Chooses the generated scenes."""
    channels: dict[str, Annotated[int, Field(ge=1, le=3)]] = {}  # noqa: RUF012
    """1 or 3 for a port, where its name suggests the other."""
    percentiles: tuple[_Percent, _Percent] = pixels.PERCENTILES
    """The percentiles of each 16-bit or float picture that become 0 and 255."""
    levels: tuple[_Finite, _Finite] | None = None
    """Fixed thermal values that become 0 and 255, in place of the percentiles."""
    keep_depth: bool = False
    """Gives 16-bit pictures as uint16 and deeper ones as float32, unmapped."""
    align: bool = True
    """Resizes thermal pictures to the colour frame."""
    homography: tuple[_Row, _Row, _Row] | None = None
    """A 3x3 matrix from thermal pixels to colour pixels, used in place of resizing."""
    max_pixels: _Count = pixels.MAX_PIXELS
    """A larger picture fails before it is decoded."""
    reduce_to: _Count | None = None
    """Decodes a JPEG at 1/2, 1/4 or 1/8 where its long side stays this long. Adds the output `size`."""

    @property
    def outputs(self) -> tuple[str, ...]:
        return (*self.paths, *["size"] * bool(self.reduce_to))

    @property
    def gives(self) -> dict[str, Tensor]:
        dtype = None if self.keep_depth else "uint8"
        return {
            port: Tensor(dtype, (None, None, 3)[: 2 + (form.channels == 3)])
            for port, form in self._forms.items()
        }

    @cached_property
    def _thermal(self) -> list[str]:
        return [port for port in self.paths if is_thermal(port)]

    @cached_property
    def _forms(self) -> dict[str, pixels.Form]:
        reduce_to = None if self.homography else self.reduce_to  # the matrix is in the files' own pixels
        form = pixels.Form(3, self.percentiles, self.levels, self.keep_depth, self.max_pixels, reduce_to)
        return {
            port: dataclasses.replace(
                form,
                channels=self.channels.get(port, 1 if port in self._thermal else 3),
                levels=self.levels if port in self._thermal or not self._thermal else None,
            )
            for port in self.paths
        }

    @cached_property
    def _synthetic(self) -> bool:
        real = [port for port, path in self.paths.items() if path != SYNTHETIC]
        if real and len(real) < len(self.paths):
            missing = next(port for port in self.paths if port not in real)
            raise OptionError("paths", f'"{real[0]}" is given but "{missing}" is not. Add {missing}=PATH.')
        return not real

    @cached_property
    def _pairs(self) -> Pairs:
        try:
            return find_pairs(self.paths, self.split)
        except FlowdetError as error:
            raise OptionError("paths", str(error)) from None

    def preflight(self) -> None:
        for port, channels in self.channels.items():
            if port not in self.paths:
                raise OptionError("channels", f'there is no port "{port}". {did_you_mean(port, self.paths)}')
            if channels == 2:
                raise OptionError("channels", "a port has 1 or 3.")
        if self.percentiles[0] >= self.percentiles[1]:
            raise OptionError("percentiles", "the first should be below the second.")
        if self.levels and self.levels[0] == self.levels[1]:
            raise OptionError("levels", "the two should differ.")
        if self.homography and np.linalg.matrix_rank(self.homography) < 3:
            raise OptionError("homography", "this matrix has no inverse.")
        if self.homography and len(self._thermal) in (0, len(self.paths)):
            raise OptionError("homography", "it needs a colour port and a thermal one, such as rgb and ir.")

    def items(self) -> Sequence[Any] | None:
        if self._synthetic:
            note("These scenes are synthetic: generated drawings, not camera images.")
            scenes = [(f"synthetic_{index:05d}{'DN'[index % 2]}", index) for index in range(self.count)]
            return _Repeated(scenes, self.repeat)
        self._pairs.tell()
        return _Repeated(self._pairs, self.repeat)

    def load(self, frame: Frame, item: int | Mapping[str, Any]) -> dict[str, Any]:
        if isinstance(item, int):
            from flowdet.media.scenes import scene

            made = scene(item, self.seed)
            images = {port: made.ir if port in self._thermal else made.rgb for port in self.paths}
            return self._outputs(
                frame, {p: Picture.of(pixels.conform(i, self._forms[p])) for p, i in images.items()}
            )
        return self._outputs(
            frame, {port: read_picture(item[port], self._forms[port], frame.empty) for port in self.paths}
        )

    def _outputs(self, frame: Frame, pictures: Mapping[str, Picture]) -> dict[str, Any]:
        outputs: dict[str, Any] = {port: picture.pixels for port, picture in pictures.items()}
        lead = pictures[next((port for port in pictures if port not in self._thermal), next(iter(pictures)))]
        if self.align or self.homography:
            height, width = lead.pixels.shape[:2]
            for port in self._thermal:
                outputs[port] = pixels.align(outputs[port], (width, height), self.homography, frame.empty)
        if self.reduce_to:
            outputs["size"] = {"width": lead.width, "height": lead.height}
        return outputs


class _Repeated(Sequence[Any]):
    """A listing several times over, at no cost in memory."""

    def __init__(self, once: Sequence[Any], times: int) -> None:
        self._once, self._length = once, len(once) * times

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        position = range(self._length)[index]
        if isinstance(position, range):
            return [self[one] for one in position]
        return self._once[position % len(self._once)]
