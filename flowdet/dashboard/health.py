"""What is wrong with a run at this moment: a node that holds it up, and sources that are silent or stuck.

Rates cannot show either, as a task counts only when it ends. Whether a source is down is not decided here:
the statistics say so, for the report and the dashboard alike.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from flowdet.engine.statistics import RunStatistics
from flowdet.files.text import some

QUIET_S = 3.0  # the least time without a finished frame that counts as a stall
STUCK_S = 10.0
MOST_SOURCES_NAMED = 3  # more than these share one warning

SourceState = Literal["starting", "running", "partial", "stuck", "down", "ended"]


class SourceHealth(NamedTuple):
    state: SourceState
    trouble: str = ""


class Stall(NamedTuple):
    node: str
    text: str


def find_stall(whole: RunStatistics, at_work: Mapping[str, float], now: float) -> Stall | None:
    """`at_work` says since when each node has been in a call. Cameras always are, and do not count."""
    if whole.first_read is None:
        return None
    nodes, quiet_s = whole.plan.nodes, now - max(whole.first_read, whole.last_done)
    patience_s = max(QUIET_S, 2 * whole.latency.percentile(0.99))
    if quiet_s < patience_s:
        return None
    holding = [name for name, since in at_work.items() if now - since > patience_s / 2]
    holding.sort(key=lambda name: (nodes[name].kind == "stream", at_work[name]))
    for name in (*holding, *(worker.node for worker in whole.workers if not worker.ready)):
        if name not in whole.plan.side_nodes and not nodes[name].live:
            return Stall(name, f'No frame for {quiet_s:.0f} s: the graph is waiting for "{name}".')
    return None


class SourceWatch:
    def __init__(self) -> None:
        self._progress: dict[str, tuple[int, float]] = {}  # a source's frames done, and since when

    def check(
        self, whole: RunStatistics, earlier: RunStatistics | None, stall: Stall | None, now: float
    ) -> dict[str, SourceHealth]:
        found, patience_s = {}, max(STUCK_S, 4 * whole.latency.percentile(0.99))
        for name, source in whole.sources.items():
            health = _interruption(name, whole, stall) or _tally_warnings(name, whole, earlier)
            done, since = self._progress.get(name, (-1, now))
            gap_s = whole.plan.nodes[name].traits.frame_gap_s
            if done != source.done or health.state not in ("running", "partial"):
                self._progress[name] = (source.done, now)
            elif whole.plan.nodes[name].live and now - since > patience_s + gap_s:
                health = SourceHealth("stuck")
            found[name] = health
        return found


def _interruption(name: str, whole: RunStatistics, stall: Stall | None) -> SourceHealth | None:
    """None while the source's frames come in."""
    source, nodes = whole.sources[name], whole.plan.nodes
    if source.ended and not source.down:
        return SourceHealth("ended")
    if stall and nodes[name].process and nodes[name].process == nodes[stall.node].process:
        return SourceHealth("stuck")  # it gets no turn, so its silence says nothing of the camera
    if source.down:
        return SourceHealth("down", f'The source "{name}" is down: {source.down[:300]}')
    if not whole.nodes[name].total.frames:
        return SourceHealth("starting")
    return SourceHealth("stuck") if stall else None


def _tally_warnings(name: str, whole: RunStatistics, earlier: RunStatistics | None) -> SourceHealth:
    """A source is "partial" while one of its `Traits.warning_tallies` rises."""
    counts = whole.nodes[name].tallies
    before = earlier.nodes[name].tallies if earlier else counts
    warnings = [
        f'The source "{name}" {words}'
        for tally, words in whole.plan.nodes[name].traits.warning_tallies.items()
        if counts.get(tally, 0) > before.get(tally, 0)
    ]
    return SourceHealth("partial", " ".join(warnings)) if warnings else SourceHealth("running")


def source_warnings(sources: Mapping[str, SourceHealth], stall: Stall | None) -> list[str]:
    def named(state: SourceState) -> list[str]:
        return [f'"{name}"' for name, health in sources.items() if health.state == state]

    warnings = [health.trouble for health in sources.values() if health.state == "down"]
    if len(warnings) > MOST_SOURCES_NAMED:
        warnings = [f"{len(warnings)} sources are down: {some(named('down'))}."]
    if named("stuck") and not stall:
        warnings.append(f"Frames come in from {some(named('stuck'))}, but none of them finishes.")
    return warnings + [health.trouble for health in sources.values() if health.state == "partial"]


def why_unhealthy(
    whole: RunStatistics, sources: Mapping[str, SourceHealth], stall: Stall | None
) -> list[str]:
    """Nothing while every source delivers and frames finish."""
    if whole.stopping or not whole.started:
        return [f"The run is {'stopping' if whole.stopping else 'starting'}."]
    failing = {name: health for name, health in sources.items() if health.state != "partial"}
    causes = ([stall.text] if stall else []) + source_warnings(failing, stall)
    for name, health in sources.items():
        if health.state == "starting" and whole.plan.nodes[name].live:
            causes.append(f'The source "{name}" has given no frame yet.')
    return causes or ([] if whole.done else ["No frame has finished yet."])
