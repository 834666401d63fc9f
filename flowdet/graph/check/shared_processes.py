"""Checks that the nodes which name one `process` can run together in each worker."""

import graphlib
from collections.abc import Iterator, Mapping

from flowdet.graph.check.node_spec import NodeSpec
from flowdet.graph.plan import NodePlan, Plan

ALONE = 'Take "process" off it.'


def check_shared_processes(plan: Plan, specs: Mapping[str, NodeSpec]) -> None:
    for node, mistake in mistakes_of_sharing(plan):
        specs[node.name].complain(f' is in the process "{node.process}", {mistake}', "process")


def mistakes_of_sharing(plan: Plan) -> Iterator[tuple[NodePlan, str]]:
    try:
        processes = plan.processes
    except graphlib.CycleError as error:
        cycle = error.args[1][1:]
        shared = next(names for names in cycle if len(names) > 1)
        between = ", ".join(f'"{name}"' for names in cycle if names != shared for name in names)
        yield (
            plan.nodes[shared[-1]],
            f"which would make a cycle: frames leave it for {between} and come back. Put that in this "
            "process too, or split the process there.",
        )
        return
    for names in processes:
        members = [plan.nodes[name] for name in names]
        for node in members if len(members) > 1 else ():
            if mistake := _why_it_cannot_share(plan, node) or _clash(plan, node, members):
                yield node, mistake
                break


def _why_it_cannot_share(plan: Plan, node: NodePlan) -> str | None:
    if node.live:
        return f"but a live source must be read while the others work. {ALONE}"
    if node.map:
        return f'but its "map" spreads items over processes of its own. {ALONE}'
    if node.concurrency > 1:
        return 'but its "concurrency" needs a worker of its own. Take "process" or "concurrency" off it.'
    if node.hosted or node.traits.failure_input:
        return f"but its traits need a worker of its own. {ALONE}"
    if node.kind == "stream" and node.device and plan.devices[node.device].slots:
        return f'but it would hold a slot of "{node.device}" while it waits for a frame. {ALONE}'
    return None


def _clash(plan: Plan, node: NodePlan, members: list[NodePlan]) -> str | None:
    for other in members:
        if other is node:
            continue
        if other.device != node.device:
            here, there = (f'"{one.device}"' if one.device else "no device" for one in (node, other))
            return f'but it is on {here} and "{other.name}" on {there}. Give them one device, or split them.'
        if node.name in plan.side_nodes and other.name not in plan.side_nodes:
            return f'but it is on a lossy branch, and "{other.name}" is not. Split them.'
        if other.is_source and plan.sources_of[node.name] != {other.name}:
            return f'with the source "{other.name}", but it has other frames too. Give that source its own.'
        if other.is_source and node.closes:
            return f'with the source "{other.name}", but it has on_source_end(). Give that source its own.'
        if node.batch > 1 and not other.stateless:
            return f'but it has a "batch", and "{other.name}" takes its frames one by one. Split them.'
        if node.batch > 1 and not node.stateless:
            return f'but it has both state and a "batch". {ALONE}'
        if node.replicas not in (1, "auto") and not other.stateless and not other.per_source:
            return f'but it has {node.replicas} replicas, and "{other.name}" can have only one. Split them.'
        if node.replicas not in (1, "auto") and other.replicas not in (1, "auto", node.replicas):
            return (
                f'but it has {node.replicas} replicas, and "{other.name}" {other.replicas}. Make them equal.'
            )
    return None
