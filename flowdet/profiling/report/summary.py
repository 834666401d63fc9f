"""Rates, loads, memory and the verdict for a stretch of a run, real or simulated, as JSON holds them.

report.json is the summary of the whole run, with the count of what became of its frames.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from flowdet.engine.layout import device_of
from flowdet.engine.statistics import FrameCounts, Histogram, MemoryUse, ReplicaTimes, RunStatistics
from flowdet.graph.plan import NodePlan, Plan
from flowdet.profiling.report.processes import by_process, calls_in_hand, with_usage_shared_out
from flowdet.profiling.report.units import MB, size
from flowdet.profiling.report.verdict import judge, loads_behind

VERSION = 1

Summary = dict[str, Any]


def build_report(statistics: RunStatistics, startup_s: float) -> dict[str, Any]:
    return {
        "version": VERSION,
        "graph": statistics.plan.name,
        "frames": frame_account(statistics.frames),
        "sources": _source_accounts(statistics),
        "failures": list(statistics.failures),
        "startup_s": round(startup_s, 3),
        "shared_memory_bytes": statistics.peak_memory_bytes,
        **summarise(statistics),
    }


def frame_account(counts: FrameCounts) -> dict[str, int]:
    return {"read": counts.read, **asdict(counts)}


def _source_accounts(statistics: RunStatistics) -> dict[str, dict[str, Any]]:
    return {
        name: {
            **frame_account(source.frames),
            "fps": per(source.done, statistics.seconds),
            **({"down": source.down} if source.down else {}),
        }
        for name, source in statistics.sources.items()
    }


def summarise(statistics: RunStatistics, by_replica: bool = False) -> Summary:
    statistics, seconds = with_usage_shared_out(statistics), statistics.seconds
    process_of = {name: names for names in statistics.plan.processes for name in names}
    nodes = {
        name: _node(statistics, name, process_of[name], by_replica) for name in own_nodes(statistics.plan)
    }
    # The supervisor's CPU time includes that of the nodes that run inside it.
    inside = sum(t.cpu for name in nodes for t in statistics.nodes[name].times.values() if not t.process_cpu)
    signalling = max(0.0, statistics.own_cpu - inside)
    tasks = round(sum(one["frames"] * one.get("items", 1) for one in by_process(nodes).values()))
    summary = {
        "seconds": round(seconds, 6),
        "fps": per(statistics.done, seconds),
        "dropped_per_s": per(statistics.dropped, seconds),
        "latency_ms": percentiles(statistics.latency),
        "cores": statistics.cores,
        "cores_used": round(per(signalling, seconds) + sum(node["cores_used"] for node in nodes.values()), 3),
        "supervisor": {
            "cores_used": per(signalling, seconds),
            "task_ms": _mean_ms(max(0.0, signalling - statistics.upkeep_cpu), tasks),
            "upkeep_cores": per(min(signalling, statistics.upkeep_cpu), seconds),
            "memory_mb": round(statistics.own_memory_bytes / MB, 1),
        },
        "spare_memory_mb": _spare_memory_mb(statistics),
        "leaks": _leak_sentences(nodes),
        "window": statistics.window,
        "nodes": nodes,
        "devices": _devices(statistics.plan, nodes),
        "edges": _edges(statistics, nodes),
    }
    verdict = judge(statistics.plan, summary, statistics.error)
    for name, load in loads_behind(verdict, statistics.plan, summary).items():
        nodes[name]["load"] = load
    return summary | verdict.as_json()


def own_nodes(plan: Plan) -> dict[str, NodePlan]:
    """Leaves out observers, such as the dashboard's view, whose CPU time counts as the supervisor's."""
    return {name: node for name, node in plan.nodes.items() if not (node.hosted and name in plan.side_nodes)}


def per(amount: float, whole: float) -> float:
    """The rounded quotient, or 0 if there is nothing to divide by."""
    return round(amount / whole, 3) if whole > 0 else 0.0


def percentiles(histogram: Histogram) -> dict[str, float]:
    return {
        name: round(1000 * histogram.percentile(share), 3) for name, share in (("p50", 0.5), ("p99", 0.99))
    }


def _spare_memory_mb(statistics: RunStatistics) -> float | None:
    """The memory that was available when the run began, minus the run's peak use."""
    if statistics.available_memory_bytes is None:
        return None
    workers = sum(use.peak_bytes for node in statistics.nodes.values() for use in node.memory.values())
    return round(max(0, statistics.available_memory_bytes - workers - statistics.peak_memory_bytes) / MB, 1)


def _mean_ms(seconds: float, frames: float) -> float:
    return round(1000 * seconds / frames, 4) if frames else 0.0


def _node(statistics: RunStatistics, name: str, members: tuple[str, ...], by_replica: bool) -> dict[str, Any]:
    planned, counted = statistics.plan.nodes[name], statistics.nodes[name]
    slots = device_of(statistics.plan, planned).slots
    total, others = counted.total, [statistics.nodes[other] for other in members if other != name]
    items = counted.items_a_frame if planned.map else None
    memory = statistics.nodes[members[0]].memory
    pace = statistics.sources[name].pace_fps if name in statistics.sources else None

    def times(own: ReplicaTimes, beside: list[ReplicaTimes], replicas: int) -> dict[str, Any]:
        if planned.traits.paced:
            own = replace(own, working=min(own.working, own.cpu + own.for_core))
        others_s = sum(other.working for other in beside) if others else None
        return _times(own, statistics.seconds, replicas, planned.concurrency, slots, items, others_s)

    node = {
        "replicas": counted.replicas,
        "concurrency": planned.concurrency,
        "threads": counted.threads,
        "batch": planned.batch,
        "device": planned.device,
        "live": planned.live,
        **({"paced": True} if planned.traits.paced else {}),
        **({"dry": min(1.0, per(total.for_frames, statistics.seconds))} if total.for_frames else {}),
        **({"pace_fps": round(pace, 3)} if pace else {}),
        "process": planned.process if others else None,
        **({} if items is None else {"items": round(items, 3)}),
        **times(total, [other.total for other in others], counted.replicas),
        **_memory_figures(list(memory.values()), len(members)),
        "failed": statistics.failed.get(name, 0),
        "crashes": statistics.crashes.get(name, 0),
        "restarts": counted.restarts,
        "counts": dict(counted.tallies),
        **({"trouble": counted.trouble} if counted.trouble else {}),
    }
    if by_replica:
        node["by_replica"] = [
            times(own, beside, 1) | _memory_figures([memory.get(number, MemoryUse())], len(members))
            for number in range(counted.replicas)
            for own, *beside in [[one.times.get(number) or ReplicaTimes() for one in (counted, *others)]]
        ]
    return node


def _times(
    times: ReplicaTimes,
    seconds: float,
    replicas: int,
    concurrency: int,
    slots: int | None,
    items: float | None,
    others_s: float | None,
) -> dict[str, Any]:
    """The figures of a node or of one replica.

    `items` is the mean number of items in a frame, for a node with `map`. `others_s` is how long the other
    nodes of its process have worked, or None if it has a process to itself.
    """
    # A wait is counted when it ends, so some of it may lie before this stretch. Hence the cap in `share`.
    waited = times.for_input + times.for_room + times.for_device
    most_calls = replicas * concurrency
    busy = min(1.0, per(times.working, seconds * most_calls))
    taken = min(1 - busy, per(others_s or 0, seconds * most_calls))

    def share(spent: float) -> float:
        of_the_idle_time = per(spent * (1 - busy - taken), waited)
        if concurrency > 1:  # calls that overtake each other leave only the waits' proportions known
            return of_the_idle_time
        return min(per(spent, seconds * replicas), of_the_idle_time)

    frames = times.tasks / items if items else times.frames
    return {
        "frames": round(frames),
        "fps": per(frames, seconds),
        "capacity_fps": per(frames * min(most_calls, slots or most_calls), times.working),
        "mean_ms": _mean_ms(times.working, frames),
        **{f"{name}_ms": value for name, value in percentiles(times.durations).items()},
        **({"min_ms": round(1000 * times.durations.percentile(0), 3)} if concurrency > 1 else {}),
        "cpu_ms": _mean_ms(times.cpu, frames),
        "core_wait_ms": _mean_ms(_core_wait(times), frames),
        "overhead_ms": _mean_ms(max(0.0, times.process_cpu - times.cpu), frames),
        "cores_used": per(max(times.cpu, times.process_cpu), seconds),
        "busy": busy,
        "waiting": {
            "input": share(times.for_input),
            "room": share(times.for_room),
            "device": share(times.for_device),
            **({} if others_s is None else {"process": round(taken, 3)}),
        },
        "queue": per(times.queued / (items or 1), seconds),
    }


def _core_wait(times: ReplicaTimes) -> float:
    """The part of `working` spent waiting for a core. The kernel's count includes waits between tasks."""
    if times.for_core <= 0:  # rounding can leave a simulated wait just below zero
        return 0.0
    if times.cpu > 1.2 * times.working:  # several threads; the margin allows for clocks that differ
        return min(times.for_core, times.working / 2)
    off_cpu = max(0.0, times.working - times.cpu)
    # A node that mostly sleeps, or waits for hardware, does so even in its quickest tasks.
    asleep = times.tasks * times.durations.percentile(0.1) - times.cpu
    if off_cpu - times.for_core > asleep / 2 > 0:
        return max(0.0, min(times.for_core, off_cpu - asleep))
    return min(times.for_core, off_cpu)


def _devices(plan: Plan, nodes: dict[str, Any]) -> dict[str, Any]:
    devices = {}
    for name, device in plan.devices.items():
        on_it = [
            node for key, node in nodes.items() if node["device"] == name and plan.nodes[key].kind != "stream"
        ]
        slots_used = sum(map(calls_in_hand, on_it))
        cpus_used = sum(node["cores_used"] for node in nodes.values() if node["device"] == name)
        devices[name] = {
            "slots": device.slots,
            "slots_full": min(1.0, per(slots_used, device.slots or 0)),
            "cpus": device.cpus and len(device.cpus),
            "cpus_full": min(1.0, per(cpus_used, len(device.cpus or ()))),
        }
    return devices


def _edges(statistics: RunStatistics, nodes: dict[str, Any]) -> list[dict[str, Any]]:
    edges = []
    for output, reader in statistics.plan.edges():
        if reader.node not in nodes:
            continue
        frames, nbytes = statistics.edges.get(f"{output} -> {reader}", (0, 0))
        ends = [nodes[output.node], nodes[reader.node]]
        if inside := ends[0]["process"] == ends[1]["process"] is not None:  # such edges are not counted
            frames = min(end["frames"] for end in ends)
        sides = [end["device"] for end in ends]
        edges.append(
            {
                "from": str(output),
                "to": str(reader),
                "frames": frames,
                "bytes_per_frame": round(per(nbytes, frames)),
                "bytes_per_s": round(per(nbytes, statistics.seconds)),
                "crosses": sides if sides[0] != sides[1] else None,
                "in_process": inside,
            }
        )
    return edges


def _memory_figures(replicas: Sequence[MemoryUse], sharers: int = 1) -> dict[str, Any]:
    """The nodes that share a process get equal parts, as the system counts only the whole."""
    return {
        "memory_mb": round(sum(use.bytes for use in replicas) / sharers / MB, 1),
        "peak_memory_mb": round(sum(use.peak_bytes for use in replicas) / sharers / MB, 1),
        "memory_growth_mb_per_s": round(sum(use.bytes_per_s for use in replicas) / sharers / MB, 4),
        "leaking": any(use.leaking for use in replicas),
    }


def _leak_sentences(nodes: Mapping[str, Any]) -> list[str]:
    sentences = []
    for name, node in by_process(nodes).items():
        if node["leaking"] and node["memory_growth_mb_per_s"]:  # a simulation gives no rate of growth
            members = ", ".join(f'"{one}"' for one in node["members"])
            who = f'One of {members}, in the process "{node["process"]}",' if node["process"] else f'"{name}"'
            sentences.append(
                f"{who} seems to leak memory: it holds {size(node['memory_mb'] * MB)}, and gains "
                f"{size(node['memory_growth_mb_per_s'] * MB)} a second."
            )
    return sentences
