"""Reads a written value as the type that it sets, so that a folder named 010 stays a path."""

import glob
import os
import types
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal

from flowdet.errors import did_you_mean
from flowdet.files.yaml_tree import Item, from_text
from flowdet.node.options import INPUT_MARK, InputPath, check_options, options_of


def mapping_of(item: Item | None, what: str, problems: list[str]) -> dict[str, Item]:
    if item is None or item.value is None:
        return {}
    if not isinstance(item.value, dict):
        problems.append(f"{item.place.label}: {what} must be a mapping, written as name: value.")
        return {}
    return item.value


def known_keys(
    given: Mapping[str, Item], known: Iterable[str], subject: str, problems: list[str]
) -> dict[str, Item]:
    known = tuple(known)
    for key, item in given.items():
        if key not in known:
            advice = did_you_mean(str(key), known)
            if "options" in known and not advice.startswith("Did"):
                advice = f'An option goes under "options". {advice}'
            problems.append(f'{item.key_place.label}: {subject} has no key "{key}". {advice}')
    return {key: item for key, item in given.items() if key in known}


def members(annotation: Any) -> Iterator[Any]:
    """The alternatives of a type, without their constraints."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        yield from [InputPath] if INPUT_MARK in arguments else members(arguments[0])
    elif origin in (typing.Union, types.UnionType):
        for argument in arguments:
            yield from members(argument)
    elif origin is Literal:
        yield from (type(argument) for argument in arguments)
    else:
        yield annotation


def _container(kinds: list[Any], family: Any) -> Any:
    """The first of the types that is a container of this family, such as Mapping, or None."""
    for kind in kinds:
        origin = typing.get_origin(kind) or kind
        if isinstance(origin, type) and issubclass(origin, family) and not issubclass(origin, str | bytes):
            return kind
    return None


def _element(container: Any, position: int) -> Any:
    """The type of a container's element. For a mapping, position 0 is the key and 1 is the value."""
    arguments = [argument for argument in typing.get_args(container) if argument is not ...]
    return arguments[min(position, len(arguments) - 1)] if arguments else Any


def coerce(item: Item, annotation: Any) -> Any:
    """Converts a written value to the plain value that pydantic then checks against `annotation`."""
    kinds = list(members(annotation))
    value = item.value
    wants_text = str in kinds or InputPath in kinds or Path in kinds
    as_list, as_dict = _container(kinds, (Sequence, Set)), _container(kinds, Mapping)
    # A setting such as name=[2024] reads as a list, but stays text if the option takes text and no list.
    bracketed_text = wants_text and item.text is not None
    if isinstance(value, dict) and (as_dict or not bracketed_text):
        numbered = as_dict is not None and _element(as_dict, 0) is int
        return {
            int(key) if numbered and str(key).isdecimal() else key: coerce(inner, _element(as_dict, 1))
            for key, inner in value.items()
        }
    if isinstance(value, list) and (as_list or not bracketed_text):
        return [coerce(inner, _element(as_list, position)) for position, inner in enumerate(value)]
    if value is None:
        return None
    # A list may be written without brackets, as a,b.
    if as_list and item.text is not None and not wants_text and type(value) not in kinds:
        parts = [from_text(part.strip(), item.place) for part in item.text.split(",")]
        needs_several = len([one for one in typing.get_args(as_list) if one is not ...]) > 1
        if len(parts) > 1 or not (needs_several or {int, float} & set(kinds)):
            return coerce(Item(parts, item.place), as_list)
    if item.text is not None:
        exact = type(value) in kinds or (type(value) is int and float in kinds)
        # pydantic would take true for the number 1. Passed as text, it is refused.
        flag_for_number = isinstance(value, bool) and Any not in kinds and not exact
        if flag_for_number or (wants_text and not exact):
            value = item.text
    if InputPath in kinds and isinstance(value, str | PurePath):
        return _input_path(str(value), item.place.folder)
    if Path in kinds and (isinstance(value, PurePath) or (isinstance(value, str) and str not in kinds)):
        return item.place.folder / os.path.expanduser(value)
    return value


def _input_path(text: str, folder: Path) -> str:
    """Makes a path absolute. A URL stays as it is, and so does a bare name that is no file, such as dod-t."""
    text = os.path.expanduser(text)
    if "://" in text or not text or os.path.isabs(text):
        return text
    if os.path.lexists(folder / text):
        return str(folder / text)
    if glob.has_magic(text):
        return os.path.join(glob.escape(str(folder)), text)
    return str(folder / text) if {"/", os.sep, "."} & set(text) else text


def read_options(
    cls: type, given: Mapping[str, Item], owner: Item, subject: str, problems: list[str], noun: str = "option"
) -> dict[str, Any] | None:
    """The values to construct `cls` with, or None after adding each mistake to `problems`."""
    declared = options_of(cls)
    written: dict[str, Any] = {}
    for name, item in given.items():
        option = declared.get(name)
        if option is None:
            written[name] = None
        elif item.from_shell and item.value is None and list(members(option.annotation)) == [str]:
            written[name] = item.text
        elif item.value is not None or type(None) in members(option.annotation):
            written[name] = coerce(item, option.annotation)
    _, mistakes = check_options(cls, written)
    for mistake in mistakes:
        item = given.get(mistake.option, owner)
        message = mistake.message.replace("such option", f"such {noun}")
        place = item.place if mistake.option in declared else item.key_place
        if item.param and item.value is None and mistake.option in declared:
            message = f"it has no default, so add {item.param}=VALUE to the command."
        problems.append(f'{place.label}: {subject}, {noun} "{mistake.option}": {message}')
    return None if mistakes else written


def read_keys(
    cls: type, given: Mapping[str, Item], owner: Item, subject: str, problems: list[str]
) -> dict[str, Any]:
    """Every key's checked value. After a mistake they are the defaults, so that checking can go on."""
    return check_options(cls, read_options(cls, given, owner, subject, problems, "key") or {})[0]
