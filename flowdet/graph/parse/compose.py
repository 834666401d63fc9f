"""Makes one flat graph of a file, the files that it names, its params and the command's settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowdet.errors import GraphError, did_you_mean
from flowdet.files.yaml_tree import Item, Place, assign, from_python
from flowdet.graph.parse.each import Groups, expand_each, has_each, refuse_unexpanded, set_each
from flowdet.graph.parse.inherit import read_sections
from flowdet.graph.parse.keys import NODE_KEYS, GraphKeys, names_of
from flowdet.graph.parse.params import ParamFiller, like_default
from flowdet.graph.parse.settings import Setting, assign_node_key, nodes_named, with_whole_name
from flowdet.graph.parse.sub_graphs import Expansion, is_wanted
from flowdet.graph.parse.values import mapping_of


@dataclass(frozen=True)
class FlatGraph:
    """A graph with no params, sub-graphs or `each` left. Nothing is checked yet, and no node has run."""

    root: Item
    description: str
    keys: dict[str, Item]  # window, memory and disk
    devices: dict[str, Item]
    nodes: dict[str, Item]
    left_out: set[str]  # nodes whose `when` is false
    broken: set[str]  # nodes with a mistake that is already reported, so their readers are not blamed
    sub_graph_outputs: dict[str, dict[str, Item]]
    groups: Groups
    # Each setting of an option, with the nodes that it names. Only their classes know which have the option.
    option_settings: list[tuple[Setting, list[str]]]


def compose(
    root: Item,
    path: Path | None,
    settings: list[Setting],
    problems: list[str],
    *,
    extra_nodes: Mapping[str, Any],
    source: type | None,
) -> FlatGraph:
    sections = read_sections(root, path, problems)
    description = sections.pop("description", Item(None, root.place)).plain()
    param_settings = [setting for setting in settings if len(setting.path) == 1]
    sections = _fill_params(sections, param_settings, problems)

    expansion = Expansion(problems, [setting for setting in settings if len(setting.path) > 1])
    expansion.add_all(mapping_of(sections.get("nodes"), '"nodes"', problems))
    expansion.add_all(from_python(extra_nodes, Place("the command", Path.cwd())).value)
    if not expansion.nodes:
        expansion.report_pending()
        empty = f'{root.place.label}: the graph has no "nodes". Add a source and what reads it.'
        raise GraphError(*problems or [empty])
    settings = set_each(expansion, expansion.settings)
    if source:
        _replace_source(expansion, source, root.place)
    groups = expand_each(expansion)
    expansion.report_pending()
    nodes = expansion.nodes
    settings = [with_whole_name(setting, nodes) for setting in settings]
    devices = _devices(sections.get("devices"), expansion.devices, nodes, settings, problems)
    option_settings = _set_node_keys(expansion, groups, [s for s in settings if s.path[0] != "devices"])
    refuse_unexpanded(expansion)
    left_out = {name for name, entry in nodes.items() if not is_wanted(entry, problems)}
    wanted = {name: entry for name, entry in nodes.items() if name not in left_out}
    return FlatGraph(
        root=root,
        description=str(description or "").strip(),
        keys={key: sections[key] for key in names_of(GraphKeys) if key in sections},
        devices=devices,
        nodes=wanted,
        left_out=left_out,
        broken=expansion.broken,
        sub_graph_outputs=expansion.outputs,
        groups=groups,
        option_settings=option_settings,
    )


def _fill_params(sections: dict[str, Item], settings: list[Setting], problems: list[str]) -> dict[str, Item]:
    declared = mapping_of(sections.pop("params", None), '"params"', problems)
    given, graph_keys = {}, {}
    for (name,), item in settings:
        if name in declared:
            given[name] = like_default(item, declared[name])
        elif name in names_of(GraphKeys):
            graph_keys[name] = item
        else:
            problems.append(
                f'{item.place.label}: the graph has no param "{name}". '
                f"{did_you_mean(name, declared)} A node's option is set as node.{name}=VALUE."
            )
    return ParamFiller(declared, given, problems).fill_sections(sections) | graph_keys


def _replace_source(graph: Expansion, source: type, place: Place) -> None:
    """Puts the caller's source in place of the graph's own, or adds it as "feed" if the graph has none."""
    nodes = graph.nodes
    sources = [name for name, entry in nodes.items() if "inputs" not in entry.value]
    if groups := [name for name in sources if has_each(nodes[name])]:
        # The entries of `each` are replaced, so the lines that change single entries are dropped too.
        # A run's graph.yaml gives the group no type, and there every source belongs to the group.
        group_has_type = "type" in nodes[groups[0]].value
        separate = [name for name in sources if group_has_type and "type" in nodes[name].value]
        changes = [name for name in sources if name not in groups and name not in separate]
        nodes = {name: entry for name, entry in nodes.items() if name not in changes}
        sources = [name for name in sources if name in nodes]
        graph.pending.clear()
    if len(sources) > 1:
        raise GraphError(f"{place.label}: a feed replaces one source, but there are {', '.join(sources)}.")
    name = sources[0] if sources else "feed"
    others = {other: entry for other, entry in nodes.items() if other != name}
    graph.nodes = {name: from_python({"type": source}, place)} | others


def _devices(
    section: Item | None,
    of_sub_graphs: dict[str, Item],
    nodes: dict[str, Item],
    settings: list[Setting],
    problems: list[str],
) -> dict[str, Item]:
    devices = of_sub_graphs | mapping_of(section, '"devices"', problems)
    set_on_nodes = [item for path, item in settings if path[1:] == ("device",)]
    if section is None:  # without a "devices" section, any name that a node gives becomes a device
        named = [*set_on_nodes, *(entry.value.get("device") for entry in nodes.values())]
        devices = {n.value: Item(None, n.place) for n in named if n and isinstance(n.value, str)} | devices
    for (first, name, *key), item in settings:
        if first != "devices":
            continue
        if name in devices or any(device.value == name for device in set_on_nodes):
            devices[name] = assign(devices.get(name), key, item)
        else:
            problems.append(f'{item.place.label}: there is no device "{name}". {did_you_mean(name, devices)}')
    return devices


def _set_node_keys(
    graph: Expansion, groups: Groups, settings: list[Setting]
) -> list[tuple[Setting, list[str]]]:
    """Applies the settings of keys such as `replicas`, and returns the settings of options."""
    nodes, option_settings = graph.nodes, []
    for setting in settings:
        pattern, *path = setting.path
        written = graph.members.get(pattern, [pattern])  # a sub-graph's name stands for all its nodes
        names = [name for one in written for name in nodes_named(one, nodes, groups)]
        if not path:
            graph.problems.append(f"{setting.item.place.label}: write it as {pattern}.KEY=VALUE.")
        elif not names and pattern not in graph.broken:
            advice = did_you_mean(pattern, [*nodes, *groups, *graph.members])
            graph.problems.append(f'{setting.item.place.label}: no node is named "{pattern}". {advice}')
        elif path[0] in NODE_KEYS and path[0] != "options":
            nodes |= {name: assign_node_key(nodes[name], path, setting.item) for name in names}
        else:
            option_settings.append((setting, names))
    return option_settings
