"""Checks the connections between nodes, and puts the nodes in order."""

import graphlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

from flowdet.errors import did_you_mean
from flowdet.files.yaml_tree import Item
from flowdet.graph.check.node_spec import NodeSpec
from flowdet.graph.parse.compose import FlatGraph
from flowdet.graph.parse.keys import MAX_NESTING
from flowdet.graph.parse.names import split_reference
from flowdet.graph.plan import NodePlan, Port
from flowdet.graph.reduction import carriers_of
from flowdet.node import Tensor


class Wiring:
    def __init__(self, specs: dict[str, NodeSpec], flat: FlatGraph, problems: list[str]) -> None:
        self.specs = specs
        self.flat = flat
        self.left_out = set(flat.left_out)
        self.names = {*specs, *flat.left_out, *flat.broken}
        self.problems = problems

    def connect(self) -> list[NodeSpec]:
        """The nodes that remain, each after those it reads."""
        while orphans := [name for name, spec in self.specs.items() if self.needs_a_node_left_out(spec)]:
            for name in orphans:
                del self.specs[name]
            self.left_out.update(orphans)
        for spec in self.specs.values():
            self.connect_node(spec)
        self.order_function_sinks()
        upstream = {name: spec.plan.upstream for name, spec in self.specs.items()}
        try:
            graphlib.TopologicalSorter(upstream).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1]
            self.specs[cycle[0]].complain(
                f" is part of a cycle: {' -> '.join(cycle)}. Remove one of these inputs; a node that needs "
                "earlier frames can keep them itself.",
                "inputs",
            )
            return list(self.specs.values())
        nodes = {name: spec.plan for name, spec in self.specs.items()}
        for spec in self.specs.values():
            self.connect_fact_inputs(spec, nodes)
        return [self.specs[name] for name in _in_written_order(upstream)]

    def connect_fact_inputs(self, spec: NodeSpec, nodes: Mapping[str, NodePlan]) -> None:
        """A fact that differs by frame travels on an output of its own, which the graph need not connect."""
        inputs = spec.plan.inputs
        read = [output for port in spec.inputs or () for output in inputs.get(port, ())]
        for port, fact in spec.plan.traits.fact_inputs.items():
            if port not in inputs and (carriers := carriers_of(fact, read, nodes)):
                spec.plan = replace(spec.plan, inputs={**spec.plan.inputs, port: carriers})

    def order_function_sinks(self) -> None:
        """A function that nothing reads is there for its side effects, which people expect in order."""
        read = {name for spec in self.specs.values() for name in spec.plan.upstream}
        for name, spec in self.specs.items():
            plan = spec.plan
            if name not in read and plan.traits.ordered_if_unread and not plan.is_spread:
                spec.plan = replace(plan, stateless=False, retries=plan.max_retries)

    def references(self, item: Item, report: bool = False, depth: int = 0) -> Iterator[tuple[str, str, Item]]:
        """The (node, port, where written) that an input names, through sub-graphs' outputs and groups."""
        if isinstance(item.value, list):
            for inner in item.value:
                yield from self.references(inner, report, depth)
        elif item.value is not None:
            node, port = split_reference(item.as_text, self.names)
            outputs = self.flat.sub_graph_outputs.get(node)
            if outputs is None or depth > MAX_NESTING:
                yield from ((name, port, item) for name in self.flat.groups.get(node, [node]))
            elif port in outputs or (not port and len(outputs) == 1):
                yield from self.references(outputs[port or next(iter(outputs))], report, depth + 1)
            elif report:
                self.problems.append(
                    f'{item.place.label}: "{item.value}" is not an output of the sub-graph "{node}". '
                    + did_you_mean(port, outputs)
                )

    def needs_a_node_left_out(self, spec: NodeSpec) -> bool:
        """Whether `when` has removed all that a required input reads, or all that the node reads."""
        gone = {
            port: all(node in self.left_out for node in nodes)
            for port, item in spec.section("inputs").items()
            if (nodes := [node for node, _, _ in self.references(item)])
        }
        required = (is_gone for port, is_gone in gone.items() if port not in spec.plan.optional)
        return bool(gone) and (any(required) or all(gone.values()))

    def connect_node(self, spec: NodeSpec) -> None:
        written = {
            port: item for port, item in spec.section("inputs").items() if item.value not in (None, [])
        }
        inputs = {}
        for port, item in written.items():
            if spec.inputs is not None and port not in spec.inputs:
                advice = did_you_mean(str(port), spec.inputs)
                self.problems.append(
                    f'{item.place.label}: node "{spec.name}" has no input "{port}". {advice}'
                )
            outputs = (self.output(spec, *reference) for reference in self.references(item, report=True))
            if found := tuple(filter(None, outputs)):
                inputs[port] = found
                self.check_tensors(spec, port, found, item)
        for port in spec.inputs or ():
            if port not in written and port not in spec.plan.optional:
                spec.complain(f' needs the input "{port}". Add it: inputs: {{{port}: NODE.PORT}}', "inputs")
        if spec.inputs and not written and set(spec.inputs) <= set(spec.plan.optional):
            spec.complain(f" reads nothing. Connect one of its inputs: {', '.join(spec.inputs)}.")
        spec.plan = replace(spec.plan, inputs=inputs)

    def output(self, reader: NodeSpec, node: str, port: str, item: Item) -> Port | None:
        if node in self.left_out or node in self.flat.broken:
            return None
        reads = f'{item.place.label}: node "{reader.name}" reads "{node}{"." if port else ""}{port}", but'
        if node not in self.specs:
            advice = did_you_mean(node, [*self.specs, *self.flat.sub_graph_outputs, *self.flat.groups])
            self.problems.append(f'{reads} there is no node "{node}". {advice}')
            return None
        outputs = self.specs[node].outputs
        if outputs is None or port in outputs:
            return Port(node, port)
        if not port:  # A node's bare name never means an output that only carries a fact.
            facts = self.specs[node].plan.traits.fact_outputs.values()
            outputs = tuple(one for one in outputs if not any(one in own.values() for own in facts))
        if not outputs:
            self.problems.append(f'{reads} "{node}" has no outputs. Read from the node before it.')
        elif port:
            self.problems.append(f'{reads} "{node}" has no such output. {did_you_mean(port, outputs)}')
        elif len(outputs) > 1:
            choices = " or ".join(f"{node}.{output}" for output in outputs)
            self.problems.append(f'{reads} "{node}" has several outputs. Write {choices}.')
        else:
            return Port(node, outputs[0])
        return None

    def check_tensors(self, spec: NodeSpec, port: str, outputs: tuple[Port, ...], item: Item) -> None:
        accepted = spec.accepts.get(port)
        for output in outputs:
            giver = self.specs[output.node]
            given = giver.gives.get(output.name)
            if port in spec.plan.map and not giver.plan.map:
                if given and not any(isinstance(one, Tensor) and one.shape != () for one in given):
                    self.problems.append(
                        f'{item.place.label}: node "{spec.name}" maps "{port}", but "{output}" gives '
                        f'{_describe(given)}, which is no list. Read a list, or take "{port}" out of "map".'
                    )
                continue
            if giver.plan.map and port not in spec.plan.map:  # the input gets a list, which has no type
                continue
            if accepted and given and not any(_fits(a, b) for a in accepted for b in given):
                self.problems.append(
                    f'{item.place.label}: node "{spec.name}" needs {_describe(accepted)} on '
                    f'"{port}", but "{output}" gives {_describe(given)}. Read another output, '
                    "change the options of one of them, or put a node between them that converts."
                )


def _describe(choices: list[Tensor | str]) -> str:
    return " or ".join("an array" if choice == Tensor() else str(choice) for choice in choices)


def _fits(accepted: Tensor | str, given: Tensor | str) -> bool:
    if isinstance(accepted, str) or isinstance(given, str):
        return accepted == given
    return accepted.fits(given)


def _in_written_order(upstream: Mapping[str, list[str]]) -> list[str]:
    """A topological order that keeps to the file's where it can."""
    placed: dict[str, None] = {}
    stack = list(upstream)[::-1]
    while stack:
        if missing := [name for name in upstream[stack[-1]] if name not in placed]:
            stack += reversed(missing)
        else:
            placed[stack.pop()] = None
    return list(placed)
