"""Follows each source's frames through the graph, and tells every node what its inputs will carry."""

from flowdet.errors import FlowdetError
from flowdet.graph.check.node_spec import NodeSpec, as_choices
from flowdet.graph.plan import Plan, Port
from flowdet.node import Tensor

Choices = list[Tensor | str]  # the value is one of these
Labels = list[str] | None  # those that detections can have, or None if they could have any


class Carried:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.known: dict[tuple[str, Port], Choices] = {}  # by source and output
        self.labels: dict[tuple[str, Port], Labels] = {}

    def preflight(self, spec: NodeSpec) -> None:
        """Call it for each node in order."""
        sources, refusals = sorted(self.plan.sources_of[spec.name]), {}
        with spec.reporting_errors("inputs"):
            for source in sources:
                connected, gives = self.at_inputs(spec, source), spec.gives
                try:
                    if spec.node and connected:
                        gives = gives | as_choices(spec.node.preflight_inputs(connected) or {})
                except FlowdetError as error:
                    refusals[source] = error
                # A node that says nothing of an output, such as a delay, may hand on what it was given.
                kinds = [one for choices in connected.values() for one in choices if isinstance(one, str)]
                for port in spec.plan.outputs:
                    self.known[source, Port(spec.name, port)] = gives.get(port) or [Tensor(), *kinds]
            if len(refusals) == len(sources) and len(set(map(str, refusals.values()))) == 1:
                raise refusals[sources[0]]
            for source, refusal in refusals.items():
                spec.complain(f', for the frames of "{source}": {refusal}', "inputs")
            labels = {source: self.follow_labels(spec, source) for source in sources}
            if spec.node and spec.plan.inputs:
                spec.node.preflight_sources(labels)

    def follow_labels(self, spec: NodeSpec, source: str) -> Labels:
        """Those at its inputs. They pass on only through outputs that it declares as detections."""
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
                choices = self.known.get((source, output), [Tensor()])
                if (mapped := port in spec.plan.map) != bool(self.plan.nodes[output.node].map):
                    choices = [_across_map(one, to_item=mapped) for one in choices]
                connected[port] = choices
        return connected


def _across_map(choice: Tensor | str, to_item: bool) -> Tensor | str:
    """An item of a stack, or the list of such items, which is described as a stack is."""
    if isinstance(choice, str) or choice.shape is None:
        return choice
    return Tensor(choice.dtype, choice.shape[1:] if to_item else (None, *choice.shape))
