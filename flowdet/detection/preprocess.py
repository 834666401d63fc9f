import math
from dataclasses import replace
from functools import cached_property, partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from flowdet.detection import upgrade
from flowdet.detection.letterbox import Geometry, channels_of, fit, letterbox, stretch
from flowdet.detection.with_model import (
    COLOUR_ORDER,
    NO_CAMERA,
    ONE_PICTURE,
    WITHOUT_BLACK,
    FamilyName,
    Side,
    pinned_model,
    with_model_files,
)
from flowdet.errors import FlowdetError
from flowdet.media.image.fed import as_read, as_read_or_stacked
from flowdet.model.detector import open_detector
from flowdet.model.facts import DEFAULT_SIZE
from flowdet.node import LONG_SIDE, ORIGINAL_SIZE, Frame, InputPath, Node, Tensor, Traits, overrides_process

_PADDING = "the padding"


class _Resizing(NamedTuple):
    size: tuple[int, int]
    stride: int
    pad: str
    swap: bool  # red and blue
    channels: int | None  # None: as the picture has, but three for grey

    @property
    def centre(self) -> bool:
        return self.pad in ("centre", "center")

    def plan(self, height: int, width: int) -> Geometry:
        if self.pad == "stretch":
            return stretch(height, width, self.size)
        return fit(height, width, self.size, stride=self.stride, centre=self.centre)


class Preprocess(Node):
    """Resizes and pads a picture for the model, in the model's colour order.

    The long side is scaled to `size`, bilinearly, and the rest is padded with 114; or the picture is
    stretched, for a model that was trained so. A model of dynamic size is padded only to its stride, which
    saves a quarter of its work on a 4:3 picture. A list of pictures, such as tiles, gives one stack and a
    list of geometries. The optional input `original` is the size of a picture that the reader decoded
    smaller than it is, and is connected for you.

    pre:
      type: preprocess
      inputs: {image: read.rgb}
      options: {model: auto}
    """

    inputs = ("image", "original")
    optional = ("original",)
    outputs = ("image", "geometry")
    stateless = True

    model: InputPath | None = None
    """The detector to prepare for. Without one: RGB, centred in the whole of `size`."""

    family: FamilyName | None = None
    """A family's name, or package.module:Class for your own. Needed only where flowdet asks for it."""

    size: Side | tuple[Side, Side] | None = None
    """The long side, or height and width. By default the model's, or else 640."""

    pad: Literal["centre", "center", "corner", "stretch"] | None = None
    """`corner` pads bottom and right, and `stretch` fills `size`. By default as the model's makers do."""

    stride: Annotated[int, Field(ge=0, le=1024)] | None = None
    """Pad to a multiple of this; 0 pads to the whole of `size`. By default a dynamic model's stride."""

    @cached_property
    def traits(self) -> Traits:
        traits = Traits(
            from_feed={"image": as_read if self._resizing.channels in (1, 3) else as_read_or_stacked},
            pinned_options=pinned_model(self.model),
            fact_inputs={"original": ORIGINAL_SIZE},
            preload=("cv2",),
        )
        if self.model and not self.pad:
            family = open_detector(self.model, self.family).facts.family
            traits = replace(
                traits,
                identity={_PADDING: self._resizing.pad},
                resume_options=partial(upgrade.padding_options, key=_PADDING, family=family),
            )
        return with_model_files(traits, self.model)

    def output_facts(self, source: str) -> dict[str, Any]:
        return {"image": {COLOUR_ORDER: "RGB" if self._resizing.swap else "BGR"}} if self.model else {}

    def input_needs(self) -> dict[str, Any]:
        # Stretching needs pixels on the short side too, which no length of the long side ensures.
        side = math.inf if self._resizing.pad == "stretch" else max(self._resizing.size)
        needs: dict[Any, Any] = {LONG_SIDE: side}
        if self.model and len(open_detector(self.model, self.family).facts.inputs) == 1:
            needs[ONE_PICTURE] = True
        if self._leaves_out_black and self.need_at("geometry", WITHOUT_BLACK, unread=True):
            needs[WITHOUT_BLACK] = True
        return {"image": needs}

    @property
    def _leaves_out_black(self) -> bool:
        """A subclass may use the picture itself."""
        return not overrides_process(self, Preprocess) and bool(self.need_at("image", WITHOUT_BLACK))

    @cached_property
    def _black_sources(self) -> set[str]:
        """Those of whose picture only the geometry is wanted."""
        known = self.facts_at("image", NO_CAMERA) if self._leaves_out_black else {}
        return {source for source, is_black in known.items() if is_black}

    @cached_property
    def _resizing(self) -> _Resizing:
        if self.model is None:
            size = self.size or DEFAULT_SIZE
            size = (size, size) if isinstance(size, int) else size
            return _Resizing(size, self.stride or 0, self.pad or "centre", True, None)
        facts = open_detector(self.model, self.family).facts
        height, width = facts.input_size(self.size)
        stride = facts.stride if self.stride is None else self.stride + -self.stride % facts.stride
        pad = self.pad or facts.feed.pad
        if facts.fixed or pad == "stretch":
            stride = 0
        if not facts.fixed and not stride:
            height, width = height + -height % facts.stride, width + -width % facts.stride
        return _Resizing((height, width), stride, pad, not facts.feed.bgr, max(facts.channels))

    @property
    def accepts(self) -> dict[str, list[Tensor]]:
        wanted = self._resizing.channels
        if wanted in (4, 6):
            return {"image": [Tensor("uint8", (None, None, wanted))]}
        counts = (1, 3) if wanted else (1, 3, 4, 6)
        return {"image": [Tensor("uint8", (None, None)), *(Tensor("uint8", (None, None, n)) for n in counts)]}

    @property
    def gives(self) -> dict[str, Any]:
        shape = (*((None, None) if self._resizing.stride else self._resizing.size), self._resizing.channels)
        return {"image": [Tensor("uint8", shape), Tensor("uint8", (None, *shape))], "geometry": "geometry"}

    def preflight(self) -> None:
        _ = self._resizing

    def setup(self) -> None:
        self.preflight()

    def process(self, frame: Frame, image: Any, original: dict[str, int] | None = None) -> dict[str, Any]:
        if isinstance(image, list | tuple) or getattr(image, "ndim", 0) == 4:
            return self._stack(frame, image)
        channels, resizing = self._channels_for(image), self._resizing
        height, width = (original["height"], original["width"]) if original else image.shape[:2]
        geometry = resizing.plan(height, width)
        if frame.source in self._black_sources:
            return {"geometry": geometry}
        out = frame.empty((geometry["padded_height"], geometry["padded_width"], channels), np.uint8)
        return {"image": letterbox(image, geometry, out, swap=resizing.swap), "geometry": geometry}

    def _stack(self, frame: Frame, images: Any) -> dict[str, Any]:
        resizing = self._resizing
        if resizing.channels in (1, 3):  # `tile` cannot know whether a fed array's fourth channel is alpha
            images = [image[..., :3] if np.shape(image)[2:] == (4,) else image for image in images]
        channels = max(map(self._channels_for, images), default=resizing.channels or 3)
        alone = [resizing.plan(*image.shape[:2]) for image in images]
        height = max((geometry["padded_height"] for geometry in alone), default=resizing.size[0])
        width = max((geometry["padded_width"] for geometry in alone), default=resizing.size[1])
        out = frame.empty((len(images), height, width, channels), np.uint8)
        for image, geometry, place in zip(images, alone, out, strict=True):
            _repad(geometry, height, width, centre=resizing.centre)
            letterbox(image, geometry, place, swap=resizing.swap)
        return {"image": out, "geometry": alone}

    def _channels_for(self, image: NDArray[Any]) -> int:
        if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.ndim not in (2, 3):
            found = (
                Tensor(image.dtype, image.shape) if isinstance(image, np.ndarray) else type(image).__name__
            )
            raise FlowdetError(f"the image must be uint8 [H,W] or [H,W,C], not {found}. Convert it first.")
        has, wanted = channels_of(image), self._resizing.channels
        wanted = wanted or (3 if has == 1 else has)
        if not image.size or (has != wanted and not {has, wanted} <= {1, 3}):
            raise FlowdetError(
                f"the model takes {wanted} channels, but the image is {list(image.shape)}. "
                "The graph early-fusion stacks RGB and thermal for a model of 4 or 6."
            )
        return wanted


def _repad(geometry: Geometry, height: int, width: int, *, centre: bool) -> None:
    geometry["padded_height"], geometry["padded_width"] = height, width
    geometry["top"] = (height - geometry["resized_height"]) // 2 if centre else 0
    geometry["left"] = (width - geometry["resized_width"]) // 2 if centre else 0
