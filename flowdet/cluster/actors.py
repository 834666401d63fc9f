"""A Ray actor on each machine, and the shards that each actor is working on.

Ray places the actors, restarts one that crashes and repeats its calls. When it declares a machine dead, that
machine's shards go to the others. Everything here happens on the supervisor's thread: Ray's own threads only
queue an answer and write to the `wakeup` socket.
"""

import concurrent.futures
import contextlib
import functools
import socket
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from flowdet.cluster import compatibility, job
from flowdet.cluster.file_transfer import folder_stamp
from flowdet.cluster.records import ShardReply
from flowdet.cluster.remote_engine import RemoteEngine
from flowdet.cluster.shards import Shard, Shards
from flowdet.cluster.split import Split
from flowdet.engine.workers.log_forwarding import logging_settings
from flowdet.errors import FlowdetError, GraphError
from flowdet.version import __version__

SHARDS_OUT = 3  # at each machine: one ending, one in hand and one waiting
SHARDS_AHEAD = 64  # for each machine, the most finished shards that may wait for the driver
RESTARTS = 2
CHECK_S = 120.0
DISCOVERY_S = 5.0  # how often to look for machines that have joined
WAIT_NOTE_S = 20.0
CLOSE_S = 60.0


@dataclass(eq=False)
class Machine:
    id: str
    address: str
    resources: dict[str, float]
    actor: Any = None
    state: str = "checking"  # then starting, working, and perhaps lost or refused
    offset: float = 0.0  # the driver's clock minus this machine's
    shard_frames: int = 1
    out: set[Shard] = field(default_factory=set)
    frames: int = 0
    replicas: dict[str, int] = field(default_factory=dict)

    @property
    def cores(self) -> int:
        return int(self.resources.get("CPU", 0))

    @property
    def placement(self) -> dict[str, Any]:
        return {"scheduling_strategy": NodeAffinitySchedulingStrategy(self.id, soft=False)}


class ActorPool:
    def __init__(self, split: Split, environment: dict[str, str]) -> None:
        """Raises GraphError if any machine could not do its part."""
        self.split = split
        self.environment = environment
        self.machines: dict[str, Machine] = {}
        self._starved = False  # a machine has room for a shard, and there was none to give
        self._sizes = compatibility.input_sizes(split)
        self._job = [ray.put(job.pack(split))]  # in a list, or Ray would fetch it for every call
        self._answers: deque[tuple[Machine, Callable[[Any], None], Any]] = deque()
        checks = {machine: self._check(machine) for machine in self._new_machines()}
        if not checks:
            raise GraphError("the Ray cluster has no machine with a CPU. Start one with --num-cpus above 0.")
        ray.wait(list(checks.values()), num_returns=len(checks), timeout=CHECK_S)
        reasons = (_incompatibility(machine, check.future()) for machine, check in checks.items())
        if problems := list(filter(None, reasons)):
            raise GraphError(*problems)

    def _new_machines(self) -> list[Machine]:
        self._discover_at = time.monotonic() + DISCOVERY_S
        known = ray.nodes()  # type: ignore[no-untyped-call]
        nodes = (node for node in known if node["Alive"] and node["NodeID"] not in self.machines)
        found = [Machine(node["NodeID"], node["NodeManagerAddress"], node["Resources"]) for node in nodes]
        found = sorted((machine for machine in found if machine.cores), key=lambda machine: machine.address)
        self.machines |= {machine.id: machine for machine in found}
        return found

    def _check(self, machine: Machine) -> Any:
        task = ray.remote(compatibility.incompatibility).options(num_cpus=0, **machine.placement)
        return task.remote(__version__, self._sizes)

    def start(
        self,
        shards: Shards,
        folder: Path,
        note: Callable[[str], None],
        on_reply: Callable[[Machine, Shard | None, ShardReply], None],
    ) -> None:
        self.shards, self.note, self.on_reply = shards, note, on_reply
        self.wakeup, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self.wakeup.setblocking(False)
        self._wait_note_at = time.monotonic() + WAIT_NOTE_S
        self._folder = (str(folder), folder_stamp(folder))
        for machine in self.machines.values():
            self._launch(machine)

    def _launch(self, machine: Machine) -> None:
        options = {"num_cpus": machine.cores, "num_gpus": machine.resources.get("GPU", 0)} | machine.placement
        options |= {"max_concurrency": SHARDS_OUT + 2, "max_restarts": RESTARTS, "max_task_retries": RESTARTS}
        engine = ray.remote(RemoteEngine).options(**options)
        machine.actor = engine.remote(machine.cores, *self._folder, self.environment, logging_settings())
        machine.state = "starting"
        self._on_answer(
            machine, machine.actor.started.remote(self._job), functools.partial(self._on_started, machine)
        )

    def _on_answer(self, machine: Machine, call: Any, then: Callable[[Any], None]) -> None:
        def queue_answer(future: Any) -> None:
            self._answers.append((machine, then, future))
            with contextlib.suppress(OSError):  # a wake-up is pending already, or the run is over
                self._waker.send(b"!")

        call.future().add_done_callback(queue_answer)

    def poll(self) -> None:
        """Handles the answers that have come, and hands out more shards."""
        with contextlib.suppress(BlockingIOError):
            self.wakeup.recv(1 << 16)
        answered = len(self._answers)
        for _ in range(answered):
            machine, then, future = self._answers.popleft()
            if machine.state == "checking":
                then(future)
            elif machine.state != "lost":
                if isinstance(error := future.exception(), RayTaskError):
                    raise FlowdetError(f"the machine {machine.address} failed: {error.cause}")
                self._on_machine_lost(machine, error) if error else then(future.result())
        if time.monotonic() >= self._discover_at:
            self._discover_machines()
        if answered or self._starved:
            self._hand_out()

    def _discover_machines(self) -> None:
        for machine in self._new_machines():
            self._on_answer(machine, self._check(machine), functools.partial(self._admit, machine))
        if not self.in_state("working") and time.monotonic() > self._wait_note_at:
            self.note("waiting for a machine to be ready. Ray gives one only when all its CPUs are free.")

    def _admit(self, machine: Machine, check: Any) -> None:
        if reason := _incompatibility(machine, check):
            machine.state = "refused"
            self.note(f"going on without a machine that has joined: {reason}")
        else:
            self._launch(machine)

    def _on_started(self, machine: Machine, data: bytes) -> None:
        if (reply := ShardReply.read(data)).error:
            raise FlowdetError(f"on the machine {machine.address}, {reply.error}")
        asked, call = time.monotonic(), machine.actor.clock.remote()
        answered: list[float] = []
        call.future().add_done_callback(lambda _: answered.append(time.monotonic()))

        def begin(clock: float) -> None:
            machine.offset = (asked + (answered or [time.monotonic()])[0]) / 2 - clock
            machine.state = "working"
            self._accept_reply(machine, None, reply)

        self._on_answer(machine, call, begin)

    def _accept_reply(self, machine: Machine, shard: Shard | None, reply: ShardReply) -> None:
        machine.out -= {shard}
        machine.frames += len(reply.records)
        machine.shard_frames, machine.replicas = reply.shard_frames, reply.replicas or machine.replicas
        self.on_reply(machine, shard, reply)

    def _on_machine_lost(self, machine: Machine, error: BaseException) -> None:
        machine.state = "lost"
        ray.kill(machine.actor)
        for shard in machine.out:
            self.shards.give_back(shard)
        reason = _last_line(error).split(". ")[0]
        if not self.in_state("starting", "working"):
            raise FlowdetError(
                f"the last machine, {machine.address}, is lost ({reason}). Mend that, then use --resume."
            )
        self.note(f"the machine {machine.address} is lost; the others will do its frames again.")

    def in_state(self, *states: str) -> list[Machine]:
        return [machine for machine in self.machines.values() if machine.state in states]

    def _hand_out(self) -> None:
        working, self._starved = self.in_state("working"), False
        shares = max(1, len(self.in_state("starting", "working"))) * SHARDS_OUT
        ahead = SHARDS_AHEAD * sum(machine.shard_frames for machine in working)
        for depth in range(SHARDS_OUT):
            for machine in (machine for machine in working if len(machine.out) <= depth):
                if (shard := self.shards.next(machine.shard_frames, shares, ahead)) is None:
                    self._starved = True
                    return
                machine.out.add(shard)
                call = machine.actor.run.remote(self._job, shard.source, self.shards.entries(shard))
                self._on_answer(machine, call, functools.partial(self._on_shard_reply, machine, shard))

    def _on_shard_reply(self, machine: Machine, shard: Shard, data: bytes) -> None:
        self._accept_reply(machine, shard, ShardReply.read(data))

    def close(self, hurry: Callable[[], bool]) -> None:
        """Lets the nodes close, and collects the files and counts that are left."""
        calls = {
            machine: machine.actor.close.remote(self._job).future() for machine in self.in_state("working")
        }
        give_up_at = time.monotonic() + CLOSE_S
        try:
            while not all(call.done() for call in calls.values()) and time.monotonic() < give_up_at:
                give_up_at = min(give_up_at, time.monotonic() + 3) if hurry() else give_up_at
                time.sleep(0.01)
            for machine, call in calls.items():
                if call.done() and not call.exception():
                    self._accept_reply(machine, None, ShardReply.read(call.result()))
                else:
                    self.note(f"the machine {machine.address} did not close its nodes.")
        finally:
            for machine in self.in_state("starting", "working"):
                ray.kill(machine.actor)
            self.wakeup.close()
            self._waker.close()


def _incompatibility(machine: Machine, check: Any) -> str | None:
    try:
        reason = check.result(1)
    except concurrent.futures.TimeoutError:
        reason = (
            f"gave no answer in {CHECK_S:.0f} s. See that it can reach the input, and the other machines."
        )
    except Exception as error:
        reason = f"cannot run flowdet ({_last_line(error)}). Install the same flowdet where its Ray runs."
    return reason and f"the machine {machine.address} {reason}"


def _last_line(error: BaseException) -> str:
    """Ray's errors end with their cause."""
    return (str(error).strip() or repr(error)).splitlines()[-1].rstrip(".")
