"""Checks a flat graph: its devices and keys, then each node, their connections, and the whole."""

import re
from collections import Counter
from typing import NamedTuple

from flowdet.errors import did_you_mean
from flowdet.files.yaml_tree import Item, assign
from flowdet.graph.check.node_spec import Findings, NodeSpec
from flowdet.graph.check.whole_graph import check_whole_graph
from flowdet.graph.check.wiring import Wiring
from flowdet.graph.parse.compose import FlatGraph
from flowdet.graph.parse.each import Groups
from flowdet.graph.parse.keys import NODE_KEYS, DeviceKeys, GraphKeys
from flowdet.graph.parse.settings import Setting
from flowdet.graph.parse.values import mapping_of, read_keys
from flowdet.graph.plan import Device
from flowdet.node.options import options_of
from flowdet.platform.machine import allowed_cpus


class CheckedGraph(NamedTuple):
    nodes: list[NodeSpec]  # each after those that it reads
    devices: dict[str, Device]
    window: int | None
    memory: int | None
    disk: int | None


def check_graph(
    flat: FlatGraph, findings: Findings, limit: int | None, this_machine: bool
) -> CheckedGraph | None:
    """Returns None if this step or an earlier one found any mistake."""
    problems = findings.problems
    devices = {
        name: _read_device(name, entry, problems, this_machine) for name, entry in flat.devices.items()
    }
    keys = read_keys(GraphKeys, flat.keys, flat.root, "the graph", problems)

    group_of = {name: group for group, names in flat.groups.items() for name in names}
    specs = {name: NodeSpec(name, entry, findings, group_of.get(name)) for name, entry in flat.nodes.items()}
    for spec in specs.values():
        spec.find_class()
    for setting, names in flat.option_settings:
        _set_option(setting, [specs[name] for name in names if name in specs], problems)
    for spec in specs.values():
        spec.read_keys()
        spec.build(limit)

    nodes = Wiring(specs, flat, problems).connect()
    if not nodes:
        problems.append(f'{flat.root.place.label}: "when" leaves no node in the graph. Keep a source.')
    for spec in nodes:
        if (device := spec.plan.device) is not None and device not in devices:
            advice = f"{did_you_mean(device, devices)} Or add it there, as {device}: {{}}"
            spec.complain(f' is on "{device}", which is not under "devices". {advice}', "device")
    sources = [spec for spec in nodes if spec.plan.is_source]
    if all(spec.plan.traits.down for spec in sources):
        for spec in sources:
            spec.complain(f": {spec.plan.traits.down}", "options")
    if not problems:
        check_whole_graph(nodes, devices)
    problems[:] = _merge_within_groups(problems, flat.groups)
    memory, disk = (keys[size] and int(keys[size]) for size in ("memory", "disk"))
    return None if problems else CheckedGraph(nodes, devices, keys["window"], memory, disk)


def _merge_within_groups(problems: list[str], groups: Groups) -> list[str]:
    """A mistake that all the sources of a group have is one mistake, in the node that has `each`."""
    for group, names in groups.items():
        any_name = re.compile(f'(?<= ")({"|".join(map(re.escape, names))})(?=[".])')
        general = {problem: any_name.sub(group, problem) for problem in problems}
        times = Counter(general.values())
        problems = [general[one] if times[general[one]] >= len(names) > 1 else one for one in problems]
    return problems


def _read_device(name: str, entry: Item, problems: list[str], this_machine: bool) -> Device:
    subject = f'device "{name}"'
    given = mapping_of(entry, subject, problems)
    keys = read_keys(DeviceKeys, given, entry, subject, problems)
    cpus = keys["cpus"]
    if cpus and this_machine and not (allowed := allowed_cpus()).issuperset(cpus):
        problems.append(
            f"{given['cpus'].place.label}: {subject} asks for CPUs {cpus}, but this process may use "
            f"only {sorted(allowed)}. Choose among those."
        )
    return Device(cpus and tuple(sorted(set(cpus))), keys["slots"])


def _set_option(setting: Setting, named: list[NodeSpec], problems: list[str]) -> None:
    """Sets the option on those of the named nodes that have it. It is a mistake if none does."""
    path = setting.path[2:] if setting.path[1] == "options" else setting.path[1:]
    offered = {spec: options_of(spec.cls) for spec in named if spec.cls}
    takers = [spec for spec, options in offered.items() if not path or path[0] in options]
    for spec in takers:
        spec.entry = assign(spec.entry, ("options", *path), setting.item)
    if offered and not takers:
        known = {*NODE_KEYS, *(name for options in offered.values() for name in options)}
        problems.append(
            f'{setting.item.place.label}: "{setting.path[0]}" has no key or option "{path[0]}". '
            + did_you_mean(path[0], known)
        )
