"""`flowdet.stream`: the caller's arrays in, results out, while the graph runs in its processes.

The feed and the tap that collects results are ordinary nodes, hosted on threads of this process so that they
can reach the caller's objects. The supervisor has a thread too, and keeps the graph busy between results.
"""

import copy
import itertools
import os
import queue
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flowdet.api.executors import open_executor
from flowdet.api.running import Run
from flowdet.engine.scheduling.layout import is_sink
from flowdet.errors import GraphError, RunError, did_you_mean
from flowdet.graph.load import GraphSource, Settings, load_plan
from flowdet.graph.plan import NodePlan, Plan, Port
from flowdet.node import Frame, Node, Outputs, Source, Traits

TAP = "results"
DRAIN_S = 2.0  # for the frames in flight when a stream is left early
_FAILURE = "(failure)"


@dataclass(frozen=True)
class Result:
    """One frame's values, by "node.port" or, where that is enough, by the node's or the port's name."""

    source: str
    index: int
    name: str
    time: float | None
    values: dict[str, Any]
    error: str | None = None  # why the frame failed; its values are then None where they were not made

    def keys(self) -> Iterable[str]:
        return self.values.keys()

    def __getitem__(self, key: str) -> Any:
        matches = [full for full in self.values if key in (full, *full.split("."))]
        if len(matches) != 1:
            raise KeyError(f'"{key}" does not name one result. Choose from: {", ".join(self.values)}.')
        return self.values[matches[0]]


class Stream(Iterator[Result]):
    """Results in order. `report` is set when they end; `close`, or leaving a `with`, ends the run early."""

    def __init__(
        self,
        plan: Plan,
        ports: list[Port],
        out: Path | None,
        executor: str,
        shared: "_Shared | None" = None,
        failed: bool = False,
    ) -> None:
        self.report: dict[str, Any] | None = None
        self._shared = shared = shared or _Shared()
        plan = _with_tap(plan, ports, shared, failed)
        # The thread holds no reference to this object, so a stream that is abandoned gets closed.
        self._thread = threading.Thread(target=shared.run, args=(plan, out, executor), daemon=True)
        self._thread.start()

    def __next__(self) -> Result:
        shared = self._shared
        while not shared.closed:
            try:
                result = shared.results.get(timeout=0.05)
            except queue.Empty:
                if not self._thread.is_alive() and shared.results.empty():
                    break
            except KeyboardInterrupt:
                self._end()
                raise
            else:
                return result
        self.close()
        raise StopIteration

    def close(self) -> None:
        """Raises what stopped the run, such as an error in a node's `close`, unless it has been raised."""
        if failure := self._end():
            raise failure

    def _end(self) -> BaseException | None:
        self._shared.closed = True
        if threading.current_thread() is not self._thread:
            self._thread.join()
        self._shared.results = queue.Queue()  # lets go of those that were never taken
        self.report = self._shared.report
        failure, self._shared.failure = self._shared.failure, None
        return failure

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.close()
        elif failure := self._end():
            error.add_note(f"The stream had failed too: {failure}")

    def __del__(self) -> None:
        self._shared.closed = True


class _Shared:
    """What the hosted nodes use. Their classes refer to it, and a class lives until a garbage collection, so
    it lets go of the caller's frames itself."""

    def __init__(self) -> None:
        self.feed: Iterator[Any] = iter(())
        self.results: queue.Queue[Result] = queue.Queue(2)
        self.closed = False
        self.report: dict[str, Any] | None = None
        self.failure: BaseException | None = None

    def run(self, plan: Plan, out: Path | None, executor: str) -> None:
        interrupt_at = 0.0

        def stop_when_closed(run: Run, now: float) -> None:
            nonlocal interrupt_at
            if self.closed and now >= interrupt_at:
                interrupt_at = now + DRAIN_S
                run.supervisor.interrupt()

        try:
            with open_executor(executor) as opened:
                self.report = Run(plan, opened, out).execute([stop_when_closed])
            if self.report["error"]:
                raise RunError(self.report["error"], self.report)
        except BaseException as error:
            self.failure = error
        finally:
            self.feed = iter(())

    def deliver(self, result: Result) -> None:
        while not self.closed:
            try:
                return self.results.put(result, timeout=0.05)
            except queue.Full:
                continue
        return None


def _with_tap(plan: Plan, ports: list[Port], shared: _Shared, failed: bool) -> Plan:
    names = tuple(map(str, ports))

    class Tap(Node):
        def process(self, frame: Frame, **inputs: Any) -> None:
            # Copies, so that the caller may keep or change any number of results.
            values = copy.deepcopy({name: inputs[name] for name in names})
            shared.deliver(
                Result(frame.source, frame.index, frame.name, frame.time, values, inputs[_FAILURE])
            )

    if failed:  # any node may fail a frame, so the tap waits for each branch's end
        ports = ports + [
            Port(name, "(end)") for name in plan.nodes if name not in plan.side_nodes and is_sink(plan, name)
        ]
    inputs = {str(port): (port,) for port in ports}
    traits = Traits(hosted=True, failure_input=_FAILURE if failed else None)
    name = next(name for n in itertools.count() if (name := TAP + "_" * n) not in plan.nodes)
    tap = NodePlan(
        name, "flowdet.stream:results", Tap, inputs=inputs, optional=(*inputs, _FAILURE), traits=traits
    )
    return replace(plan, nodes={**plan.nodes, name: tap})


def _feeder(feed: Iterable[Any], shared: _Shared) -> type[Source]:
    rest = iter(feed)
    first = list(itertools.islice(rest, 1))
    shared.feed = itertools.chain(iter(first), rest)
    ports = tuple(first[0]) if first and isinstance(first[0], Mapping) else ("image",)

    class CallerFeed(Source):
        traits = Traits(hosted=True)
        outputs = ports

        def frames(self) -> Iterator[Outputs]:
            for values in shared.feed:
                yield values if isinstance(values, Mapping) else {"image": values}

    return CallerFeed


def _chosen_ports(plan: Plan, results: Sequence[str] | None) -> list[Port]:
    outputs = [Port(name, port) for name, node in plan.nodes.items() for port in node.outputs]
    outputs = [port for port in outputs if port.node not in plan.side_nodes]
    if results is None:
        to_sinks = {output for output, reader in plan.edges() if not plan.nodes[reader.node].outputs}
        return [port for port in outputs if port in to_sinks or port.name not in plan.outputs_read[port.node]]
    chosen = []
    for wanted in [results] if isinstance(results, str) else results:
        matches = [port for port in outputs if wanted in (port.node, str(port))]
        if not matches:
            raise GraphError(f'the graph has no output "{wanted}". {did_you_mean(wanted, map(str, outputs))}')
        chosen += matches
    return chosen


def stream(
    graph: GraphSource,
    feed: Iterable[Any] | None = None,
    results: Sequence[str] | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    settings: Settings = (),
    out: str | os.PathLike[str] | None = None,
    frames: int | None = None,
    executor: str = "process",
    failed: bool = False,
) -> Stream:
    """Runs a graph and iterates over its results, by default the outputs that sinks or nothing read.

    `feed` takes the place of the graph's source, or is the source "feed" of a graph that has none. It gives a
    dict of ports for each frame, or a bare array for the port "image". With `failed`, a frame that fails
    gives a result too, whose `error` says why.
    """
    shared = _Shared()
    feeder = None if feed is None else _feeder(feed, shared)
    plan = load_plan(graph, settings, params, frames=frames, source=feeder)
    return Stream(
        plan, _chosen_ports(plan, results), None if out is None else Path(out), executor, shared, failed
    )
