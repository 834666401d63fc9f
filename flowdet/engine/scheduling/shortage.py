"""The message for a full pool: what was needed, and who holds what."""

from collections import defaultdict
from collections.abc import Iterable

from flowdet.engine.memory.arena import Buffer, size_of
from flowdet.engine.memory.pool import Pool
from flowdet.engine.scheduling.state import Flight, Worker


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
