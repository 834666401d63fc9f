"""The Ray executor: processes for the stateful nodes, and stand-ins that replay the remote ones."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import zmq

from flowdet.cluster.file_transfer import deliver
from flowdet.cluster.records import FrameRecord, ShardReply
from flowdet.cluster.shards import Shard, Shards
from flowdet.cluster.split import Split, as_replayed
from flowdet.engine.executors.process import ProcessExecutor
from flowdet.engine.layout import threads_for
from flowdet.engine.scheduling.scheduler import Commands, RemoteTask, Scheduler
from flowdet.engine.scheduling.state import Task
from flowdet.engine.wire import messages
from flowdet.engine.wire.messages import TaskResult
from flowdet.errors import FlowdetError
from flowdet.graph.plan import Plan

if TYPE_CHECKING:
    from flowdet.cluster.actors import Machine

LARGE_BYTES = 256 << 10


class RayExecutor(ProcessExecutor):
    local = False

    def check(self, plan: Plan) -> None:
        """Refuses a graph that cannot be sharded, or whose input a machine cannot reach."""
        split = Split(plan)
        split.check()

        from flowdet.cluster.actors import ActorPool  # Ray is slow to import, so a refusal comes first
        from flowdet.cluster.connection import connected

        self.actors = ActorPool(split, self.resources.enter_context(connected()))

    def plan_to_schedule(self, plan: Plan, cores: int) -> Plan:
        split, nodes = self.actors.split, {}
        for name, node in split.plan.nodes.items():
            # Threads are fixed now, since the scheduler will be given the cores of the whole cluster.
            node = replace(node, threads=threads_for(split.plan, node, cores), process=None)
            nodes[name] = as_replayed(node) if name in split.remote else node
        return replace(split.plan, nodes=nodes)

    def start(self, scheduler: Scheduler, out_dir: Path, note: Callable[[str], None]) -> None:
        super().start(scheduler, out_dir, note)
        if any(node.process for node in self.actors.split.plan.nodes.values()):
            note('under Ray each node has a process of its own, whatever its key "process" says.')
        actors = self.actors
        self.stand_ins = [scheduler.stand_in_for(name) for name in actors.split.remote]
        self.remote = set(self.stand_ins)
        seekable = {name for name, node in actors.split.remote.items() if node.seekable}
        self.shards = Shards(scheduler.plan.listings, scheduler.progress.checkpoint.positions, seekable)
        self.records: dict[tuple[str, int], tuple[Machine, FrameRecord]] = {}  # by source and index
        self.numbers: dict[str, dict[tuple[Machine, int], int]] = {name: {} for name in actors.split.remote}
        self.replaced: str | None = None
        self.forget_at = 0
        actors.start(self.shards, out_dir, note, self.take)
        self.poller.register(actors.wakeup.fileno(), zmq.POLLIN)

    def carry_out(self, commands: Commands) -> None:
        starts = [worker for worker in commands.starts if worker not in self.remote]
        sends = {worker: calls for worker, calls in commands.sends.items() if worker not in self.remote}
        super().carry_out(Commands(starts, sends))

    def wait(self, seconds: float) -> None:
        if self.stopping:
            return super().wait(seconds)
        self.actors.poll()
        return super().wait(0 if self.replay() else seconds)

    def replay(self) -> bool:
        """Answers every call that can be answered, and says whether there was one."""
        now, answered = time.monotonic(), False
        for worker in self.stand_ins:
            while worker.calls and (answer := self.answer_for(worker.calls[0][0])):
                self.scheduler.replay(worker, *answer, now)
                answered = True
        if answered and self.scheduler.progress.account.read >= self.forget_at:
            self.forget_retired()
        return answered

    def answer_for(self, task: Task) -> tuple[TaskResult, RemoteTask | None] | None:
        """Gives None until a machine has sent the record of the task's frame."""
        frame, node = task.frame, task.station.node
        source = frame.source.name
        if frame.order > self.scheduler.progress.halted_at:
            return TaskResult(task.id, messages.CANCELLED, None, frame.admitted, frame.admitted), None
        machine, record = self.records.get((source, frame.index), (None, None))
        if machine is None or record is None:
            return None
        if node.is_source:
            self.shards.consumed[source] = frame.index + 1
        admitted = record.admitted + machine.offset
        if (outcome := record.tasks.get(node.name)) is None:  # its worker died on every try
            reason = record.failure or "its worker died"
            died = TaskResult(task.id, messages.FAILED, reason, admitted, admitted)
            return died, RemoteTask(0, admitted, admitted, admitted)
        ready, sent, start, end = (
            moment + machine.offset for moment in (outcome.ready, outcome.sent, outcome.start, outcome.end)
        )
        elsewhere = RemoteTask(self.number(node.name, machine, outcome.replica), ready, sent, admitted)
        return TaskResult(task.id, outcome.status, outcome.value, start, end, outcome.cpu), elsewhere

    def forget_retired(self) -> None:
        """Forgets the records of the frames that have retired."""
        progress = self.scheduler.progress
        positions = progress.checkpoint.positions
        self.records = {key: kept for key, kept in self.records.items() if key[1] >= positions.get(key[0], 0)}
        self.forget_at = progress.account.read + max(16, len(self.records) // 2)

    def number(self, node: str, machine: Machine, replica: int) -> int:
        """A replica's number over the whole cluster."""
        numbers = self.numbers[node]
        return numbers.setdefault((machine, replica), len(numbers))

    def take(self, machine: Machine, shard: Shard | None, reply: ShardReply) -> None:
        # Files first: once a frame is in the journal, a resume will not make its pictures again.
        if (replaced := deliver(reply.files, self.out_dir)) and not self.replaced:
            self.replaced = replaced[0]
            self.note(
                f"{self.replaced} was written more than once, and the last one is kept. A file that many "
                "frames add to needs a stateful node, which runs on the driver."
            )
        for fields in reply.logged:
            self.log(messages.Log(*fields))
        for text in reply.notes:
            self.note(text)
        self.count(machine, reply)
        if reply.error:
            raise FlowdetError(f"on the machine {machine.address}, {reply.error}")
        if shard is not None:
            self.records |= {(shard.source, index): (machine, one) for index, one in reply.records.items()}
            self.note_large_outputs(reply)
        for worker in self.stand_ins:
            if not worker.ready:
                self.scheduler.worker_ready(worker, None)

    def count(self, machine: Machine, reply: ShardReply) -> None:
        scheduler = self.scheduler
        for name, counts in reply.counts.items():
            for tally, amount in counts.tallies.items():
                scheduler.meter.add_tally(name, tally, amount)
            scheduler.meter.add_restarts(name, counts.restarts)
            if counts.trouble or (machine, 0) in self.numbers[name]:
                scheduler.meter.set_trouble(name, self.number(name, machine, 0), "", counts.trouble)
            for replica, usage in counts.usage.items():
                scheduler.meter.add_usage(name, self.number(name, machine, replica), *usage)
        for name, replicas in reply.replicas.items():
            for replica in range(replicas):
                self.number(name, machine, replica)
            scheduler.set_remote_replicas(name, len(self.numbers[name]))
        if not machine.frames:
            self.add_up_machines()

    def add_up_machines(self) -> None:
        """The report judges loads against the cores and the device slots of all the machines together."""
        scheduler, split = self.scheduler, self.actors.split
        machines = [machine for machine in self.actors.machines.values() if machine.replicas]
        devices = dict(split.plan.devices)
        for name in {node.device for node in split.remote.values() if node.device}:
            one = devices[name]
            devices[name] = replace(
                one, slots=one.slots and one.slots * len(machines), cpus=one.cpus and one.cpus * len(machines)
            )
        scheduler.set_capacity(sum(machine.cores for machine in machines), devices)

    def note_large_outputs(self, reply: ShardReply) -> None:
        for record in list(reply.records.values())[:1]:
            for output, reader in self.actors.split.crossing.items():
                outcome = record.tasks.get(output.node)
                sent = outcome.value.get(output.name) if outcome and outcome.status == messages.OK else None
                if sent and sent.nbytes > LARGE_BYTES:
                    self.note(
                        f'{output} is large, and crosses the network because "{reader}" runs on the driver. '
                        "Reduce it in a stateless node first."
                    )

    def stop_workers(self, hurry: Callable[[], bool]) -> None:
        try:
            super().stop_workers(hurry)
        finally:
            self.actors.close(hurry)

    def report(self) -> dict[str, Any]:
        machines = [
            {"address": one.address, "cores": one.cores, "frames": one.frames, "lost": one.state == "lost"}
            for one in self.actors.machines.values()
        ]
        return {"machines": machines}
