"""Nodes that share a process: each node's part of what the process used, and their sum as one worker."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flowdet.engine.statistics import ReplicaTimes, RunStatistics


def with_usage_shared_out(statistics: RunStatistics) -> RunStatistics:
    """Divides among a process's nodes what the kernel counts only for the whole process.

    The CPU time spent on signals is divided equally. Time spent waiting for a core is divided in proportion
    to each node's own CPU time.
    """
    nodes = dict(statistics.nodes)
    for names in (names for names in statistics.plan.processes if len(names) > 1):
        shared: dict[str, dict[int, ReplicaTimes]] = {name: {} for name in names}
        for number in {number for name in names for number in nodes[name].times}:
            members = [nodes[name].times.get(number) or ReplicaTimes() for name in names]
            cpu = sum(times.cpu for times in members)
            signalling = max(0.0, sum(times.process_cpu for times in members) - cpu) / len(names)
            for_core = sum(times.for_core for times in members) / cpu if cpu else 0.0
            for name, times in zip(names, members, strict=True):
                own = replace(times, process_cpu=times.cpu + signalling, for_core=for_core * times.cpu)
                shared[name][number] = own
        nodes |= {name: replace(nodes[name], times=shared[name]) for name in names}
    return replace(statistics, nodes=nodes)


def by_process(nodes: Mapping[str, Any]) -> dict[str, Any]:
    """A summary's nodes, with those that share a process added up under the heaviest one's name.

    Each entry also lists its `members`.
    """
    processes: dict[str | tuple[str], list[str]] = {}
    for name, node in nodes.items():
        processes.setdefault(node.get("process") or (name,), []).append(name)
    joined = {}
    for names in processes.values():
        heaviest = max(names, key=lambda name: _working_ms(nodes[name]))
        sums = _added_up([nodes[name] for name in names]) if len(names) > 1 else {}
        joined[heaviest] = {**nodes[heaviest], **sums, "members": names}
    return joined


def most_calls(node: Mapping[str, Any]) -> int:
    """How many calls a node of a summary can have in hand at once."""
    return int(node["replicas"] * node["concurrency"])


def calls_in_hand(node: Mapping[str, Any]) -> float:
    """How many it has on average."""
    return float(node["busy"] * most_calls(node))


def computing_share(node: Mapping[str, Any]) -> float:
    """The cores that a replica uses while it has all the calls in hand that it can."""
    own_ms = node["mean_ms"] - node["core_wait_ms"]
    return float(node["cpu_ms"] * node["concurrency"] / own_ms) if own_ms > 0 else 1.0


def _working_ms(node: Mapping[str, Any]) -> float:
    return float(node["frames"] * (node["mean_ms"] - node["core_wait_ms"]))


def _added_up(members: list[Mapping[str, Any]]) -> dict[str, float]:
    frames = max(node["frames"] for node in members)
    return {
        "frames": frames,
        "fps": max(node["fps"] for node in members),
        "busy": min(1.0, sum(node["busy"] for node in members)),
        **{
            key: sum(node.get(key, 0) for node in members)
            for key in ("cores_used", "memory_mb", "peak_memory_mb", "memory_growth_mb_per_s")
        },
        **{
            key: sum(node["frames"] * node[key] for node in members) / (frames or 1)
            for key in ("mean_ms", "cpu_ms", "core_wait_ms", "overhead_ms")
        },
    }
