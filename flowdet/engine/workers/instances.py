"""A node's objects in one worker: one, or with `per_source` one for each source."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from flowdet.engine.wire import messages
from flowdet.engine.workers.config import NodeConfig, WorkerConfig
from flowdet.engine.workers.explain import explain
from flowdet.engine.workers.live_source import LiveSource
from flowdet.engine.workers.resumable_source import ResumableSource
from flowdet.engine.workers.snapshots import restore_state, save_state
from flowdet.errors import BadFrame
from flowdet.node import Frame, Outputs
from flowdet.node.caller import NodeCaller
from flowdet.node.classes import load_class

# Work this quick has not slept, so its time is taken for its CPU time, whose clock is a system call.
QUICK_S = 20e-6

Outcome = tuple[int, Any]  # a status, and the outputs or the reason
Job = TypeVar("Job")


class Answer:
    """What came of a task, before it is timed and sent as a TaskResult."""

    snapshots: dict[str, bytes] | None = None
    identity: tuple[int, str, float | None] | None = None
    members: list[messages.MemberResult] | None = None
    member_raised = False  # one of the nodes of a shared process has met an error that stops the run

    def __init__(self, status: int, value: Any) -> None:
        self.status, self.value = status, value


class NodeInstances:
    def __init__(self, config: NodeConfig, worker: WorkerConfig) -> None:
        self.config = config
        self.worker = worker
        self.callers: dict[str, Any] = {}  # by source: a NodeCaller, or what wraps one for a stream
        self.error_status = messages.FAILED if config.skip_errors else messages.ERROR

    def start(self) -> dict[str, bytes]:
        """Sets them up, and gives their first snapshots."""
        config, opened = self.config, {}
        for source, key in config.state_keys.items():
            if key not in opened:
                opened[key] = self._open(source, self.worker.snapshots.get(key))
            self.callers[source] = opened[key]
        one_source_each = {key: source for source, key in config.state_keys.items()}
        return {key: self.snapshot(source) for key, source in one_source_each.items() if config.snapshots}

    def _open(self, source: str, snapshot: bytes | None) -> Any:
        config, set_up = self.config, functools.partial(self._set_up, source)
        if config.live:
            return LiveSource(set_up)
        if config.kind == "stream" and config.snapshots:
            return ResumableSource(set_up, snapshot, self.worker.next_index)
        caller = self.callers[source] = set_up()  # so that it is closed even if restore() raises
        if config.snapshots and snapshot is not None:
            restore_state(caller.node, snapshot)
        return caller

    def _set_up(self, source: str) -> NodeCaller:
        config = self.config
        node = load_class(config.import_path, config.target)(**config.options)
        node.out_dir, node.node_name, node.threads = self.worker.out_dir, config.name, config.threads
        if config.per_source:
            node.source_name = source
        return NodeCaller(node, config.outputs, config.optional)

    def snapshot(self, source: str) -> bytes:
        caller = self.callers[source]
        return caller.snapshot() if type(caller) is ResumableSource else save_state(caller.node)

    def run(self, frames: Sequence[Frame], inputs: Sequence[dict[str, Any]]) -> list[Outputs]:
        """With `per_source`, the frames of a batch are of one source."""
        if len(frames) == 1:
            return [self.run_one(frames[0], inputs[0])]
        return list(self.callers[frames[0].source].process_batch(frames, inputs))

    def run_one(self, frame: Frame, inputs: dict[str, Any]) -> Outputs:
        caller: NodeCaller = self.callers[frame.source]
        if self.config.batch > 1:
            return caller.process_batch([frame], [inputs])[0]
        if self.config.kind == "listing":
            return caller.load(frame, inputs[messages.ITEM])
        return caller.process(frame, inputs)

    def failure(self, error: BaseException) -> Outcome:
        return messages.FAILED if isinstance(error, BadFrame) else self.error_status, explain(error)

    def attempt(self, work: Callable[[list[Job]], list[Outcome]], jobs: list[Job]) -> list[Outcome]:
        """Turns an exception in the work into an outcome for each job."""
        try:
            return work(jobs)
        except (Exception, SystemExit) as error:
            status, reason = self.failure(error)
        if status == messages.FAILED and len(jobs) > 1 and self.config.stateless:
            return [self.attempt(work, [job])[0] for job in jobs]  # only the frame at fault should fail
        return [(status, reason)] * len(jobs)

    def pull(self, frame: Frame, send: Callable[[Outputs], Any]) -> Outcome:
        """A stream's next frame, with what `send` makes of its outputs."""
        try:
            outputs = self.callers[frame.source].pull(frame)
            if outputs is None or isinstance(outputs, StopIteration):
                return messages.NOT_YET if outputs is None else messages.ENDED, None
            frame.name, frame.time = str(frame.name), None if frame.time is None else float(frame.time)
            if isinstance(outputs, BadFrame):
                return messages.FAILED, str(outputs)
            try:
                return messages.OK, send(outputs)
            except Exception as error:  # a value that cannot be sent has done the generator no harm
                if not self.config.skip_errors:
                    raise
                return messages.FAILED, explain(error)
        except (Exception, SystemExit) as error:  # the generator is spent, so only a live source can go on
            frame.name, frame.time = str(frame.name), None
            return messages.DOWN if self.config.live else messages.ERROR, explain(error)

    def time_parts(self) -> dict[str, float]:
        """Of the first object. A source that is wrapped, to be restarted or resumed, is not asked."""
        caller = next(iter(self.callers.values()), None)
        asked = isinstance(caller, NodeCaller)
        parts = caller.node.time_parts() if caller and asked else {}
        return {str(name): float(ms) for name, ms in parts.items() if 0 <= ms < math.inf}

    def close(self) -> None:
        """All of them, even if one raises."""
        with contextlib.ExitStack() as stack:
            for caller in reversed(dict.fromkeys(self.callers.values())):
                stack.callback(caller.close)
