"""A node's annotated attributes, read as its options and checked with pydantic."""

import copy
import inspect
import os
import sys
import typing
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar
from weakref import WeakKeyDictionary

from pydantic import BeforeValidator, ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from flowdet.errors import FlowdetError, OptionError, did_you_mean
from flowdet.redaction import hide_secrets

INPUT_MARK = "flowdet input"
InputPath = Annotated[
    str, BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v), INPUT_MARK
]
"""A file, folder or glob that the node reads, or else a URL or a bare name such as `dod-t`.

A relative path arrives resolved, and --resume notices when the file has changed.
"""

REQUIRED: Any = inspect.Parameter.empty

# The engine also sets `threads`, which is refused as a node key.
_SET_BY_THE_ENGINE = ("out_dir", "node_name", "source_name", "replica")
# A typed subclass may annotate these without making options of them.
_DECLARATIONS = frozenset(
    {
        "inputs",
        "outputs",
        "optional",
        "stateless",
        "multithreaded",
        "live",
        "accepts",
        "gives",
        *_SET_BY_THE_ENGINE,
    }
)


@dataclass(frozen=True)
class Option:
    name: str
    annotation: Any
    default: Any
    copies_default: bool = True  # so that the instances of a class do not share a list

    @cached_property
    def adapter(self) -> TypeAdapter[Any]:
        try:
            return TypeAdapter(self.annotation, config=ConfigDict(arbitrary_types_allowed=True))
        except PydanticUserError:  # models and dataclasses bring their own configuration
            return TypeAdapter(self.annotation)

    def checked(self, value: Any) -> Any:
        if value is None and self.default is None:
            return None
        try:
            return self.adapter.validate_python(value)
        except ValidationError as error:
            demands = dict.fromkeys(_demand_in(detail["msg"]) for detail in error.errors())
            shown = hide_secrets(repr(value))  # A secret that is cut short could not be recognised later.
            raise OptionError(self.name, f"{' or '.join(demands)}, but it is {shown:.80}.") from None


def _demand_in(message: str) -> str:
    """The part of pydantic's message that says what the value should be."""
    return message.removeprefix("Input ").removeprefix("Value error, ").split(", unable to")[0]


# Weak, because a class that is made for one run may hold the caller's data.
_options_by_class: WeakKeyDictionary[type, dict[str, Option]] = WeakKeyDictionary()


def options_of(cls: type) -> dict[str, Option]:
    if cls not in _options_by_class:
        _options_by_class[cls] = _read_options(cls)
    return _options_by_class[cls]


def declare_options(cls: type, options: Mapping[str, tuple[Any, Any]]) -> None:
    """Gives a class options that are not its attributes, each as an annotation and a default.

    These defaults are used as they are, as in a call of a function.
    """
    _options_by_class[cls] = {
        name: replace(_option(name, annotation, default), copies_default=isinstance(default, FieldInfo))
        for name, (annotation, default) in options.items()
    }


def refuse_reserved_options(cls: type) -> None:
    """The engine would overwrite such an option. An annotation without a value only states a type."""
    for base in cls.__mro__:
        for name in _SET_BY_THE_ENGINE:
            if name in vars(base) and name in inspect.get_annotations(base):
                raise FlowdetError(
                    f'{cls.__name__} has an option "{name}", but flowdet sets that attribute. Rename it.'
                )


def _read_options(cls: type) -> dict[str, Option]:
    annotations: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if base.__module__ != "flowdet.node":
            for name, annotation in inspect.get_annotations(base).items():
                if not name.startswith("_") and name not in _DECLARATIONS:
                    annotations[name] = evaluated(annotation, base)
    return {
        name: _option(name, annotation, getattr(cls, name, REQUIRED))
        for name, annotation in annotations.items()
        if ClassVar not in (annotation, typing.get_origin(annotation))
    }


def evaluated(annotation: Any, owner: Any) -> Any:
    """An annotation as a type, also where it was written as text."""
    if not isinstance(annotation, str):
        return annotation
    module = sys.modules.get(owner.__module__)
    try:
        return eval(annotation, vars(module) if module else {})
    except NameError:  # imported only for type checkers, or in a notebook that a worker cannot see
        return Any


def _option(name: str, annotation: Any, default: Any) -> Option:
    if isinstance(default, FieldInfo):
        value = REQUIRED if default.is_required() else default.get_default(call_default_factory=True)
        arguments = (annotation, *default.metadata)
        constrained: Any = Annotated[arguments] if default.metadata else annotation
        return Option(name, constrained, value)
    return Option(name, annotation, default)


def check_options(cls: type, given: Mapping[str, Any]) -> tuple[dict[str, Any], list[OptionError]]:
    """Every option's value, defaults included, and every mistake."""
    declared = options_of(cls)
    mistakes = [
        OptionError(name, f"there is no such option. {did_you_mean(name, declared)}")
        for name in given
        if name not in declared
    ]
    values = {}
    for name, option in declared.items():
        try:
            if name in given:
                values[name] = option.checked(given[name])
            elif option.default is REQUIRED:
                raise OptionError(name, "it has no default, so give it a value.")
            else:
                values[name] = copy.copy(option.default) if option.copies_default else option.default
        except OptionError as mistake:
            mistakes.append(mistake)
    return values, mistakes
