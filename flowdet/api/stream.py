"""`flowdet.stream`: the caller's arrays in, results out, while the graph runs in its processes.

The feed is an ordinary source, hosted on a thread of this process so that it can reach the caller's objects.
"""

import itertools
import os
import queue
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from flowdet.api.background import BackgroundRun
from flowdet.api.conversion import FeedConversion
from flowdet.api.results import Result, chosen_ports, with_collector
from flowdet.errors import add_note
from flowdet.graph.load import GraphSource, Settings, load_plan
from flowdet.graph.plan import Plan, Port
from flowdet.node import Source, Traits


class Stream(Iterator[Result]):
    """Results in order. `report` is set when they end; `close`, or leaving a `with`, ends the run early."""

    def __init__(
        self,
        plan: Plan,
        ports: list[Port],
        out: str | os.PathLike[str] | None,
        executor: str,
        exchange: "_Exchange | None" = None,
        failed: bool = False,
    ) -> None:
        self.report: dict[str, Any] | None = None
        self._exchange = exchange = exchange or _Exchange()
        plan = with_collector(plan, ports, exchange.deliver, failed=failed, in_order=True)
        # The thread holds no reference to this object, so a stream that is abandoned gets closed.
        self._run = BackgroundRun(plan, out, executor, exchange.drop_feed)
        self._run.start()

    def __next__(self) -> Result:
        exchange = self._exchange
        while not exchange.closed:
            try:
                result = exchange.results.get(timeout=0.05)
            except queue.Empty:
                if not self._run.is_alive() and exchange.results.empty():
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

    def _stop(self) -> None:
        self._exchange.closed = True
        self._run.stop()

    def _end(self) -> BaseException | None:
        self._stop()
        if threading.current_thread() is not self._run:
            self._run.wait()
        self._exchange.results = queue.Queue()  # lets go of those that were never taken
        self.report = self._run.report
        failure, self._run.failure = self._run.failure, None
        return failure

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.close()
        elif failure := self._end():
            add_note(error, f"The stream had failed too: {failure}")

    def __del__(self) -> None:
        if hasattr(self, "_run"):
            self._stop()


class _Exchange:
    """The feed and the queue of results, which the caller and the hosted nodes both use.

    The nodes' classes refer to this object, and a class lives until a garbage collection. So the feed is
    dropped by hand when the run ends, or the caller's frames would stay in memory.
    """

    def __init__(self) -> None:
        self.feed: Iterator[Any] = iter(())
        self.results: queue.Queue[Result] = queue.Queue(2)
        self.closed = False

    def drop_feed(self, failure: BaseException | None) -> None:
        self.feed = iter(())

    def deliver(self, result: Result) -> None:
        while not self.closed:
            try:
                return self.results.put(result, timeout=0.05)
            except queue.Full:
                continue
        return None


def _feeder(feed: Iterable[Any], exchange: _Exchange, conversion: FeedConversion) -> type[Source]:
    rest = iter(feed)
    first = list(itertools.islice(rest, 1))
    exchange.feed = itertools.chain(iter(first), rest)
    ports = tuple(first[0]) if first and isinstance(first[0], Mapping) else ("image",)

    class CallerFeed(Source):
        traits = Traits(hosted=True)
        outputs = ports

        def frames(self) -> Iterator[Any]:
            for values in exchange.feed:
                fed = values if isinstance(values, Mapping) else {"image": values}
                yield conversion.outputs(fed, self.next_frame().empty)

    return CallerFeed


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
    dict of ports for each frame, or a bare value for the port "image". With `failed`, a frame that fails
    gives a result too, whose `error` says why.
    """
    exchange, conversion = _Exchange(), FeedConversion()
    feeder = None if feed is None else _feeder(feed, exchange, conversion)
    plan = load_plan(graph, settings, params, frames=frames, source=feeder)
    ports = chosen_ports(plan, results)
    if feeder:
        plan = conversion.connect(plan, ports)
    return Stream(plan, ports, out, executor, exchange, failed)
