"""Carries facts down the ports of a graph, and needs up, and gathers what each node has learned.

The check does this once. It is done again when options are laid over a checked plan, so it works from the
plan's nodes and is no part of `check`. Facts go first, so a need may depend on a fact but not the reverse.
"""

from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from flowdet.errors import FlowdetError, did_you_mean
from flowdet.node import Node, agreed_values, overrides_process
from flowdet.node.facts import VALUE_CLASS, Fact, Need

if TYPE_CHECKING:
    from flowdet.graph.plan import NodePlan, Plan

Facts = dict[Fact[Any], Any]
Needs = dict[Need[Any], Any]


class Agreement:
    """Call `pass_facts` for each node in the plan's order, and then `pass_needs` in the reverse order.

    Each asks `instance` for the facts or needs that it declares. With None, the node declares nothing.
    """

    def __init__(self, plan: "Plan") -> None:
        self._plan = plan
        self._facts: dict[tuple[str, str, str], Facts] = {}  # by source, node and output
        self._needs: dict[tuple[str, str], Needs] = {}  # by node and input

    def learned_by(self, name: str) -> dict[str, Any]:
        """What the node has been told so far, as `NodePlan.agreed` holds it."""
        return agreed_values(self._facts_at_inputs(name), self._needs_at_outputs(name))

    def pass_facts(self, node: "NodePlan", instance: Node | None) -> None:
        arriving = self._facts_at_inputs(node.name)
        for source in sorted(self._plan.sources_of[node.name]):
            stated = _checked(
                instance.output_facts(source) if instance else {}, Fact, node.outputs, "output_facts"
            )
            known = _undisputed(by_source.get(source, {}) for by_source in arriving.values())
            of_source = {fact: value for fact, value in known.items() if fact.of_source}
            for output in node.outputs:
                origins = [port for port in arriving if output in _outputs_that_follow(node, port)]
                passed = _undisputed(arriving[port].get(source, {}) for port in origins)
                passed.pop(VALUE_CLASS, None)  # the node may have converted the value
                self._facts[source, node.name, output] = of_source | passed | stated.get(output, {})

    def pass_needs(self, node: "NodePlan", instance: Node | None) -> None:
        ports = [*node.inputs, *node.optional]
        stated = _stated_needs(instance, ports) if instance else {}
        asked = self._needs_at_outputs(node.name)
        for port in node.inputs:
            onward = [asked[output] for output in _outputs_that_follow(node, port) if output in asked]
            if port not in node.traits.passes_on:
                onward.append({})  # The node may use the value itself, as a reader that declares no need.
            self._needs[node.name, port] = _combined(onward) | stated.get(port, {})

    def _facts_at_inputs(self, name: str) -> dict[str, dict[str, Facts]]:
        """The facts that reach the node, by input and source."""
        return {
            port: {
                source: self._facts.get((source, *output), {})
                for output in outputs
                for source in sorted(self._plan.sources_of[output.node])
            }
            for port, outputs in self._plan.nodes[name].inputs.items()
        }

    def _needs_at_outputs(self, name: str) -> dict[str, Needs]:
        """What the node's readers need, by output. An output that nothing reads is left out."""
        readers: dict[str, list[Needs]] = {}
        for output, reader in self._plan.readers[name]:
            readers.setdefault(output, []).append(self._needs.get(reader, {}))
        return {output: _combined(needs) for output, needs in readers.items()}


def _stated_needs(instance: Node, ports: list[str]) -> dict[str, Needs]:
    """A lossy need holds only for the `process` that it was written for. Any other gets everything."""
    stated = _checked(instance.input_needs(), Need, ports, "input_needs")
    stated_by = next(cls for cls in type(instance).__mro__ if "input_needs" in vars(cls))
    if not overrides_process(instance, stated_by):
        return stated
    return {
        port: {need: None if need.lossy else value for need, value in needs.items()}
        for port, needs in stated.items()
    }


def _outputs_that_follow(node: "NodePlan", port: str) -> list[str]:
    """The outputs on which an input's value may leave the node. Any may, unless `gives` describes it."""
    if port in node.traits.passes_on:
        return [node.traits.passes_on[port]]
    return [output for output in node.outputs if output not in node.described_outputs]


def _undisputed(inputs: Iterable[Facts]) -> Facts:
    """The facts of several inputs together. A fact on which they disagree is left out."""
    values: dict[Fact[Any], list[Any]] = {}
    for facts in inputs:
        for fact, value in facts.items():
            values.setdefault(fact, []).append(value)
    return {fact: found[0] for fact, found in values.items() if all(one == found[0] for one in found)}


def _combined(readers: list[Needs]) -> Needs:
    combined: Needs = {}
    for need in dict.fromkeys(need for needs in readers for need in needs):
        values = [needs.get(need, need.default) for needs in readers]
        combined[need] = None if None in values else need.combine(values)
    return combined


def _checked(stated: Any, kind: type, ports: Iterable[str], method: str) -> dict[str, dict[Any, Any]]:
    form = f"{method}() must return {{port: {{flowdet.{kind.__name__}(...): value}}}}."
    if not isinstance(stated, Mapping):
        raise FlowdetError(form)
    for port, values in stated.items():
        if port not in ports:
            raise FlowdetError(
                f'{method}() names the port "{port}", which it lacks. {did_you_mean(port, ports)}'
            )
        if not isinstance(values, Mapping) or not all(isinstance(key, kind) for key in values):
            raise FlowdetError(form)
        for key, value in values.items():
            if not _is_plain(value):
                raise FlowdetError(
                    f'{method}() gives "{key.name}" the value {value!r:.60}, which no worker can be sent. '
                    "Use numbers, strings, bytes, paths, lists and dicts."
                )
    return {port: dict(values) for port, values in stated.items()}


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.items()))
    if isinstance(value, list | tuple | set | frozenset):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str | bytes | PurePath)
