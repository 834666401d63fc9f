import os
import shutil
import subprocess
import sys

from flowdet.graph.load import load_plan
from tests.runs import CAST, values
from tests.support import cli

GRAPH = """\
# The night shift's graph.
version: 1
nodes:
  read:
    type: cast.py:Listed      # twelve pictures
    options: {count: 12}
  # Stands in for the accelerator.
  hold:
    type: TYPE
    inputs: {value: read}
    options: {ms: 40}
  log:
    type: cast.py:Log
    inputs: {image: hold}
  pace: {type: delay, inputs: {value: read}, options: {ms: 15}, device: only}
devices:
  only: {slots: 1}
"""
LIAR = """
import time, flowdet

class Liar(flowdet.Node):
    inputs = outputs = ("value",)
    stateless = True  # though it counts
    ms: float = 0
    seen = 0

    def process(self, frame, value):
        seen = self.seen
        time.sleep(self.ms / 1000)
        self.seen = seen + 1
        return {"value": value + self.seen}
"""


def tune(folder, kind, *arguments, status=0):
    shutil.copy(CAST, folder)
    (folder / "liar.py").write_text(LIAR)
    (folder / "mine.yaml").write_text(GRAPH.replace("TYPE", kind))
    return cli(
        "tune", "mine.yaml", "-o", "out/tuned.yaml", "--seconds", 0.3, *arguments, cwd=folder, status=status
    )


def test_the_tuned_file_is_the_users_own_with_more_concurrency_and_the_same_results(tmp_path):
    assert "Unchanged on the first 12 frames: hold.value" in tune(tmp_path, "delay").stdout
    tuned = tmp_path / "out/tuned.yaml"
    for comment in ("# The night shift's graph.", "# twelve pictures", "# Stands in for the accelerator."):
        assert comment in tuned.read_text()
    assert load_plan(tuned).nodes["hold"].concurrency > 1
    assert not (tmp_path / "runs").exists()
    cli("run", tuned, "--out", tmp_path / "run")
    assert values(tmp_path / "run") == list(range(12))


def test_a_layout_that_changes_the_results_is_rejected(tmp_path):
    assert "is rejected: hold.value changed on frame" in tune(tmp_path, "liar.py:Liar").stderr
    hold = load_plan(tmp_path / "out/tuned.yaml").nodes["hold"]
    assert (hold.replicas, hold.concurrency) == (1, 1)


def test_a_latency_limit_that_cannot_be_met_writes_nothing(tmp_path):
    assert (
        "no layout keeps the p99 latency under 5 ms"
        in tune(tmp_path, "delay", "--latency-ms", 5, status=1).stderr
    )
    assert not (tmp_path / "out").exists()


def test_it_says_when_other_programs_took_the_cores(tmp_path):
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in os.sched_getaffinity(0)]
    try:
        assert "Other programs took up to" in tune(tmp_path, "delay", "--latency-ms", 5, status=1).stderr
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


def test_a_live_source_and_an_unwritable_file_are_refused_before_any_trial(tmp_path):
    assert "live source" in tune(tmp_path, "delay", "read.type=cast.py:Camera", status=2).stderr
    (tmp_path / "out").touch()
    assert "cannot write out/tuned.yaml" in tune(tmp_path, "delay", status=2).stderr


def test_the_goal_of_latency_spreads_a_lone_frames_items(tmp_path):
    (tmp_path / "g.yaml").write_text(
        "nodes:\n"
        "  read: {type: 'tests.engine.executors.topology_nodes:Crops', options: {counts: [3]}}\n"
        "  hold: {type: delay, inputs: {value: read.names}, options: {ms: 60}, map: value}\n"
    )
    cli("tune", tmp_path / "g.yaml", "--goal", "latency", "--seconds", "0.3", "-o", tmp_path / "t.yaml")
    plan = load_plan(tmp_path / "t.yaml")
    assert (plan.window, plan.nodes["hold"].replicas) == (1, 3)
