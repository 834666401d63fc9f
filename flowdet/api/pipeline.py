"""`flowdet.Pipeline`: a graph that stays warm and answers requests.

Like a stream, it is one run whose source and last node are hosted in this process. Each request is a frame.
"""

import asyncio
import math
import numbers
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from typing_extensions import Self

from flowdet.api.background import BackgroundRun
from flowdet.api.handover import Values
from flowdet.api.requests import Label, RequestQueue
from flowdet.api.results import Result, chosen_ports, with_collector
from flowdet.api.running import Run
from flowdet.api.scratch import without_files
from flowdet.engine.executors.executor import Executor
from flowdet.engine.scheduling.state import FrameState
from flowdet.errors import BadFrame, GraphError, RunError, add_note, did_you_mean
from flowdet.graph.load import GraphSource, Settings, load_plan
from flowdet.graph.plan import Plan
from flowdet.node import Frame, Source, Traits

LEAST_WINDOW = 8  # unless the graph sets its own
BATCH_NAP_S = 0.0005


class Pipeline:
    """Starts a graph's workers, and keeps them until `close` or the end of a `with` block.

    `inputs` names the ports of a feed that takes the place of the graph's source. The other arguments are
    those of `stream`. A request that fails raises BadFrame from its future, or with `failed` gives a result
    whose `error` says why. Once the run itself has stopped, every future raises RunError.

    Beside its inputs, a request may have `frame=Frame(name=..., time=...)`, which names and times it.
    """

    def __init__(
        self,
        graph: GraphSource,
        inputs: Sequence[str] = ("image",),
        results: Sequence[str] | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        settings: Settings = (),
        out: str | os.PathLike[str] | None = None,
        frames: int | None = None,
        executor: str = "process",
        failed: bool = False,
    ) -> None:
        self._pid = os.getpid()
        self._raises_at_end = not failed
        self._requests = requests = RequestQueue(errors_as_results=failed)
        self._inputs = (inputs,) if isinstance(inputs, str) else tuple(inputs)
        source = _feed_class(self._inputs, requests)
        plan = load_plan(graph, settings, params, frames=frames, source=source)
        ports = chosen_ports(plan, results)
        if out is None:
            plan = without_files(plan, ports)
        feed = next(name for name, node in plan.nodes.items() if node.is_source)
        self._required = _required_outputs(plan, feed)
        plan = requests.conversion.connect(plan, ports)

        def adapt_to(opened: Executor) -> None:
            if not opened.local:
                raise GraphError(
                    f'a Pipeline cannot use the executor "{executor}", which divides a listing of files '
                    'among machines. Use "process", with a Pipeline on each machine.'
                )
            if opened.inline:  # the feed shares its thread with the nodes, and may nap only for a batch
                requests.busy_wait_s = BATCH_NAP_S * any(node.batch > 1 for node in plan.nodes.values())

        def follow_window(run: Run, now: float) -> None:
            requests.window = run.plan.window or max(
                LEAST_WINDOW, run.scheduler.statistics().sources[feed].window
            )

        plan = with_collector(plan, ports, requests.answer, failed=True, in_order=False)
        *_, collector = plan.nodes
        plan = replace(
            plan, nodes={name: replace(node, on_error="skip") for name, node in plan.nodes.items()}
        )

        def on_failure(node: str, frame: FrameState) -> None:
            if node == collector and frame.failure:  # the collector tells of all other failures
                culprit, reason = frame.failure
                values = dict.fromkeys(map(str, ports))
                cause = "its result cannot be read" if culprit == collector else f'node "{culprit}" failed'
                requests.answer(
                    Result(feed, frame.index, frame.name, frame.time, values, f"{cause}: {reason}")
                )

        self._run = BackgroundRun(
            plan, out, executor, requests.stop, [follow_window], serving=on_failure, on_open=adapt_to
        )
        self._run.start()
        try:
            requests.ready.wait()
        except BaseException:
            self._abandon()
            raise
        if self._run.failure:
            self.close()

    @property
    def report(self) -> dict[str, Any] | None:
        """The run's report, once it has ended."""
        return self._run.report

    @property
    def end_results(self) -> list[Result]:
        """Once the run has ended, a result for each node whose `on_source_end` gave something to collect."""
        return self._requests.closing_results()

    def submit(self, /, **inputs: Any) -> Future[Result]:
        """Sends a copy of the inputs. Waits while the window is full."""
        return self._requests.add_copy(*self._request(inputs))

    async def call(self, /, **inputs: Any) -> Result:
        """The result, for asyncio. While the window is full it waits in line with the callers of `submit`.

        The inputs are read when their turn comes: leave them alone meanwhile.
        """
        return await asyncio.wrap_future(self._requests.add(*self._request(inputs)))

    def map(self, items: Iterable[Any]) -> Iterator[Result]:
        """Each item's result, in order, reading up to a window ahead.

        An item is a dict of inputs or, if the pipeline has just one, its value.
        """
        pending: deque[Future[Result]] = deque()
        try:
            for future in self._submit_each(items):
                pending.append(future)
                if pending[0].done():  # only one, so that the rest stay ahead of a slow caller
                    yield pending.popleft().result()
                while len(pending) >= self._requests.window:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()

    def close(self) -> None:
        """Finishes what was submitted, and ends the workers.

        Raises what stopped the run, such as an error in a node's `close`, unless a future has carried it.
        Without `failed`, raises BadFrame if a node's `on_source_end` has failed.
        """
        if os.getpid() != self._pid:
            return
        self._requests.close()
        if self._requests.in_callback():
            return
        try:
            self._run.wait()
        except KeyboardInterrupt:
            self._abandon()
            raise
        failure, self._run.failure = self._run.failure, None
        if failure and not self._requests.failure_told:
            raise failure
        raises, self._raises_at_end = self._raises_at_end, False
        for result in self.end_results:
            if raises and result.error:
                raise BadFrame(result.error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._abandon()
        try:
            self.close()
        except Exception as failure:
            if error is None:
                raise
            add_note(error, f"The pipeline had failed too: {failure}")

    def __del__(self) -> None:
        if os.getpid() == self._pid:
            self._requests.close()

    def _abandon(self) -> None:
        self._run.stop()
        self._run.wait()

    def _submit_each(self, items: Iterable[Any]) -> Iterator[Future[Result]]:
        try:
            for item in items:
                inputs = item if isinstance(item, Mapping) else {self._inputs[0]: item}
                yield self._requests.add_copy(*self._request(inputs))
        except Exception as error:  # raised in its place, after the results before it
            broken: Future[Result] = Future()
            broken.set_exception(error)
            yield broken

    def _request(self, given: Mapping[str, Any]) -> tuple[Values, Label | None]:
        if os.getpid() != self._pid:
            raise RunError("this pipeline belongs to the process that made it. Make one after the fork.")
        if "frame" not in given:
            return self._checked(given), None
        inputs = dict(given)
        frame = inputs.pop("frame")
        if frame is None:
            return self._checked(inputs), None
        if not isinstance(frame, Frame):
            return BadFrame(
                f'"frame" is a {type(frame).__name__}. Give flowdet.Frame(name=..., time=...).'
            ), None
        if frame.time is not None and not (
            isinstance(frame.time, numbers.Real) and math.isfinite(frame.time)
        ):
            refusal = BadFrame(f"the frame's time is {frame.time!r}. Give a number of seconds, or None.")
            return refusal, Label(str(frame.name), None)
        return self._checked(inputs), Label(str(frame.name), frame.time)

    def _checked(self, inputs: Mapping[str, Any]) -> Values:
        for port in inputs:
            if port not in self._inputs:
                return BadFrame(f'the pipeline has no input "{port}". {did_you_mean(port, self._inputs)}')
        for port in self._inputs:
            if port not in inputs:
                return BadFrame(f'the input "{port}" is missing. Give each of: {", ".join(self._inputs)}.')
            if inputs[port] is None and port in self._required:
                return BadFrame(f'the input "{port}" is None. Give it a value.')
        return inputs


def _feed_class(ports: tuple[str, ...], requests: RequestQueue) -> type[Source]:
    class RequestFeed(Source):
        traits = Traits(hosted=True)
        outputs = ports

        def frames(self) -> Iterator[Any]:
            return requests.frames(self)

    return RequestFeed


def _required_outputs(plan: Plan, node: str) -> set[str]:
    """Without one of these, a node would be skipped and the result would be silently empty."""
    return {
        output.name
        for output, reader in plan.edges()
        if output.node == node and reader.name not in plan.nodes[reader.node].optional
    }
