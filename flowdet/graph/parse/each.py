"""Expands a source that has `each` into a source for every entry. Those sources are called a group."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

from flowdet.errors import GraphError
from flowdet.files.storage import caseless
from flowdet.files.yaml_tree import Item, assign, read_file
from flowdet.graph.parse.inherit import merge
from flowdet.graph.parse.keys import MAX_NODES, NODE_KEYS
from flowdet.graph.parse.names import source_name_fault, split_reference
from flowdet.graph.parse.params import ParamFiller, fill_entry
from flowdet.graph.parse.settings import Setting
from flowdet.graph.parse.shipped import label_of
from flowdet.graph.parse.sub_graphs import Expansion
from flowdet.graph.parse.values import known_keys, mapping_of

Groups = dict[str, tuple[str, ...]]  # each node that had `each`, with the sources that it became

_EXAMPLE = "gate: rtsp://... or gate: {rgb: gate.mp4, ir: gate_ir.mp4}"


def expand_each(graph: Expansion) -> Groups:
    """Replaces every node that has `each` by its sources, which take its place in the order of nodes."""
    entries = {
        name: _entries(name, node, graph.problems) for name, node in graph.nodes.items() if has_each(node)
    }
    if entries and len(graph.nodes) + sum(map(len, entries.values())) > MAX_NODES:
        where = graph.nodes[max(entries, key=lambda name: len(entries[name]))].value["each"].place.label
        raise GraphError(f"{where}: a graph may have {MAX_NODES} nodes at most. Use fewer entries.")
    maker = _SourceMaker(graph, entries)
    made = {group: dict(maker.sources_of(group)) for group in entries}
    graph.broken.update(group for group in made if not made[group])
    graph.nodes = {
        name: node
        for written, one in graph.nodes.items()
        for name, node in made.get(written, {written: one}).items()
    }
    return {group: tuple(made[group]) for group in made if made[group]}


def has_each(node: Item) -> bool:
    return "each" in node.value


def set_each(graph: Expansion, settings: list[Setting]) -> list[Setting]:
    """Applies `read.each=FILE` and `read.each.gate=VALUE`, and returns the other settings."""
    others = []
    for setting in settings:
        name, key, *within = setting.path
        if key == "each" and name in graph.nodes:
            node = graph.nodes[name]
            before = (
                _from_file(name, node.value["each"], graph.problems) if within and has_each(node) else None
            )
            graph.nodes[name] = assign(node, ["each"], assign(before, within, setting.item))
        else:
            others.append(setting)
    return others


def refuse_unexpanded(graph: Expansion) -> None:
    """Reports `each` and `each_options` on nodes where they would be ignored. Call it after `expand_each`."""
    for name, node in graph.nodes.items():
        for key in ("each", "each_options"):
            if key in node.value and node.value[key].value is not None:
                graph.problems.append(
                    f'{node.value[key].key_place.label}: "{key}" has no effect on node "{name}". Write it on '
                    'a source that has "each". The options of one node go under "options".'
                )


def _entries(group: str, node: Item, problems: list[str]) -> dict[str, Item]:
    written = node.value["each"]
    each = _from_file(group, written, problems)
    subject = f'{written.place.label}: "each" of node "{group}"'
    if not each.value:
        remedy = f"add {written.param}=FILE.yaml to the command, with" if written.param else "give it"
        remedy = remedy if each is written else f"give {written.value}"
        problems.append(f"{subject} is empty, so {remedy} a line for each source, such as {_EXAMPLE}")
    elif not isinstance(each.value, dict):
        problems.append(f"{subject} must be a mapping. Give each source a name, as in {_EXAMPLE}")
    else:
        return {str(name): entry for name, entry in each.value.items()}
    return {}


def _from_file(group: str, each: Item, problems: list[str]) -> Item:
    """The entries of the file that `each` names, or `each` itself if it is no path."""
    if not isinstance(each.value, str | os.PathLike) or not each.value or "://" in str(each.value):
        return each
    path = each.place.folder / os.path.expanduser(each.value)
    try:
        entries = read_file(path, problems, label_of(path))
    except GraphError as error:
        subject = f'{each.place.label}: "each" of node "{group}"'
        raise GraphError(f"{subject} must be a mapping, or a YAML file that holds one: {error}") from None
    # Entries that were copied out of a graph may still stand under the param's name, such as "cameras:".
    if isinstance(entries.value, dict) and list(entries.value) == [each.param]:
        (entries,) = entries.value.values()
    return ParamFiller({}, {}, problems).fill(entries)  # for ${env:NAME}


class _SourceMaker:
    """Makes a source of each entry, and refuses an entry whose name cannot be used."""

    def __init__(self, graph: Expansion, entries: Mapping[str, Mapping[str, Item]]) -> None:
        self.graph = graph
        self.entries = entries
        self.names = {*graph.nodes, *graph.outputs, *(name for group in entries.values() for name in group)}
        self.taken: dict[str, tuple[str, Item]] = {}  # each source's name and entry, by its caseless name

    def sources_of(self, group: str) -> Iterator[tuple[str, Item]]:
        node = self.graph.nodes[group]
        template = replace(node, value={key: item for key, item in node.value.items() if key != "each"})
        for name, entry in self.entries[group].items():
            if fault := source_name_fault(name) or self.name_clash(name, entry, node):
                self.graph.problems.append(f'{entry.key_place.label}: "{name}" cannot name a source: {fault}')
                continue
            self.taken[caseless(name)] = (name, entry)
            before = len(self.graph.problems)
            filled = _with_each_options(name, fill_entry(template, name, entry), self.graph.problems)
            if source := self.with_changes(name, filled):
                if len(self.graph.problems) == before:
                    yield name, source
                else:
                    self.graph.broken.add(name)

    def name_clash(self, name: str, entry: Item, group: Item) -> str | None:
        if twin := self.taken.get(caseless(name)):
            how = "has that name" if twin[0] == name else "differs only by case, so they would share files"
            return f'"{twin[0]}", at {twin[1].key_place.label}, {how}. Rename one of them.'
        node = self.graph.nodes.get(name)
        if name in self.graph.outputs or (node and not _is_change(node, entry, group)):
            return f'the graph has a node of that name. Choose another, such as "{name}-camera".'
        if (start := split_reference(name, self.names)[0]) != name:
            return f'it reads as a port of "{start}". Choose another, such as "{name.replace(".", "-")}".'
        return None

    def with_changes(self, name: str, source: Item) -> Item | None:
        """Applies what the graph's `nodes` say under the source's name. None if they remove the source."""
        change = self.graph.nodes.pop(name, None) or self.graph.take_pending(name)
        if change is None:
            return source
        if change.value is None:
            return None
        subject, problems = f'node "{name}"', self.graph.problems
        keys = known_keys(mapping_of(change, subject, problems), NODE_KEYS, subject, problems)
        return merge(source, replace(change, value=keys))


def _with_each_options(name: str, source: Item, problems: list[str]) -> Item:
    """Lays `each_options` over `options`, so that the entries need not all have the same keys."""
    keys = dict(source.value)
    own = keys.pop("each_options", None)
    if own is None or own.value is None:
        return replace(source, value=keys)
    if not isinstance(own.value, dict):
        problems.append(
            f'{own.place.label}: "{name}" must be a mapping of options, such as {{rgb: ADDRESS}}.'
        )
        return source
    shared = mapping_of(keys.get("options"), '"options"', problems)
    return Item(keys | {"options": Item(shared | own.value, own.place)}, own.place)


def _is_change(node: Item, entry: Item, group: Item) -> bool:
    """Whether a node with an entry's name changes that entry's source, rather than being another node."""
    if "inputs" in node.value or "each" in node.value:
        return False
    if "type" not in node.value or "type" not in group.value:
        return True
    # A graph that extends another may give one of that graph's own sources another type.
    return _file_of(entry) == _file_of(group.value["type"]) != _file_of(node.value["type"])


def _file_of(item: Item) -> str:
    return item.place.label.rpartition(":")[0]
