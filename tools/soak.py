"""Sends frames through a graph with joins and replicas while workers are killed at random, then checks
that none was lost, doubled, reordered or corrupted, and that memory and file descriptors stayed flat.

    python -m tools.soak [--frames 1000000] [--kills 500] [--seed 0]
"""

import argparse
import contextlib
import os
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import flowdet
from flowdet.api.running import Run
from flowdet.engine.workers.launch import ForkServer
from flowdet.graph.load import load_plan

WORDS = 512  # 4 KiB, so that every array goes through shared memory
PATTERN = np.arange(WORDS, dtype=np.int64)
SKIP_EVERY = 7
MOST_GROWTH = 1.15


class Numbers(flowdet.Source):
    outputs = ("value",)
    count: int = 0

    def items(self) -> range:
        return range(self.count)

    def load(self, frame: flowdet.Frame, item: int) -> dict[str, Any]:
        return {"value": np.add(PATTERN, item, out=frame.empty(WORDS, np.int64))}


def triple(value: np.ndarray) -> np.ndarray:
    return value * 3


def pass_most(frame: flowdet.Frame, value: np.ndarray) -> np.ndarray | None:
    return value if frame.index % SKIP_EVERY else None


@flowdet.function(optional=("right",))
def join(left: np.ndarray, right: np.ndarray | None) -> np.ndarray:
    return left if right is None else left + right


class Tally(flowdet.Node):
    """Writes each frame's index, checksum and the running total, which is state that must survive."""

    inputs = ("value",)

    def setup(self) -> None:
        self.file = (self.out_dir / "rows.bin").open("ab", buffering=0)
        self.total = self.length = 0

    def process(self, frame: flowdet.Frame, value: np.ndarray) -> None:
        checksum = int(value @ PATTERN + value[0])
        self.total += checksum
        self.length += self.file.write(np.array([frame.index, checksum, self.total], np.int64).tobytes())

    def snapshot(self) -> list[int]:
        return [self.total, self.length]

    def restore(self, state: list[int]) -> None:
        self.total, self.length = state
        self.file.truncate(self.length)


def expected_rows(frames: int) -> np.ndarray:
    index = np.arange(frames, dtype=np.int64)
    checksum = np.where(index % SKIP_EVERY, 4, 3) * (PATTERN @ PATTERN + index * (PATTERN.sum() + 1))
    return np.stack([index, checksum, np.cumsum(checksum)], axis=1)


def graph(frames: int) -> flowdet.Graph:
    here = Path(__file__).resolve()
    built = flowdet.Graph()
    built.add("read", f"{here}:Numbers", options={"count": frames}, replicas=2)
    built.add("left", f"{here}:triple", inputs={"value": "read"}, replicas=2)
    built.add("right", f"{here}:pass_most", inputs={"value": "read"})
    built.add("join", f"{here}:join", inputs={"left": "left", "right": "right"}, replicas=2)
    built.add("tally", f"{here}:Tally", inputs={"value": "join"})
    return built


def footprint(pids: list[int]) -> tuple[int, int]:
    """Proportional set size in bytes, and open descriptors."""
    memory = descriptors = 0
    for pid in pids:
        words = Path(f"/proc/{pid}/smaps_rollup").read_text().split()
        memory += int(words[words.index("Pss:") + 1]) << 10
        descriptors += len(os.listdir(f"/proc/{pid}/fd"))
    return memory, descriptors


class Killer:
    def __init__(self, frames: int, kills: int, seed: int) -> None:
        self.rng = random.Random(seed)
        self.due = sorted((self.rng.randrange(int(frames * 0.95)) for _ in range(kills)), reverse=True)
        self.killed: dict[int, str] = {}
        self.samples: list[tuple[int, int]] = []
        self.sample_at = 0.0

    def __call__(self, run: Run, now: float) -> None:
        assert run.server is not None
        workers = list(run.scheduler.workers.values())
        living = [worker for worker in workers if worker.pid and worker.id not in self.killed]
        if now >= self.sample_at and len(living) == len(workers) and all(w.ready for w in workers):
            self.sample_at = now + 1
            with contextlib.suppress(OSError):
                self.samples.append(
                    footprint([os.getpid(), run.server.process.pid, *(w.pid or 0 for w in living)])
                )
        while living and self.due and self.due[-1] < run.scheduler.ledger.account.read:
            self.due.pop()
            victim = living.pop(self.rng.randrange(len(living)))
            run.server.tell(
                ["kill", victim.id]
            )  # SIGKILL, from the one process that knows the pid is still its
            self.killed[victim.id] = victim.stage.node.name


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--frames", type=int, default=1_000_000)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--results-only", action="store_true", help="do not judge memory and descriptors")
    given = parser.parse_args()

    killer = Killer(given.frames, given.kills, given.seed)
    with tempfile.TemporaryDirectory() as folder, ForkServer() as server:
        report = Run(load_plan(graph(given.frames)), server, Path(folder), tell=lambda _: None).execute(
            [killer]
        )
        rows = np.fromfile(Path(folder, "rows.bin"), np.int64).reshape(-1, 3)

    exact = np.array_equal(rows, expected_rows(given.frames)) and report["frames"]["done"] == given.frames
    restarts = sum(node["restarts"] for node in report["nodes"].values())
    print(f"frames    {report['frames']}, {report['fps']:.0f}/s, {report['error'] or 'no error'}")
    print(f"kills     {len(killer.killed)} {dict(Counter(killer.killed.values()))}; restarts {restarts}")
    print(f"results   {len(rows)} rows, {'all exact and in order' if exact else 'WRONG'}")
    flat = True
    if not given.results_only:
        fifths = [np.median(part, axis=0) for part in np.array_split(np.array(killer.samples), 5)]
        print("by fifths of the run, medians over all its processes:")
        print("  PSS, MiB   ", *(f"{memory / (1 << 20):7.1f}" for memory, _ in fifths))
        print("  descriptors", *(f"{descriptors:7.0f}" for _, descriptors in fifths))
        flat = bool((fifths[-1] <= MOST_GROWTH * fifths[0]).all())
    return 0 if exact and flat and len(killer.killed) == given.kills else 1


if __name__ == "__main__":
    sys.exit(main())
