"""What a worker's death or a full pool means for the frame in hand and for the run, put in words."""

from collections import defaultdict
from collections.abc import Iterable

from flowdet.engine.memory.arena import Buffer, size_of
from flowdet.engine.memory.pool import Pool
from flowdet.engine.scheduling.state import FrameState, Station, Task, Worker
from flowdet.graph.plan import NodePlan


def count_try(task: Task, node: NodePlan, cause: str, last: bool = False) -> str | None:
    """Counts a death against the frame in hand. If that was its last try, gives the reason why it fails.

    A shared process gets the frame once more, for its other nodes, and is told to fail it at this one.
    """
    task.deaths += 1
    if not last and task.deaths <= node.max_retries:
        return None
    reason = f"the worker {cause} on " + (
        "its only try" if task.deaths == 1 else f"each of {task.deaths} tries"
    )
    if task.station.shared:
        earlier = task.instructions.crashed if task.instructions else {}
        task.instruct(crashed={**earlier, node.name: reason})
        task.deaths = 0
    return reason


def why_fatal(station: Station, node: NodePlan, cause: str, blamed: Task | None) -> str | None:
    """Why a worker's death stops the run, if it does. `node` is the member that was at work."""
    # Room for a few bad frames in a row to use up their retries, and for every replica to be hit.
    if station.deaths > 5 * (station.node.max_retries + 1) + 2 * station.replicas:
        return (
            f'node "{node.name}" died {station.deaths} times with no frame done in between. '
            f"The last time, it {cause}."
        )
    lost = next((member for member in station.members if not member.survives_death), None)
    if lost is None or not station.was_ready:
        return None
    died = f'node "{node.name}" {cause}' + (f' on frame "{blamed.frame.name}"' if blamed else "")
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


def explain_shortage(
    nbytes: int, pool: Pool, workers: Iterable[Worker], frames_in_flight: Iterable[FrameState]
) -> str:
    need = f"out of shared memory: {nbytes:,} bytes are needed, and the run may use {_mib(pool.cap)}."
    if nbytes > pool.cap:
        return f"{need} Check the array's shape, or raise the limit with memory=SIZE."
    held: defaultdict[str, set[Buffer]] = defaultdict(set)
    for worker in workers:
        held[f'"{worker.station.node.name}" keeps'].update(worker.kept)
        held[f'"{worker.station.node.name}" is writing'].update(
            loan for call in worker.calls for task in call for loan in task.loans
        )
    for frame in frames_in_flight:
        for task in frame.tasks:
            held[f'"{task.station.node.name}" has inputs of'].update(
                buffer for payload in task.inputs.values() for buffer in payload.buffers
            )
    largest = sorted(
        ((sum(map(size_of, buffers)), who) for who, buffers in held.items() if buffers), reverse=True
    )
    holders = "; ".join(f"{who} {_mib(size)} in {len(held[who])} buffers" for size, who in largest[:5])
    return f"{need} Node {holders}. Keep fewer frames, lower window=N, or raise the limit with memory=SIZE."
