"""Nodes that start processes work as in a plain script, and leave none behind."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from flowdet.api.executors import open_executor
from flowdet.api.running import Run
from flowdet.engine import supervisor
from flowdet.graph.load import load_plan
from flowdet.node.user_files import import_file
from tests.runs import Running, chain, node, saved, until, values
from tests.support import read_report

POOLS = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
import flowdet
from beside import OFFSET

def square(number):
    return number * number + OFFSET

class Squares(flowdet.Node):
    inputs = ("image",)

    def setup(self):
        self.pools = [
            ProcessPoolExecutor(1, multiprocessing.get_context(method))
            for method in ("fork", "spawn", "forkserver")
        ]

    def process(self, frame, image):
        print(*(pool.submit(square, frame.index).result() for pool in self.pools))
"""


def test_pools_run_a_function_of_the_nodes_file_and_need_no_closing(tmp_path):
    folder = tmp_path / "v1.2 é@%41"
    folder.mkdir()
    (folder / "my-nodes.py").write_text(POOLS)
    (folder / "beside.py").write_text("OFFSET = 1")
    graph = saved(folder, chain(node("Ramp", count=3), {"type": "my-nodes.py:Squares"}))
    with Running(graph, "--out", tmp_path / "out", "--quiet") as run:
        assert run.communicate(timeout=120) == ("1 1 1\n2 2 2\n5 5 5\n", "")
        assert run.returncode == 0
        until(lambda: not run.processes(), 10)


def test_a_node_file_is_imported_anew_after_an_edit_and_its_functions_pickle(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    path = tmp_path / "json.py"
    for number in (1, 2):
        path.write_text(f"def answer(): return {number}")
        assert pickle.loads(pickle.dumps(import_file(path).answer))() == number


def alive(pid):
    return Path(f"/proc/{pid}/cwd").exists()


def waits_for_a_child(frame, image, *, pids: str, on: int = 0) -> None:
    earlier = Path(pids).read_text().split()
    until(lambda: not any(map(alive, earlier)))
    if frame.index == on:
        child = subprocess.Popen(["sleep", "600"])
        Path(pids).write_text(" ".join([*earlier, str(child.pid)]))
        child.wait()


def starts_a_child(image) -> None:
    subprocess.Popen(["sleep", "600"])


@pytest.fixture
def pids(tmp_path):
    (tmp_path / "pids").touch()
    return tmp_path / "pids"


def with_a_child(pids, **keys):
    waiting = {"type": f"{__file__}:waits_for_a_child", "options": {"pids": str(pids)}, **keys}
    return saved(pids.parent, chain(node("Ramp", count=2), waiting))


def test_the_children_of_a_worker_that_timed_out_die_with_it(tmp_path, pids):
    with Running(with_a_child(pids, timeout_s=1, retries=1), "--out", tmp_path / "out") as run:
        run.finish(1)
    frames = read_report(tmp_path / "out")["frames"]
    assert (frames["done"], frames["failed"], len(pids.read_text().split())) == (1, 1, 2)


@pytest.mark.parametrize("victim", ["supervisor", "fork server"])
def test_no_child_survives_a_kill(tmp_path, pids, victim):
    with Running(with_a_child(pids), "--out", tmp_path / "out") as run:
        until(pids.read_text)
        os.kill(run.pid if victim == "supervisor" else run.named("flowdet-server")[0], signal.SIGKILL)
        run.finish(-signal.SIGKILL if victim == "supervisor" else 1)
    assert not alive(pids.read_text())


def test_processes_that_a_node_started_end_with_the_run(tmp_path):
    graph = saved(tmp_path, chain(node("Ramp", count=1), {"type": f"{__file__}:starts_a_child"}))
    with Running(graph, "--out", tmp_path / "out") as run:
        run.finish(0)
    assert read_report(tmp_path / "out")["frames"]["done"] == 1


def test_a_worker_that_is_stopped_between_frames_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "STALL_S", 0.3)
    stopped = []

    def stop_until_named(run, now):
        (log,) = (worker for worker in run.scheduler.workers.values() if worker.station.node.name == "log")
        if not stopped and (tmp_path / "holding").exists() and not log.calls:
            os.kill(log.pid, signal.SIGSTOP)
            stopped.append(now)
            (tmp_path / "open").touch()
        named = any(f'node "log" (pid {log.pid}) has held frame' in note for note in run.notes)
        if named or (stopped and now > stopped[0] + 30):
            with contextlib.suppress(ProcessLookupError):
                os.kill(log.pid, signal.SIGCONT)

    with open_executor() as executor:
        plan = load_plan(chain(node("Listed"), node("Gate"), node("Log")))
        report = Run(plan, executor, tmp_path).execute([stop_until_named])
    assert any(note.startswith('node "log"') and "has held frame" in note for note in report["notes"])
    assert values(tmp_path) == list(range(20))
