"""A node's objects in one worker: one, or with `per_source` one for each source."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

from flowdet.engine.wire import messages
from flowdet.engine.workers.config import NodeConfig, WorkerConfig
from flowdet.engine.workers.explain import explain
from flowdet.engine.workers.live_source import LiveSource
from flowdet.engine.workers.random_streams import process_borrower
from flowdet.engine.workers.resumable_source import ResumableSource
from flowdet.engine.workers.snapshots import restore_state, save_state
from flowdet.errors import BadFrame
from flowdet.node import Frame, Outputs
from flowdet.node.caller import NodeCaller
from flowdet.node.classes import make_node

Outcome = tuple[int, str | None]  # a status, and the reason if the node failed


class NodeInstances:
    def __init__(self, position: int, config: NodeConfig, worker: WorkerConfig) -> None:
        self.position = position  # among the worker's nodes
        self.config = config
        self.name, self.required = config.name, config.required
        self.calls_process = config.kind == "node" and config.batch == 1
        self.worker = worker
        self.callers: dict[str, Any] = {}  # by source: a NodeCaller, or what wraps one for a stream
        self.input_keys = {messages.ITEM: messages.ITEM} if config.kind == "listing" else config.inputs
        # For each output that is read: its name in a result if it leaves the process, and its readers here.
        self.routes: list[tuple[str, str | None, list[tuple[int, str]]]] = []
        for port in config.outputs:
            readers = [(position, name) for output, position, name in config.readers_inside if output == port]
            if readers or port in config.sent:
                self.routes.append((port, config.sent.get(port), readers))

    def start(self) -> dict[str, bytes]:
        """Sets the objects up, and gives their first snapshots."""
        config, opened = self.config, {}
        for source, key in config.state_keys.items():
            if key not in opened:
                opened[key] = self._open(source, self.worker.snapshots.get(key))
            self.callers[source] = opened[key]
        snapshots: dict[str, bytes] = {}
        for source, key in config.state_keys.items():
            if config.snapshots and key not in snapshots:
                snapshots |= self.snapshot(source)
        return snapshots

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
        for borrower in process_borrower:
            borrower.before_setup()
        node = make_node(config.import_path, config.target, config.options, config.agreed)
        node.out_dir, node.node_name, node.threads = self.worker.out_dir, config.name, config.threads
        node.replica = self.worker.replica
        if config.per_source:
            node.source_name = source
        caller = NodeCaller(node, config.outputs, config.optional)
        for borrower in process_borrower:
            borrower.after_setup(config, node)
        return caller

    def snapshot(self, source: str) -> dict[str, bytes]:
        """The state of the object that serves this source, under the name by which it is kept."""
        caller = self.callers[source]
        state = caller.snapshot() if type(caller) is ResumableSource else save_state(caller.node)
        return {self.config.state_keys[source]: state}

    def failure(self, error: BaseException) -> Outcome:
        only_this_frame = isinstance(error, BadFrame) or self.config.skip_errors
        return messages.FAILED if only_this_frame else messages.ERROR, explain(error)

    def pull(self, frame: Frame, pass_on: Callable[[Outputs], None]) -> Outcome:
        """Asks a stream for its next frame, and gives the outputs to `pass_on`."""
        try:
            outputs = self.callers[frame.source].pull(frame)
            if outputs is None or isinstance(outputs, StopIteration):
                return messages.NOT_YET if outputs is None else messages.ENDED, None
            frame.name, frame.time = str(frame.name), None if frame.time is None else float(frame.time)
            if isinstance(outputs, BadFrame):
                return messages.FAILED, str(outputs)
            try:
                pass_on(outputs)
            except Exception as error:  # a value that cannot be sent has done the generator no harm
                if not self.config.skip_errors:
                    raise
                return messages.FAILED, explain(error)
            return messages.OK, None
        except (Exception, SystemExit) as error:  # the generator is spent, so only a live source can go on
            frame.name, frame.time = str(frame.name), None
            return messages.DOWN if self.config.live else messages.ERROR, explain(error)

    def time_parts(self) -> dict[str, float]:
        """Asks the first object. A source that is wrapped, to be restarted or resumed, is not asked."""
        caller = next(iter(self.callers.values()), None)
        asked = isinstance(caller, NodeCaller)
        parts = caller.node.time_parts() if caller and asked else {}
        return {str(name): float(ms) for name, ms in parts.items() if 0 <= ms < math.inf}

    def close(self) -> None:
        """Closes every object, even if one raises."""
        with contextlib.ExitStack() as stack:
            for caller in reversed(dict.fromkeys(self.callers.values())):
                stack.callback(caller.close)
