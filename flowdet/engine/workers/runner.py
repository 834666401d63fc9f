"""Runs one node's tasks and turns whatever happens into results. Every executor calls nodes through this."""

import errno
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from flowdet.engine.memory.arena import Arena, Buffer
from flowdet.engine.wire import messages
from flowdet.engine.wire.messages import TaskRequest, TaskResult, make_result
from flowdet.engine.workers.live_source import LiveSource
from flowdet.engine.workers.node_caller import NodeCaller
from flowdet.engine.workers.resumable_source import ResumableSource
from flowdet.engine.workers.snapshots import restore_state, save_state
from flowdet.engine.workers.views import Views
from flowdet.errors import BadFrame, FlowdetError
from flowdet.node import Frame, Outputs
from flowdet.node_classes import load_class

Outcome = tuple[int, Any]  # a status, and the outputs or the reason


@dataclass
class WorkerConfig:
    """All that a worker is told about its node."""

    name: str
    import_path: str
    target: Any
    options: dict[str, Any]
    outputs: tuple[str, ...]
    read: tuple[str, ...]  # the outputs that something reads
    optional: tuple[str, ...]
    kind: str
    stateless: bool
    snapshots: bool
    live: bool
    batched: bool
    skip_errors: bool
    threads: int
    cpus: tuple[int, ...] | None
    out_dir: Path
    snapshot: bytes | None
    next_index: int


def explain(error: BaseException) -> str:
    """One line for what is not a bug in the node; otherwise the node's own traceback."""
    if isinstance(error, FlowdetError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"out of memory: {str(error) or 'an allocation failed'}. Free some, or use fewer replicas."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"cannot write {error.filename or 'its file'}: {error.strerror}. Make room, then use --resume."
    summary = traceback.TracebackException.from_exception(error)
    if isinstance(error, BrokenPipeError) and summary.stack and "print(" in (summary.stack[-1].line or ""):
        return "the pipe that it prints to was closed. Send the output to a file instead."
    ours = (str(Path(__file__).parent), str(Path(__file__).parents[2] / "functions.py"))
    while summary.stack and summary.stack[0].filename.startswith(ours):
        del summary.stack[0]
    advice = ""
    if "read-only" in str(error) or "readonly" in str(error):
        advice = (
            "\nInputs, and outputs already sent, are read-only. Write to a .copy() or to frame.empty(...)."
        )
    return f"{type(error).__name__}: {error}{advice}\n{''.join(summary.format()).rstrip()}"


class Runner:
    def __init__(self, config: WorkerConfig, arena: Arena, borrow: Callable[[int, int], Buffer]) -> None:
        """`borrow(task, bytes)` asks the supervisor for a buffer."""
        self.config = config
        self.views = Views(arena, lambda nbytes: borrow(self.task, nbytes))
        self.task = 0
        self.next_index = config.next_index
        self.broken = False
        self.thread = threading.get_ident()
        self.caller: Any = None  # a NodeCaller, or what wraps one for a stream

    def start(self) -> bytes | None:
        """Sets the node up, and gives its first snapshot."""
        config = self.config
        if config.live:
            self.caller = LiveSource(self.set_up)
        elif config.kind == "stream" and config.snapshots:
            self.caller = ResumableSource(self.set_up, config.snapshot, config.next_index)
        else:
            self.caller = self.set_up()
            if config.snapshots and config.snapshot is not None:
                restore_state(self.caller.node, config.snapshot)
        return self.snapshot() if config.snapshots else None

    def set_up(self) -> NodeCaller:
        config = self.config
        node = load_class(config.import_path, config.target)(**config.options)
        node.out_dir, node.node_name, node.threads = config.out_dir, config.name, config.threads
        return NodeCaller(node, config.outputs, config.optional)

    def close(self) -> None:
        if self.caller is not None:
            self.caller.close()

    def snapshot(self) -> bytes:
        caller = self.caller
        return caller.snapshot() if isinstance(caller, ResumableSource) else save_state(caller.node)

    def allocate(self, shape: Any, dtype: Any) -> np.ndarray:
        if self.task and threading.get_ident() == self.thread:
            return self.views.empty(shape, dtype)
        return np.empty(shape, dtype)  # there is no task to lend to; it is copied when it is sent

    def call(self, tasks: list[TaskRequest]) -> list[TaskResult]:
        views, first = self.views, tasks[0]
        views.loans = first.loans[:] if len(tasks) == 1 else [loan for task in tasks for loan in task.loans]
        views.sizes = []
        identity = snapshot = None
        self.task = first.id
        cpu, start = time.process_time(), time.monotonic()
        if self.broken:
            outcomes: list[Outcome] = [(messages.CANCELLED, None)] * len(tasks)
        elif self.config.kind == "stream":
            outcome, identity = self.pull()
            outcomes = [outcome]
        else:
            outcomes = self.attempt(tasks)
        if self.caller is not None and views.outputs_exposed(self.caller.generator):
            outcomes = list(map(self.copied, outcomes))
        self.task = 0
        status, value = outcomes[0]
        if self.config.snapshots and status in (messages.OK, messages.FAILED):
            try:
                snapshot = self.snapshot()
            except Exception as error:
                status, value = messages.ERROR, explain(error)
                outcomes = [(status, value)] * len(tasks)
        end, cpu = time.monotonic(), time.process_time() - cpu
        # Frames queued behind an error must not reach a node that relies on their order.
        self.broken |= status == messages.ERROR and not self.config.stateless
        kept, released = views.settle()
        if len(tasks) == 1:
            fields = (
                first.id,
                status,
                value,
                start,
                end,
                cpu,
                views.sizes,
                kept,
                released,
                snapshot,
                identity,
            )
            return [make_result(fields)]
        share = (end - start) / len(tasks)
        results = [
            TaskResult(task.id, *outcome, start + share * n, start + share * (n + 1), cpu / len(tasks))
            for n, (task, outcome) in enumerate(zip(tasks, outcomes, strict=True))
        ]
        sizes = views.sizes[: len(views.sizes) // len(tasks)]
        results[-1] = results[-1]._replace(sizes=sizes, kept=kept, released=released, snapshot=snapshot)
        return results

    def attempt(self, tasks: list[TaskRequest]) -> list[Outcome]:
        try:
            return [(messages.OK, self.encode(outputs)) for outputs in self.invoke(tasks)]
        except (Exception, SystemExit) as error:
            fails_frame = isinstance(error, BadFrame) or self.config.skip_errors
            reason = explain(error)
        if fails_frame and len(tasks) > 1 and self.config.stateless:
            return [self.attempt([task])[0] for task in tasks]  # only the frame at fault should fail
        return [(messages.FAILED if fails_frame else messages.ERROR, reason)] * len(tasks)

    def copied(self, outcome: Outcome) -> Outcome:
        status, payloads = outcome
        if status != messages.OK:
            return outcome
        try:
            return status, {port: self.views.copy_if_exposed(payload) for port, payload in payloads.items()}
        except FlowdetError as error:  # no shared memory is left
            return messages.FAILED if self.config.skip_errors else messages.ERROR, str(error)

    def invoke(self, tasks: list[TaskRequest]) -> list[Outputs]:
        decode = self.views.decode
        if not self.config.batched:
            task = tasks[0]
            frame = Frame(task.source, task.frame_index, task.frame_name, task.frame_time, self.allocate)
            if self.config.kind == "listing":
                return [self.caller.load(frame, decode(task.inputs[messages.ITEM]))]
            inputs = {}
            for port, body in task.inputs.items():
                inputs[port] = decode(body)
            return [self.caller.process(frame, inputs)]
        frames = [Frame(t.source, t.frame_index, t.frame_name, t.frame_time, self.allocate) for t in tasks]
        rows = [{port: decode(body) for port, body in task.inputs.items()} for task in tasks]
        return list(self.caller.process_batch(frames, rows))

    def pull(self) -> tuple[Outcome, list[Any] | None]:
        frame = Frame(self.config.name, self.next_index, str(self.next_index), None, self.allocate)
        try:
            outputs = self.caller.pull(frame)
            if outputs is None or isinstance(outputs, StopIteration):
                return (messages.NOT_YET if outputs is None else messages.ENDED, None), None
            outcome = self.yielded(outputs)
            stamp = None if frame.time is None else float(frame.time)
        except (Exception, SystemExit) as error:  # the generator is spent, so only a live source can go on
            status = messages.DOWN if self.config.live else messages.ERROR
            return (status, explain(error)), [self.next_index, str(frame.name), None]
        self.next_index += 1
        return outcome, [self.next_index - 1, str(frame.name), stamp]

    def yielded(self, outputs: Outputs | BadFrame) -> Outcome:
        if isinstance(outputs, BadFrame):
            return messages.FAILED, str(outputs)
        try:
            return messages.OK, self.encode(outputs)
        except Exception as error:  # a value that cannot be sent has done the generator no harm
            if not self.config.skip_errors:
                raise
            return messages.FAILED, explain(error)

    def encode(self, outputs: Outputs) -> dict[str, messages.Payload]:
        payloads = {}
        for port, value in outputs.items() if outputs else ():
            if value is not None and port in self.config.read:
                try:
                    payloads[port] = self.views.encode(value)
                except FlowdetError as error:
                    raise FlowdetError(f'output "{port}": {error}') from None
        return payloads
