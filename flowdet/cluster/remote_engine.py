"""One machine's engine. It lives in a Ray actor for the whole run, and is fed one shard after another.

Ray's threads only queue shards and wait. The supervisor has a thread of its own and takes the next shard
before the last has drained, so the workers never run dry between two.
"""

import contextlib
import os
import queue
import tempfile
import threading
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray

from flowdet.cluster import job
from flowdet.cluster.file_transfer import Outbox, folder_stamp
from flowdet.cluster.records import NodeCounts, Recorder, ShardReply
from flowdet.engine.executors.process import ProcessExecutor
from flowdet.engine.scheduling.pacing import pace_s
from flowdet.engine.scheduling.state import FrameState
from flowdet.engine.supervisor import Supervisor
from flowdet.engine.usage import sample_usage
from flowdet.engine.wire import messages
from flowdet.engine.wire.values import pack_any, unpack_any
from flowdet.engine.workers.explain import explain
from flowdet.node.listing import Entry
from flowdet.node.user_files import ROOT_VARIABLE

SHARD_S = 0.25  # long enough to hide a Ray call; short enough to end evenly and to lose little with a machine
MAX_SHARD_FRAMES = 512
MAX_SHARD_BYTES = 16 << 20


@dataclass(eq=False)
class _OpenShard:
    source: str
    entries: list[tuple[int, Entry]]
    reply: Future[bytes] = field(default_factory=Future)
    records: dict[int, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)


class _MachineExecutor(ProcessExecutor):
    """Keeps what the nodes log for the driver."""

    def __init__(self, log_settings: dict[str, Any], logged: deque[messages.Log]) -> None:
        super().__init__()
        self.machine = os.urandom(8).hex()
        self._log_settings, self._logged = log_settings, logged

    def log_settings(self) -> dict[str, Any]:
        return self._log_settings

    def log(self, record: messages.Log) -> None:
        self._logged.append(record)


class RemoteEngine:
    def __init__(
        self, cores: int, folder: str, stamp: int, environment: dict[str, str], log_settings: dict[str, Any]
    ) -> None:
        os.environ.update(environment)
        self._inbox: queue.SimpleQueue[_OpenShard | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._open: dict[tuple[str, int], _OpenShard] = {}  # by source and index of each unfinished frame
        self._notes: list[str] = []
        self._log_settings = log_settings
        self._logged: deque[messages.Log] = deque()
        self._counts_sent: dict[str, NodeCounts] = {}
        self._started: Future[bytes] = Future()
        self._ended: Future[bytes] = Future()
        self._final_reply = b""  # the reply to any shard that comes after the engine has ended
        self._closing = False
        self._engine_arguments = (cores, Path(folder), stamp)
        self._thread: threading.Thread | None = None

    # The methods that the driver calls. Ray restarts an actor from its constructor's arguments, and the job
    # is too large to be one of them. So any call may be the first, and `packed` refers to the job in each.

    def _ensure_started(self, packed: list[Any]) -> None:
        with self._lock:
            if self._thread is None:
                self._thread = threading.Thread(
                    target=self._run_engine, args=(packed, *self._engine_arguments), daemon=True
                )
                self._thread.start()

    def started(self, packed: list[Any]) -> bytes:
        self._ensure_started(packed)
        return self._started.result()

    def clock(self) -> float:
        return time.monotonic()

    def run(self, packed: list[Any], source: str, entries: bytes) -> bytes:
        self._ensure_started(packed)
        shard = _OpenShard(source, [(index, Entry(*entry)) for index, *entry in unpack_any(entries)])
        with self._lock:
            if self._ended.done():
                return self._final_reply
            # Ray repeats a call whose connection broke, and the first may still be at work.
            if again := next(filter(None, (self._open.get((source, i)) for i, _ in shard.entries)), None):
                shard = again
            else:
                self._open |= {(source, index): shard for index, _ in shard.entries}
                self._inbox.put(shard)
        return shard.reply.result()

    def close(self, packed: list[Any]) -> bytes:
        self._ensure_started(packed)
        self._inbox.put(None)
        return self._ended.result()

    # The engine's thread

    def _run_engine(self, packed: list[Any], cores: int, folder: Path, stamp: int) -> None:
        try:
            with contextlib.ExitStack() as stack:
                root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="flowdet-"))).resolve()
                os.environ[ROOT_VARIABLE] = str(root / "files")  # before the workers' launcher inherits it
                executor = stack.enter_context(_MachineExecutor(self._log_settings, self._logged))
                part = job.unpack(ray.get(packed[0]), root / "files")
                self._outbox = None if folder_stamp(folder) == stamp else Outbox(root / "run")
                out_dir = self._outbox.folder if self._outbox else folder
                self._supervisor = Supervisor(part, out_dir, executor, self._notes.append, cores=cores)
                self._scheduler = scheduler = self._supervisor.scheduler
                self._meter = Recorder(part, executor.arena, self._frame_ended)
                scheduler.act_as_machine(self._meter)
                with self._supervisor:
                    self._serve()
                last = self._reply({}, last=True)
        except Exception as error:
            last = ShardReply({}, explain(error), {}, [], {}, {}, 1)
        with self._lock:
            self._ended.set_result(pack_any(last))
            # The files and counts go with the answer to close(), and only there.
            self._final_reply = pack_any(
                ShardReply({}, last.error or "it was closed.", {}, last.notes, {}, {}, 1)
            )
            for waiting in {self._started, *(shard.reply for shard in self._open.values())}:
                if not waiting.done():
                    waiting.set_result(self._final_reply)

    def _serve(self) -> None:
        self._supervisor.run(self._tick)  # with nothing to read, this returns once the nodes are set up
        if self._outbox:
            self._outbox.hold_present()
        if not self._scheduler.error:
            self._started.set_result(pack_any(self._reply({})))
        while not self._closing and not self._scheduler.error:
            self._accept(self._inbox.get())
            self._supervisor.run(self._tick)

    def _tick(self, now: float) -> None:
        sample_usage(self._scheduler, now)
        with contextlib.suppress(queue.Empty):
            while True:
                self._accept(self._inbox.get_nowait())

    def _accept(self, shard: _OpenShard | None) -> None:
        if shard is not None:
            self._scheduler.extend(shard.source, shard.entries)
        else:
            self._closing = True
            if not self._scheduler.finished:
                self._scheduler.abort(None, time.monotonic())

    def _frame_ended(self, frame: FrameState, record: list[Any]) -> None:
        if self._scheduler.aborted:
            return  # its shard is answered with the reason, once the engine has ended
        with self._lock:
            shard = self._open[frame.source.name, frame.index]
            shard.records[frame.index] = record
            if len(shard.records) < len(shard.entries):
                return
            for index, _ in shard.entries:
                del self._open[shard.source, index]
        reply = self._reply(shard.records)
        # These files may belong to any frame in progress. In case this reply is lost, those frames' shards
        # carry them too.
        if reply.files:
            in_flight = {(one.source.name, one.index) for one in self._scheduler.flow.frames_in_flight()}
            with self._lock:
                for other in {one for key, one in self._open.items() if one.records or key in in_flight}:
                    other.files |= reply.files
        shard.reply.set_result(pack_any(reply._replace(files=shard.files | reply.files)))

    def _reply(self, records: dict[int, Any], last: bool = False) -> ShardReply:
        scheduler = self._scheduler
        writers = None if last else [worker.pid for worker in scheduler.workers.values() if worker.pid]
        files = self._outbox.take(writers) if self._outbox else {}
        notes, self._notes[:] = list(self._notes), []
        logged = [list(self._logged.popleft()) for _ in range(len(self._logged))]
        replicas = {name: station.replicas for name, station in scheduler.stations.items()}
        return ShardReply(
            records, scheduler.error, files, notes, self._new_counts(), replicas, self._shard_frames(), logged
        )

    def _new_counts(self) -> dict[str, NodeCounts]:
        """What has been added to each node's counters since the last reply."""
        fresh = {}
        for name, node in self._meter.nodes.items():
            usage = {number: (times.process_cpu, times.for_core) for number, times in node.replicas.items()}
            counts = NodeCounts(dict(node.tallies), node.restarts, usage, node.trouble)
            fresh[name] = counts.since(self._counts_sent.get(name, NodeCounts({}, 0, {})))
            self._counts_sent[name] = counts
        return fresh

    def _shard_frames(self) -> int:
        scheduler = self._scheduler
        pace = pace_s(scheduler.stations.values(), scheduler.cores)
        # Two shards behind the one that is ending must fill the window, and keep every reader of video busy.
        in_flight = max(max(source.window, source.read_ahead) for source in scheduler.sources.values())
        wanted = max(int(SHARD_S / pace) if pace else 1, -(-in_flight // 2))
        return max(1, min(wanted, MAX_SHARD_FRAMES, MAX_SHARD_BYTES // (self._meter.frame_bytes + 1)))
