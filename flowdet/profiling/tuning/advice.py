"""The settings to try, what they do, and the rate that the simulator predicts for them.

Advice goes all the way at once: each change is simulated, and the next is sought from there, while any gains.
So a profile of the advised layout finds nothing to take back.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from flowdet.errors import GraphError
from flowdet.graph.plan import Plan
from flowdet.profiling.report.processes import by_process
from flowdet.profiling.report.remedy import max_concurrency, max_replicas, memory_obstacle, thread_safety
from flowdet.profiling.report.summary import VERSION, Summary
from flowdet.profiling.report.verdict import failed_share
from flowdet.profiling.simulation.simulator import simulate
from flowdet.profiling.simulation.timings import MAX_CORES, Timings
from flowdet.profiling.tuning.layouts import (
    Layout,
    allowed,
    as_settings,
    describe,
    made_concurrent,
    next_layouts,
    with_layout,
    within_memory,
)
from flowdet.profiling.tuning.wording import in_words

MIN_ADVISED_GAIN = 1.05
MIN_REGROUPING_GAIN = 1.15  # One profile tells less of what sharing a process saves, so that must gain more.
AS_GOOD = 0.97  # a smaller change is preferred if it gives this share of the best rate
# Up to here, replicas are preferred to concurrency, as they need no code to be safe on threads.
FEW_REPLICAS = 4
MOST_STEPS = 4

Load = Callable[[Sequence[str]], Plan]  # loads the graph with further settings, as `flowdet check` does


class _Step(NamedTuple):
    layout: Layout
    plan: Plan
    summary: Summary

    @property
    def fps(self) -> float:
        return float(self.summary["fps"])


def predict(
    plan: Plan,
    timings: Timings,
    cores: int | None = None,
    frames: int | None = None,
    load: Load | None = None,
) -> Summary:
    """The result of `flowdet simulate`: the simulated summary, and the advice."""
    steady = simulate(plan, timings, cores)
    result = steady if frames is None else simulate(plan, timings, cores, frames)
    return {
        "version": VERSION,
        "graph": plan.name,
        "simulated": True,
        **result,
        "advice": advise(plan, timings, steady, load),
    }


def advise(
    plan: Plan, timings: Timings, steady: Summary, load: Load | None = None, measured: Summary | None = None
) -> dict[str, Any]:
    """`steady` is the simulation of the plan as it is, and `measured` its real run, if there was one."""
    path = list(_climb(_Step({}, plan, steady), timings, load))
    done = 1 - failed_share(measured or steady)  # No frame fails in a simulation.
    if step := next((one for one in reversed(path) if _loaded(load, one) is not None), None):
        fps = round(done * step.fps, 3)
        gain = fps / (measured or steady)["fps"]
        text = f"Try {describe(step.layout)}: predicted {fps:.1f} frames/s ({gain:.2f}x)."
        text += f" {in_words(step.layout, step.plan)}"
        if names := made_concurrent(step.layout):
            text += f" {thread_safety(names)}"
        return {"settings": as_settings(step.layout), "predicted_fps": fps, "text": text}
    text = "No change of replicas, concurrency, threads, processes or window is predicted to give more."
    if steady["verdict"]["cause"] == "node":
        text = memory_obstacle(plan, steady, steady["bottleneck"]) or text
    return {
        "settings": [],
        "predicted_fps": round(done * steady["fps"], 3),
        "text": text + _with_more_hardware(plan, timings, steady, done),
    }


def _loaded(load: Load | None, step: _Step) -> Plan | None:
    """None if the check refuses the step's settings."""
    try:
        return load(as_settings(step.layout)) if load else step.plan
    except GraphError:
        return None


def _climb(start: _Step, timings: Timings, load: Load | None) -> Iterator[_Step]:
    """Each step's layout has all the changes so far."""
    here = start
    for _ in range(MOST_STEPS):
        if here.summary["verdict"]["cause"] == "source" or _is_at_a_fixed_limit(here):
            return
        tried = [
            _Step(layout, plan, simulate(plan, timings, start.summary["cores"]))
            for layout, plan in _next_plans(start, here, load)
        ]
        gaining = [step for step in tried if step.fps > _least_gain(here, step) * here.fps]
        if not gaining:
            return
        best = max(step.fps for step in gaining)
        here = next(step for step in gaining if step.fps >= AS_GOOD * best)
        yield here


def _is_at_a_fixed_limit(step: _Step) -> bool:
    """Whether a node that no layout can quicken is full already. Each simulation may take a second."""
    if step.summary["verdict"]["cause"] != "node":
        return False
    for name, ran in step.summary["nodes"].items():
        node = step.plan.nodes[name]
        can_change = node.stateless or node.per_source or node.multithreaded or node.may_be_seekable
        if not can_change and not ran["process"] and ran["load"] * MIN_ADVISED_GAIN > 1:
            return True
    return False


def _least_gain(before: _Step, after: _Step) -> float:
    regroups = before.plan.processes != after.plan.processes
    return MIN_REGROUPING_GAIN if regroups else MIN_ADVISED_GAIN


def _next_plans(start: _Step, here: _Step, load: Load | None) -> Iterator[tuple[Layout, Plan]]:
    """The smallest change first."""
    slowest = here.plan.nodes[here.summary["bottleneck"]]
    if load and slowest.may_be_seekable:  # Only the check can tell whether its files can be divided.
        layout = {**here.layout, f"{slowest.name}.replicas": "auto"}
        if (plan := _loaded(load, here._replace(layout=layout))) and plan.nodes[slowest.name].seekable:
            yield layout, plan
    with_replicas = next_layouts(here.plan, here.summary, with_concurrency=False)
    few = [one for one in with_replicas if all(_is_few(key, value) for key, value in one.items())]
    others = [one for one in next_layouts(here.plan, here.summary) if one not in few]
    for change in (*few, *others):
        layout = {**here.layout, **change}
        has_both = any(f"{name}.replicas" in layout for name in made_concurrent(layout))
        if not has_both and all(_is_within_rule(start, key, value) for key, value in change.items()):
            yield layout, with_layout(here.plan, change)


def _is_few(key: str, value: Any) -> bool:
    return not key.endswith(".replicas") or value <= FEW_REPLICAS


def _is_within_rule(start: _Step, key: str, value: Any) -> bool:
    """Whether one profile is evidence enough for a change. What a node waits for has a limit of its own."""
    name, _, setting = key.rpartition(".")
    if start.summary["verdict"]["cause"] == "window":  # Nodes that take turns say little of working at once.
        return setting in ("window", "process")
    process = by_process(start.summary["nodes"]).get(name)
    if process is None or len(process["members"]) > 1 or start.plan.nodes[name].may_be_seekable:
        return True
    most = {"concurrency": max_concurrency, "replicas": max_replicas}.get(setting)
    return most is None or value <= most(start.plan, start.summary, process)


def _with_more_hardware(plan: Plan, timings: Timings, steady: Summary, done: float) -> str:
    cause, name, cores = steady["verdict"]["cause"], steady["bottleneck"], steady["cores"]
    node, ran = plan.nodes[name], steady["nodes"][name]
    doubled = {f"{name}.replicas": 2 * ran["replicas"]} if node.stateless and node.replicas != "auto" else {}
    more = next(within_memory(steady, allowed(plan, [doubled])), {})
    if cause == "cores" and 2 * cores <= MAX_CORES:
        cores *= 2
        what = f"{cores} cores" + "".join(f" and {setting}" for setting in as_settings(more))
    elif cause == "device" and node.device and (slots := steady["devices"][node.device]["slots"]):
        device = replace(plan.devices[node.device], slots=2 * slots)
        plan = replace(plan, devices={**plan.devices, node.device: device})
        what = " ".join([f"devices.{node.device}.slots={2 * slots}", *as_settings(more)])
        what += ", if the hardware has them,"
    else:
        return ""
    fps = simulate(with_layout(plan, more), timings, cores)["fps"]
    if fps <= MIN_ADVISED_GAIN * steady["fps"]:
        return ""
    return f" With {what} it would do {done * fps:.1f} frames/s."
