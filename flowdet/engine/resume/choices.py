"""Lets a resumed run keep what its nodes chose when it began, where they would choose otherwise today."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flowdet.engine.resume.fingerprint import REDUCED_TO
from flowdet.graph.plan import NodePlan, Plan


def with_earlier_choices(plan: Plan, before: Mapping[str, Any]) -> Plan:
    """The plan to resume with. `before` is the fingerprint in the run's journal."""
    stored = before.get("nodes", {})
    resumed = {name: _resumed(node, stored[name]) for name, node in plan.nodes.items() if name in stored}
    return replace(plan, nodes={**plan.nodes, **resumed}).agreed_again()


def _resumed(node: NodePlan, facts: Mapping[str, Any]) -> NodePlan:
    traits = node.traits
    if traits.resume_options and (options := traits.resume_options(facts)):
        node = replace(node.with_options(options), first_options=node.options)
        traits = node.build().traits
    # A fact that the journal lacks cannot be compared. It stays absent, so every resume chooses alike.
    identity = {fact: value for fact, value in traits.identity.items() if fact in facts}
    node = replace(node, traits=replace(traits, identity=identity))
    return node if REDUCED_TO in facts else node.unreduced()
