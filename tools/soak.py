"""Sends frames from three sources through a graph while its workers and its supervisor are killed at random,
then checks that none was lost, doubled, reordered or corrupted, and that memory and descriptors stayed flat.

    python -m tools.soak [--frames 2000000] [--kills 1000] [--supervisor-kills 20] [--seed 0]

The supervisor is killed in the first half only, so that one supervisor's memory is watched over the second.
"""

import argparse
import contextlib
import json
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from tools.soak_nodes import ROW, SOURCES, checksums, graph

MOST_GROWTH = 1.15
MOST_SILENCE_S = 120
MOST_IN_HAND = 8  # the camera's largest window in this graph
CAMERA = SOURCES.index("camera")


class Soak:
    def __init__(self, folder: Path, frames: int, seed: int) -> None:
        self.frames, self.rng = frames, random.Random(seed)
        self.graph, self.out, self.log = folder / "soak.yaml", folder / "out", folder / "log"
        self.graph.write_text(json.dumps(graph(frames // 2)))
        self.rows_counted = 0
        self.reached = [0, 0]  # by each file source
        self.before_kills: list[np.ndarray] = []  # the camera's last rows, as each kill left them
        self.samples: list[tuple[int, int]] = []
        self.start()

    def start(self) -> None:
        command = [sys.executable, "-m", "flowdet", "run", self.graph, "--out", self.out, "--resume", "-q"]
        with self.log.open("a") as log:
            self.supervisor = psutil.Popen(command, stdout=log, stderr=log)

    def rows(self, first: int = 0) -> np.ndarray:
        path = self.out / "rows.bin"
        return np.fromfile(path, ROW, offset=first * ROW.itemsize) if path.exists() else np.empty(0, ROW)

    def progress(self) -> int:
        """How far the two file sources have come, at the most."""
        rows = self.rows(max(0, self.rows_counted - 1000))
        self.rows_counted = max(0, self.rows_counted - 1000) + len(rows)
        for source in (0, 1):
            self.reached[source] = (
                rows["index"][rows["source"] == source].max(initial=self.reached[source] - 1) + 1
            )
        return int(sum(self.reached))

    def workers(self) -> list[psutil.Process]:
        servers = self.supervisor.children()
        return [worker for server in servers for worker in server.children() if worker.status() != "zombie"]

    def kill_supervisor(self) -> None:
        others = self.supervisor.children(recursive=True)
        self.supervisor.kill()
        self.supervisor.wait()
        while any(map(is_alive, others)):
            time.sleep(0.01)
        rows = self.rows()
        self.before_kills.append(rows[rows["source"] == CAMERA][-100:])
        self.start()

    def sample(self) -> None:
        processes = [self.supervisor, *self.supervisor.children(recursive=True)]
        self.samples.append(
            (sum(one.memory_full_info().pss for one in processes), sum(one.num_fds() for one in processes))
        )

    def run(self, kills: int, supervisor_kills: int) -> None:
        def moments(count: int, share: float) -> list[int]:
            return sorted(
                (self.rng.randrange(1, int(self.frames * share)) for _ in range(count)), reverse=True
            )

        self.kills_due, self.supervisor_kills_due = moments(kills, 0.95), moments(supervisor_kills, 0.5)
        before, moved_at, sample_at = 0, time.monotonic(), 0.0
        while self.supervisor.poll() is None:
            time.sleep(0.02)
            done, now = self.progress(), time.monotonic()
            if done == before:  # so each kill meets a run that is working
                if now - moved_at > MOST_SILENCE_S:
                    raise TimeoutError("the run makes no progress")
                continue
            before, moved_at = done, now
            with contextlib.suppress(psutil.Error, IndexError):  # a process ended meanwhile
                if self.supervisor_kills_due and self.supervisor_kills_due[-1] < done:
                    self.kill_supervisor()
                    self.supervisor_kills_due.pop()
                elif self.kills_due and self.kills_due[-1] < done:
                    self.rng.choice(self.workers()).kill()
                    self.kills_due.pop()
                elif now >= sample_at and done > self.frames / 2:
                    sample_at = now + 1
                    self.sample()
            if done >= self.frames:
                (self.out / "stop").touch()


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != "zombie"
    except psutil.NoSuchProcess:
        return False


def is_exact(rows: np.ndarray, report: dict, frames: int) -> bool:
    indices = [rows["index"][rows["source"] == source] for source in range(len(SOURCES))]
    return (
        all(np.array_equal(own, np.arange(frames // 2)) for own in indices[:CAMERA])
        and bool((np.diff(indices[CAMERA]) > 0).all())
        and np.array_equal(rows["checksum"], checksums(rows["index"]))
        and np.array_equal(rows["total"], np.cumsum(rows["checksum"]))
        and [report["sources"][name]["done"] for name in SOURCES] == list(map(len, indices))
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--frames", type=int, default=2_000_000, help="of the two file sources together")
    parser.add_argument("--kills", type=int, default=1000, help="of workers")
    parser.add_argument("--supervisor-kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--results-only", action="store_true", help="do not judge memory and descriptors")
    given = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(Path(folder), given.frames // 2 * 2, given.seed)
        try:
            soak.run(given.kills, given.supervisor_kills)
        finally:
            if soak.supervisor.poll() != 0:
                print(soak.log.read_text()[-3000:])
                with contextlib.suppress(psutil.Error):
                    soak.supervisor.kill()
        rows, report = soak.rows(), json.loads((soak.out / "report.json").read_text())

    exact = soak.supervisor.returncode == 0 and is_exact(rows, report, soak.frames)
    camera = set(rows[rows["source"] == CAMERA].tolist())
    unreported = [len(set(last.tolist()) - camera) for last in soak.before_kills]
    missed = len(soak.kills_due) + len(soak.supervisor_kills_due)
    for name, counts in report["sources"].items():
        print(f"{name:9} {counts}")
    print(f"kills     {given.kills - len(soak.kills_due)} of workers, {len(unreported)} of the supervisor")
    print(f"results   {len(rows)} rows, {'all exact and in order' if exact else 'WRONG'}")
    print(f"camera rows in the writer's hand at each kill of the supervisor, and so undone: {unreported}")
    flat = True
    if not given.results_only:
        fifths = [np.median(part, axis=0) for part in np.array_split(np.array(soak.samples), 5)]
        print("by fifths of the second half, medians over all its processes:")
        print("  PSS, MiB   ", *(f"{memory / (1 << 20):7.1f}" for memory, _ in fifths))
        print("  descriptors", *(f"{descriptors:7.0f}" for _, descriptors in fifths))
        flat = bool((fifths[-1] <= MOST_GROWTH * fifths[0]).all())
    return 0 if exact and flat and not missed and max(unreported, default=0) <= MOST_IN_HAND else 1


if __name__ == "__main__":
    sys.exit(main())
