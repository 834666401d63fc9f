"""The advice that ends a profile: whether to give any, and the command that follows it."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from flowdet.graph.load import load_plan
from flowdet.graph.plan import Plan
from flowdet.profiling.report.remedy import memory_obstacle, what_to_try
from flowdet.profiling.report.summary import Summary
from flowdet.profiling.report.verdict import failed_share
from flowdet.profiling.simulation.simulator import simulate
from flowdet.profiling.simulation.timings import Timings
from flowdet.profiling.tuning.advice import advise
from flowdet.redaction import hide_secrets, hide_url

MAX_SILENT_ERROR = 0.15  # the user is told if the simulated rate differs from the measured one by this share
_WITHOUT_TIMINGS = ("failures", "stopped")  # such a run has timed the nodes' way of failing
_SHORTEST_SECRET = 8


class Invocation(NamedTuple):
    """What the user gave to `flowdet profile`."""

    graph: str
    settings: Sequence[str]
    frames: int | None

    def load(self, more: Sequence[str]) -> Plan:
        return load_plan(self.graph, [*self.settings, *more], frames=self.frames)

    def command(self, more: Sequence[str], plan: Plan, earlier: Path) -> str:
        """It is stored in the run folder, so secrets are starred out as they are there."""
        replaced = {setting.partition("=")[0] for setting in more}
        kept = [_without_secret(one, plan) for one in self.settings if one.partition("=")[0] not in replaced]
        limit = [] if self.frames is None else ["--frames", str(self.frames)]
        return shlex.join(["flowdet", "profile", self.graph, *kept, *more, *limit, "--compare", str(earlier)])


def _without_secret(setting: str, plan: Plan) -> str:
    key, _, value = setting.partition("=")
    for node in plan.nodes.values():
        for option, shown in node.traits.shown_options.items():
            given = node.options.get(option, shown)
            holds_it = len(value) >= _SHORTEST_SECRET and value in str(given) and value not in str(shown)
            if given != shown and (holds_it or f"{key}.".startswith(f"{node.name}.{option}.")):
                return f"{key}=***"
    return hide_secrets(f"{key}={hide_url(value)}")


def advice_for(
    plan: Plan, profile: Summary, timings: Timings, invocation: Invocation | None, folder: Path
) -> dict[str, Any]:
    verdict = profile["verdict"]
    nothing = {"settings": [], "predicted_fps": profile["fps"], "text": "", "command": ""}
    if not profile["fps"] or verdict["cause"] in _WITHOUT_TIMINGS:
        return nothing
    if verdict["cause"] == "unknown":
        return nothing | {"text": "Profile a longer run, of some hundred frames and several seconds."}
    steady = simulate(plan, timings)
    simulated_fps = round(steady["fps"] * (1 - failed_share(profile)), 3)
    nothing |= {"predicted_fps": simulated_fps, "simulated_fps": simulated_fps}
    undisturbed = f"the graph as it is would do {simulated_fps:.1f} frames/s."
    if verdict["cause"] == "crashes":
        return nothing | {"text": f"Mend the crashes first. Without them, {undisturbed}"}
    if verdict["detail"] == "other programs":
        return nothing | {"text": f"{what_to_try(plan, profile)} On an idle machine, {undisturbed}"}
    if verdict["detail"] == "leak":
        return nothing | {"text": memory_obstacle(plan, profile, profile["bottleneck"])}
    advice = nothing | advise(plan, timings, steady, invocation.load if invocation else None, profile)
    if abs(simulated_fps / profile["fps"] - 1) > MAX_SILENT_ERROR:
        advice["text"] += f" Predictions are for a long run on an idle machine, where {undisturbed}"
    if advice["settings"] and invocation:
        advice["command"] = invocation.command(advice["settings"], plan, folder)
    return advice
