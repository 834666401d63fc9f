"""Checks a flat graph: its devices and keys, then each node, their connections, and the whole."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from flowdet.errors import did_you_mean
from flowdet.files.yaml_tree import Item, assign
from flowdet.graph.check.carried import Carried
from flowdet.graph.check.node_spec import Findings, NodeSpec
from flowdet.graph.check.shared_processes import check_shared_processes
from flowdet.graph.check.wiring import Wiring
from flowdet.graph.parse.compose import FlatGraph
from flowdet.graph.parse.each import Groups
from flowdet.graph.parse.keys import NODE_KEYS, DeviceKeys, GraphKeys
from flowdet.graph.parse.settings import Setting
from flowdet.graph.parse.values import mapping_of, read_keys
from flowdet.graph.plan import MAX_WORKERS, Device, Plan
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
        _fit_to_hardware(spec, devices)
    sources = [spec for spec in nodes if spec.plan.is_source]
    if all(spec.plan.traits.down for spec in sources):
        for spec in sources:
            spec.complain(f": {spec.plan.traits.down}", "options")
    if not problems:
        check_whole_graph(nodes, devices)
    problems[:] = _merge_within_groups(problems, flat.groups)
    memory, disk = (keys[size] and int(keys[size]) for size in ("memory", "disk"))
    return None if problems else CheckedGraph(nodes, devices, keys["window"], memory, disk)


def _fit_to_hardware(spec: NodeSpec, devices: dict[str, Device]) -> None:
    node = spec.plan
    slots = node.traits.device_slots
    if node.device in devices:
        slots = devices[node.device].slots or slots
        devices[node.device] = replace(devices[node.device], slots=slots)
    if node.traits.replicas_differ and node.replicas == "auto":
        spec.plan = replace(node, replicas=slots or 1)
        if not slots:
            spec.note(
                f'node "{spec.name}" has one replica. Set {spec.name}.replicas to your number of devices.'
            )


def _merge_within_groups(problems: list[str], groups: Groups) -> list[str]:
    """Reports a mistake that all the sources of a group share once, at the node that has `each`."""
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
    """Sets the option on each named node that has it, and reports a mistake if none has."""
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


def check_whole_graph(specs: list[NodeSpec], devices: Mapping[str, Device]) -> None:
    """The checks that need every node: what reaches each input, and what the nodes compete for."""
    plan = Plan({spec.name: spec.plan for spec in specs}, devices=devices)
    check_shared_processes(plan, {spec.name: spec for spec in specs})
    carried = Carried(plan)
    for spec in specs:
        _check_sources(plan, spec, carried)
        _check_lossy_inputs(plan, spec)
    for spec in reversed(specs):
        carried.pass_needs(spec)
    _check_exclusive_resources(plan, specs)
    _check_worker_count(specs)


def _check_sources(plan: Plan, spec: NodeSpec, carried: Carried) -> None:
    """A node's inputs come from one frame, so each source must reach all those that the node needs."""
    node, sources = spec.plan, plan.sources_of[spec.name]
    sources_at = {}
    for port, outputs in node.inputs.items():
        merged = [source for output in outputs for source in plan.sources_of[output.node]]
        sources_at[port] = set(merged)
        if len(merged) > len(sources_at[port]):
            spec.complain(
                f' merges {", ".join(map(str, outputs))} into "{port}", but they carry the same frames. '
                "A list merges different sources; give these an input each.",
                "inputs",
            )
    if any(found != sources for port, found in sources_at.items() if port not in node.optional):
        origins = "; ".join(f'"{port}" from {", ".join(sorted(found))}' for port, found in sources_at.items())
        spec.complain(
            f" joins frames of different sources: {origins}. Read them with one source, or merge them "
            "into one input with a list.",
            "inputs",
        )
        carried.refused.add(spec.name)
    else:
        carried.preflight(spec)


def _check_lossy_inputs(plan: Plan, spec: NodeSpec) -> None:
    node = spec.plan
    lossy = [port for port, outputs in node.inputs.items() if any(o.node in plan.side_nodes for o in outputs)]
    if not node.lossy and set(lossy) <= set(node.optional):
        for port in lossy:
            spec.complain(
                f' reads "{port}" from a lossy branch, so it would skip whole frames too. Mark it '
                '"lossy" as well, or take "lossy" off the branch.',
                "inputs",
            )


def _check_exclusive_resources(plan: Plan, specs: list[NodeSpec]) -> None:
    owners: dict[str, str] = {}
    for spec in specs:
        sources = _sources_worked_on(plan, spec)
        with spec.reporting_errors("options"):
            for phrase in spec.node.exclusive_resources() if spec.node else ():
                if spec.plan.per_source and len(sources) > 1 and "{source}" not in phrase:
                    spec.complain(f' is "per_source", but only one instance can use {phrase}.', "per_source")
                for resource in (phrase.replace("{source}", source) for source in sources):
                    if (owner := owners.setdefault(resource, spec.name)) != spec.name:
                        spec.complain(
                            f' uses {resource}, as "{owner}" does. Give one of them another.', "options"
                        )
                        break


def _sources_worked_on(plan: Plan, spec: NodeSpec) -> list[str]:
    sources = (plan.nodes[name] for name in sorted(plan.sources_of[spec.name]))
    return [source.name for source in sources if not (spec.plan.traits.skips_stills and source.reads_stills)]


def _check_worker_count(specs: list[NodeSpec]) -> None:
    workers = {spec: 1 if spec.plan.replicas == "auto" else spec.plan.replicas for spec in specs}
    if (total := sum(workers.values())) > MAX_WORKERS:
        largest = max(workers, key=workers.__getitem__)
        largest.complain(
            f" has {workers[largest]} replicas, and the graph {total:,} in all. A run may have "
            f"{MAX_WORKERS:,} workers at most. Use fewer replicas.",
            "replicas",
        )
