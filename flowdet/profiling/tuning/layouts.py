"""Layouts, which are the settings that change a graph's speed and not its results, and which to try next."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from flowdet.engine.layout import cores_for, device_of
from flowdet.graph.check.shared_processes import mistakes_of_sharing
from flowdet.graph.plan import MAX_REPLICAS, Plan
from flowdet.profiling.report.processes import by_process, most_calls
from flowdet.profiling.report.remedy import max_concurrency, max_replicas, replicas_fit
from flowdet.profiling.report.summary import Summary
from flowdet.profiling.report.verdict import replica_limit
from flowdet.profiling.tuning import grouping

Layout = Mapping[str, Any]  # as on the command line: {"read.replicas": 2, "nms.process": "post", "window": 8}

HEADROOM = 1.15  # a node gets this many times the replicas that would just keep up


def as_settings(layout: Layout) -> list[str]:
    return [f"{key}={'null' if value is None else value}" for key, value in layout.items()]


def describe(layout: Layout) -> str:
    """The layout's settings, with the nodes of one process in braces, as a shell would expand them."""
    parts: dict[str, list[str]] = {}
    for key, setting in zip(layout, as_settings(layout), strict=True):
        name = key.rpartition(".")[0] if key.endswith((".process", ".device")) else ""
        parts.setdefault(setting.removeprefix(name), []).append(name)
    listed = (
        ("{" + ",".join(names) + "}" if names[1:] else names[0]) + rest for rest, names in parts.items()
    )
    return " ".join(listed) or "as given"


def size_of_change(layout: Layout) -> tuple[int, int, int]:
    """A sort key that puts the smaller change first. Any concurrency costs less than a replica."""
    calls = sum(layout[f"{name}.concurrency"] for name in made_concurrent(layout))
    return len(layout), sum(value for value in layout.values() if isinstance(value, int)) - calls, calls


def made_concurrent(layout: Layout) -> list[str]:
    """The nodes whose `concurrency` the layout sets."""
    return [key.removesuffix(".concurrency") for key in layout if key.endswith(".concurrency")]


def with_layout(plan: Plan, layout: Layout) -> Plan:
    nodes = dict(plan.nodes)
    for setting, value in layout.items():
        name, _, key = setting.rpartition(".")
        if name:
            change: dict[str, Any] = {key: value}
            nodes[name] = replace(nodes[name], **change)
    return replace(plan, nodes=nodes, window=layout.get("window", plan.window))


def allowed(plan: Plan, layouts: Iterable[Layout]) -> Iterator[Layout]:
    """The layouts that `flowdet check` accepts, each once. A node's replicas apply to its whole process."""
    seen = []
    for layout in layouts:
        changed, whole = with_layout(plan, layout), dict(layout)
        counts = {n.process: n.replicas for n in changed.nodes.values() if f"{n.name}.replicas" in layout}
        for name, node in changed.nodes.items():
            count = counts.get(node.process) if node.process else None
            if count and node.replicas not in (1, count) and (count == 1 or node.replicas != "auto"):
                whole[f"{name}.replicas"] = count
        if whole and whole not in seen and not any(mistakes_of_sharing(with_layout(plan, whole))):
            seen.append(whole)
            yield whole


def next_layouts(plan: Plan, summary: Summary, with_concurrency: bool = True) -> Iterator[Layout]:
    """Changes that might raise the rate of a plan that behaved as `summary` says, the smallest first."""
    layouts = [*_changes_of_size(plan, summary, with_concurrency), *grouping.splits(plan, summary)]
    if summary["verdict"]["cause"] in ("supervisor", "cores", "window"):  # fewer signals would help these
        layouts += grouping.joins(plan, summary)
    return within_memory(summary, allowed(plan, layouts))


def within_memory(summary: Summary, layouts: Iterable[Layout]) -> Iterator[Layout]:
    """The layouts whose added replicas fit in memory, and that add none to a leaking node."""
    for layout in layouts:
        if replicas_fit(summary, {name: layout.get(f"{name}.replicas", 0) for name in summary["nodes"]}):
            yield layout


def lone_frame_layouts(plan: Plan, summary: Summary) -> Iterator[Layout]:
    """Changes that might shorten the nodes' work on a frame that has the machine to itself."""
    nodes, cores = by_process(summary["nodes"]), summary["cores"]
    plain = [node for node in plan.nodes.values() if not node.map and node.name not in plan.side_nodes]
    base = {f"{node.name}.batch": 1 for node in plain if node.batch > 1}
    for name, node in nodes.items():
        wanted = min(math.ceil(node.get("items", 1)), max_replicas(plan, summary, node))
        if wanted > node["replicas"]:
            base[f"{name}.replicas"] = wanted
    layouts = [base]
    for part in (1, 2):
        threads = {n.name: max(1, cores_for(plan, n, cores) // part) for n in plain if n.multithreaded}
        changed = [name for name, count in threads.items() if count != summary["nodes"][name]["threads"]]
        layouts.append(base | {f"{name}.threads": threads[name] for name in changed})
    return within_memory(summary, allowed(plan, layouts))


class _Room(NamedTuple):
    """The key that gives a node more calls at once, and how far it is worth raising."""

    key: str
    now: int
    most: int


def _room_of(plan: Plan, summary: Summary, process: Mapping[str, Any], with_concurrency: bool) -> _Room:
    """A node that mostly waits gets concurrency before it gets more processes."""
    if with_concurrency and (most := max_concurrency(plan, summary, process)) > process["concurrency"]:
        return _Room("concurrency", process["concurrency"], most)
    return _Room("replicas", process["replicas"], max_replicas(plan, summary, process))


def _changes_of_size(plan: Plan, summary: Summary, with_concurrency: bool) -> Iterator[Layout]:
    nodes = by_process(summary["nodes"])
    busy = sorted(_replicable(plan, nodes), key=lambda name: -nodes[name]["busy"])
    wider: dict[str, int] = {}
    if plan.window:
        wider = {"window": max(2 * plan.window, sum(map(most_calls, nodes.values())) + 2)}
        yield {"window": 2 * plan.window}
        yield wider
    elif summary["verdict"]["cause"] == "window":  # The automatic one is too narrow for very uneven tasks.
        yield from ({"window": times * summary["window"]} for times in (2, 4, 8))
    rooms = {name: _room_of(plan, summary, node, with_concurrency) for name, node in nodes.items()}
    enough = _sizes_needed(plan, summary, rooms)
    for name in busy[:2]:
        key, now, most = rooms[name]
        counts = {now + 1, 2 * now, enough.get(f"{name}.{key}", now)}
        if key == "replicas":  # A paced source may need only a few, which no load shows.
            counts |= {3, 4}
        if nodes[name]["busy"] > 0.6:
            yield from ({f"{name}.{key}": count} for count in sorted(counts) if now < count <= most)
    for name, node in plan.nodes.items():
        if node.multithreaded and summary["nodes"][name]["busy"] > 0.5:
            yield from thread_splits(plan, summary, name)
    if len(enough) > 1:
        yield enough
    if enough and wider:
        yield enough | {"window": wider["window"] + sum(enough.values())}


def without_excess(plan: Plan, summary: Summary) -> Layout:
    """Cuts replicas and threads down to what the cores can run. Only a real run shows what that gains."""
    layout, nodes = {}, by_process(summary["nodes"])
    for name in _replicable(plan, nodes):
        node, most = nodes[name], max_replicas(plan, summary, nodes[name])
        if node["replicas"] > most:
            layout[f"{name}.replicas"] = most
        threads = max(1, summary["cores"] // min(most, node["replicas"]))
        if node["threads"] > threads:
            layout[f"{name}.threads"] = threads
    return layout


def _replicable(plan: Plan, processes: Mapping[str, Any]) -> list[str]:
    main = (name for name in processes if name not in plan.side_nodes)
    return [name for name in main if replica_limit(plan, processes[name]["members"]) != 1]


def _sizes_needed(plan: Plan, summary: Summary, rooms: Mapping[str, _Room]) -> dict[str, int]:
    """The replicas or concurrency that each node needs to keep up with the limit that neither raises."""
    # The share of its calls that each node keeps busy now. All of these grow in step with the rate.
    loads = {
        name: node["fps"]
        * (node["mean_ms"] - node["core_wait_ms"] + node["overhead_ms"])
        / 1000
        / most_calls(node)
        for name, node in by_process(summary["nodes"]).items()
        if name not in plan.side_nodes and not node["live"]
    }
    fullest = max(
        summary["cores_used"] / summary["cores"],
        summary["supervisor"]["cores_used"],
        _share_of_cameras_frames(summary),
        *(load * rooms[name].now / rooms[name].most for name, load in loads.items()),
        *(max(device["slots_full"], device["cpus_full"]) for device in summary["devices"].values()),
    )
    needed = {}
    for name, load in loads.items():
        key, now, most = rooms[name]
        if (count := min(most, math.ceil(HEADROOM * load * now / (fullest or 1)))) > now:
            needed[f"{name}.{key}"] = count
    return needed


def _share_of_cameras_frames(summary: Summary) -> float:
    """No layout does more frames than the cameras give."""
    dropped = summary["dropped_per_s"]
    return float(summary["fps"] / (summary["fps"] + dropped)) if dropped else 0.0


def thread_splits(plan: Plan, summary: Summary, name: str) -> Iterator[Layout]:
    """Ways to divide the cores between a multithreaded node's replicas and its threads."""
    node, ran = plan.nodes[name], summary["nodes"][name]
    cores = cores_for(plan, node, summary["cores"])
    members = plan.process_of(name)
    most = min(device_of(plan, node).slots or MAX_REPLICAS, replica_limit(plan, members) or MAX_REPLICAS)
    for threads in sorted({1, max(1, ran["threads"] // 2), min(cores, 2 * ran["threads"])}):
        replicas = max(1, min(most, cores // threads))
        if (replicas, threads) != (ran["replicas"], ran["threads"]):
            yield {f"{name}.replicas": replicas, f"{name}.threads": threads}
