"""For the `model` commands: a detector as settings complete it, and frames as a graph prepares them.

Calibration and comparison take their pixels from the graph's own nodes, called one after another in this
process, so they cannot drift from what a run feeds the model.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from flowdet.api.plans import NodePlan, Plan, load_plan
from flowdet.detection.nms import Nms
from flowdet.detection.preprocess import Preprocess
from flowdet.errors import BadFrame, FlowdetError, did_you_mean
from flowdet.model.detector import Detector, open_detector
from flowdet.node import Frame, Role, note
from flowdet.node.caller import RUN, NodeCaller, action_for
from flowdet.workshop.comparing.samples import PackedSample, evenly_spaced

FACTS = ("family", "size", "names", "anchors")


def stated_detector(model: str, settings: Sequence[str], *, only_facts: bool = False) -> Detector:
    """The model with what `family=`, `size=`, `names=` and `anchors=` say of it."""
    given: dict[str, Any] = {}
    for setting in settings:
        key, _, text = setting.partition("=")
        if key in FACTS:
            parts = [part.strip(" []()") for part in text.split(",")]
            given[key] = parts if len(parts) > 1 or key in ("names", "anchors") else text
        elif only_facts:
            raise FlowdetError(f'"{setting}" is not a setting of this command. {did_you_mean(key, FACTS)}')
    size = Preprocess(size=given.pop("size", None)).size
    nms = Nms(model=model, **given)
    facts = nms.model_facts
    if size:
        facts = dataclasses.replace(facts, size=facts.input_size(size))
    if nms.anchors:
        facts = dataclasses.replace(facts, decoder=nms.decoder)
    if nms.names:
        facts = dataclasses.replace(facts, names=tuple(nms.labels))
    return dataclasses.replace(open_detector(model, nms.family), facts=facts)


def plan_for(
    detector: Detector,
    model: str,
    graph: str | None,
    places: Mapping[str, str | None],
    settings: Sequence[str],
) -> Plan:
    """`graph`, or else the one that ships for this kind of model, reading `places` and running `model`."""
    facts = detector.facts
    # rgb=DIR, as `flowdet run` has it, does for --rgb DIR.
    pairs = [setting.partition("=")[::2] for setting in settings]
    given = {port: place for port, place in [*places.items(), *pairs] if place and port in places}
    settings = [setting for setting in settings if setting.partition("=")[0] not in places]
    one_camera = facts.graph == "single"
    if not graph and one_camera and len(given) != 1:
        raise FlowdetError(f"{facts.name} sees one camera. Give its pictures with one of --rgb and --ir.")
    if not graph and not one_camera and given.keys() != {"rgb", "ir"}:
        raise FlowdetError(f"{facts.name} sees two cameras. Give their pictures with --rgb and --ir.")
    if one_camera and len(given) == 1:
        ((port, place),) = given.items()
        if port == "ir" and Path(place).suffix.lower() in (".yaml", ".yml"):  # single would take its RGB ones
            raise FlowdetError(
                f"For a one-camera model, give --ir the thermal pictures' folder, not {place}."
            )
        given = {"source": place}
    plan = load_plan(graph or facts.graph, settings, {"model": model, **given})
    for text in plan.notes:
        note(text)
    return plan


def only_node(plan: Plan, role: Role) -> NodePlan:
    nodes = [node for node in plan.nodes.values() if node.traits.role == role]
    if len(nodes) != 1 or len(plan.sources_of[nodes[0].name]) != 1:
        raise FlowdetError(
            f'The graph must have one "{role}" node, fed by one source. Choose another --graph.'
        )
    return nodes[0]


def tensor_ports(npu: NodePlan) -> list[str]:
    """The inputs that take the model's tensors, in the model's order."""
    return [port for port in ("rgb", "ir", "image") if port in npu.inputs]


class GraphFrames(Sequence[PackedSample]):
    """At most `most` of a graph's frames, evenly spread. One that cannot be read has no tensors."""

    def __init__(self, plan: Plan, most: int | None = None) -> None:
        npu = only_node(plan, "npu")
        (self._source,) = plan.sources_of[npu.name]
        if self._source not in plan.listings:
            raise FlowdetError(
                "This command reads its frames several times, so give it pictures, not a stream."
            )
        self._listing = plan.listings[self._source]
        self.available = len(self._listing)
        self.indices = evenly_spaced(self.available, most)
        self._wanted = [npu.inputs[port][0] for port in tensor_ports(npu)]
        self._wanted += only_node(plan, "nms").inputs["geometry"]
        needed = {port.node for port in self._wanted}
        for node in reversed(list(plan.nodes.values())):
            if node.name in needed:
                needed.update(ports[0].node for ports in node.inputs.values())
        nodes = [node for node in plan.nodes.values() if node.name in needed]
        self._nodes = [(node, NodeCaller(node.build(), node.outputs, node.optional)) for node in nodes]

    def close(self) -> None:
        for _, caller in self._nodes:
            caller.close()

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, position: int) -> PackedSample:  # type: ignore[override]
        entry = self._listing[self.indices[position]]
        frame = Frame(self._source, self.indices[position], entry.name, entry.time)
        try:
            *tensors, geometry = self._prepared(frame, entry.item)
        except BadFrame as error:
            note(f'The frame "{entry.name}" is left out: {error}')
            return PackedSample(entry.name, [], None)
        return PackedSample(
            entry.name, [] if any(tensor is None for tensor in tensors) else tensors, geometry
        )

    def _prepared(self, frame: Frame, item: Any) -> list[Any]:
        values: dict[str, Any] = {}
        for node, caller in self._nodes:
            given = {port: values[ports[0].node].get(ports[0].name) for port, ports in node.inputs.items()}
            inputs = {port: value for port, value in given.items() if value is not None}
            if action_for(node.name, node.required, inputs.keys()) is not RUN:
                values[node.name] = {}
            elif node.is_source:
                values[node.name] = caller.load(frame, item) or {}
            else:
                values[node.name] = caller.process(frame, inputs) or {}
        return [values[port.node].get(port.name) for port in self._wanted]
