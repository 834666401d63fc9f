"""The choices that change a graph's speed and not its results, and the ones worth trying next."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from flowdet.engine.scheduling.layout import cores_for, device_of
from flowdet.graph.plan import MAX_REPLICAS, Plan
from flowdet.observe.report.summary import Summary

Layout = Mapping[str, int]  # as on the command line: {"read.replicas": 2, "window": 8}

# A node that mostly waits may have more replicas than there are cores, up to these limits.
WAITING_REPLICAS = 8
MOST_WAITING_REPLICAS = 32
HEADROOM = 1.15


def as_settings(layout: Layout) -> list[str]:
    return [f"{key}={value}" for key, value in layout.items()]


def with_layout(plan: Plan, layout: Layout) -> Plan:
    nodes = dict(plan.nodes)
    for setting, value in layout.items():
        name, _, key = setting.rpartition(".")
        if name:
            change: dict[str, Any] = {key: value}
            nodes[name] = replace(nodes[name], **change)
    return replace(plan, nodes=nodes, window=layout.get("window", plan.window))


def next_layouts(plan: Plan, summary: Summary) -> Iterator[Layout]:
    """Changes that might raise the rate of a plan that behaved as `summary` says, the smallest first."""
    nodes = summary["nodes"]
    busy = sorted(_replicable(plan), key=lambda name: -nodes[name]["busy"])
    wider: dict[str, int] = {}
    if plan.window:
        wider = {"window": max(2 * plan.window, sum(node["replicas"] for node in nodes.values()) + 2)}
        yield {"window": 2 * plan.window}
        yield wider
    enough = _replicas_needed(plan, summary)
    for name in busy[:2]:
        now, most = nodes[name]["replicas"], _max_replicas(plan, summary, name)
        counts = {now + 1, 2 * now, enough.get(f"{name}.replicas", now)}
        if nodes[name]["busy"] > 0.6:
            yield from ({f"{name}.replicas": count} for count in sorted(counts) if now < count <= most)
    for name, node in plan.nodes.items():
        if node.multithreaded and nodes[name]["busy"] > 0.5:
            yield from thread_splits(plan, summary, name)
    if len(enough) > 1:
        yield enough
    if enough and wider:
        yield enough | {"window": wider["window"] + sum(enough.values())}


def without_excess(plan: Plan, summary: Summary) -> Layout:
    """No more replicas or threads than there are cores for. Only a real run shows what the excess costs."""
    layout = {}
    for name in _replicable(plan):
        node, most = summary["nodes"][name], _max_replicas(plan, summary, name)
        if node["replicas"] > most:
            layout[f"{name}.replicas"] = most
        threads = max(1, summary["cores"] // min(most, node["replicas"]))
        if node["threads"] > threads:
            layout[f"{name}.threads"] = threads
    return layout


def _replicable(plan: Plan) -> list[str]:
    return [name for name, node in plan.nodes.items() if node.stateless and name not in plan.side_nodes]


def _max_replicas(plan: Plan, summary: Summary, name: str) -> int:
    node = summary["nodes"][name]
    most = cores_for(plan, plan.nodes[name], summary["cores"])
    if node["cpu_ms"] < 0.7 * (node["mean_ms"] - node["core_wait_ms"]):
        most = max(most, WAITING_REPLICAS, min(2 * node["replicas"], MOST_WAITING_REPLICAS))
    return min(most, summary["devices"].get(node["device"], {}).get("slots") or MAX_REPLICAS)


def _replicas_needed(plan: Plan, summary: Summary) -> dict[str, int]:
    """The replicas that each node needs to keep up with whatever replicas cannot speed up."""
    nodes = summary["nodes"]
    # The workers that each node keeps busy now. All of these grow in step with the rate.
    workers = {
        name: node["fps"] * (node["mean_ms"] - node["core_wait_ms"] + node["overhead_ms"]) / 1000
        for name, node in nodes.items()
        if name not in plan.side_nodes and not node["live"]
    }
    most = {name: _max_replicas(plan, summary, name) if name in _replicable(plan) else 1 for name in workers}
    fullest = max(
        summary["cores_used"] / summary["cores"],
        summary["supervisor"]["cores_used"],
        *(workers[name] / most[name] for name in workers),
        *(max(device["slots_full"], device["cpus_full"]) for device in summary["devices"].values()),
    )
    needed = {name: min(most[name], math.ceil(HEADROOM * workers[name] / (fullest or 1))) for name in workers}
    return {f"{name}.replicas": count for name, count in needed.items() if count > nodes[name]["replicas"]}


def thread_splits(plan: Plan, summary: Summary, name: str) -> Iterator[Layout]:
    """Ways to divide the cores between a multithreaded node's replicas and its threads."""
    node, ran = plan.nodes[name], summary["nodes"][name]
    cores = cores_for(plan, node, summary["cores"])
    most = (device_of(plan, node).slots or MAX_REPLICAS) if node.stateless else 1
    for threads in sorted({1, max(1, ran["threads"] // 2), min(cores, 2 * ran["threads"])}):
        replicas = max(1, min(most, cores // threads))
        if (replicas, threads) != (ran["replicas"], ran["threads"]):
            yield {f"{name}.replicas": replicas, f"{name}.threads": threads}
