"""What a model file says about itself, and how the user's options fill the gaps.

Nodes read these from the cache, so this module needs neither protobuf nor a runtime.
"""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from flowdet.errors import OptionError
from flowdet.model.families import Family, InputFormat
from flowdet.model.families.coco_ids import COCO_CLASSES, COCO_IDS, by_coco_id
from flowdet.model.families.registry import family_class
from flowdet.node import note

DEFAULT_SIZE = 640


@dataclass(frozen=True, kw_only=True)
class PictureInputs:
    """The form in which a model file takes its pictures."""

    name: str  # the model's, for messages
    inputs: tuple[str, ...]
    channels: tuple[int, ...]
    packed: bool  # already takes imgmake's tensors
    channels_last: bool
    uint8: bool  # takes the pixels as they are, and scales them itself
    batch: int | None  # None: any
    fixed: bool  # takes one height and width only
    size: tuple[int, int] | None

    def size_of(self, tensor: NDArray[Any]) -> tuple[int, int]:
        """The height and width of one of its inputs."""
        height, width = tensor.shape[1:3] if self.channels_last else tensor.shape[2:4]
        return height, width


@dataclass(frozen=True, kw_only=True)
class Facts(PictureInputs):
    precision: str  # float32, float16, int8, int16 or mixed
    stride: int
    names: tuple[str, ...] | None

    family: str
    decoder: Family  # of the tensors that flowdet runs it for
    exported_as: str
    exported: Family  # of the file's own outputs, which differ where a Detect tail is cut off

    unbatched: bool  # its outputs have no axis for the pictures
    one_by_one: bool  # so it is run a picture at a time; also where their length depends on what it finds
    nms_inside: Mapping[str, float] | None  # with the thresholds that could be read
    lookalikes: tuple[str, ...] = ()  # other families that it could be of, which differ only in their feed

    @property
    def feed(self) -> InputFormat:
        feed = self.decoder.feed
        if self.uint8:
            feed = dataclasses.replace(feed, white=255, mean=(), std=())
        return dataclasses.replace(feed, pad="stretch") if feed.pad == "none" and self.fixed else feed

    @property
    def has_tail(self) -> bool:
        return self.family != self.exported_as

    @property
    def graph(self) -> str:
        """The graph that ships for this kind of model."""
        return "dod" if len(self.inputs) == 2 else "early-fusion" if self.channels[0] > 3 else "single"

    def first_picture(self, outputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        return [output if self.unbatched else output[0] for output in outputs]

    def input_size(self, size: int | tuple[int, int] | None = None) -> tuple[int, int]:
        """Height and width: the user's where the model allows it, or else the model's own."""
        wanted = (size, size) if isinstance(size, int) else size
        if self.fixed and self.size:
            if wanted not in (None, self.size) and size != max(self.size):
                raise OptionError(
                    "size",
                    f"{self.name} takes only {self.size[1]}x{self.size[0]}. Leave it out, or export the "
                    "model at that size. `flowdet model prepare --keep-input` frees the size of some models.",
                )
            return self.size
        if known := wanted or self.size or self.feed.size:
            return known
        note(f"{self.name} states no input size, so {DEFAULT_SIZE} is assumed. Set size= to change it.")
        return DEFAULT_SIZE, DEFAULT_SIZE

    def with_anchors(self, anchors: Sequence[float] | None = None) -> Family:
        """The decoder, with the given anchors in place of those that the model states."""
        return self.decoder.with_anchors(anchors, self.name)

    def labels(self, classes: int, names: Sequence[str] | None = None) -> list[str]:
        """A name for each class. With 0 classes, the model does not show how many it has."""
        chosen, classes = names or self.names, classes or len(self.names or ())
        if not chosen:
            note(f"{self.name} states no class names, so labels are numbers. Set names=a,b,c or names=coco.")
            return [str(number) for number in range(classes)]
        if (classes, len(chosen)) == (COCO_IDS, COCO_CLASSES):
            return by_coco_id(chosen)
        placed = self.decoder.placed_names(chosen, self.name)
        if classes not in (0, len(chosen), len(placed)):
            whose = (
                "were given" if names else "are in its metadata. If it is a plain detector, give the names"
            )
            raise OptionError("names", f"{self.name} has {classes} classes, but {len(chosen)} names {whose}.")
        return list(placed)

    def to_bytes(self) -> bytes:
        """A family's fields may hold numpy's numbers."""
        return json.dumps(dataclasses.asdict(self), default=lambda value: value.tolist()).encode()

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> "Facts":
        fields = _frozen(json.loads(data)) | {"name": name}
        for family, decoder in (("family", "decoder"), ("exported_as", "exported")):
            fields[decoder] = family_class(fields[family])(**fields[decoder])
        return cls(**fields)


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _frozen(inner) for key, inner in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
