"""Each source's route through the stages, and which sources must keep one order."""

from collections.abc import Mapping

from flowdet.engine.layout import as_one, most_replicas
from flowdet.engine.scheduling.progress import Cut
from flowdet.engine.scheduling.state import Edge, Feed, Lane, Line, Slots, Stage, Step
from flowdet.graph.plan import Plan

# An automatic node that does heavy work starts with this many replicas, if there are the cores.
HEAD_START = 4


def make_stages(plan: Plan, cores: int) -> dict[str, Stage]:
    """By each node's name, in the order of work. Nodes that share a process have the same stage."""
    stages: dict[str, Stage] = {}
    for names in plan.processes:
        members = tuple(plan.nodes[name] for name in names)
        node = as_one(members)
        most = most_replicas(plan, node, cores)
        first = most if node.replicas != "auto" else min(most, HEAD_START if node.multithreaded else 1)
        stage = Stage(node, members, len(members) > 1, node.name in plan.side_nodes, first, most)
        stages |= dict.fromkeys(names, stage)
    for name, device in plan.devices.items():
        on_it = [stage for stage in dict.fromkeys(stages.values()) if stage.node.device == name]
        if device.slots and sum(stage.most_replicas for stage in on_it) > device.slots:
            slots = Slots(name, device.slots, device.slots, on_it)
            for stage in on_it:
                # A stream blocks until its next frame, and would hold the slot while it did.
                stage.slots = None if stage.node.kind == "stream" else slots
    return stages


def make_lanes(plan: Plan) -> dict[str, Lane]:
    """Each source has a lane of its own, but for files that share a node whose state shapes later results.

    A resume reads some frames again. That node gives the same outputs for them only if it and all that
    follows it go back to one moment, which exists only if they took the files in one order.
    """
    lanes = {name: Lane(node.live) for name, node in plan.nodes.items() if node.is_source}
    in_one_order: set[str] = set()
    for name, node in plan.nodes.items():
        files = {lanes[source] for source in plan.sources_of[name] if not lanes[source].live}
        follows = any(port.node in in_one_order for ports in node.inputs.values() for port in ports)
        mixes = node.snapshots and not node.per_source and len(plan.sources_of[name]) > 1
        if (follows or (mixes and name not in plan.sinks)) and name not in plan.side_nodes:
            in_one_order.add(name)
            joined = Lane(live=False)
            lanes = {source: joined if lane in files else lane for source, lane in lanes.items()}
    return lanes


def make_feeds(plan: Plan, stages: Mapping[str, Stage], start: Cut) -> dict[str, Feed]:
    lanes = make_lanes(plan)
    routes: dict[str, dict[Stage, Step]] = {source: {} for source in lanes}
    for stage in dict.fromkeys(stages.values()):
        reached = frozenset().union(*(plan.sources_of[member.name] for member in stage.members))
        sources = [source for source in lanes if source in reached]
        shares = stage.replicas if stage.node.per_source else 1
        stage.sources = [sources[share::shares] for share in range(shares)]
        for share in stage.sources:
            lines: dict[str | Lane, Line] = {}
            for source in share:
                key = source if stage.node.per_source else lanes[source]
                line = None if stage.node.stateless else lines.setdefault(key, Line())
                routes[source][stage] = Step(stage, line)
            stage.lines.append(list(lines.values()))
    feeds = {}
    for source, steps in routes.items():
        _connect(plan, source, steps, stages)
        closers = [
            name for name, node in plan.nodes.items() if node.closes and source in plan.sources_of[name]
        ]
        feeds[source] = Feed(source, stages[source], lanes[source], list(steps.values()), closers)
        _resume(plan, feeds[source], start)
    return feeds


def _resume(plan: Plan, feed: Feed, start: Cut) -> None:
    """Sets where the source goes on, and which of the frames from there its sinks have had already."""
    feed.next_index = start.positions.get(feed.name, 0)
    closed = start.closed.get(feed.name, 0) >= len(feed.closers) > 0  # then any more frames are new
    for step in feed.route:
        for sink in plan.sinks.intersection(member.name for member in step.stage.members):
            if (index := start.node_positions.get(sink, {}).get(feed.name)) is not None:
                step.had = (step.had or {}) | {sink: feed.next_index if closed else index}


def _connect(plan: Plan, source: str, steps: Mapping[Stage, Step], stages: Mapping[str, Stage]) -> None:
    for position, (stage, step) in enumerate(steps.items()):
        branches = dict.fromkeys([stage] if stage.node.lossy else [])
        for member in stage.members:
            for port, outputs in member.inputs.items():
                for output in outputs:
                    before = stages[output.node]
                    if before is not stage and source in plan.sources_of[output.node]:
                        edge = Edge(
                            str(output) if before.fused else output.name,
                            position,
                            f"{member.name}.{port}" if stage.fused else port,
                            port not in member.optional and not stage.fused,  # they decide for themselves
                            f"{output} -> {member.name}.{port}",
                        )
                        steps[before].edges.append(edge)
                        step.inputs += 1
                        branches |= dict.fromkeys(steps[before].branches)
        step.branches = tuple(branches)
