"""Lays a plan out on a machine: processes, replicas and threads."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from flowdet.graph.plan import MAX_REPLICAS, Device, NodePlan, Plan


def device_of(plan: Plan, node: NodePlan) -> Device:
    return plan.devices.get(node.device or "", Device())


def cores_for(plan: Plan, node: NodePlan, cores: int) -> int:
    cpus = device_of(plan, node).cpus
    return min(cores, len(cpus)) if cpus else cores


def most_replicas(plan: Plan, node: NodePlan, cores: int) -> int:
    if node.replicas != "auto":
        return node.replicas
    by_cores = cores_for(plan, node, cores) // (node.threads or 1)
    members = plan.process_of(node.name)
    by_traits = min(plan.nodes[name].traits.most_auto_replicas or MAX_REPLICAS for name in members)
    return max(1, min(by_cores, device_of(plan, node).slots or by_traits))


def threads_for(plan: Plan, node: NodePlan, cores: int) -> int:
    """Multithreaded nodes share out their cores, since more threads than cores is slower than fewer."""
    if node.threads:
        return node.threads
    if not node.multithreaded:
        return max(1, min(node.traits.useful_threads, cores_for(plan, node, cores) // 2))
    device = device_of(plan, node)
    rivals = (n for n in plan.nodes.values() if n.multithreaded and device_of(plan, n).cpus == device.cpus)
    at_once = min(sum(most_replicas(plan, rival, cores) for rival in rivals), device.slots or MAX_REPLICAS)
    return max(1, cores_for(plan, node, cores) // at_once)


def with_replicas_settled(plan: Plan, cores: int) -> Plan:
    """Nodes that share a process share its replicas. A `per_source` node has no more than it has sources."""
    nodes = dict(plan.nodes)
    for names in plan.processes:
        node = as_one([plan.nodes[name] for name in names])
        replicas = node.replicas
        if node.per_source:
            sources = frozenset().union(*(plan.sources_of[name] for name in names))
            replicas = min(most_replicas(plan, node, cores), len(sources))
        nodes |= {
            name: replace(nodes[name], replicas=replicas)
            for name in names
            if nodes[name].replicas != replicas
        }
    return replace(plan, nodes=nodes)


def as_one(members: Sequence[NodePlan]) -> NodePlan:
    """What the scheduler needs to know of nodes that share a process. It bears the first one's name."""
    if len(members) == 1:
        return members[0]
    stateful = [member for member in members if not member.stateless]
    per_source = bool(stateful) and all(member.per_source for member in stateful)
    numbers = [member.replicas for member in members if member.replicas != "auto"]
    replicas: int | Literal["auto"] = max(numbers, default=1)
    if replicas == 1 and len(numbers) < len(members):
        replicas = "auto"
    batching = max(members, key=lambda member: member.batch)
    limits = [member.timeout_s for member in members]
    return replace(
        members[0],
        stateless=not stateful,
        snapshots=any(member.snapshots for member in members),
        per_source=per_source,
        multithreaded=any(member.multithreaded for member in members),
        lossy=any(member.lossy for member in members),
        replicas=1 if stateful and not per_source else replicas,
        threads=max(member.threads or 0 for member in members) or None,
        batch=batching.batch,
        batch_wait_ms=batching.batch_wait_ms,
        retries=max(member.max_retries for member in members),
        timeout_s=None if None in limits else sum(filter(None, limits)),
    )
