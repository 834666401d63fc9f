"""A graph as it is written, for drawing while it is still being built. No node is imported or checked."""

import graphlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from flowdet.files.yaml_tree import Place, from_python
from flowdet.graph.check.node_spec import Findings, NodeSpec
from flowdet.graph.check.wiring import Wiring
from flowdet.graph.parse.compose import compose
from flowdet.graph.plan import Device, NodePlan, Plan, Port
from flowdet.node.callables import name_of


def sketch(graph: Mapping[str, Any]) -> Plan:
    """A node that is read but not there, such as "feed", gets a box without a type."""
    findings = Findings()
    root = from_python(graph, Place("the graph", Path.cwd()))
    flat = compose(root, None, [], findings.problems, extra_nodes={}, source=None)
    group_of = {name: group for group, names in flat.groups.items() for name in names}
    specs = {name: NodeSpec(name, entry, findings, group_of.get(name)) for name, entry in flat.nodes.items()}
    wiring = Wiring(specs, flat, findings.problems)
    nodes = {}
    for name, spec in specs.items():
        spec.read_keys()
        kind = spec.entry.value["type"].value if "type" in spec.entry.value else ""
        inputs = {
            port: tuple(
                Port(node, output)
                for node, output, _ in wiring.references(item)
                if node not in wiring.left_out
            )
            for port, item in spec.section("inputs").items()
        }
        nodes[name] = replace(spec.plan, type=name_of(kind) if callable(kind) else str(kind), inputs=inputs)
    order = graphlib.TopologicalSorter({name: node.upstream for name, node in nodes.items()}).static_order()
    devices = {node.device: Device() for node in nodes.values() if node.device}
    return Plan({name: nodes.get(name, NodePlan(name)) for name in order}, devices=devices)
