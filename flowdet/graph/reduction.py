"""Lets a source give smaller pictures, where all that read them have said how many pixels they need.

A source offers this by naming, for the fact ORIGINAL_SIZE, an output that it does not have. That output is
added and connected only where pictures may be reduced. The source tells from its being read that it may.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from flowdet.node import LONG_SIDE, ORIGINAL_SIZE, Fact

if TYPE_CHECKING:
    from flowdet.graph.plan import NodePlan, Plan, Port


def carriers_of(
    fact: Fact[Any], outputs: Iterable["Port"], nodes: Mapping[str, "NodePlan"]
) -> tuple["Port", ...]:
    """The outputs that carry a fact about these outputs. Each node contributes at most one."""
    first: dict[str, Port] = {}
    for output in outputs:
        node = nodes[output.node]
        carrier = node.traits.fact_outputs.get(output.name, {}).get(fact)
        if carrier and carrier in node.outputs:
            first.setdefault(node.name, output._replace(name=carrier))
            continue
        origins = [port for port, onward in node.traits.passes_on.items() if onward == output.name]
        for found in carriers_of(fact, [one for port in origins for one in node.inputs.get(port, ())], nodes):
            first.setdefault(found.node, found)
    return tuple(first.values())


def long_side(node: "NodePlan") -> float | None:
    """The most pixels that are needed on a long side of the pictures that the source offers to reduce.

    The ports are reduced together or not at all, as a node may join them.
    """
    needs = node.agreed.get("needs", {})
    sides = [needs[port].get(LONG_SIDE.name) for port in _offers(node) if port in needs]
    return max(sides) if sides and None not in sides and 0 < max(sides) < math.inf else None


def with_original_sizes(plan: "Plan") -> "Plan":
    """Adds and connects the outputs of the sources that may reduce. The plan's needs must be up to date."""
    nodes = {name: _with_size_outputs(node) if long_side(node) else node for name, node in plan.nodes.items()}
    if not any(node.added_outputs for node in nodes.values()):
        return plan
    for name, node in nodes.items():
        read = [output for outputs in node.inputs.values() for output in outputs]
        for port in (port for port, fact in node.traits.fact_inputs.items() if fact == ORIGINAL_SIZE):
            connected = node.inputs.get(port, ())
            served = {source for output in connected for source in plan.sources_of[output.node]}
            carriers = carriers_of(ORIGINAL_SIZE, read, nodes)
            if added := [one for one in carriers if _is_added(one, nodes) and one.node not in served]:
                nodes[name] = replace(nodes[name], inputs={**nodes[name].inputs, port: (*connected, *added)})
    return replace(plan, nodes=nodes)


def without_original_sizes(plan: "Plan") -> "Plan":
    """The plan with the outputs and connections that its graph states."""
    if not any(node.added_outputs for node in plan.nodes.values()):
        return plan
    nodes = {}
    for name, node in plan.nodes.items():
        inputs = {
            port: stated
            for port, outputs in node.inputs.items()
            if (stated := tuple(one for one in outputs if not _is_added(one, plan.nodes)))
        }
        own = tuple(output for output in node.outputs if output not in node.added_outputs)
        nodes[name] = replace(node, inputs=inputs, outputs=own, added_outputs=())
    return replace(plan, nodes=nodes)


def without_offer(node: "NodePlan") -> "NodePlan":
    offers = _offers(node)
    kept = {
        port: {fact: output for fact, output in facts.items() if fact != ORIGINAL_SIZE or port not in offers}
        for port, facts in node.traits.fact_outputs.items()
    }
    return replace(node, traits=replace(node.traits, fact_outputs=kept))


def _offers(node: "NodePlan") -> dict[str, str]:
    """For each port that the source could reduce, the output that would carry the original size."""
    return {
        port: output
        for port, facts in node.traits.fact_outputs.items()
        if (output := facts.get(ORIGINAL_SIZE))
        and (output in node.added_outputs or output not in node.outputs)
    }


def _with_size_outputs(node: "NodePlan") -> "NodePlan":
    added = tuple(dict.fromkeys(_offers(node).values()))
    needs = {**node.agreed["needs"], **{output: {} for output in added}}
    return replace(
        node, outputs=(*node.outputs, *added), added_outputs=added, agreed={**node.agreed, "needs": needs}
    )


def _is_added(output: "Port", nodes: Mapping[str, "NodePlan"]) -> bool:
    return output.name in nodes[output.node].added_outputs
