"""Settings from the command line: `param=value`, `node.key=value` and `devices.npu.slots=2`."""

import fnmatch
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from flowdet.files.yaml_tree import Item, Place, assign, from_python, from_text
from flowdet.graph.parse.names import split_reference


class Setting(NamedTuple):
    path: tuple[str, ...]
    item: Item


def read_settings(given: Iterable[str] | Mapping[str, Any], problems: list[str]) -> list[Setting]:
    here = Path.cwd()
    if isinstance(given, Mapping):
        return [
            Setting(tuple(key.split(".")), from_python(value, Place(f'setting "{key}"', here)))
            for key, value in given.items()
        ]
    settings = []
    for text in [given] if isinstance(given, str) else given:
        key, equals, value = text.partition("=")
        place = Place(f'setting "{text}"', here)
        if equals and all(key.split(".")):
            settings.append(Setting(tuple(key.split(".")), from_text(value, place)))
        elif not equals and os.path.exists(text):
            problems.append(
                f"{place.label}: say which param it is for, as in rgb={text} ir={text} or source={text}."
            )
        else:
            problems.append(
                f"{place.label}: write a setting as param=value or node.key=value, with no spaces round "
                'the "=". Quote a value that holds spaces or a "*".'
            )
    return settings


def with_whole_name(setting: Setting, nodes: Collection[str]) -> Setting:
    """A setting's path is split at every dot. This rejoins a source's name that holds dots, such as cam.1."""
    name, rest = split_reference(".".join(setting.path), nodes)
    return Setting((name, *(rest.split(".") if rest else ())), setting.item)


def nodes_named(pattern: str, nodes: Collection[str], groups: Mapping[str, Sequence[str]]) -> list[str]:
    """The nodes that `pattern` means: one node, all the sources of a group, or those that a glob matches."""
    if pattern in nodes or pattern in groups:
        return list(groups.get(pattern, [pattern]))
    return [name for name in nodes if fnmatch.fnmatchcase(name, pattern)]


def assign_node_key(node: Item | None, path: Sequence[str], item: Item) -> Item:
    """As `assign`, but `batch=4` keeps the node's `wait_ms`, and `batch.wait_ms=5` keeps its size."""
    batch = node.value.get("batch") if node and isinstance(node.value, dict) else None
    if batch and path[0] == "batch" and not isinstance(item.value, dict):
        if isinstance(batch.value, dict):
            path = path if path[1:] else ("batch", "size")
        elif path[1:]:
            node = assign(node, ["batch"], Item({"size": batch}, batch.place))
    return assign(node, path, item)
