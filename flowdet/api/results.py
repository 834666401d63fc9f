"""Bringing a graph's outputs back to the caller, for `stream` and `Pipeline`.

Their *collector* is an ordinary node, hosted on a thread of this process.
"""

import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from flowdet.errors import GraphError, did_you_mean
from flowdet.graph.plan import NodePlan, Plan, Port
from flowdet.node import Frame, Node, Traits

COLLECTOR = "results"
_FAILURE = "(failure)"


@dataclass(frozen=True)
class Result:
    """One frame's values, by "node.port" or, where that is enough, by the node's or the port's name."""

    source: str
    index: int
    name: str
    time: float | None
    values: dict[str, Any]
    error: str | None = None  # why the frame failed; its values are then None where they were not made

    def keys(self) -> Iterable[str]:
        return self.values.keys()

    def __getitem__(self, key: str) -> Any:
        matches = [full for full in self.values if key in (full, *full.split("."))]
        if (own := f"{self.source}.{key}") in matches and all(
            self.values[m] is None for m in matches if m != own
        ):
            return self.values[own]  # the other sources' ports of that name are empty
        if len(matches) != 1:
            raise KeyError(f'"{key}" does not name one result. Choose from: {", ".join(self.values)}.')
        return self.values[matches[0]]


def chosen_ports(plan: Plan, results: Sequence[str] | None) -> list[Port]:
    """The outputs that `results` names, or else those that sinks or nothing read."""
    outputs = [
        Port(name, port)
        for name, node in plan.nodes.items()
        for port in node.outputs
        if name not in plan.side_nodes and port not in node.added_outputs
    ]
    if results is None:
        to_sinks = {output for output, reader in plan.edges() if not plan.nodes[reader.node].outputs}
        return [port for port in outputs if port in to_sinks or port.name not in plan.outputs_read[port.node]]
    groups = ((plan.nodes[port.node].group, port.name) for port in outputs)
    outputs += dict.fromkeys([Port(group, name) for group, name in groups if group])  # read.rgb, of any entry
    chosen = []
    for wanted in [results] if isinstance(results, str) else results:
        matches = [port for port in outputs if wanted in (port.node, str(port))]
        if not matches:
            raise GraphError(f'the graph has no output "{wanted}". {did_you_mean(wanted, map(str, outputs))}')
        chosen += matches
    return chosen


def _merged(plan: Plan, port: Port) -> tuple[Port, ...]:
    """The outputs that a port stands for: several, if its node has `each`."""
    if port.node not in plan.groups:
        return (port,)
    return tuple(
        Port(name, port.name) for name in plan.groups[port.node] if port.name in plan.nodes[name].outputs
    )


def with_collector(
    plan: Plan, ports: list[Port], deliver: Callable[[Result], None], *, failed: bool, in_order: bool
) -> Plan:
    """The plan with a last node that hands each frame's result to `deliver`."""
    names = tuple(map(str, ports))

    class Collector(Node):
        def process(self, frame: Frame, **inputs: Any) -> None:
            # Copies, so that the caller may keep or change any number of results.
            values = copy.deepcopy({name: inputs[name] for name in names})
            deliver(Result(frame.source, frame.index, frame.name, frame.time, values, inputs[_FAILURE]))

    if failed:  # any node may fail a frame, so the collector waits for each branch's end
        ports = ports + [
            Port(name, "(end)") for name in plan.nodes if name not in plan.side_nodes and name in plan.sinks
        ]
    inputs = {str(port): _merged(plan, port) for port in ports}
    name = next(name for n in itertools.count() if (name := COLLECTOR + "_" * n) not in plan.nodes)
    collector = NodePlan(
        name,
        "flowdet.stream:results",
        Collector,
        inputs=inputs,
        optional=(*inputs, _FAILURE),
        stateless=not in_order,
        traits=Traits(hosted=True, failure_input=_FAILURE if failed else None),
    )
    return replace(plan, nodes={**plan.nodes, name: collector}).agreed_again()
