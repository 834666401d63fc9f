"""The cluster that flowdet starts itself, in a namespace that has an address besides loopback."""

import ipaddress
import json
import random
import sys

import pytest
import yaml

from flowdet.cluster.connection import local_environment
from tests.cluster.namespaces import Machine
from tests.media.films import encode
from tests.media.video.test_segments import X264, drifting
from tests.support import FLOWDET, need, need_program, read_lines

need("ray")
pytestmark = pytest.mark.xdist_group("ray")

SCRIPT = """
import json, os, subprocess, flowdet

class Numbers(flowdet.Source):
    outputs = ("value",)
    def items(self):
        return range(40)
    def load(self, frame, item):
        return {"value": item}

def look(frame, value):
    if frame.index == 20 and not os.path.exists(MARK):  # its supervisor, which is the Ray actor, crashes
        open(MARK, "w").close()
        import psutil
        psutil.Process().parent().parent().kill()
    return [value, os.environ["HOME"], frame.index or subprocess.check_output(["ss", "-Hltn"], text=True)]

MARK = os.path.abspath("crashed")
graph = flowdet.Graph()
graph.add("numbers", Numbers)
graph.add("look", look, inputs={"value": "numbers"}, replicas="auto")
print(json.dumps([result["look"] for result in flowdet.stream(graph, executor="ray")]))
"""

TWO_RUNS = """
import flowdet

class Numbers(flowdet.Source):
    outputs = ("value",)
    count: int
    def items(self):
        return range(self.count)
    def load(self, frame, item):
        return {"value": item}

class Double(flowdet.Node):
    inputs, outputs, stateless = ("value",), ("value",), True
    fails_in: str
    def setup(self):
        assert self.fails_in != "setup"
    def process_batch(self, frames, value):
        return [{"value": 2 * one} for one in value]
    def close(self):
        assert self.fails_in != "close"

def log(frame, value) -> None:
    print("got", frame.source, value)

graph = flowdet.Graph(devices={"npu": {"slots": 1}})
graph.add("numbers", Numbers, each={"left": 300, "right": 7}, options={"count": "${each}"})
graph.add("double", Double, inputs={"value": "numbers"}, batch=4, replicas=2, device="npu")
graph.add("log", log, inputs={"value": "double"})
for method in ("setup", "close"):
    try:
        flowdet.run(graph, settings=[f"double.fails_in={method}"], executor="ray")
    except flowdet.RunError as error:
        print("error", error.report["frames"]["done"], str(error).splitlines()[0])
"""

TOPOLOGIES = """
import json, flowdet

class Lists(flowdet.Source):
    outputs = ("values",)
    lengths: list[int]
    def items(self):
        return self.lengths
    def load(self, frame, item):
        return {"values": [10 * item + n for n in range(item)]}

def double(value):
    if value == 41:
        raise flowdet.BadFrame("smudged")
    return 2 * value

def negate(value):
    return -value

class Pairs(flowdet.Node):
    inputs, outputs, per_source = ("values",), ("pair",), True
    def setup(self):
        self.window = []
    def process(self, frame, values):
        self.window.append(values)
        return self.on_source_end(frame) if len(self.window) == 2 else None
    def on_source_end(self, frame):
        pair, self.window = self.window, []
        return {"pair": pair} if pair else None

def log(frame, pair) -> None:
    print("got", json.dumps([frame.source, pair]), flush=True)

graph = flowdet.Graph()
graph.add("read", Lists, each={"left": [2, 0, 4, 1], "right": [0, 3, 1]}, options={"lengths": "${each}"})
graph.add("double", double, inputs={"value": "read"}, map="value", replicas=2)
graph.add("negate", negate, inputs={"value": "double"}, map="value")
graph.add("pairs", Pairs, inputs={"values": "negate"})
graph.add("log", log, inputs={"pair": "pairs"})
print("report", json.dumps(flowdet.run(graph, executor="ray")))
"""

ORDINARY = """
import logging, random, sys, flowdet

logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="logged %(node)s %(message)s")
generator = random.Random(0)

class Numbers(flowdet.Source):
    outputs = ("value",)
    def items(self):
        return range(6)
    def load(self, frame, item):
        return {"value": item}

def draw(value):
    logging.info("%d %r", value, generator.random())
    return value

graph = flowdet.Graph()
graph.add("draw", draw, inputs={"value": graph.add("numbers", Numbers)}, replicas="auto")
list(flowdet.stream(graph, executor="ray"))
"""


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path / "home")
    del machine.environment["RAY_AUTH_TOKEN"]
    try:
        machine.link(1, "10.77.0.1")
        yield machine
    finally:
        machine.kill()


def test_it_listens_on_loopback_only_survives_a_crashed_actor_and_leaves_nothing(machine, tmp_path):
    need_program("ss")
    (tmp_path / "script.py").write_text(SCRIPT)
    printed = machine.run(sys.executable, "script.py", cwd=tmp_path).stdout  # Ray reports the crash there too
    results = json.loads(next(line for line in printed.splitlines() if line.startswith("[[")))
    assert [value for value, _, _ in results] == list(range(40))
    assert (tmp_path / "crashed").exists()
    assert {home for _, home, _ in results} == {str(tmp_path / "home")}
    hosts = {line.split()[3].rpartition(":")[0] for line in results[0][2].splitlines()}
    hosts = {host.strip("[]").removeprefix("::ffff:").replace("*", "::") for host in hosts}
    assert hosts and all(ipaddress.ip_address(host).is_loopback for host in hosts), results[0][2]
    assert [one.cmdline() for one in machine.processes() if one.status() != "zombie"] == []


def test_two_sources_keep_their_order_and_a_node_that_fails_to_open_or_close_is_named(machine, tmp_path):
    (tmp_path / "script.py").write_text(TWO_RUNS)
    result = machine.run(sys.executable, "script.py", cwd=tmp_path)
    lines = result.stdout.splitlines()
    assert [line for line in result.stderr.splitlines() if not line.startswith("flowdet: ")] == []
    for source, count in (("left", 300), ("right", 7)):
        assert [int(line.split()[2]) for line in lines if line.startswith(f"got {source}")] == [
            *range(0, 2 * count, 2)
        ]
    assert [line.partition("()")[0] for line in lines if line.startswith("error")] == [
        'error 0 on the machine 127.0.0.1, node "double" failed in setup',
        'error 307 on the machine 127.0.0.1, node "double" failed in close',
    ]


def test_items_are_mapped_on_the_machines_and_each_source_is_closed_on_the_driver(machine, tmp_path):
    (tmp_path / "script.py").write_text(TOPOLOGIES)
    lines = machine.run(sys.executable, "script.py", cwd=tmp_path).stdout.splitlines()
    got = [json.loads(line[4:]) for line in lines if line.startswith("got ")]
    assert [pair for source, pair in got if source == "left"] == [[[-40, -42], []], [[-20]]]
    assert [pair for source, pair in got if source == "right"] == [[[], [-60, -62, -64]], [[-20]]]
    (report,) = (json.loads(line[7:]) for line in lines if line.startswith("report "))
    assert report["frames"] == {"read": 7, "done": 6, "dropped": 0, "failed": 1}
    assert [(one["node"], one["reason"]) for one in report["failures"]] == [("double", "item 1: smudged")]
    assert [report["nodes"][name]["counts"]["items"] for name in ("double", "negate")] == [11, 7]


def test_one_video_is_shared_out_and_gives_the_local_runs_lines(machine, tmp_path):
    encode(tmp_path / "a.mp4", drifting(130), **X264)
    run = [*FLOWDET, "run", "single", "source=a.mp4", "draw=false", "conf=0.01", "size=96"]
    machine.run(*run, "--executor", "ray", "--out", "shared", cwd=tmp_path)
    machine.run(*run, "read.replicas=1", "--out", "local", cwd=tmp_path)
    shared, local = (read_lines(tmp_path / name / "detections.jsonl") for name in ("shared", "local"))
    assert shared == local
    assert len(local) == 130


def test_records_reach_the_driver_and_a_machine_draws_numbers_of_its_own(machine, tmp_path):
    (tmp_path / "script.py").write_text(ORDINARY)
    lines = machine.run(sys.executable, "script.py", cwd=tmp_path).stdout.splitlines()
    logged = sorted(line.split()[2:] for line in lines if line.startswith("logged draw "))
    assert [int(value) for value, _ in logged] == list(range(6))
    assert repr(random.Random(0).random()) not in [drawn for _, drawn in logged]


def test_it_is_told_not_to_report_or_to_look_for_a_cloud(tmp_path):
    environment = local_environment(tmp_path)
    assert environment["RAY_USAGE_STATS_ENABLED"] == environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert environment["HOME"] == str(tmp_path)
    assert yaml.safe_load((tmp_path / "ray_bootstrap_config.yaml").read_text())["provider"]["type"] == "local"


def test_an_address_where_nothing_answers_is_refused(machine, tmp_path):
    command = [*FLOWDET, "run", "dod", "--executor", "ray"]
    result = machine.run(*command, cwd=tmp_path, env={"RAY_ADDRESS": "127.0.0.1:6379"}, status=2)
    assert "no Ray cluster answers at RAY_ADDRESS=127.0.0.1:6379" in result.stderr
    assert not (tmp_path / "runs").exists()
