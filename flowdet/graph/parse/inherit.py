"""Lays a graph over the one that it `extends` and the sub-graphs that it `include`s."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from flowdet.errors import GraphError, did_you_mean
from flowdet.files.yaml_tree import Item, Place, read_file
from flowdet.graph.parse.keys import GRAPH_KEYS, MAX_NESTING, MAX_NODES
from flowdet.graph.parse.shipped import find_graph, find_sub_graph, label_of, shipped_parts
from flowdet.graph.parse.values import known_keys, mapping_of
from flowdet.graph.plan import FORMAT_VERSION

Sections = dict[str, Item]


def read_sections(graph: Item, path: Path | None, problems: list[str]) -> Sections:
    """A graph's top-level keys, with what it inherits merged in. Params are not filled in yet."""
    return _Inheritance(problems).sections(graph, path, 0)


class _Inheritance:
    def __init__(self, problems: list[str]) -> None:
        self.problems = problems
        self.files_read = 0

    def sections(self, graph: Item, path: Path | None, depth: int) -> Sections:
        if not isinstance(graph.value, dict):
            raise GraphError(
                f'{graph.place.label}: a graph is a mapping with "nodes". '
                '"flowdet graphs dod" prints one to start from.'
            )
        own = known_keys(graph.value, GRAPH_KEYS, "a graph", self.problems)
        version = own.get("version")
        if version is not None and version.value not in (FORMAT_VERSION, str(FORMAT_VERSION)):
            raise GraphError(
                f"{version.place.label}: this flowdet reads graphs of version {FORMAT_VERSION}, "
                f"not {version.plain()!r:.40}. Write version: {FORMAT_VERSION}, or upgrade flowdet."
            )
        base: Sections = {}
        if (extends := own.pop("extends", None)) and extends.value is not None:
            try:
                base_path = find_graph(str(extends.value), extends.place.folder, unless=path)
            except GraphError as error:
                raise GraphError(f"{extends.place.label}: {error}") from None
            base = self.read(base_path, extends, depth)
            base.pop("description", None)
        for name, entry in mapping_of(own.pop("include", None), '"include"', self.problems).items():
            base = self.include(str(name), entry, base, depth)
        return self.overlay(base, own)

    def read(self, path: Path, named_at: Item, depth: int) -> Sections:
        self.files_read += 1
        if depth >= MAX_NESTING or self.files_read > MAX_NODES:
            raise GraphError(
                f'{named_at.place.label}: "extends" and "include" may go {MAX_NESTING} deep, and read '
                f"{MAX_NODES} files. Is it a circle?"
            )
        return self.sections(read_file(path, self.problems, label_of(path)), path, depth + 1)

    def include(self, name: str, entry: Item, base: Sections, depth: int) -> Sections:
        where = entry.place.label
        path = find_sub_graph(name, entry.place.folder)
        if path is None or not path.is_file():
            advice = did_you_mean(name, shipped_parts())
            raise GraphError(
                f'{where}: "{name}" is neither a .yaml file nor a sub-graph that ships. {advice}'
            )
        part = self.read(path, entry, depth)
        rewire = input_binder(part, entry, f'sub-graph "{name}"', self.problems)
        taken = mapping_of(base.get("nodes"), '"nodes"', self.problems)
        nodes = {}
        for inner, node in mapping_of(part.get("nodes"), '"nodes"', self.problems).items():
            if inner in taken:
                raise GraphError(
                    f'{where}: "{name}" has a node "{inner}", and so has this graph. Make it the "type" of '
                    "a node, which gives its nodes names of their own."
                )
            nodes[inner] = _rewired(node, rewire, entry.place)
        shared = {key: part[key] for key in ("params", "devices") if key in part}
        # The sub-graph's params are only defaults, so what the graph already inherited wins over them.
        return self.overlay(shared | {"nodes": Item(nodes, entry.place)}, base)

    def overlay(self, base: Sections, own: Sections) -> Sections:
        merged = base | {key: merge(base.get(key), item, deep=key != "params") for key, item in own.items()}
        for key in {"nodes", "devices"} & own.keys() & base.keys():
            if isinstance(entries := merged[key].value, dict):
                inherited = mapping_of(base[key], f'"{key}"', self.problems)
                removed = [name for name in inherited if entries[name].value is None]
                kept = {name: entry for name, entry in entries.items() if name not in removed}
                if key == "nodes":
                    changes = own[key].value
                    kept = {name: _cut_loose(node, changes.get(name), removed) for name, node in kept.items()}
                merged[key] = replace(merged[key], value=kept)
        return merged


def _cut_loose(node: Item, change: Item | None, removed: list[str]) -> Item:
    """A node whose inputs the graph changes loses those that it inherited from the nodes that are removed.

    So a base graph can give a node another input without breaking the graphs that replace what feeds it.
    """
    inputs, changed = _inputs_of(node), change and _inputs_of(change)
    if inputs is None or changed is None:
        return node
    kept = {
        port: reference
        for port, reference in inputs.value.items()
        if port in changed.value or str(reference.value).partition(".")[0] not in removed
    }
    return replace(node, value=node.value | {"inputs": replace(inputs, value=kept)})


def _inputs_of(node: Item) -> Item | None:
    inputs = node.value.get("inputs") if isinstance(node.value, dict) else None
    return inputs if inputs is not None and isinstance(inputs.value, dict) else None


def merge(base: Item | None, change: Item, deep: bool = True) -> Item:
    """Lays `change` over `base`. Mappings merge key by key, and any other value replaces the old one."""
    if base is None or not isinstance(base.value, dict) or not isinstance(change.value, dict):
        return change
    old, new = dict(base.value), change.value
    if not deep:
        return replace(change, value=old | new)
    if "type" in old and "type" in new and old["type"].value != new["type"].value:
        for key in ("options", "each_options"):  # they belonged to the other type
            old.pop(key, None)
    return replace(change, value=old | {key: merge(old.get(key), item) for key, item in new.items()})


def input_binder(
    sub_graph: Sections, given: Item | None, subject: str, problems: list[str], suffix: str = ""
) -> Callable[[Item], Item]:
    """Makes a function that rewrites the references inside a sub-graph.

    `inputs.PORT` becomes the output that `given` connects to that port, and a node's name gets `suffix`.
    """
    listed = sub_graph["inputs"].plain() if "inputs" in sub_graph else []
    ports = [str(port) for port in (listed if isinstance(listed, list | dict) else [listed])]
    wired = known_keys(mapping_of(given, '"inputs"', problems), ports, subject, problems)

    def rewire(reference: Item) -> Item:
        if isinstance(reference.value, list):
            return replace(reference, value=[rewire(one) for one in reference.value])
        node, dot, port = str(reference.value).partition(".")
        if node == "inputs" and port in ports:
            return wired.get(port, Item(None, reference.place))
        return reference if reference.value is None else Item(f"{node}{suffix}{dot}{port}", reference.place)

    return rewire


def _rewired(node: Item, rewire: Callable[[Item], Item], included_at: Place) -> Item:
    """The node with its references rewritten, and without the inputs that are left unconnected."""
    if (inputs := _inputs_of(node)) is None:
        return node
    rewired = {port: rewire(reference) for port, reference in inputs.value.items()}
    connected = {port: reference for port, reference in rewired.items() if reference.value is not None}
    return replace(node, value=node.value | {"inputs": Item(connected, included_at)})
