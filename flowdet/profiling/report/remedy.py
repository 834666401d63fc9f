"""What to try for a verdict, and the one rule for how many replicas and how much concurrency a node may have.

The dashboard advises by that rule alone. `profile`, `simulate` and `tune` take their candidates from the same
rule, and then simulate each one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from flowdet.engine.layout import cores_for
from flowdet.graph.check.shared_processes import mistakes_of_sharing
from flowdet.graph.plan import MAX_REPLICAS, Plan
from flowdet.profiling.report.processes import by_process, computing_share
from flowdet.profiling.report.verdict import replica_limit

SEE_PROFILE = '"flowdet profile" shows where its time goes.'
COMPUTING_SHARE = 0.7  # a node that is on a core for less of its working time counts as waiting
MOSTLY_WAITING_SHARE = 0.5  # up to here, one process has the time for twice as many calls
# A waiting node may have more replicas than there are cores: the first number at once, and then by doubling.
WAITING_REPLICAS = 8
MAX_WAITING_REPLICAS = 32
# Concurrency likewise. Whatever the node waits for has a limit of its own, which only a real run can show.
FIRST_CONCURRENCY = 32
MAX_CONCURRENCY = 128


def what_to_try(plan: Plan, summary: Mapping[str, Any]) -> str:
    """Empty if nothing is wrong, or if the verdict's own text gives the advice."""
    cause, name = summary["verdict"]["cause"], summary["bottleneck"]
    if cause == "window":
        return f"Try window={2 * (plan.window or summary['window'])}."
    if cause == "cores" and summary["verdict"].get("detail") == "other programs":
        return "Stop the other programs, or give the run cores of its own."
    if cause == "cores":
        return f'Replicas will not help. Give "{name}" less to do, or the run more cores; {SEE_PROFILE}'
    if cause == "device":
        device = plan.nodes[name].device
        key = "slots" if summary["devices"][device]["slots"] else "cpus"
        return f'Give "{name}" less to do, or raise devices.{device}.{key} if the hardware has more.'
    return _for_a_slow_node(plan, summary, name) if cause == "node" else ""


def _for_a_slow_node(plan: Plan, summary: Mapping[str, Any], name: str) -> str:
    process = _process_of(summary, name)
    if plan.nodes[name].may_be_seekable and not process["process"]:
        return f"Try {name}.replicas=auto."
    if (calls := max_concurrency(plan, summary, process)) > process["concurrency"]:
        return f"Try {name}.concurrency={calls}. {thread_safety([name])}"
    count = min(2 * process["replicas"], max_replicas(plan, summary, process))
    if count > process["replicas"]:
        # All the nodes of a process that state a number of replicas must state the same one.
        names = [n for n in process["members"] if n == name or plan.nodes[n].replicas not in (1, "auto")]
        return f"Try {' '.join(f'{one}.replicas={count}' for one in names)}."
    if obstacle := memory_obstacle(plan, summary, name):
        return obstacle
    if len(process["members"]) > 1:
        alone = replace(plan, nodes={**plan.nodes, name: replace(plan.nodes[name], process=None)})
        if any(mistakes_of_sharing(alone)):  # Frames would leave the process for this node, and come back.
            return f'Split the process "{process["process"]}"; "flowdet profile" gives the settings.'
        return f"Try {name}.process=null, which gives it a process of its own."
    return f'Make "{name}" quicker; {SEE_PROFILE}'


def thread_safety(names: Sequence[str]) -> str:
    """The caution that goes with advice of `concurrency` for these nodes."""
    listed = " and ".join(f'"{name}"' for name in names)
    return f"Unless it is an async def, the code of {listed} must then be safe on threads."


def max_concurrency(plan: Plan, summary: Mapping[str, Any], process: Mapping[str, Any]) -> int:
    """The most concurrency that is worth trying for `process`. Only one that mostly waits gets more."""
    node, now = plan.nodes[process["members"][0]], int(process["concurrency"])
    allowed = node.stateless and not (node.process or node.per_source or node.hosted or node.kind == "stream")
    # A multithreaded node that waits does so for an accelerator, whose runtime may not be safe on threads.
    on_hardware = node.multithreaded or summary["devices"].get(process["device"], {}).get("slots")
    share = computing_share(process)
    if not allowed or on_hardware or process["leaking"] or share > MOSTLY_WAITING_SHARE:
        return now
    fills_a_core = int(now / share) if share else MAX_CONCURRENCY
    return max(now, min(fills_a_core, max(FIRST_CONCURRENCY, 2 * now), MAX_CONCURRENCY))


def max_replicas(plan: Plan, summary: Mapping[str, Any], process: Mapping[str, Any]) -> int:
    """The most replicas that are worth trying for `process`, which is an entry of `by_process`."""
    most = _useful_replicas(plan, summary, process)
    while most > process["replicas"] and not replicas_fit(summary, {process["members"][0]: most}):
        most -= 1
    return most


def memory_obstacle(plan: Plan, summary: Mapping[str, Any], name: str) -> str:
    """Says so if a leak or a lack of memory rules out another replica of the node. Otherwise empty."""
    process = _process_of(summary, name)
    if process["leaking"]:
        return f'Mend the leak first: each replica of "{name}" would leak too.'
    if max_replicas(plan, summary, process) <= process["replicas"] < _useful_replicas(plan, summary, process):
        return f'Another replica of "{name}" would not fit in memory.'
    return ""


def replicas_fit(summary: Mapping[str, Any], replicas: Mapping[str, int]) -> bool:
    """Whether memory allows these numbers of replicas. A node that leaks may have no more than it has."""
    more_mb = 0.0
    for process in by_process(summary["nodes"]).values():
        added = max(replicas.get(name, 0) for name in process["members"]) - process["replicas"]
        if added > 0 and process["leaking"]:
            return False
        more_mb += max(0, added) * process["peak_memory_mb"] / process["replicas"]
    return not more_mb or summary["spare_memory_mb"] is None or more_mb <= summary["spare_memory_mb"]


def _useful_replicas(plan: Plan, summary: Mapping[str, Any], process: Mapping[str, Any]) -> int:
    """The limit that the cores, the device's slots and the nodes' state set."""
    most = cores_for(plan, plan.nodes[process["members"][0]], summary["cores"])
    if process["concurrency"] == 1 and computing_share(process) < COMPUTING_SHARE:
        most = max(most, WAITING_REPLICAS, min(2 * process["replicas"], MAX_WAITING_REPLICAS))
    slots = summary["devices"].get(process["device"], {}).get("slots")
    return min(most, replica_limit(plan, process["members"]) or MAX_REPLICAS, slots or MAX_REPLICAS)


def _process_of(summary: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    processes: dict[str, Mapping[str, Any]] = by_process(summary["nodes"])
    return next(process for process in processes.values() if name in process["members"])
