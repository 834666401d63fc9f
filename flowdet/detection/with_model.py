"""What the nodes around a detector share: their options, and the way they tell each other the model."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar, Literal, cast

from pydantic import AfterValidator, BeforeValidator, Field

from flowdet.detection import upgrade
from flowdet.errors import FlowdetError, OptionError
from flowdet.model import hub
from flowdet.model.backends import PACKED
from flowdet.model.detector import open_detector
from flowdet.model.facts import Facts
from flowdet.model.families import Family
from flowdet.model.families.registry import BUILT_IN, family_class
from flowdet.model.files import AUTO, AUTO_NETWORK, find, weight_files
from flowdet.node import Fact, InputPath, Need, Node, Traits

_NETWORK = "the network of auto"
_SINGLE_NETWORK = "the network of one camera"

MODEL: Fact[dict[str, Any]] = Fact("model")
"""The detector whose heads or records a port carries, with any anchors that a node has added."""

ROUNDED_BY: Fact[Literal["device", "compiler"]] = Fact("rounded by")
"""Heads may differ from onnxruntime's on the CPU: by the device's arithmetic, or because its compiler has
quantised the model too."""

ARE_LOGITS: Fact[bool] = Fact("are logits")
"""Whether a model's output is logits or else probabilities, where its last operator shows that."""

COLOUR_ORDER: Fact[str] = Fact("colour order")
"""The order, "RGB" or "BGR", in which a picture was prepared for a model."""

NMS_CONF: Need[float] = Need("nms conf", combine=min)
"""Like MIN_SCORE, but None if any reader is not an nms, and so may want the records that nms would drop."""

OWN_CONF: Fact[float] = Fact("own conf", of_source=True)
"""The option `conf` of the camera whose frames these are."""

ONE_PICTURE: Need[bool] = Need("one picture", combine=all)
"""The picture is for a model that takes no other, so a black one would leave the model blind."""

LAYOUT: Need[str] = Need("layout", lambda each: each[0] if len(set(each)) == 1 else PACKED, lossy=True)
"""The layout in which a backend takes its pictures. Readers that differ get them packed, and convert them."""

NO_CAMERA: Fact[bool] = Fact("no camera")
"""The source has no such camera, so any picture here only stands in for it."""

WITHOUT_BLACK: Need[bool] = Need("without black", combine=all, lossy=True)
"""The black picture that stands in for a camera may be left out, as a later node makes its own."""

EITHER_PICTURE: Fact[bool] = Fact("either picture", of_source=True)
"""A model of one picture may take either `rgb` or `ir`, as each is the other where a camera has only one."""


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


def with_auto_model(traits: Traits, model: str, int8: bool | None = None) -> Traits:
    """The traits of a node whose results depend on which weights `auto`, or a graph's default, stands for.

    `int8` says whether its device is faster in int8. With None, the device is the CPU.
    """
    if model == upgrade.SINGLE_MODEL:
        return dataclasses.replace(
            traits,
            identity={**traits.identity, _SINGLE_NETWORK: AUTO_NETWORK},
            resume_options=partial(upgrade.single_model_options, key=_SINGLE_NETWORK),
        )
    if model != AUTO:
        return traits
    return dataclasses.replace(
        traits,
        identity={**traits.identity, _NETWORK: AUTO_NETWORK},
        resume_options=partial(upgrade.auto_model_options, key=_NETWORK, int8=int8),
        pinned_options={**traits.pinned_options, **(pinned_model(model) if int8 is None else {})},
    )


def with_model_files(traits: Traits, models: str | list[str] | None, option: str = "model") -> Traits:
    """The traits of a node whose `option` names a model, or a list of them.

    A model from the hub keeps its commit for the whole of a run. A cluster is sent its files, so that the
    other machines need neither the hub nor a token.
    """
    names = models if isinstance(models, list) else [models] if models else []
    traits = dataclasses.replace(traits, extra_files={**traits.extra_files, **weight_files(*names)})
    on_hub = {name: hub.resolve(name) for name in names if hub.is_on_hub(name)}
    if not on_hub:
        return traits
    keys = {name: f"the commit of {file.at(None)}" for name, file in on_hub.items()}
    paths = {name: find(name).path for name in on_hub}

    def options_with(replacements: Mapping[str, object]) -> dict[str, Any]:
        values = [str(replacements.get(name, name)) for name in names]
        return {option: values if isinstance(models, list) else values[0]}

    def resume_options(identity: Mapping[str, str]) -> dict[str, Any]:
        earlier = {name: file.at(identity.get(keys[name], file.commit)) for name, file in on_hub.items()}
        others = traits.resume_options(identity) if traits.resume_options else {}
        return {**others, **options_with(earlier)}

    return dataclasses.replace(
        traits,
        identity={**traits.identity, **{keys[name]: str(file.commit) for name, file in on_hub.items()}},
        resume_options=resume_options,
        pinned_options={**traits.pinned_options, **options_with(paths)},
        extra_files={**traits.extra_files, **{path: path for path in paths.values()}},
    )


def model_fact(facts: Facts) -> dict[str, Any]:
    """The value of MODEL. It holds all that decoding takes, so the nodes after npu need no model file."""
    return {"name": facts.name, "facts": facts.to_bytes()}


class WithHeads(Node):
    """A node that reads a detector's output. It learns which detector from the input."""

    stateless = True

    model: InputPath | None = None
    """The detector. Needed only where no node before this one states it, as `npu` does."""

    family: FamilyName | None = None
    """With `model`: a family's name, or package.module:Class. Needed only where flowdet asks for it."""

    anchors: Anchors | None = None
    """For raw heads that state none: width, height in pixels for each anchor, finest head first."""

    _model_input: ClassVar[str]

    @cached_property
    def model_facts(self) -> Facts:
        if self.model:
            return open_detector(self.model, self.family).facts
        stated = self._stated_models()
        if not stated or None in stated:
            raise OptionError(
                "model",
                f"no node before this one says which model the {self._model_input} come from. Give the model "
                "here, or read them from an npu node.",
            )
        return cast(Facts, stated[0])

    @cached_property
    def decoder(self) -> Family:
        return self.model_facts.with_anchors(self.anchors or self._stated_anchors())

    def _stated(self) -> list[dict[str, Any] | None]:
        """The different values of MODEL that the sources bring to the input."""
        values = list(self.facts_at(self._model_input, MODEL).values())
        return [value for place, value in enumerate(values) if value not in values[:place]]

    def _stated_models(self) -> list[Facts | None]:
        return [Facts.from_bytes(one["facts"], one["name"]) if one else None for one in self._stated()]

    def _stated_anchors(self) -> list[float] | None:
        stated = None if self.model else next(iter(self._stated()), None)
        return stated.get("anchors") if stated else None

    @property
    def _knows_model(self) -> bool:
        return bool(self.model or self._stated())

    def _model_traits(self, traits: Traits) -> Traits:
        if not self.model:
            return traits
        return with_auto_model(with_model_files(traits, self.model), self.model)

    def _prepare(self) -> None:
        """Works out all that depends on the model, and refuses options that do not fit it."""
        _ = self.decoder

    def preflight(self) -> None:
        if self.model:
            self._prepare()

    def preflight_inputs(self, connected: Mapping[str, Any]) -> None:
        self._prepare()
        for origin in self._origins:
            if differences := self._differences_from(origin):
                own, unlike = (
                    self.model_facts.name,
                    f"{origin.name}, which differs in {', '.join(differences)}",
                )
                if not self.model:
                    raise FlowdetError(
                        f"its {self._model_input} come from {own} and from {unlike}. Give each model a "
                        "detpost and an nms of its own."
                    )
                raise OptionError(
                    "model",
                    f"it is {own}, but the input comes from {unlike}. Leave the option out, or give npu, "
                    "detpost and nms one model, as model=FILE does.",
                )

    @cached_property
    def _origins(self) -> list[Facts]:
        return [facts for facts in self._stated_models() if facts]

    def setup(self) -> None:
        self._prepare()

    def _differences_from(self, origin: Facts) -> list[str]:
        """Another file will do where it is decoded the same way, such as a quantised copy for float heads."""
        own, other = self.model_facts.decoder, origin.decoder
        if type(own) is not type(other):
            return ["family"]
        ignored = {"heads", "corner", "spare"}  # the tensors' names, the padding, and a guess about a class
        ignored |= {"mask_heads", "prototypes_last"}  # a copy without the masks' maps gives the same boxes
        ignored |= set() if other.scales else {"scales"}
        ignored |= {"anchors", "anchors_per_cell"} if self.anchors else set()
        fields = (field.name for field in dataclasses.fields(own) if field.name not in ignored)
        return [name for name in fields if getattr(own, name) != getattr(other, name)]
