"""What limits a graph. report.json, the closing table, profile, simulate and the dashboard all ask here.

Each node, device and the machine's cores has a load between 0 and 1, and the fullest is the limit. A node's
load leaves out its waits for a core, which make every node on a full machine look slow. Nodes that share
a process take turns, so their loads add up. A camera mostly waits, so its load is its CPU time alone.

Where nothing is full, a cause is named only on evidence of its own. Without any, the verdict is "unknown".
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from flowdet.graph.plan import NodePlan, Plan
from flowdet.profiling.report.processes import by_process, calls_in_hand, computing_share, most_calls
from flowdet.profiling.report.units import figure

SATURATED = 0.8  # a load from which something counts as full
# If the cores have this share of a computing node's load, more replicas of that node would gain little.
CORES_NEARLY_AS_FULL = 0.85
AS_FULL = 0.93  # of the slowest node's load: another node with this much is the limit too
COMPUTING = 0.5  # the share of its working time for which a node that computes is on a core
STARVED = 0.25  # the share of its time that a node waits for a core, from which that is a cause
MACHINE_IS_OURS = 0.7  # a run that is starved, yet has less than this share of the cores, has rivals
HELD_BACK = 0.3  # the share of its time that a source waits for room, from which it does not set the pace
MOSTLY = 0.5
LONG_RUN = 10  # in latencies. A shorter run is mostly the filling and the draining of the graph


class Verdict(NamedTuple):
    cause: str  # node, device, cores, supervisor, window, source, failures, crashes, stopped or unknown
    node: str
    text: str
    detail: str = ""  # which kind of that cause, where it has several

    def as_json(self) -> dict[str, Any]:
        """The keys of a summary that hold the verdict."""
        return {
            "bottleneck": self.node,
            "bottleneck_kind": self.cause if self.cause in ("device", "cores") else "node",
            "verdict": {"cause": self.cause, "detail": self.detail, "text": self.text},
        }


def judge(plan: Plan, summary: Mapping[str, Any], error: str | None = None) -> Verdict:
    """`error` is why the run has stopped, if it has."""
    nodes = _candidates(plan, summary)
    if trouble := _failure_verdict(summary, nodes, error):
        return trouble
    if not any(node["frames"] for node in nodes.values()):
        return Verdict("unknown", next(iter(plan.nodes)), "No frame has come through.")
    verdict = _limit(plan, summary, nodes)
    if share := failed_share(summary):
        most = max(nodes, key=lambda name: nodes[name]["failed"])
        some = f"{share:.0%}" if share >= 0.01 else "Under 1%"
        return verdict._replace(text=f'{verdict.text} {some} of the frames failed, most in "{most}".')
    return verdict


def failed_share(summary: Mapping[str, Any]) -> float:
    """Of the frames that were not dropped."""
    failed: int = sum(node["failed"] for node in summary["nodes"].values())
    done: int = round(summary["fps"] * summary["seconds"])
    return failed / (failed + done) if failed else 0.0


def _failure_verdict(
    summary: Mapping[str, Any], nodes: Mapping[str, Any], error: str | None
) -> Verdict | None:
    most = max(nodes, key=lambda name: (nodes[name]["failed"], nodes[name]["crashes"]))
    if error:
        named = next((name for name in nodes if f'"{name}"' in error.partition(":")[0]), most)
        return Verdict("stopped", named, "The run stopped on an error, so its figures show no limit.")
    if (failed := failed_share(summary)) < MOSTLY:
        return None
    share = "Every frame" if failed == 1 else f"{failed:.0%} of the frames"
    text = f'{share} failed, most in "{most}". Mend that before you look for a limit: the report says why.'
    return Verdict("failures", most, text)


def _limit(plan: Plan, summary: Mapping[str, Any], nodes: Mapping[str, Any]) -> Verdict:
    processes = by_process(nodes)
    slowest = max(processes, key=lambda name: _load(processes[name]))
    limit, load = _node_verdict(plan, slowest, processes, nodes), _load(processes[slowest])
    for verdict, full in _device_verdicts(summary["devices"], nodes):
        if full >= load - 0.02:  # a full device comes first: more replicas would not help
            limit, load = verdict, max(load, full)
    cores = summary["cores_used"] / summary["cores"]
    signalling = summary["supervisor"]["cores_used"]
    if _signals_are_the_limit(summary, load):
        text = f"The supervisor is the limit: passing signals takes {signalling:.0%} of a core. "
        text += 'Give the quickest nodes one "process", or put more work in each task.'
        return Verdict("supervisor", slowest, text)
    at_work = (process["busy"] for process in processes.values() if not process["live"])
    if max(load, cores, signalling, *at_work) < SATURATED:
        return _verdict_when_nothing_is_full(plan, summary, nodes, limit, max(load, cores, signalling))
    limiting = processes.get(limit.node, nodes[limit.node])
    computes = limiting["live"] or computing_share(limiting) > 0.25
    is_starved = limit.cause == "node" and limiting["core_wait_ms"] > STARVED * limiting["mean_ms"]
    if is_starved and cores < MACHINE_IS_OURS:
        return _rivals_verdict(summary, limit.node)
    crowded = cores >= SATURATED or cores_wanted(summary) >= summary["cores"]
    if crowded and cores >= max(load, signalling) * (CORES_NEARLY_AS_FULL if computes else 1.0):
        return _cores_verdict(summary, nodes)
    if load < MOSTLY:  # It is at work all the time only because it waits for a core.
        return _cores_verdict(summary, nodes)
    return limit


def _signals_are_the_limit(summary: Mapping[str, Any], load: float) -> bool:
    """`load` is that of the fullest node or device.

    A supervisor that never sleeps may not be the limit, as it then reads several signals at once. One that
    does sleep may be, as it and the workers of very quick nodes take turns.
    """
    supervisor = summary["supervisor"]["cores_used"]
    if load >= min(SATURATED, supervisor):
        return False
    in_workers = sum(node["fps"] * node["overhead_ms"] for node in summary["nodes"].values()) / 1000
    are_most_of_the_work = supervisor + in_workers > MOSTLY * summary["cores_used"]
    return bool(supervisor > (SATURATED / 2 if are_most_of_the_work else SATURATED))


def loads_behind(verdict: Verdict, plan: Plan, summary: Mapping[str, Any]) -> dict[str, float]:
    """Each node's share of the limit. Pages colour nodes by it, so the verdict's node is the hottest."""
    nodes = _candidates(plan, summary)
    loads = {name: _load(process) for process in by_process(nodes).values() for name in process["members"]}
    for name, node in nodes.items():
        if verdict.cause == "cores":
            loads[name] = node["cores_used"] / summary["cores_used"]
        elif verdict.cause == "window" and not node["live"]:
            loads[name] = calls_in_hand(node) / (plan.window or summary["window"] or 1)
    if verdict.cause == "device":
        device = summary["devices"][nodes[verdict.node]["device"]]
        loads[verdict.node] = max(device["slots_full"], device["cpus_full"], *loads.values())
    return {name: round(min(1.0, loads.get(name, 0.0)), 3) for name in summary["nodes"]}


def _candidates(plan: Plan, summary: Mapping[str, Any]) -> dict[str, Any]:
    """The nodes that can be the limit: a side branch holds nothing up."""
    return {name: node for name, node in summary["nodes"].items() if name not in plan.side_nodes}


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
    if node["live"]:
        return min(1.0, float(node["cores_used"]))
    own_ms = _own_ms(node) + node["overhead_ms"]
    return min(1.0, float(node["busy"] * own_ms / node["mean_ms"])) if node["mean_ms"] else 0.0


def _node_verdict(plan: Plan, name: str, processes: Mapping[str, Any], nodes: Mapping[str, Any]) -> Verdict:
    node, planned = processes[name], plan.nodes[name]  # The figures are those of the whole process.
    if node["live"]:
        text = f'The camera "{name}" takes {node["cores_used"]:.0%} of a core to read, so it may fall behind.'
        return Verdict("node", name, text, "decoding")
    shared = len(node["members"]) > 1
    text = f'The slowest process is "{node["process"]}"' if shared else f'The slowest node is "{name}"'
    items = f" of {figure(node['items'])} items" if "items" in node else ""
    batches = f", in batches of up to {node['batch']}" if node["batch"] > 1 else ""
    at_once = f", up to {most_calls(node)} at once" if node["concurrency"] > 1 else ""
    text += f": {figure(node['mean_ms'])} ms a frame{items}{batches}{at_once}"
    detail = "computing" if computing_share(node) > COMPUTING else "waiting"
    if detail == "computing" and planned.traits.role == "reader":
        detail = "decoding"
    text += f", busy {node['busy']:.0%} of the time, mostly {detail}."
    if shared:
        text += f' Its heaviest node is "{name}", with {figure(nodes[name]["mean_ms"])} ms.'
    text += _why_no_replicas(plan, name, node)
    rivals = [
        other for other, own in processes.items() if other != name and _load(own) >= AS_FULL * _load(node)
    ]
    if rivals:
        listed = " and ".join(f'"{other}"' for other in rivals[:3])
        text += f" The cause is mixed: {listed} {'is' if len(rivals) == 1 else 'are'} about as full."
        detail = "mixed"
    if node["leaking"]:
        text += " It also seems to leak memory."
        detail = "leak"
    return Verdict("node", name, text, detail)


def _why_no_replicas(plan: Plan, name: str, process: Mapping[str, Any]) -> str:
    node = plan.nodes[name]
    if node.why_not_seekable:
        return f" It cannot have replicas, as {node.why_not_seekable}."
    stateful = [one for one in process["members"] if not plan.nodes[one].stateless]
    if (
        not stateful
        or node.may_be_seekable
        or process["replicas"] < (replica_limit(plan, process["members"]) or 1)
    ):
        return ""
    who = f'"{stateful[0]}"' if len(process["members"]) > 1 else "It"
    return f" {who} takes its frames in order, so it cannot have more replicas."


def _device_verdicts(devices: Mapping[str, Any], nodes: Mapping[str, Any]) -> list[tuple[Verdict, float]]:
    verdicts = []
    for name, device in devices.items():
        for unit, used in (("slot", "mean_ms"), ("cpu", "cpu_ms")):
            # A camera takes no slot, but it does take the device's CPUs.
            on_device = {
                key: node
                for key, node in nodes.items()
                if node["device"] == name and (unit == "cpu" or not node["live"])
            }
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
    cameras = [name for name, node in nodes.items() if node["live"]]
    by_cameras = sum(nodes[name]["cores_used"] for name in cameras)
    most = max(nodes, key=lambda name: nodes[name]["cores_used"])
    heaviest, who, detail = nodes[most]["cores_used"], f'"{most}"', "nodes"
    if cameras and by_cameras >= heaviest:  # Each is small, but they are one kind of work.
        most = max(cameras, key=lambda name: nodes[name]["cores_used"])
        heaviest, detail = by_cameras, "cameras"
        who = f"reading the {len(cameras)} cameras" if len(cameras) > 1 else f'reading the camera "{most}"'
    used = min(summary["cores_used"], summary["cores"])
    if used < MACHINE_IS_OURS * summary["cores"]:
        return _rivals_verdict(summary, most)
    signalling = summary["supervisor"]["cores_used"]
    text = f"The machine is out of cores: {used:.1f} of {summary['cores']} are in use, "
    text += f"{min(used, heaviest):.1f} by {who}"
    text += f" and {signalling:.1f} by the supervisor." if signalling > heaviest else "."
    return Verdict("cores", most, text, detail)


def _rivals_verdict(summary: Mapping[str, Any], name: str) -> Verdict:
    text = (
        f"Other programs seem to be using the machine: this run got only {summary['cores_used']:.1f} of "
        f'{summary["cores"]} cores, and "{name}" had to wait for one.'
    )
    return Verdict("cores", name, text, "other programs")


def _verdict_when_nothing_is_full(
    plan: Plan, summary: Mapping[str, Any], nodes: Mapping[str, Any], busiest: Verdict, load: float
) -> Verdict:
    """Then too few frames come in: for crashes, for the window, or for the sources themselves."""
    crashed = max(nodes, key=lambda name: nodes[name]["crashes"])
    crashes = nodes[crashed]["crashes"]
    giving = [name for name, node in nodes.items() if plan.nodes[name].is_source and node["frames"]]
    has_cameras = any(nodes[name]["live"] for name in giving)
    if has_cameras:
        held_back = summary["dropped_per_s"] > 0.05 * summary["fps"]
    else:
        held_back = bool(giving) and all(nodes[name]["waiting"]["room"] > HELD_BACK for name in giving)
    pacing = [name for name in giving if _sets_pace(plan.nodes[name], nodes[name])]
    if pacing and not (has_cameras and held_back) and not (crashes and held_back):
        return _source_verdict(pacing, nodes, load)
    if crashes:
        times = "once" if crashes == 1 else f"{crashes} times"
        text = f'Nothing is full, but "{crashed}" has crashed {times}, and frames waited for its new worker.'
        return Verdict("crashes", crashed, text)
    is_long = summary["seconds"] > LONG_RUN * summary["latency_ms"]["p50"] / 1000
    if held_back and (plan.window or (is_long and not has_cameras)):
        working = (name for name, node in nodes.items() if not node["live"])
        longest = max(
            working, key=lambda name: nodes[name]["frames"] * nodes[name]["mean_ms"], default=giving[0]
        )
        window = plan.window or summary["window"]
        frames_are = "1 frame is" if window == 1 else f"{window} frames are"
        text = (
            f'Only {frames_are} in flight at a time, so the nodes take turns; "{longest}" takes the longest.'
        )
        return Verdict("window", longest, text)
    if not is_long and load >= MOSTLY:  # It would be full in a longer run.
        return busiest
    why = "the run is too short to show one" if not is_long else "none shows in the figures"
    text = f"The limit is unknown: {why}. Nothing is over {load:.0%} full"
    text += f', and the busiest node is "{busiest.node}".'
    return Verdict("unknown", busiest.node, text)


def _sets_pace(source: NodePlan, ran: Mapping[str, Any]) -> bool:
    """Whether its frames come when they will, and are taken as they come."""
    if source.live:
        return True
    if pace := ran.get("pace_fps"):
        return bool(ran["fps"] > 0.9 * pace)
    if source.traits.paced:
        return bool(ran["waiting"]["room"] < HELD_BACK)
    # Whether it waits inside a call or answers "not yet", it is the frames that are missing.
    return bool(ran.get("dry", 0) and ran["dry"] + ran["busy"] > MOSTLY)


def _source_verdict(pacing: Sequence[str], nodes: Mapping[str, Any], load: float) -> Verdict:
    who = f'The source "{pacing[0]}" sets' if len(pacing) == 1 else f"The {len(pacing)} sources set"
    text = f"{who} the pace, and use{'s' * (len(pacing) == 1)} {load:.0%} of what the graph can do."
    return Verdict("source", pacing[0], text, "cameras" if nodes[pacing[0]]["live"] else "paced")
