"""What the supervisor needs of whatever runs the workers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flowdet.engine.scheduling.layout import device_of, threads_for
from flowdet.engine.scheduling.scheduler import Commands, Scheduler
from flowdet.engine.scheduling.state import Task, Worker
from flowdet.engine.workers.runner import Brief


class Crew(ABC):
    """Carries out the scheduler's commands, and tells it what came of them."""

    def __init__(self, scheduler: Scheduler, out_dir: Path, note: Callable[[str], None]) -> None:
        self.scheduler = scheduler
        self.out_dir = out_dir
        self.note = note

    @abstractmethod
    def carry_out(self, commands: Commands) -> None: ...

    @abstractmethod
    def wait(self, seconds: float) -> None:
        """Delivers events to the scheduler, waiting up to that long for the first."""

    @abstractmethod
    def in_hand(self) -> list[tuple[Worker, Task, float]]:
        """The task that each busy worker has begun, or should have, and since when."""

    @abstractmethod
    def dismiss(self, hurry: Callable[[], bool]) -> None:
        """Closes the nodes and ends the workers. Once `hurry` is true, it waits only briefly."""

    def brief(self, worker: Worker) -> Brief:
        scheduler, node = self.scheduler, worker.stage.node
        plan = scheduler.plan
        feed = scheduler.feeds.get(node.name)
        return Brief(
            name=node.name,
            type=node.type,
            target=node.target,
            options=dict(node.options),
            outputs=node.outputs,
            read=plan.outputs_read[node.name],
            optional=node.optional,
            kind=node.kind,
            stateless=node.stateless,
            snapshots=node.snapshots,
            live=node.live,
            batched=node.batch > 1,
            skip_errors=node.on_error == "skip",
            threads=threads_for(plan, node, scheduler.cores),
            cpus=device_of(plan, node).cpus,
            out_dir=self.out_dir,
            snapshot=worker.stage.snapshot,
            next_index=feed.next_index if feed else 0,
        )

    def tally(self, worker: Worker, name: str, amount: int) -> None:
        self.scheduler.meter.nodes[worker.stage.node.name].tallies[name] += amount

    def broken(self, worker: Worker, method: str, reason: str, now: float) -> None:
        self.scheduler.abort(f'node "{worker.stage.node.name}" failed in {method}(): {reason}', now)


def on_the_wire(task: Task) -> list[Any]:
    flight, bodies = task.flight, {}
    for port, payload in task.inputs.items():
        bodies[port] = payload[0]
    return [task.id, flight.feed.stage.node.name, flight.index, flight.name, flight.time, bodies, task.loans]
