"""What a worker's death means for the frame that it had in hand, and for the run."""

from collections import defaultdict
from collections.abc import Iterable

from flowdet.engine.memory.arena import Buffer, size_of
from flowdet.engine.memory.pool import Pool
from flowdet.engine.scheduling.state import Flight, Stage, Task, Worker
from flowdet.graph.plan import NodePlan


def count_try(task: Task, node: NodePlan, cause: str, last: bool = False) -> str | None:
    """Why the frame fails at this node, if that was its last try.

    A shared process gets the frame once more, for its other nodes, with orders to fail it at this one.
    """
    task.deaths += 1
    if not last and task.deaths <= node.max_retries:
        return None
    reason = f"the worker {cause} on " + (
        "its only try" if task.deaths == 1 else f"each of {task.deaths} tries"
    )
    if task.step.stage.fused:
        task.order("failed", task.orders.get("failed", {}) | {node.name: reason})
        task.deaths = 0
    return reason


def why_fatal(stage: Stage, node: NodePlan, cause: str, blamed: Task | None) -> str | None:
    """`node` is the stage's member that was at work."""
    # Room for a few bad frames in a row to use up their retries, and for every replica to be hit.
    if stage.deaths > 5 * (stage.node.max_retries + 1) + 2 * stage.replicas:
        return (
            f'node "{node.name}" died {stage.deaths} times with no frame done in between. '
            f"The last time, it {cause}."
        )
    lost = next((member for member in stage.members if not member.survives_death), None)
    if lost is None or not stage.was_ready:
        return None
    died = f'node "{node.name}" {cause}' + (f' on frame "{blamed.flight.name}"' if blamed else "")
    if lost is not node:
        died += f'. Node "{lost.name}" died with it, as they share a process'
    if lost.is_source:
        return (
            f"{died}, and cannot be replayed: a new one would repeat or skip frames. Give it snapshot() "
            "and restore(), or items() and load()."
        )
    return (
        f"{died}, and what it knew is lost. To carry on after a death, give it snapshot() and restore(), "
        'mark it stateless, or set "retries" to accept a fresh start.'
    )


def _mib(nbytes: int) -> str:
    return f"{nbytes / (1 << 20):,.1f} MiB"


def explain_shortage(nbytes: int, pool: Pool, workers: Iterable[Worker], flights: Iterable[Flight]) -> str:
    need = f"out of shared memory: {nbytes:,} bytes are needed, and the run may use {_mib(pool.cap)}."
    if nbytes > pool.cap:
        return f"{need} Check the array's shape, or raise the limit with memory=SIZE."
    held: defaultdict[str, set[Buffer]] = defaultdict(set)
    for worker in workers:
        held[f'"{worker.stage.node.name}" keeps'] |= worker.kept
        held[f'"{worker.stage.node.name}" is writing'].update(
            loan for call in worker.calls for task in call for loan in task.loans
        )
    for flight in flights:
        for task in flight.tasks:
            held[f'"{task.step.stage.node.name}" has inputs of'].update(
                buffer for payload in task.inputs.values() for buffer in payload.buffers
            )
    largest = sorted(
        ((sum(map(size_of, buffers)), who) for who, buffers in held.items() if buffers), reverse=True
    )
    holders = "; ".join(f"{who} {_mib(size)} in {len(held[who])} buffers" for size, who in largest[:5])
    return f"{need} Node {holders}. Keep fewer frames, lower window=N, or raise the limit with memory=SIZE."
