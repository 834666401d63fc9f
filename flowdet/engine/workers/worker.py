"""A worker's life: say hello, set the node up, answer calls until told to stop."""

import atexit
import contextlib
import gc
import io
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from flowdet.engine.memory.arena import Arena
from flowdet.engine.wire import messages
from flowdet.engine.wire.objects import unpack_class
from flowdet.engine.workers.concurrent_calls import ConcurrentCalls
from flowdet.engine.workers.config import WorkerConfig
from flowdet.engine.workers.debugging import explain_breakpoints
from flowdet.engine.workers.explain import explain
from flowdet.engine.workers.launcher import THREAD_VARIABLES
from flowdet.engine.workers.link import Link
from flowdet.engine.workers.log_forwarding import forwarding_after_imports, node_on_this_thread
from flowdet.engine.workers.marked_runner import MarkedRunner
from flowdet.engine.workers.random_streams import Borrower, process_borrower, target_of
from flowdet.engine.workers.runner import Runner
from flowdet.engine.workers.stack_sampler import StackSampler
from flowdet.engine.workers.status_page import StatusPage
from flowdet.node import listener, process_listener
from flowdet.platform.endpoint import Endpoint
from flowdet.platform.machine import keep_to_cpus
from flowdet.platform.shared_memory import MemoryHandle, open_shared_memory
from flowdet.platform.starter import name_this_process


def main(
    address: str, keys: list[str], worker: int, row: int, arena: MemoryHandle, status_page: MemoryHandle
) -> None:
    """Where a worker's process begins."""
    page = StatusPage(open_shared_memory(status_page))
    serve(Endpoint(address, keys), worker, row, Arena(open_shared_memory(arena)), page)


def serve(
    endpoint: Endpoint,
    worker: int,
    row: int,
    arena: Arena,
    status_page: StatusPage,
    hosted: Any = None,
    context: Any = None,
) -> None:
    """On a thread of the supervisor, `hosted` is the node's class and `context` the supervisor's ZeroMQ."""
    with contextlib.closing(Link(endpoint, worker, context)) as link, contextlib.closing(status_page):
        try:
            _WorkerLoop(link, row, status_page).serve(endpoint, arena, hosted)
        finally:
            arena.unmap()


class _WorkerLoop:
    def __init__(self, link: Link, row: int, status_page: StatusPage) -> None:
        self.link = link
        self.row = row
        self.status_page = status_page

    def serve(self, endpoint: Endpoint, arena: Arena, hosted: Any) -> None:
        self.link.send(messages.Hello())
        message = self.link.receive()
        if not isinstance(message, messages.Configure):  # the run has stopped already
            self.link.send(messages.Closed())
            return
        config = WorkerConfig.unpack(message.config)
        runner_class = MarkedRunner if config.sample_every_s else Runner
        runner = runner_class(config, arena, self.link.borrow, self.enter)
        listener.set(self.link)
        sampler = None
        with self.reporting("setup"):
            if hosted is not None:
                config.nodes[0].target = hosted
                node_on_this_thread.set(config.nodes[0].name)
            else:
                process_listener.append(self.link)
                explain_breakpoints()
                with forwarding_after_imports(
                    config.logging, endpoint, lambda: config.nodes[self.link.member].name
                ):
                    _configure_process(config)
                process_borrower.append(Borrower(config.nodes, config.identity))
            snapshots = runner.start()
            if config.sample_every_s:  # before the worker is ready, so that no frame waits for py-spy
                sampler = StackSampler(
                    config.sample_every_s, config.recording_rate, self.at_work, self.link.send_later
                )
            self.link.send(messages.Ready(snapshots))
        if config.concurrency > 1:
            message = ConcurrentCalls(
                runner, config.concurrency, self.link, self.status_page, self.row
            ).serve()
        else:
            while isinstance(message := self.link.receive(), messages.Calls):
                self.answer(runner, *message)
        if sampler:
            sampler.stop()
        if isinstance(message, messages.Stop) and message.time_parts:
            self.time_parts(runner)
        with self.reporting("close"):
            try:
                runner.close()
            finally:
                if hosted is None:
                    _end_as_a_script_would()
        for borrower in process_borrower:
            self.link.send(messages.Drawn(borrower.drawn_states()))
        self.link.send(messages.Closed())

    @contextlib.contextmanager
    def reporting(self, method: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self.link.send(messages.Broken(method, explain(error), self.link.member))

    def enter(self, member: int, now: float) -> None:
        self.link.member = member
        self.status_page.enter(self.row, member, now)

    def at_work(self) -> tuple[int, int]:
        return self.status_page.current_task(self.row)[0], self.link.member

    def time_parts(self, runner: Runner) -> None:
        """Sends what each node has timed of itself. The run is done, so an error here loses only that."""
        for member, node in enumerate(runner.nodes):
            try:
                self.link.send(messages.Parts(member, node.time_parts()))
            except Exception as error:
                self.link.note(f'node "{node.config.name}" failed in time_parts(): {explain(error)}')

    def answer(self, runner: Runner, calls: list[list[messages.TaskRequest]], defer_s: float) -> None:
        status_page, row, link = self.status_page, self.row, self.link
        now = deferred_since = time.monotonic()
        has_deferred = False
        for call in calls:
            if status_page.stopping:
                runner.cancelling = True
            status_page.begin(row, call[0].id, now)
            results = runner.call(call, has_deferred)
            status_page.end(row)
            now = results[-1].end
            link.defer(results)
            has_deferred = now - deferred_since < defer_s and not results[-1].status and call is not calls[-1]
            if has_deferred:
                link.flush_soon(defer_s)
            else:
                link.flush()
                deferred_since = now


def _end_as_a_script_would() -> None:
    """A worker ends without Python's own shutdown, on which a node relies if it never closes its file or
    its pool."""
    # These end the pools of concurrent.futures. multiprocessing's own hook would wait for them for ever.
    for end_pools in reversed(threading._threading_atexits):  # type: ignore[attr-defined]
        end_pools()
    atexit._run_exitfuncs()
    for thing in gc.get_objects():  # few in a forked worker, where all that it inherited is frozen
        if issubclass(type(thing), io.IOBase):
            with contextlib.suppress(ValueError, NotImplementedError, AttributeError):  # closed, or detached
                thing.flush()


def _configure_process(config: WorkerConfig) -> None:
    """Makes this process the node's: its name, its CPUs, its thread counts and its class."""
    name_this_process(config.name)
    if config.cpus:
        keep_to_cpus(config.cpus)
    threads = max(node.threads for node in config.nodes)
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
    os.environ["OPENCV_FOR_THREADS_NUM"] = str(threads)  # for a node that has yet to import OpenCV
    if cv2 := sys.modules.get("cv2"):
        cv2.setNumThreads(threads)
    if threads > 1:
        from threadpoolctl import threadpool_limits

        threadpool_limits(threads)
    for node in config.nodes:
        if node.target is not None:
            node.target = unpack_class(node.target)
        target_of(node)  # imports its module
