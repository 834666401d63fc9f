"""What limits a graph. report.json, the closing table, profile, simulate and the dashboard all ask here.

Each node, device and the machine's cores has a load between 0 and 1, and the fullest is the limit. A node's
load leaves out its waits for a core, which make every node on a full machine look slow. Nodes that share
a process take turns, so their loads add up.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from flowdet.graph.plan import Plan
from flowdet.profiling.report.processes import by_process, calls_in_hand, computing_share, most_calls
from flowdet.profiling.report.units import figure

SATURATED = 0.8  # a load from which something counts as full
# If the cores have this share of a computing node's load, more replicas of that node would gain little.
CORES_NEARLY_AS_FULL = 0.85


class Verdict(NamedTuple):
    cause: str  # node, device, cores, supervisor, window or source
    node: str
    text: str

    @property
    def kind(self) -> str:
        return self.cause if self.cause in ("device", "cores") else "node"


def judge(plan: Plan, summary: Mapping[str, Any]) -> Verdict:
    nodes = _candidates(plan, summary)
    processes = by_process(nodes)
    slowest = max(processes, key=lambda name: _load(processes[name]))
    if not any(node["frames"] for node in nodes.values()):
        return Verdict("source", next(iter(plan.nodes)), "No frame has come through.")

    limit, load = _node_verdict(plan, slowest, processes[slowest], nodes), _load(processes[slowest])
    for verdict, full in _device_verdicts(summary["devices"], nodes):
        if full >= load - 0.02:  # a full device comes first: more replicas would not help
            limit, load = verdict, max(load, full)
    cores = summary["cores_used"] / summary["cores"]
    signalling = summary["supervisor"]["cores_used"]
    fullest = max(load, cores, signalling, *(process["busy"] for process in processes.values()))
    if fullest < SATURATED and (starved := _starvation_verdict(plan, summary, nodes, fullest)):
        return starved
    limiting = processes.get(limit.node, nodes[limit.node])
    computes = computing_share(limiting) > 0.25
    # If other programs use the cores, blame the cores only if this run could fill them all by itself.
    crowded = cores >= SATURATED or cores_wanted(summary) >= summary["cores"]
    if crowded and cores >= max(load, signalling) * (CORES_NEARLY_AS_FULL if computes else 1.0):
        return _cores_verdict(summary, nodes)
    # A supervisor that never sleeps may not be the limit, as it then reads several signals at once.
    if signalling > SATURATED > load:
        return Verdict(
            "supervisor",
            slowest,
            f"The supervisor is the limit: passing signals takes {signalling:.0%} of a core. "
            'Give the quickest nodes one "process", or put more work in each task.',
        )
    return limit


def loads_behind(verdict: Verdict, plan: Plan, summary: Mapping[str, Any]) -> dict[str, float]:
    """Each node's share of the limit. Pages colour nodes by it, so the verdict's node is the hottest."""
    nodes = _candidates(plan, summary)
    loads = {name: _load(process) for process in by_process(nodes).values() for name in process["members"]}
    for name, node in nodes.items():
        if verdict.cause == "cores":
            loads[name] = node["cores_used"] / summary["cores_used"]
        elif verdict.cause == "window":
            loads[name] = calls_in_hand(node) / (plan.window or 1)
    if verdict.cause == "device":
        device = summary["devices"][nodes[verdict.node]["device"]]
        loads[verdict.node] = max(device["slots_full"], device["cpus_full"], *loads.values())
    return {name: round(min(1.0, loads.get(name, 0.0)), 3) for name in summary["nodes"]}


def _candidates(plan: Plan, summary: Mapping[str, Any]) -> dict[str, Any]:
    """The nodes that can be the limit: a side branch holds nothing up, and a camera mostly waits."""
    nodes: dict[str, Any] = summary["nodes"]
    main = (name for name in nodes if name not in plan.side_nodes and not plan.nodes[name].live)
    return {name: nodes[name] for name in main} or nodes


def cores_wanted(summary: Mapping[str, Any]) -> float:
    """The mean number of the run's threads that are on a core or waiting for one."""
    waiting = sum(node["fps"] * node["core_wait_ms"] / 1000 for node in summary["nodes"].values())
    return float(summary["cores_used"] + waiting)


def replica_limit(plan: Plan, members: Sequence[str]) -> int | None:
    """The most replicas that the state of a process's nodes allows, or None if they are stateless."""
    stateful = [plan.nodes[name] for name in members if not plan.nodes[name].stateless]
    if not all(node.per_source for node in stateful):
        return 1
    return len({source for name in members for source in plan.sources_of[name]}) if stateful else None


def _own_ms(node: Mapping[str, Any]) -> float:
    """The time for a frame, without the waits for a core."""
    return float(node["mean_ms"] - node["core_wait_ms"])


def _load(node: Mapping[str, Any]) -> float:
    own_ms = _own_ms(node) + node["overhead_ms"]
    return min(1.0, float(node["busy"] * own_ms / node["mean_ms"])) if node["mean_ms"] else 0.0


def _node_verdict(plan: Plan, name: str, node: Mapping[str, Any], nodes: Mapping[str, Any]) -> Verdict:
    """`node` is an entry of `by_process`, so its figures are the whole process's."""
    shared = len(node["members"]) > 1
    text = f'The slowest process is "{node["process"]}"' if shared else f'The slowest node is "{name}"'
    items = f" of {figure(node['items'])} items" if "items" in node else ""
    at_once = f", up to {most_calls(node)} at once" if node["concurrency"] > 1 else ""
    text += f": {figure(node['mean_ms'])} ms a frame{items}{at_once}, busy {node['busy']:.0%} of the time."
    if shared:
        text += f' Its heaviest node is "{name}", with {figure(nodes[name]["mean_ms"])} ms.'
    stateful = [plan.nodes[one] for one in node["members"] if not plan.nodes[one].stateless]
    if node["core_wait_ms"] > 0.3 * node["mean_ms"]:
        share = node["core_wait_ms"] / node["mean_ms"]
        text += f" For {share:.0%} of that it waits for a core: are other programs running?"
    elif stateful and node["replicas"] >= (replica_limit(plan, node["members"]) or 1):
        who = f'"{stateful[0].name}"' if shared else "It"
        text += f" {who} takes its frames in order, so it cannot have more replicas."
    return Verdict("node", name, text)


def _device_verdicts(devices: Mapping[str, Any], nodes: Mapping[str, Any]) -> list[tuple[Verdict, float]]:
    verdicts = []
    for name, device in devices.items():
        on_device = {key: node for key, node in nodes.items() if node["device"] == name}
        for unit, used in (("slot", "mean_ms"), ("cpu", "cpu_ms")):
            if on_device and (count := device[f"{unit}s"]):
                most = max(on_device, key=lambda key: on_device[key]["frames"] * on_device[key][used])
                full = device[f"{unit}s_full"]
                its = f"its {unit} is" if count == 1 else f"its {count} {unit}s are"
                text = (
                    f'The device "{name}" is full: {its.replace("cpu", "CPU")} in use {full:.0%} of the time'
                )
                text += f', {"by" if len(on_device) == 1 else "most by"} "{most}".'
                if unit == "slot":
                    full = min(
                        1.0, sum(_load(node) * most_calls(node) for node in on_device.values()) / count
                    )
                verdicts.append((Verdict("device", most, text), full))
    return sorted(verdicts, key=lambda pair: pair[1])


def _cores_verdict(summary: Mapping[str, Any], nodes: Mapping[str, Any]) -> Verdict:
    most = max(nodes, key=lambda name: nodes[name]["cores_used"])
    used = min(summary["cores_used"], summary["cores"])
    signalling = summary["supervisor"]["cores_used"]
    text = f"The machine is out of cores: {used:.1f} of {summary['cores']} are in use, "
    text += f'{min(used, nodes[most]["cores_used"]):.1f} by "{most}"'
    text += f" and {signalling:.1f} by the supervisor." if signalling > nodes[most]["cores_used"] else "."
    if used < 0.7 * summary["cores"]:
        text = (
            f"Other programs seem to be using the machine: this run got only {used:.1f} of "
            f'{summary["cores"]} cores, most of it for "{most}".'
        )
    return Verdict("cores", most, text)


def _starvation_verdict(
    plan: Plan, summary: Mapping[str, Any], nodes: Mapping[str, Any], load: float
) -> Verdict | None:
    """The verdict when nothing is full: the window or a source lets too few frames in.

    Returns None if the run was merely too short to fill the graph.
    """
    streams = [name for name, node in plan.nodes.items() if node.kind == "stream"]
    live = [name for name in streams if plan.nodes[name].live]
    dropping = bool(live) and summary["dropped_per_s"] > 0.05 * summary["fps"]
    if plan.window and (dropping or not live):
        longest = max(nodes, key=lambda name: nodes[name]["frames"] * nodes[name]["mean_ms"])
        frames_are = "1 frame is" if plan.window == 1 else f"{plan.window} frames are"
        return Verdict(
            "window",
            longest,
            f'Only {frames_are} in flight at a time, so the nodes take turns; "{longest}" takes the longest.',
        )
    if not dropping and (live or (streams and summary["seconds"] > 20 * summary["latency_ms"]["p50"] / 1000)):
        # A dead camera sets no pace.
        giving = [name for name in live or streams if summary["nodes"][name]["frames"]]
        share = f"{load:.0%} of what the graph can do"
        if len(giving) == 1:
            return Verdict("source", giving[0], f'The source "{giving[0]}" sets the pace, and uses {share}.')
        if giving:
            return Verdict("source", giving[0], f"The {len(giving)} sources set the pace, and use {share}.")
    return None
