"""Fills in `${param}` and `${env:NAME}` references. `$${` is a literal `${`."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from flowdet.errors import GraphError, did_you_mean
from flowdet.yaml_tree import MAX_BYTES, MAX_DEPTH, MAX_VALUES, Item, Place, from_text

_REFERENCE = re.compile(r"\$\$\{|\$\{([^{}]*)\}")


class ParamFiller:
    def __init__(self, declared: Mapping[str, Item], given: Mapping[str, Item], problems: list[str]) -> None:
        """`given` values are final; `declared` defaults may refer to other params."""
        self.declared = declared
        self.problems = problems
        self.ready = {name: (item, 1) for name, item in given.items()}  # with the number of values in each
        self.being_filled: list[str] = []
        self.values = 0

    def fill(self, item: Item, depth: int = 0) -> Item:
        self.values += 1
        if self.values > MAX_VALUES or depth > 2 * MAX_DEPTH:
            raise GraphError(f"{item.place.label}: this expands too far. Use fewer references and aliases.")
        value = item.value
        if isinstance(value, dict):
            return replace(item, value={key: self.fill(inner, depth + 1) for key, inner in value.items()})
        if isinstance(value, list):
            return replace(item, value=[self.fill(inner, depth + 1) for inner in value])
        if not isinstance(value, str) or "${" not in value:
            return item
        first = _REFERENCE.match(value)
        place = item.place
        if first and first[1] is not None:
            found = self.look_up(first[1], item, depth)
            if first.end() == len(value):
                return replace(found, used_at=place)
            place = replace(place, folder=found.place.folder)  # "${root}/images" is relative to root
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

    def look_up(self, name: str, user: Item, depth: int) -> Item:
        where = user.place.label
        if name.startswith("env:"):
            variable = name.removeprefix("env:")
            if variable in os.environ:
                return from_text(os.environ[variable], Place(f"{where} (${variable})", Path.cwd()))
            self.problems.append(f"{where}: the environment variable {variable} is not set. Export it first.")
        elif name in self.ready:
            item, size = self.ready[name]
            self.values += size
            return replace(item, param=item.param or name)
        elif name not in self.declared:
            self.problems.append(f'{where}: there is no param "{name}". {did_you_mean(name, self.declared)}')
        elif name in self.being_filled:
            circle = " -> ".join([*self.being_filled, name])
            self.problems.append(
                f"{where}: params refer to each other in a circle: {circle}. Give one a value."
            )
        else:
            self.being_filled.append(name)
            before = self.values
            self.ready[name] = (self.fill(self.declared[name], depth + 1), self.values - before)
            self.being_filled.pop()
            return self.look_up(name, user, depth)
        return Item(None, user.place)
