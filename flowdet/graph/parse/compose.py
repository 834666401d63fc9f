"""Flattens `extends`, params and sub-graphs into one mapping of nodes."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from flowdet.errors import GraphError, did_you_mean
from flowdet.graph.parse.document import Item, read_file
from flowdet.graph.parse.keys import (
    FORMAT_VERSION,
    GRAPH_SECTIONS,
    NODE_KEYS,
    NODE_SECTIONS,
    SUB_GRAPH_SECTIONS,
    GraphKeys,
    names_of,
)
from flowdet.graph.parse.params import Params
from flowdet.graph.parse.shipped import find_graph, label_of, shipped_parts

MAX_NESTING = 16
MAX_NODES = 2000

_NAME = re.compile(r"\w[\w-]{0,99}")
_FALSE = (False, None, "no", "off", "false")
_TRUE = (True, "yes", "on", "true")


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


def is_wanted(entry: Item, problems: list[str]) -> bool:
    """Reads a node's `when`."""
    when = entry.value.get("when")
    if when is None:
        return True
    value = when.value.lower() if isinstance(when.value, str) else when.value
    if value not in _FALSE and value not in _TRUE:
        problems.append(f'{when.place.label}: "{when.param or "when"}" must be true or false.')
    return value not in _FALSE


def with_bases(graph: Item, path: Path | None, problems: list[str], depth: int = 0) -> dict[str, Item]:
    """A graph's sections, laid over those of the graph that it extends."""
    if not isinstance(graph.value, dict):
        raise GraphError(
            f'{graph.place.label}: a graph is a mapping with "nodes". "flowdet graphs '
            'dod" prints one to start from.'
        )
    keys = (*GRAPH_SECTIONS, *names_of(GraphKeys), *SUB_GRAPH_SECTIONS)
    sections = known_keys(graph.value, keys, "a graph", problems)
    version = sections.get("version")
    if version is not None and version.value not in (FORMAT_VERSION, str(FORMAT_VERSION)):
        raise GraphError(
            f"{version.place.label}: this flowdet reads graphs of version {FORMAT_VERSION}, "
            f"not {version.plain()!r:.40}. Write version: {FORMAT_VERSION}, or upgrade flowdet."
        )
    extends = sections.pop("extends", None)
    if extends is None or extends.value is None:
        return sections
    if depth >= MAX_NESTING:
        raise GraphError(f'{extends.place.label}: "extends" goes {MAX_NESTING} deep. Is it a circle?')
    try:
        base_path = find_graph(str(extends.value), extends.place.folder, unless=path)
    except GraphError as error:
        raise GraphError(f"{extends.place.label}: {error}") from None
    base = with_bases(read_file(base_path, problems, label_of(base_path)), base_path, problems, depth + 1)
    base.pop("description", None)
    merged = base | {key: _merge(base.get(key), item, key == "params") for key, item in sections.items()}
    for key in {"nodes", "devices"} & sections.keys() & base.keys():
        if isinstance(entries := merged[key].value, dict):
            inherited = mapping_of(base[key], f'"{key}"', problems)
            kept = {
                name: one for name, one in entries.items() if one.value is not None or name not in inherited
            }
            merged[key] = replace(merged[key], value=kept)
    return merged


def _merge(base: Item | None, change: Item, shallow: bool = False) -> Item:
    if base is None or not isinstance(base.value, dict) or not isinstance(change.value, dict):
        return change
    old, new = dict(base.value), change.value
    if shallow:
        return replace(change, value=old | new)
    if "type" in old and "type" in new and old["type"].value != new["type"].value:
        old.pop("options", None)  # they belonged to the other type
    return replace(change, value=old | {key: _merge(old.get(key), item) for key, item in new.items()})


@dataclass
class Flat:
    """Nodes by their final names, and what each sub-graph's outputs stand for."""

    problems: list[str]
    nodes: dict[str, Item] = field(default_factory=dict)
    devices: dict[str, Item] = field(default_factory=dict)
    outputs: dict[str, dict[str, Item]] = field(default_factory=dict)
    broken: set[str] = field(default_factory=set)  # already reported, so their readers are not blamed

    def add_all(self, entries: Mapping[str, Item], within: tuple[Path, ...] = ()) -> None:
        """An entry with the name of a sub-graph's inner node changes that node, or with null removes it."""
        owners = [name for name, entry in entries.items() if _sub_graph_file(entry)]
        # An inner node's name ends with its sub-graph's. Such entries wait until those nodes are there.
        late = [name for name in entries if str(name).endswith(tuple(f"_{owner}" for owner in owners))]
        for name in [*(name for name in entries if name not in late), *late]:
            entry = entries[name]
            if entry.value is None and self.nodes.pop(name, None) is None:
                advice = did_you_mean(str(name), map(str, self.nodes))
                self.problems.append(
                    f'{entry.place.label}: "{name}" is empty, and there is no such node to remove. {advice}'
                )
                self.broken.add(name)
            elif entry.value is not None:
                inner = self.nodes.pop(name, None) if name in late else None
                self.add(name, _merge(inner, entry), within)

    def add(self, name: str, entry: Item, within: tuple[Path, ...]) -> None:
        where = entry.place.label
        if not isinstance(name, str) or not _NAME.fullmatch(name) or name in ("devices", "inputs"):
            self.problems.append(
                f'{where}: "{name}" cannot name a node. Use letters, digits, "_" and "-", '
                'and neither "devices" nor "inputs".'
            )
            self.broken.add(name)
            return
        if len(self.nodes) + len(self.outputs) >= MAX_NODES:
            raise GraphError(f"{where}: a graph may have {MAX_NODES} nodes at most. Use fewer sub-graphs.")
        if name in self.nodes or name in self.outputs:
            self.problems.append(f'{where}: two nodes end up named "{name}". Rename one, or its sub-graph.')
            return
        subject = f'node "{name}"'
        keys = known_keys(mapping_of(entry, subject, self.problems), NODE_KEYS, subject, self.problems)
        entry = replace(entry, value=keys)
        if path := _sub_graph_file(entry):
            self.expand(name, entry, path, within)
        else:
            self.nodes[name] = entry

    def expand(self, name: str, entry: Item, path: Path, within: tuple[Path, ...]) -> None:
        where, problems, subject = entry.place.label, self.problems, f'sub-graph "{name}"'
        if path in within or len(within) >= MAX_NESTING:
            raise GraphError(
                f"{where}: {subject} contains itself, or nests over {MAX_NESTING} deep. Remove the recursion."
            )
        try:
            sections = with_bases(read_file(path, problems, label_of(path)), path, problems)
        except GraphError as error:
            problems.append(f"{where}: {subject}: {error}")
            self.broken.add(name)
            return
        declared = mapping_of(sections.get("params"), '"params"', problems)
        given = mapping_of(entry.value.get("options"), '"options"', problems)
        params = Params(declared, known_keys(given, declared, subject, problems), problems)
        sections = {key: params.fill(item) for key, item in sections.items() if key != "params"}
        self.devices = mapping_of(sections.get("devices"), '"devices"', problems) | self.devices

        listed = sections["inputs"].plain() if "inputs" in sections else []
        ports = [str(port) for port in (listed if isinstance(listed, list | dict) else [listed])]
        wired = known_keys(
            mapping_of(entry.value.get("inputs"), '"inputs"', problems), ports, subject, problems
        )
        inner = mapping_of(sections.get("nodes"), '"nodes"', problems)

        def rename(reference: Item) -> Item:
            if isinstance(reference.value, list):
                return replace(reference, value=[rename(one) for one in reference.value])
            node, dot, port = str(reference.value).partition(".")
            if node == "inputs" and port in ports:
                return wired.get(port, Item(None, entry.place))
            return (
                reference if reference.value is None else Item(f"{node}_{name}{dot}{port}", reference.place)
            )

        outputs = mapping_of(sections.get("outputs"), '"outputs"', problems)
        self.outputs[name] = {port: rename(reference) for port, reference in outputs.items()}
        # Keys such as replicas and device, set on the sub-graph, go to each node in it.
        shared = {key: item for key, item in entry.value.items() if key not in NODE_SECTIONS}
        if not is_wanted(entry, problems):
            shared["when"] = entry.value["when"]
        renamed = {}
        for inner_name, node in inner.items():
            keys = mapping_of(node, f'node "{inner_name}"', problems) | shared
            inputs = mapping_of(keys.get("inputs"), '"inputs"', problems)
            keys["inputs"] = Item({port: rename(one) for port, one in inputs.items()}, node.place)
            renamed[f"{inner_name}_{name}"] = replace(node, value=keys)
        self.add_all(renamed, (*within, path))


def _sub_graph_file(entry: Item) -> Path | None:
    kind: Item | None = entry.value.get("type") if isinstance(entry.value, dict) else None
    if kind is None or not isinstance(kind.value, str) or "\0" in kind.value:
        return None
    if kind.value.endswith((".yaml", ".yml")):
        return (kind.place.folder / kind.value).resolve()
    return shipped_parts().get(kind.value)
