"""What a machine tells the driver about a shard. It travels as plain values."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from flowdet.cluster.job import RemotePlan
from flowdet.engine.memory.arena import Arena
from flowdet.engine.scheduling.meter import Meter
from flowdet.engine.scheduling.state import FrameState, ItemTask, Task, Worker
from flowdet.engine.wire import messages
from flowdet.engine.wire.messages import Payload, TaskResult
from flowdet.engine.wire.values import pack_any, unpack_any
from flowdet.engine.workers.views import Views


class TaskRecord(NamedTuple):
    """What came of one task. Its outputs have their sizes, and a body only where the driver reads them."""

    status: int
    value: Any
    replica: int
    ready: float
    sent: float
    start: float
    end: float
    cpu: float


class FrameRecord(NamedTuple):
    """What came of one frame on a machine."""

    admitted: float
    failure: str | None
    tasks: dict[str, TaskRecord]


class NodeCounts(NamedTuple):
    tallies: dict[str, int]
    restarts: int
    usage: dict[int, tuple[float, float]]  # each replica's CPU time, and its wait for a core
    trouble: str | None = None  # the one that stands

    def since(self, earlier: "NodeCounts") -> "NodeCounts":
        tallies = {name: count - earlier.tallies.get(name, 0) for name, count in self.tallies.items()}
        usage = {}
        for replica, (cpu, waited) in self.usage.items():
            cpu_before, waited_before = earlier.usage.get(replica, (0.0, 0.0))
            usage[replica] = (cpu - cpu_before, waited - waited_before)
        return NodeCounts(tallies, self.restarts - earlier.restarts, usage, self.trouble)


class ShardReply(NamedTuple):
    records: dict[int, FrameRecord]  # by index
    error: str | None  # why the machine's engine has stopped
    files: dict[str, bytes]  # the files that nodes wrote into the run folder
    notes: list[str]
    counts: dict[str, NodeCounts]  # each node's counters, since the last reply
    replicas: dict[str, int]
    shard_frames: int  # how many frames this machine wants in a shard
    logged: Sequence[Sequence[Any]] = ()  # the fields of each Log since the last reply

    @staticmethod
    def read(data: bytes) -> "ShardReply":
        reply = ShardReply._make(unpack_any(data))
        for index, (admitted, failure, tasks) in reply.records.items():
            by_node = {node: TaskRecord._make(outcome) for node, outcome in tasks.items()}
            for task in by_node.values():
                if task.status == messages.OK:
                    messages.name_payloads(task.value)
            reply.records[index] = FrameRecord(admitted, failure, by_node)
        reply.counts.update({node: NodeCounts._make(counts) for node, counts in reply.counts.items()})
        return reply


class Recorder(Meter):
    """A meter that also keeps each task's outcome, taken while its buffers are still held."""

    def __init__(
        self, part: RemotePlan, arena: Arena, on_frame: Callable[[FrameState, list[Any]], None]
    ) -> None:
        super().__init__(list(part.nodes))
        self.crossing = part.crossing
        self.views = Views(arena, int)  # it only reads, so it never borrows
        self.on_frame = on_frame
        self.tasks: dict[FrameState, dict[str, TaskRecord]] = {}
        self.frame_bytes = 0  # the most that one output has needed

    def task(self, task: Task, worker: Worker, result: TaskResult) -> None:
        super().task(task, worker, result)
        name, value, records = worker.station.node.name, result.value, self.tasks.setdefault(task.frame, {})
        if result.status == messages.OK:
            value = None if worker.station.node.map else self._portable(name, value)
        elif type(task) is ItemTask:
            value = task.explain(value)
        times = (task.ready_at, task.sent_at, result.start, result.end, result.cpu)
        record = TaskRecord(result.status, value, worker.replica, *times)
        if earlier := records.get(name):  # a map's items make one record, failed if any item is
            decisive = record if record.status > earlier.status else earlier
            record = decisive._replace(
                start=min(earlier.start, record.start),
                end=max(earlier.end, record.end),
                cpu=earlier.cpu + record.cpu,
            )
        records[name] = record

    def joined(self, task: Task, outputs: dict[str, Payload]) -> None:
        name, records, at = (
            task.station.node.name,
            self.tasks.setdefault(task.frame, {}),
            task.frame.admitted,
        )
        no_items = TaskRecord(messages.OK, None, 0, at, at, at, at, 0.0)
        records[name] = records.get(name, no_items)._replace(value=self._portable(name, outputs))

    def _portable(self, node: str, outputs: dict[str, Payload]) -> dict[str, list[Any]]:
        return {port: [self._body(node, port, sent.body), [], sent.nbytes] for port, sent in outputs.items()}

    def _body(self, node: str, port: str, body: Any) -> bytes:
        if (node, port) not in self.crossing:
            return b""  # None would tell the driver that the frame has failed
        packed = pack_any(self.views.decode(body))
        self.views.settle()
        self.frame_bytes = max(self.frame_bytes, len(packed))
        return packed

    def frame(self, frame: FrameState, now: float) -> None:
        super().frame(frame, now)
        # A map that was never joined has lost an item with its worker, so it has no outcome.
        tasks = {name: task for name, task in self.tasks.pop(frame, {}).items() if task.value is not None}
        record = [frame.admitted, frame.failure and frame.failure[1], tasks]
        self.on_frame(frame, record)
