"""What the nodes around a detector share: its options, and its facts read once and only when needed."""

import dataclasses
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from flowdet.errors import OptionError
from flowdet.model.detector import Detector, open_detector
from flowdet.model.facts import Facts
from flowdet.model.families import Family
from flowdet.model.families.registry import BUILT_IN, family_class
from flowdet.model.files import AUTO, AUTO_NETWORK, fastest_form, find
from flowdet.node import InputPath, Node, Traits

_NETWORK = "the network of auto"


def _flat(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value
    return [
        number for item in value for number in (_flat(item) if isinstance(item, list | tuple) else [item])
    ]


def _known_family(name: str) -> str:
    family_class(name)
    return name


FamilyName = Annotated[str, AfterValidator(_known_family), Field(examples=list(BUILT_IN))]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Side = Annotated[int, Field(ge=1, le=16384)]
Anchors = Annotated[
    list[Annotated[float, Field(gt=0, allow_inf_nan=False)]],
    BeforeValidator(_flat, json_schema_input_type=list[Any]),
]


def pinned_model(model: str | None) -> dict[str, str]:
    """What `auto` means here. If each machine of a cluster chose for itself, their boxes could differ."""
    return {"model": find(AUTO).name} if model == AUTO else {}


def with_auto_model(traits: Traits, model: str, *, on_cpu: bool = True) -> Traits:
    """The traits of a node whose results depend on which weights `auto` stands for."""
    if model != AUTO:
        return traits

    def earlier_network(identity: Mapping[str, str]) -> dict[str, str]:
        # Runs that state no network began when `auto` was dod-n.
        return {} if _NETWORK in identity else {"model": fastest_form("dod-n", on_cpu=on_cpu)}

    return dataclasses.replace(
        traits,
        identity={**traits.identity, _NETWORK: AUTO_NETWORK},
        resume_options=earlier_network,
        pinned_options={**traits.pinned_options, **(pinned_model(model) if on_cpu else {})},
    )


class FromModel(str):
    """The kind "heads" or "records", with the model whose numbers they are."""

    facts: Facts

    @classmethod
    def of(cls, kind: str, facts: Facts) -> "FromModel":
        tagged = cls(kind)
        tagged.facts = facts
        return tagged


class WithModel(Node):
    stateless = True

    model: InputPath
    """An ONNX detector, a bundled one such as `dod-t` or `dod-n-int8`, or `auto` for the faster dod-t."""

    family: FamilyName | None = None
    """A family's name, or package.module:Class for your own. Needed only where flowdet asks for it."""

    @cached_property
    def detector(self) -> Detector:
        return open_detector(self.model, self.family)


class WithHeads(WithModel):
    anchors: Anchors | None = None
    """For raw heads that state none: width, height in pixels for each anchor, finest head first."""

    @cached_property
    def reading(self) -> Family:
        return self.detector.facts.with_anchors(self.anchors)

    def preflight(self) -> None:
        _ = self.reading

    def setup(self) -> None:
        self.preflight()

    def _origin_of(self, carried: Iterable[Any]) -> Facts | None:
        """The model that its input is known to come from. Refuses one that this node would misread."""
        origins = (one.facts for one in carried if isinstance(one, FromModel))
        origin = min(origins, key=lambda facts: len(self._differences_from(facts)), default=None)
        if origin and (differences := self._differences_from(origin)):
            raise OptionError(
                "model",
                f"it is {self.detector.facts.name}, but the input comes from {origin.name}, which differs in "
                f"{', '.join(differences)}. Give npu, detpost and nms one model, as model=FILE does.",
            )
        return origin

    def _differences_from(self, origin: Facts) -> list[str]:
        """Another file will do where it is read the same way, such as a quantised copy for float heads."""
        own, other = self.detector.facts.reading, origin.reading
        if type(own) is not type(other):
            return ["family"]
        ignored = {"heads", "corner"}  # the tensors' names, and the padding
        ignored |= set() if other.scales else {"scales"}
        ignored |= {"anchors", "anchors_per_cell"} if self.anchors else set()
        fields = (field.name for field in dataclasses.fields(own) if field.name not in ignored)
        return [name for name in fields if getattr(own, name) != getattr(other, name)]
