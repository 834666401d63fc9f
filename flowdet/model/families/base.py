"""What a family of detectors has to say. Workers import this, so it needs neither protobuf nor a runtime."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from numpy.typing import NDArray
from typing_extensions import Self

from flowdet.model.families.candidates import Candidates
from flowdet.node import note

Arrays = Sequence[NDArray[Any]]
Size = tuple[int, int]  # height, width
PixelValues = Literal["0 to 1", "0 to 255", "centred"]

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True, kw_only=True)
class InputFormat:
    """How the model's makers prepare a picture. The defaults are YOLO's."""

    bgr: bool = False
    white: float = 1
    """What a pixel of 255 becomes, before `mean` and `std`."""
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    pad: Literal["centre", "corner", "stretch", "none"] = "centre"
    """`none` keeps the picture's shape where the model takes any size, and else stretches it."""
    size: Size | None = None
    """For a model that takes any size and states none."""

    def __str__(self) -> str:
        values = f"0 to {self.white:g}" + (" less a mean, over a deviation" if self.mean or self.std else "")
        pads = {"centre": "centred", "corner": "padded bottom and right", "stretch": "stretched"}
        return f"{'BGR' if self.bgr else 'RGB'}, {values}, {pads.get(self.pad, 'not padded')}"


@dataclass(frozen=True, kw_only=True)
class FirstLayer:
    """What a network's first layer shows of how it wants its pictures."""

    values: PixelValues | None = None
    """What the model's input was probably trained on, or None if that does not show."""
    patches: bool = False
    """It cuts the input, as it is, into a vision transformer's patches."""
    after_scaling: bool = False
    """The model does some arithmetic on its input first."""


@dataclass(frozen=True, kw_only=True)
class TrialRun:
    """What a model gave for a test picture that holds no objects, and what its file states."""

    size: Size
    outputs: Mapping[str, NDArray[Any]]
    """By name and in the file's order, without their batch axis."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    classes: int | None = None
    """How many class names the metadata has."""
    named: bool = False
    """The user or the file named this family, so it need not stand back for a likelier one."""
    cameras: int = 1
    producer: str = ""
    has_nms: bool = False
    operators: frozenset[str] = frozenset()
    """The types of the model's operators."""
    first_layer: Callable[[], FirstLayer] = FirstLayer
    before_decoding: Callable[[Sequence[str]], "TrialRun | None"] = lambda outputs: None
    """The same trial, read at the last convolutions before these outputs."""


class OtherModel(Exception):
    """Raised by `select` and `decode` for tensors that another model gave."""


@dataclass(frozen=True, kw_only=True)
class Family:
    """A class is a family of detectors. An instance is a decoder: one way to read one model's outputs.

    A subclass that learns more of a model is a frozen dataclass too. Its fields are cached as JSON.
    """

    description: ClassVar[str] = "a family of your own"
    needs_nms: ClassVar[bool] = True
    integer_heads: ClassVar[bool] = False
    """Its heads are logits that `select` can take as integers, as the board's DetPost does."""

    heads: tuple[str, ...]
    """The outputs to read, in the order that `select` wants them."""
    classes: int = 0
    """0 if the outputs do not show how many there are."""
    strides: tuple[int, ...] = ()
    """A picture's sides are made a multiple of the largest."""
    scales: tuple[float, ...] = ()
    """For each head that comes as integers: logit = integer x scale."""
    mask_heads: int = 0
    """How many of the last heads serve only for masks. `select` passes them on as they are."""

    @property
    def feed(self) -> InputFormat:
        return InputFormat()

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterable[Self]:
        """Each decoder that the outputs' shapes allow. One that decodes to nonsense is then dropped."""
        raise NotImplementedError(f"{cls.__name__} defines no recognise()")

    def select(self, heads: Arrays, conf: float) -> list[NDArray[Any]]:
        """In `detpost`: one picture's records, without the cells that cannot score above `conf`."""
        return list(heads)

    def decode(self, records: Arrays, size: Size) -> Candidates:
        """In `nms`: the records as boxes, in the pixels of an input of that size."""
        raise NotImplementedError(f"{type(self).__name__} defines no decode()")

    # The rest matters to few families.

    def parted(self, heads: Arrays) -> tuple[Arrays, Arrays]:
        """The heads for boxes, and those for masks."""
        count = len(self.heads) - self.mask_heads if self.mask_heads else len(heads)
        return heads[:count], heads[count:]

    def without_tail(self, trial: TrialRun) -> "Family":
        """A decoder of inner tensors that gives the same boxes for less work."""
        return self

    def with_anchors(self, anchors: Sequence[float] | None, model: str) -> Self:
        """Completed by the user's `anchors`, or by the lack of them."""
        if anchors:
            note(f"{model} decodes its own boxes, so the anchors given are not used.")
        return self

    def lookalikes(self, trial: TrialRun) -> tuple[str, ...]:
        """The families that differ only in their feed, if the file leaves a doubt among them."""
        return ()

    def placed_names(self, names: Sequence[str], model: str) -> Sequence[str]:
        """A name for each class number, for a model that leaves some numbers unused."""
        return names

    def metadata(self) -> dict[str, Any]:
        """What a prepared or quantised copy must state, to be read the same way."""
        return {}

    def details(self) -> dict[str, str]:
        """More lines for `flowdet model inspect`."""
        return {}
