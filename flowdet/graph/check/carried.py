"""Follows each source's frames through the graph, and tells every node what its ports will carry."""

from dataclasses import replace

from flowdet.errors import FlowdetError
from flowdet.graph.agreement import Agreement
from flowdet.graph.check.node_spec import NodeSpec, as_choices
from flowdet.graph.plan import Plan, Port
from flowdet.node import Node, Tensor, tell

Choices = list[Tensor | str]  # the value is one of these
Labels = list[str] | None  # the labels that detections can have, or None if they could have any


class Carried:
    """Call `preflight` for each node in the plan's order, and then `pass_needs` in the reverse order."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.agreement = Agreement(plan)
        self.choices: dict[tuple[str, Port], Choices] = {}  # by source and output
        self.labels: dict[tuple[str, Port], Labels] = {}
        self.refused: set[str] = set()

    def preflight(self, spec: NodeSpec) -> None:
        if self.refused.intersection(spec.plan.upstream):
            # A node that was refused gives no facts. The nodes after it are not blamed for that.
            self.refused.add(spec.name)
            return
        with spec.reporting_errors("inputs"):
            if node := spec.node:
                tell(node, self.agreement.learned_by(spec.name))
                self.preflight_inputs(spec, node)
                if spec.plan.inputs:
                    spec.read_traits_again(node)
                labels = {source: self.follow_labels(spec, source) for source in self.sources_of(spec)}
                if spec.plan.inputs:
                    node.preflight_sources(labels)
                self.agreement.pass_facts(spec.plan, node)
        if spec.node is None:
            self.refused.add(spec.name)

    def pass_needs(self, spec: NodeSpec) -> None:
        spec.plan = replace(spec.plan, agreed=self.agreement.learned_by(spec.name))
        with spec.reporting_errors("inputs"):
            if spec.node:
                tell(spec.node, spec.plan.agreed)
                self.agreement.pass_needs(spec.plan, spec.node)

    def sources_of(self, spec: NodeSpec) -> list[str]:
        return sorted(self.plan.sources_of[spec.name])

    def preflight_inputs(self, spec: NodeSpec, node: Node) -> None:
        sources, refusals = self.sources_of(spec), {}
        for source in sources:
            connected, gives = self.at_inputs(spec, source), spec.gives
            try:
                if connected:
                    gives = gives | as_choices(node.preflight_inputs(connected) or {})
            except FlowdetError as error:
                refusals[source] = error
            # A node that says nothing of an output, such as a delay, may hand on what it was given.
            kinds = [one for choices in connected.values() for one in choices if isinstance(one, str)]
            for port in spec.plan.outputs:
                self.choices[source, Port(spec.name, port)] = gives.get(port) or [Tensor(), *kinds]
        if len(refusals) == len(sources) and len(set(map(str, refusals.values()))) == 1:
            raise refusals[sources[0]]
        for source, refusal in refusals.items():
            spec.complain(f', for the frames of "{source}": {refusal}', "inputs")

    def follow_labels(self, spec: NodeSpec, source: str) -> Labels:
        """The labels at the node's inputs. They pass on only through outputs declared as detections."""
        ports = (output for outputs in spec.plan.inputs.values() for output in outputs)
        arriving = [self.labels[source, port] for port in ports if (source, port) in self.labels]
        known = [label for labels in arriving for label in labels or ()]
        labels = list(dict.fromkeys(known)) if arriving and None not in arriving else None
        for port in spec.plan.outputs:
            if "detections" in spec.gives.get(port, ()):
                self.labels[source, Port(spec.name, port)] = list(spec.plan.traits.classes) or labels
            elif arriving and port not in spec.gives:
                self.labels[source, Port(spec.name, port)] = None
        return labels

    def at_inputs(self, spec: NodeSpec, source: str) -> dict[str, Choices]:
        connected = {}
        for port, outputs in spec.plan.inputs.items():
            for output in (one for one in outputs if source in self.plan.sources_of[one.node]):
                choices = self.choices.get((source, output), [Tensor()])
                if (mapped := port in spec.plan.map) != bool(self.plan.nodes[output.node].map):
                    choices = [_across_map(one, to_item=mapped) for one in choices]
                connected[port] = choices
        return connected


def _across_map(choice: Tensor | str, to_item: bool) -> Tensor | str:
    """Takes the first axis off for a mapped input, or adds one for the list that a mapped node gives."""
    if isinstance(choice, str) or choice.shape is None:
        return choice
    return Tensor(choice.dtype, choice.shape[1:] if to_item else (None, *choice.shape))
