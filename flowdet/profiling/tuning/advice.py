"""The setting to try, and the rate that the simulator predicts for it."""

from dataclasses import replace
from typing import Any

from flowdet.graph.plan import Plan
from flowdet.profiling.report.remedy import memory_obstacle, thread_safety
from flowdet.profiling.report.summary import VERSION, Summary
from flowdet.profiling.simulation.simulator import simulate
from flowdet.profiling.simulation.timings import MAX_CORES, Timings
from flowdet.profiling.tuning.layouts import (
    Layout,
    allowed,
    as_settings,
    made_concurrent,
    next_layouts,
    with_layout,
    within_memory,
)

MIN_ADVISED_GAIN = 1.05
AS_GOOD = 0.97  # a smaller change is preferred if it gives this share of the best rate


def predict(plan: Plan, timings: Timings, cores: int | None = None, frames: int | None = None) -> Summary:
    """The result of `flowdet simulate`: the simulated summary, and the advice."""
    steady = simulate(plan, timings, cores)
    result = steady if frames is None else simulate(plan, timings, cores, frames)
    return {
        "version": VERSION,
        "graph": plan.name,
        "simulated": True,
        **result,
        "advice": advise(plan, timings, steady),
    }


def advise(plan: Plan, timings: Timings, steady: Summary) -> dict[str, Any]:
    """`steady` is the simulation of the plan as it is."""
    tried: list[tuple[Layout, float]] = []
    if steady["verdict"]["cause"] != "source":
        for layout in next_layouts(plan, steady):
            tried.append((layout, simulate(with_layout(plan, layout), timings, steady["cores"])["fps"]))
    best = max((fps for _, fps in tried), default=0.0)
    if best > MIN_ADVISED_GAIN * steady["fps"]:
        layout, fps = next(pair for pair in tried if pair[1] >= AS_GOOD * best)
        settings = as_settings(layout)
        text = f"Try {' '.join(settings)}: predicted {fps:.1f} frames/s ({fps / steady['fps']:.2f}x)."
        if names := made_concurrent(layout):
            text += f" {thread_safety(names)}"
        return {"settings": settings, "predicted_fps": fps, "text": text}
    text = "No change of replicas, concurrency, threads, processes or window is predicted to give more."
    if steady["verdict"]["cause"] == "node":
        text = memory_obstacle(plan, steady, steady["bottleneck"]) or text
    return {
        "settings": [],
        "predicted_fps": steady["fps"],
        "text": text + _with_more_hardware(plan, timings, steady),
    }


def _with_more_hardware(plan: Plan, timings: Timings, steady: Summary) -> str:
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
    return f" With {what} it would do {fps:.1f} frames/s." if fps > MIN_ADVISED_GAIN * steady["fps"] else ""
