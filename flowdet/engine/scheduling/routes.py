"""Each source's route through the stations, and which sources must keep one order."""

from collections.abc import Mapping

from flowdet.engine.layout import as_one, most_replicas
from flowdet.engine.scheduling.progress import Checkpoint
from flowdet.engine.scheduling.state import Edge, OrderedQueue, OrderGroup, Slots, SourceState, Station, Visit
from flowdet.graph.plan import Plan

# An automatic node that does heavy work starts with this many replicas, if there are the cores.
HEAD_START = 4


def make_stations(plan: Plan, cores: int) -> dict[str, Station]:
    """By each node's name, in the order of work. Nodes that share a process have the same station."""
    stations: dict[str, Station] = {}
    for names in plan.processes:
        members = tuple(plan.nodes[name] for name in names)
        node = as_one(members)
        most = most_replicas(plan, node, cores)
        first = most if node.replicas != "auto" else min(most, HEAD_START if node.multithreaded else 1)
        shared = len(members) > 1
        required = frozenset() if shared else node.required
        station = Station(node, members, shared, node.name in plan.side_nodes, first, most, required)
        stations |= dict.fromkeys(names, station)
    for name, device in plan.devices.items():
        on_it = [station for station in dict.fromkeys(stations.values()) if station.node.device == name]
        if device.slots and sum(one.most_replicas * one.node.concurrency for one in on_it) > device.slots:
            slots = Slots(name, device.slots, device.slots, on_it)
            for station in on_it:
                # A stream blocks until its next frame, and would hold the slot while it did.
                station.slots = None if station.node.kind == "stream" else slots
    return stations


def make_order_groups(plan: Plan) -> dict[str, OrderGroup]:
    """Each source has a group of its own, except files that share a node whose state shapes later results.

    A resume reads some frames again. That node gives the same outputs for them only if it and all that
    follows it go back to one moment, which exists only if they took the files in one order.
    """
    groups = {name: OrderGroup(node.live) for name, node in plan.nodes.items() if node.is_source}
    in_one_order: set[str] = set()
    for name, node in plan.nodes.items():
        files = {groups[source] for source in plan.sources_of[name] if not groups[source].live}
        follows = not in_one_order.isdisjoint(node.upstream)
        mixes = node.snapshots and not node.per_source and len(plan.sources_of[name]) > 1
        if (follows or (mixes and name not in plan.sinks)) and name not in plan.side_nodes:
            in_one_order.add(name)
            joined = OrderGroup(live=False)
            groups = {source: joined if group in files else group for source, group in groups.items()}
    return groups


def make_sources(plan: Plan, stations: Mapping[str, Station], start: Checkpoint) -> dict[str, SourceState]:
    groups = make_order_groups(plan)
    routes: dict[str, dict[Station, Visit]] = {source: {} for source in groups}
    for station in dict.fromkeys(stations.values()):
        reached = frozenset().union(*(plan.sources_of[member.name] for member in station.members))
        served = [source for source in groups if source in reached]
        count = station.replicas if station.node.per_source else 1
        station.partitions = [served[number::count] for number in range(count)]
        for partition in station.partitions:
            queues: dict[str | OrderGroup, OrderedQueue] = {}
            for source in partition:
                key = source if station.node.per_source else groups[source]
                queue = None if station.node.stateless else queues.setdefault(key, OrderedQueue())
                routes[source][station] = Visit(station, queue)
            station.queues.append(list(queues.values()))
    sources = {}
    for source, visits in routes.items():
        _connect(plan, source, visits, stations)
        ending = [
            name for name, node in plan.nodes.items() if node.closes and source in plan.sources_of[name]
        ]
        sources[source] = SourceState(source, stations[source], groups[source], list(visits.values()), ending)
        _resume(plan, sources[source], start)
    return sources


def _resume(plan: Plan, source: SourceState, start: Checkpoint) -> None:
    """Sets where the source goes on, and which of the frames from there its sinks have had already."""
    source.next_index = start.positions.get(source.name, 0)
    closed = start.closed.get(source.name, 0) >= len(source.ending_nodes) > 0  # then any more frames are new
    for visit in source.route:
        for sink in plan.sinks.intersection(member.name for member in visit.station.members):
            if (index := start.node_positions.get(sink, {}).get(source.name)) is not None:
                visit.written_until[sink] = source.next_index if closed else index


def _connect(
    plan: Plan, source: str, visits: Mapping[Station, Visit], stations: Mapping[str, Station]
) -> None:
    for position, (station, visit) in enumerate(visits.items()):
        branches = dict.fromkeys([station] if station.node.lossy else [])
        for member in station.members:
            for port, outputs in member.inputs.items():
                for output in outputs:
                    before = stations[output.node]
                    if before is not station and source in plan.sources_of[output.node]:
                        edge = Edge(
                            before.port_key(output.node, output.name),
                            position,
                            station.port_key(member.name, port),
                            f"{output} -> {member.name}.{port}",
                        )
                        visits[before].edges.append(edge)
                        visit.inputs += 1
                        branches |= dict.fromkeys(visits[before].branches)
        visit.branches = tuple(branches)
