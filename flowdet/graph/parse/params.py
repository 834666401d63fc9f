"""Fills in `${param}`, `${env:NAME}` and `${each}` references. `$${` is a literal `${`."""

import os
import re
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path

from flowdet.errors import GraphError, did_you_mean
from flowdet.files.yaml_tree import MAX_BYTES, MAX_DEPTH, MAX_VALUES, Item, Place, from_text
from flowdet.redaction import Variable, remember_variable

_REFERENCE = re.compile(r"\$\$\{|\$\{([^{}]*)\}")

# What the graph that is being loaded has taken from the environment, in any of its files.
variables_read: ContextVar[dict[str, Variable]] = ContextVar("variables_read")


@dataclass(frozen=True)
class _Template:
    """Text that holds `${each}`. `fill_entry` fills it in later, as settings may still change the entries."""

    text: str
    filler: "ParamFiller"


def fill_entry(item: Item, name: str, entry: Item) -> Item:
    """A copy of a node that has `each`, with `${each}` filled in from one entry."""
    value = item.value
    if isinstance(value, dict):
        return replace(item, value={key: fill_entry(inner, name, entry) for key, inner in value.items()})
    if isinstance(value, list):
        return replace(item, value=[fill_entry(inner, name, entry) for inner in value])
    if not isinstance(value, _Template):
        return item
    value.filler.entry = (name, entry)
    return value.filler.fill(replace(item, value=value.text))


def like_default(given: Item, default: Item) -> Item:
    """Reads the setting `1,2` as a list, if the param's default is a list of numbers.

    Most options read it so by their own type, but a value deep inside a free-form option has no type.
    """
    parts = [from_text(part.strip(), given.place) for part in (given.text or "").split(",")]
    if isinstance(default.value, list) and len(parts) > 1 and _are_numbers([*default.value, *parts]):
        return replace(given, value=parts)
    return given


def _are_numbers(items: list[Item]) -> bool:
    return all(type(item.value) in (int, float) for item in items)


def _from_environment(name: str, place: Place) -> Item:
    item = from_text(os.environ[name], place)
    variable = Variable(name, os.environ[name], item.plain())
    variables_read.get({})[name] = variable
    remember_variable(variable)
    return item


def _is_each(reference: str) -> bool:
    return reference.partition(".")[0] == "each"


class ParamFiller:
    def __init__(self, declared: Mapping[str, Item], given: Mapping[str, Item], problems: list[str]) -> None:
        """`given` values are final; `declared` defaults may refer to other params."""
        if "each" in declared:
            problems.append(
                f'{declared["each"].place.label}: a param cannot be named "each", as ${{each}} is an '
                'entry of a source\'s key "each". Rename the param.'
            )
        self.declared = declared
        self.problems = problems
        # Each finished param, with its number of values, which counts towards MAX_VALUES at every use.
        self.filled = {name: (item, 1) for name, item in given.items()}
        self.being_filled: list[str] = []
        self.value_count = 0
        self.entry: tuple[str, Item] | None = None  # the name and value of the entry that ${each} stands for

    def fill_sections(self, sections: Mapping[str, Item]) -> dict[str, Item]:
        return {
            key: self.fill_nodes(item) if key == "nodes" else self.fill(item)
            for key, item in sections.items()
            if key != "params"
        }

    def fill_nodes(self, nodes: Item) -> Item:
        """In a node that has the key `each`, text with `${each}` is left for `fill_entry`."""
        if not isinstance(nodes.value, dict):
            return self.fill(nodes)
        filled = {}
        for name, node in nodes.value.items():
            if isinstance(node.value, dict) and "each" in node.value:
                keys = {key: self.fill(item, 2, keep_each=key != "each") for key, item in node.value.items()}
                filled[name] = replace(node, value=keys)
            else:
                filled[name] = self.fill(node, 1)
        return replace(nodes, value=filled)

    def fill(self, item: Item, depth: int = 0, keep_each: bool = False) -> Item:
        self.value_count += 1
        if self.value_count > MAX_VALUES or depth > 2 * MAX_DEPTH:
            raise GraphError(f"{item.place.label}: this expands too far. Use fewer references and aliases.")
        value = item.value
        if isinstance(value, dict):
            filled = {key: self.fill(inner, depth + 1, keep_each) for key, inner in value.items()}
            return replace(item, value=filled)
        if isinstance(value, list):
            return replace(item, value=[self.fill(inner, depth + 1, keep_each) for inner in value])
        if not isinstance(value, str) or "${" not in value:
            return item
        if keep_each and any(map(_is_each, _REFERENCE.findall(value))):
            return replace(item, value=_Template(value, self))
        first = _REFERENCE.match(value)
        place = item.place
        if first and first[1] is not None:
            found = self.look_up(first[1], item, depth)
            if first.end() == len(value):
                return replace(found, used_at=place)
            # The path "${root}/images" is relative to the place where root was set.
            place = replace(place, folder=found.place.folder)
        return Item(self.join(value, item, depth), place)

    def join(self, template: str, item: Item, depth: int) -> str:
        length = 0

        def spell(match: re.Match[str]) -> str:
            nonlocal length
            if match[1] is None:
                return "${"
            text = self.look_up(match[1], item, depth).as_text
            length += len(text)
            if length > MAX_BYTES:
                raise GraphError(
                    f"{item.place.label}: this text expands to over 1 MiB. Use fewer references."
                )
            return text

        return _REFERENCE.sub(spell, template)

    def look_up(self, name: str, used_in: Item, depth: int) -> Item:
        where = used_in.place.label
        if self.entry and _is_each(name) and not self.being_filled:
            return self.part_of_entry(name, *self.entry, used_in)
        if name.startswith("env:"):
            variable = name.removeprefix("env:")
            if variable in os.environ:
                return _from_environment(variable, Place(f"{where} (${variable})", Path.cwd()))
            self.problems.append(f"{where}: the environment variable {variable} is not set. Export it first.")
        elif name in self.filled:
            item, size = self.filled[name]
            self.value_count += size
            return replace(item, param=item.param or name)
        elif name not in self.declared:
            advice = did_you_mean(name, self.declared)
            if _is_each(name):
                advice = 'For an entry\'s value, write it in a source that has the key "each".'
            self.problems.append(f'{where}: there is no param "{name}". {advice}')
        elif name in self.being_filled:
            circle = " -> ".join([*self.being_filled, name])
            self.problems.append(
                f"{where}: params refer to each other in a circle: {circle}. Give one a value."
            )
        else:
            self.being_filled.append(name)
            before = self.value_count
            self.filled[name] = (self.fill(self.declared[name], depth + 1), self.value_count - before)
            self.being_filled.pop()
            return self.look_up(name, used_in, depth)
        return Item(None, used_in.place)

    def part_of_entry(self, reference: str, name: str, entry: Item, used_in: Item) -> Item:
        part = entry
        for key in reference.split(".")[1:]:
            parts = part.value if isinstance(part.value, dict) else {}
            if key not in parts:
                has = f" It has: {', '.join(map(str, parts))}." if parts else ""
                self.problems.append(
                    f'{entry.key_place.label}: "{name}" has no "{key}", which ${{{reference}}} at '
                    f"{used_in.place.label} asks for.{has} Add it, as {{{key}: VALUE}}."
                )
                return Item(None, used_in.place)
            part = parts[key]
        return part if part.value is None else replace(part, param=part.param or reference)
