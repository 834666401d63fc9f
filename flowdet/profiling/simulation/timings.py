"""What each node costs on some machine: the simulator's input, written by hand or taken from a run.

A node's time is split into computing, which needs a core, and waiting, which does not. A run's wall times are
not used as they are, since they include waits for a core that another layout would not have.
"""

import fnmatch
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from flowdet.graph.parse.keys import Count
from flowdet.graph.parse.names import split_reference
from flowdet.graph.plan import NodePlan, Plan, Port
from flowdet.profiling.report.processes import by_process, computing_share

VERSION = 1
MAX_CORES = 4096
FULL_PROCESS = 0.8  # from this share of a core, a replica's concurrent calls queue for their turn to compute
# A lone node's time includes decoding its inputs and encoding its outputs. To time that would cost as much.
PASSING_MS = 0.008
MEMBER_SIGNAL = 0.25  # what each further node of a process adds to the supervisor's time for a task
PARALLEL = 0.85  # the default of `Timing.parallel`, for a multithreaded node that was timed with one thread

_Ms = Annotated[float, Field(ge=0, le=3_600_000)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Mb = Annotated[float, Field(ge=0, le=1e9)]
_Rate = Annotated[float, Field(ge=0.001, le=1e7)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Output(_Section):
    bytes: Annotated[int, Field(ge=0, le=1 << 40)] = 0
    share: _Share = 1  # the share of the node's frames that have this output


class Timing(_Section):
    ms: _Ms  # for one frame, with one thread, on an idle machine
    cpu_ms: _Ms | None = None  # by default equal to `ms`; more if the node starts threads of its own
    call_ms: _Ms = 0  # the part of `ms` that a batch pays only once
    parallel: _Share | None = None  # the share of the computing that `threads` divide
    replica_cores: Annotated[float, Field(ge=1, le=MAX_CORES)] = 1  # that its concurrent calls can use
    overhead_ms: _Ms = 0  # the worker's CPU time for each frame, outside the node
    passing_ms: _Ms = 0  # the part of `ms` that goes on its values' way to and from other processes
    spread: Annotated[float, Field(ge=0, le=3)] = 0  # standard deviation over mean
    fps: _Rate | None = None  # the rate of a source that sets its own pace
    items: Annotated[float, Field(ge=0, le=10_000)] | None = None  # in a frame of a `map`; `ms` covers all
    memory_mb: _Mb = 0  # of one replica
    leaking: bool = False
    outputs: dict[str, Output] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | Timing) else {"ms": given}

    @property
    def computing_ms(self) -> float:
        return self.ms if self.cpu_ms is None else self.cpu_ms


class Copy(_Section):
    """The cost of each value that crosses between two devices. The reading node waits, holding its slot."""

    source: Annotated[str, Field(alias="from")] = "*"
    to: str = "*"
    ms: _Ms = 0
    mb_per_s: _Rate | None = None


class DeviceSlots(_Section):
    slots: Count


class Timings(_Section):
    version: Literal[1] = 1
    description: str = ""
    cores: Annotated[int, Field(ge=1, le=MAX_CORES)] | None = None
    signal_ms: _Ms = 0  # the supervisor's CPU time for each task
    upkeep_cores: Annotated[float, Field(ge=0, le=0.5)] = 0  # the supervisor's use at any frame rate
    memory_mb: _Mb | None = None  # for all the workers together
    devices: dict[str, DeviceSlots] = {}
    copies: list[Copy] = []
    nodes: dict[str, Timing] = {}  # by name or glob, perhaps with @DEVICE; the last that matches counts

    def of(self, node: NodePlan) -> Timing | None:
        for key, timing in reversed(self.nodes.items()):
            pattern, _, device = key.partition("@")
            named = pattern == node.group or fnmatch.fnmatchcase(node.name, pattern)
            if key == node.name or (named and device in ("", node.device)):
                return timing
        return None

    def tasks_a_frame(self, plan: Plan, node: NodePlan) -> float:
        """One, or for a node with `map` the number of items in a frame."""
        mapped = (output for port in node.map for output in node.inputs[port])
        return max((self.items_on(plan, output) or 0 for output in mapped), default=1)

    def items_on(self, plan: Plan, output: Port) -> float | None:
        """How many items an output holds. None if no `map` makes or takes it."""
        if plan.nodes[output.node].map:
            return self.tasks_a_frame(plan, plan.nodes[output.node])
        readers = [
            self.of(plan.nodes[reader.node])
            for port, reader in plan.readers[output.node]
            if port == output.name and reader.name in plan.nodes[reader.node].map
        ]
        stated = (timing.items for timing in readers if timing and timing.items is not None)
        return max(stated, default=1) if readers else None

    def copy_ms(self, source: str | None, to: str | None, nbytes: int) -> float:
        for copy in reversed(self.copies) if source != to else ():
            if copy.source in ("*", source) and copy.to in ("*", to):
                return copy.ms + (nbytes / copy.mb_per_s / 1000 if copy.mb_per_s else 0)
        return 0.0

    def overridden_by(self, later: "Timings") -> "Timings":
        """These timings, with every value that `later` states taken from `later`."""
        kept = {key: timing for key, timing in self.nodes.items() if key not in later.nodes}
        return self.model_copy(
            update={key: getattr(later, key) for key in later.model_fields_set}
            | {"nodes": kept | later.nodes, "devices": self.devices | later.devices}
            | {"copies": self.copies + later.copies}
        )

    def plain(self) -> dict[str, Any]:
        return {"version": VERSION} | self.model_dump(exclude_defaults=True, by_alias=True)


def measured_timings(summary: Mapping[str, Any]) -> Timings:
    """The timings of a run, from its report or its profile."""
    nodes = {}
    # A node of a shared process would pay the whole process's overhead if it ran alone.
    overheads = {
        n: one["overhead_ms"] for one in by_process(summary["nodes"]).values() for n in one["members"]
    }
    for name, node in summary["nodes"].items():
        outputs = {
            port: Output(bytes=edge["bytes_per_frame"], share=_output_share(edge["frames"], node))
            for edge in sorted(summary["edges"], key=lambda edge: (not edge["in_process"], edge["frames"]))
            for owner, port in [split_reference(edge["from"], summary["nodes"])]
            if owner == name
        }
        timing: dict[str, Any] = _computing_and_waiting(node) | {
            "overhead_ms": round(overheads[name], 4),
            "passing_ms": 0 if node["process"] else round(min(PASSING_MS, node["cpu_ms"] / 2), 4),
            "spread": min(node.get("spread", 0), 3),
            "items": node.get("items"),
            "memory_mb": round(node["peak_memory_mb"] / node["replicas"], 1),
            "leaking": node["leaking"],
        }
        paced = summary["verdict"]["cause"] == "source" and (summary["bottleneck"] == name or "paced" in node)
        if pace := node.get("pace_fps") or (node["fps"] if paced or node["live"] else None):
            timing |= {"ms": node["cpu_ms"], "cpu_ms": None, "parallel": None, "fps": pace}
        nodes[name] = Timing(**timing, outputs=outputs)
    if (memory_mb := summary["spare_memory_mb"]) is not None:
        memory_mb = round(memory_mb + sum(node["peak_memory_mb"] for node in summary["nodes"].values()))
    return Timings(
        cores=summary["cores"],
        signal_ms=round(summary["supervisor"]["task_ms"] / _mean_signal_weight(summary), 4),
        upkeep_cores=min(0.5, summary["supervisor"]["upkeep_cores"]),
        memory_mb=memory_mb,
        nodes=nodes,
    )


def signal_weight(members: int) -> float:
    """A task of a process with that many nodes, in tasks of a lone node."""
    return 1 + MEMBER_SIGNAL * (members - 1)


def _mean_signal_weight(summary: Mapping[str, Any]) -> float:
    tasks = [
        (process["frames"] * process.get("items", 1), signal_weight(len(process["members"])))
        for process in by_process(summary["nodes"]).values()
    ]
    total = sum(count for count, _ in tasks)
    return float(sum(count * weight for count, weight in tasks) / total) if total else 1.0


def _output_share(given: int, node: Mapping[str, Any]) -> float:
    """Always 1 for a live source: it also made the dropped frames, and the simulator drops its own."""
    return 1.0 if node["live"] or given >= node["frames"] else round(given / node["frames"], 3)


def _computing_and_waiting(node: Mapping[str, Any]) -> dict[str, Any]:
    cpu, threads = node["cpu_ms"], node["threads"]
    alone = round(max(0.0, node["mean_ms"] - node["core_wait_ms"]), 4)
    if node["concurrency"] > 1 and computing_share(node) > FULL_PROCESS:
        # The mean includes the wait for the other calls. The quickest call, or the first, has waited least.
        least = min(alone, node["min_ms"], node.get("first_ms") or alone)
        used = round(node["cores_used"] / node["replicas"], 2)
        return {"ms": max(cpu, least), "cpu_ms": cpu, "parallel": 0, "replica_cores": max(1.0, used)}
    if threads > 1 and cpu > alone:
        # Amdahl's law, solved for the share that the threads divided.
        return {"ms": cpu, "parallel": round(min(1.0, (1 - alone / cpu) / (1 - 1 / threads)), 3)}
    return {
        "ms": alone,
        "cpu_ms": None if abs(cpu - alone) < 0.001 else cpu,
        "parallel": 0 if threads > 1 else None,
    }
