"""What to try for a verdict, by rule. `flowdet profile` goes further, and simulates each change."""

from collections.abc import Mapping
from typing import Any

from flowdet.engine.layout import cores_for
from flowdet.graph.plan import MAX_REPLICAS, Plan
from flowdet.profiling.report.memory import replicas_fit
from flowdet.profiling.report.processes import by_process
from flowdet.profiling.report.verdict import replica_limit

SEE_PROFILE = '"flowdet profile" shows where its time goes.'


def what_to_try(plan: Plan, summary: Mapping[str, Any]) -> str:
    """Empty where nothing is wrong, or the verdict has said it."""
    cause, name = summary["verdict"]["cause"], summary["bottleneck"]
    if cause == "window":
        return f"Try window={2 * (plan.window or 1)}."
    if cause == "cores":
        return f'Replicas will not help. Give "{name}" less to do, or the run more cores; {SEE_PROFILE}'
    if cause == "device":
        device = plan.nodes[name].device
        key = "slots" if summary["devices"][device]["slots"] else "cpus"
        return f'Give "{name}" less to do, or raise devices.{device}.{key} if the hardware has more.'
    return _for_a_slow_node(plan, summary, name) if cause == "node" else ""


def _for_a_slow_node(plan: Plan, summary: Mapping[str, Any], name: str) -> str:
    node = next(one for one in by_process(summary["nodes"]).values() if name in one["members"])
    if node["leaking"]:
        return "Mend its leak first: each replica would leak too."
    most = replica_limit(plan, node["members"]) or MAX_REPLICAS
    most = min(most, summary["devices"].get(node["device"], {}).get("slots") or most)
    if node["cpu_ms"] > (node["mean_ms"] - node["core_wait_ms"]) / 2:  # it computes
        most = min(most, cores_for(plan, plan.nodes[name], summary["cores"]) // node["threads"])
    counts = range(min(most, 2 * node["replicas"]), node["replicas"], -1)
    if count := next((count for count in counts if replicas_fit(summary, {name: count})), None):
        fixed = [one for one in node["members"] if one == name or plan.nodes[one].replicas not in (1, "auto")]
        return f"Try {' '.join(f'{one}.replicas={count}' for one in fixed)}."
    if counts:
        return f'Another replica of "{name}" would not fit in memory. Make it quicker; {SEE_PROFILE}'
    if len(node["members"]) > 1:
        return f"Try {name}.process=null, which gives it a process of its own."
    return f'Make "{name}" quicker; {SEE_PROFILE}'
