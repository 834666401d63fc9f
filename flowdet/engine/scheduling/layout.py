"""Lays a plan out on a machine: replicas, threads, device slots, and each source's route."""

from collections.abc import Mapping

from flowdet.engine.scheduling.state import Edge, Feed, Slots, Stage, Step
from flowdet.graph.parse.keys import MAX_REPLICAS
from flowdet.graph.plan import Device, NodePlan, Plan

# An automatic node that does heavy work starts with this many replicas, if there are the cores.
HEAD_START = 4


def device_of(plan: Plan, node: NodePlan) -> Device:
    return plan.devices.get(node.device or "", Device())


def cores_for(plan: Plan, node: NodePlan, cores: int) -> int:
    cpus = device_of(plan, node).cpus
    return min(cores, len(cpus)) if cpus else cores


def most_replicas(plan: Plan, node: NodePlan, cores: int) -> int:
    if node.replicas != "auto":
        return node.replicas
    by_cores = cores_for(plan, node, cores) // (node.threads or 1)
    return max(1, min(by_cores, device_of(plan, node).slots or MAX_REPLICAS))


def threads_for(plan: Plan, node: NodePlan, cores: int) -> int:
    """Multithreaded nodes share out their cores, since more threads than cores is slower than fewer."""
    if node.threads or not node.multithreaded:
        return node.threads or 1
    device = device_of(plan, node)
    rivals = (n for n in plan.nodes.values() if n.multithreaded and device_of(plan, n).cpus == device.cpus)
    at_once = min(sum(most_replicas(plan, rival, cores) for rival in rivals), device.slots or MAX_REPLICAS)
    return max(1, cores_for(plan, node, cores) // at_once)


def make_stages(plan: Plan, cores: int) -> dict[str, Stage]:
    stages = {}
    for name, node in plan.nodes.items():
        most = most_replicas(plan, node, cores)
        first = most if node.replicas != "auto" else min(most, HEAD_START if node.multithreaded else 1)
        stages[name] = Stage(node, name in plan.side_nodes, first, most)
    for name, device in plan.devices.items():
        on_it = [stage for stage in stages.values() if stage.node.device == name]
        if device.slots and sum(stage.most_replicas for stage in on_it) > device.slots:
            slots = Slots(name, device.slots, device.slots, on_it)
            for stage in on_it:
                # A stream blocks until its next frame, and would hold the slot while it did.
                stage.slots = None if stage.node.kind == "stream" else slots
    return stages


def make_feed(plan: Plan, stages: Mapping[str, Stage], source: str) -> Feed:
    names = [name for name in plan.nodes if source in plan.sources_of[name]]
    position = {name: number for number, name in enumerate(names)}
    route = [Step(stages[name]) for name in names]
    for name, step in zip(names, route, strict=True):
        node = step.stage.node
        branches = dict.fromkeys([step.stage] if node.lossy else [])
        for port, outputs in node.inputs.items():
            for output in outputs:
                if output.node in position:
                    before = route[position[output.node]]
                    label = f"{output} -> {name}.{port}"
                    before.edges.append(
                        Edge(output.name, position[name], port, port not in node.optional, label)
                    )
                    step.inputs += 1
                    branches |= dict.fromkeys(before.branches)
        step.branches = tuple(branches)
    return Feed(stages[source], route)
