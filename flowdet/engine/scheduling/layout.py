"""Lays a plan out on a machine: replicas, threads, device slots, and each source's route."""

from collections.abc import Mapping

from flowdet.engine.scheduling.state import Edge, Feed, Lane, Line, Slots, Stage, Step
from flowdet.graph.plan import MAX_REPLICAS, Device, NodePlan, Plan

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


def is_sink(plan: Plan, name: str) -> bool:
    """No frame needs its outputs."""
    return all(reader.node in plan.side_nodes for output, reader in plan.edges() if output.node == name)


def make_lanes(plan: Plan) -> dict[str, Lane]:
    """Each source has a lane of its own, but for files that share a node whose state shapes later results.

    A resume reads some frames again. That node gives the same outputs for them only if it and all that
    follows it go back to one moment, which exists only if they took the files in one order.
    """
    lanes = {name: Lane(node.live) for name, node in plan.nodes.items() if node.is_source}
    in_one_order: set[str] = set()
    for name, node in plan.nodes.items():
        files = {lanes[source] for source in plan.sources_of[name] if not lanes[source].live}
        follows = in_one_order.intersection(node.upstream)
        shared = node.snapshots and len(plan.sources_of[name]) > 1 and not is_sink(plan, name)
        if (follows or shared) and name not in plan.side_nodes:
            in_one_order.add(name)
            joined = Lane(live=False)
            lanes = {source: joined if lane in files else lane for source, lane in lanes.items()}
    return lanes


def make_feeds(plan: Plan, stages: Mapping[str, Stage]) -> dict[str, Feed]:
    lanes = make_lanes(plan)
    for name, stage in stages.items():
        own = dict.fromkeys(lane for source, lane in lanes.items() if source in plan.sources_of[name])
        stage.lines = {} if stage.node.stateless else {lane: Line() for lane in own}
        stage.live = any(lane.live for lane in own)
        stage.keeps_newest = stage.live or stage.side or len(own) > 1
    return {
        source: Feed(source, stages[source], lane, _route(plan, stages, source, lane))
        for source, lane in lanes.items()
    }


def _route(plan: Plan, stages: Mapping[str, Stage], source: str, lane: Lane) -> list[Step]:
    names = [name for name in plan.nodes if source in plan.sources_of[name]]
    position = {name: number for number, name in enumerate(names)}
    route = [Step(stages[name], stages[name].lines.get(lane)) for name in names]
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
    return route
