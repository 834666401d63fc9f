"""A real cluster of two Ray nodes. The second cannot see the driver's own folder, which holds the graph, the
node files, the model and the run folders; both see the input."""

import json
import shutil
import signal
import sys
from types import SimpleNamespace

import cv2
import psutil
import pytest

import flowdet
from flowdet.media.synthetic.scenes import scene
from flowdet.model.files import find
from tests.cluster.namespaces import HEAD, Cluster, finished, wait_until
from tests.support import FLOWDET, need, read_lines, read_report

need("ray")
pytestmark = [pytest.mark.xdist_group("ray"), pytest.mark.timeout(400)]

NODES = """
import json, os, pathlib, time
import flowdet

class Numbers(flowdet.Source):
    outputs = ("value",)
    count: int = 60
    def items(self):
        return range(self.count)
    def load(self, frame, item):
        if item == 5:
            raise flowdet.BadFrame("unreadable")
        return {"value": item}

class Work(flowdet.Node):
    inputs, outputs, stateless = ("value",), ("value", "odd"), True
    gate: str
    def setup(self):
        from helpers.sums import square
        self.square = square
        self.machine = os.environ["HOME"].rpartition("/")[2]
    def process(self, frame, value):
        pathlib.Path(self.gate, f"at-{self.machine}").touch()
        while os.path.exists(f"{self.gate}/hold-{self.machine}"):
            time.sleep(0.02)
        time.sleep(0.02)
        if os.path.exists(f"{self.gate}/raise-{value}"):
            raise ValueError("a bug")
        if value == 7:
            os.abort()
        flowdet.tally("worked")
        return None if value == 9 else {"value": self.square(value), "odd": value % 2 or None}

class Total(flowdet.Node):
    inputs, optional, total = ("value",), ("odd",), 0
    def setup(self):
        self.file = open(self.out_dir / "totals.jsonl", "a")
    def process(self, frame, value, odd):
        self.total += value
        print(json.dumps([frame.index, self.total, odd]), file=self.file, flush=True)
    def snapshot(self):
        return self.total, self.file.tell()
    def restore(self, state):
        self.total = state[0]
        self.file.truncate(state[1])
"""


def totals(count):
    kept = [n for n in range(count) if n not in (5, 7, 9)]
    return [[n, sum(m * m for m in kept if m <= n), n % 2 or None] for n in kept]


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    root = tmp_path_factory.mktemp("cluster")
    own, shared = root / "own", root / "shared"
    for folder in (own / "helpers", shared / "rgb", shared / "ir", shared / "labels"):
        folder.mkdir(parents=True)
    (own / "mine.py").write_text(NODES)
    (own / "helpers/sums.py").write_text("def square(n):\n    return n * n\n")
    shutil.copy(find("dod-n").path, own / "best.onnx")
    for number in range(16):
        made = scene(number)
        cv2.imwrite(shared / f"rgb/{number}.jpg", made.rgb)
        cv2.imwrite(shared / f"ir/{number}.jpg", made.ir)
        (shared / f"labels/{number}.txt").write_text("2 0.5 0.6 0.2 0.2\n")
    (shared / "rgb/3.jpg").write_bytes(b"not a picture")
    cluster = Cluster(root)
    try:
        cluster.start_head()
        cluster.add(hidden=[own])
        detector = [f"rgb={shared}/rgb", f"ir={shared}/ir", f"model={own}/best.onnx", "size=320"]
        yield SimpleNamespace(own=own, shared=shared, cluster=cluster, head=cluster.head, detector=detector)
    finally:
        cluster.close()


@pytest.fixture(autouse=True)
def no_command_is_left(place):
    yield
    place.head.end_commands()


def start(place, *arguments):
    return place.head.start(*FLOWDET, *arguments, "--executor", "ray", cwd=place.own)


def own_graph(place, name, count):
    gate = place.shared / name
    gate.mkdir()
    nodes = {
        "numbers": {"type": "mine.py:Numbers", "options": {"count": count}},
        "work": {"type": "mine.py:Work", "inputs": {"value": "numbers"}, "options": {"gate": str(gate)}},
        "total": {"type": "mine.py:Total", "inputs": {"value": "work.value", "odd": "work.odd"}},
    }
    nodes["work"]["retries"] = 0
    (place.own / f"{name}.yaml").write_text(json.dumps({"version": 1, "nodes": nodes}))
    return ["run", f"{name}.yaml", "--out", name], gate, place.own / name


def lines_in(path):
    return path.read_text().count("\n") if path.exists() else 0


def test_input_that_one_machine_lacks_is_refused_before_the_start(place):
    shutil.copytree(place.shared / "ir", place.own / "ir")
    command = [*FLOWDET, "run", "single", "source=ir", "--out", "refused", "--executor", "ray"]
    result = place.head.run(*command, cwd=place.own, env={"RAY_ADDRESS": "auto"}, status=2)
    assert f"the machine 10.77.0.2 cannot read {place.own}/ir" in result.stderr
    assert HEAD not in result.stderr
    assert not (place.own / "refused").exists()


def test_an_exception_stops_the_run_at_its_frame_and_resume_goes_on_after_that_and_after_ctrl_c(place):
    command, gate, out = own_graph(place, "resumed", 200)
    (gate / "raise-30").touch()
    stopped = finished(start(place, *command), 1)
    assert 'node "work" failed on frame "30": ValueError: a bug' in stopped.stderr
    assert 'raise ValueError("a bug")' in stopped.stderr
    assert read_lines(out / "totals.jsonl") == totals(30)

    (gate / "raise-30").unlink()
    process = start(place, *command, "--resume")
    wait_until(lambda: lines_in(out / "totals.jsonl") > 40, process)
    psutil.Process(process.pid).children()[0].send_signal(signal.SIGINT)
    finished(process, 130)
    frames = read_report(out)["frames"]
    assert frames["read"] < 200 and not frames["dropped"]
    assert read_lines(out / "totals.jsonl") == totals(frames["read"])

    place.head.run(*FLOWDET, *command, "--resume", cwd=place.own, status=1)  # and without the cluster
    assert read_lines(out / "totals.jsonl") == totals(200)
    report = read_report(out)
    assert report["frames"] == {"read": 200, "done": 198, "dropped": 0, "failed": 2}
    assert [(f["name"], f["node"]) for f in report["failures"]] == [("5", "numbers"), ("7", "work")]
    assert "SIGABRT" in report["failures"][1]["reason"]


def test_eval_scores_as_a_local_run_does(place):
    arguments = ["eval", "dod", *place.detector, "--labels", place.shared / "labels", "--frames", "3"]
    arguments += ["--names", "person,bicycle,car"]
    finished(start(place, *arguments, "--out", "scored"))
    place.head.run(*FLOWDET, *arguments, "--out", "scored-here", cwd=place.own)
    there, here = (
        json.loads((place.own / name / "metrics.json").read_text()) for name in ("scored", "scored-here")
    )
    assert there["classes"] == here["classes"]
    assert sum(row["detections"] for row in there["classes"].values())


def test_detections_and_pictures_equal_the_local_runs_when_a_machine_is_killed_mid_run(place):
    """The first machine is held until the second has delivered, and the second is killed holding frames."""
    gate = place.shared / "killed"
    gate.mkdir()
    (place.own / "held.py").write_text(
        "import os, pathlib, time\n"
        f"GATE = pathlib.Path({str(gate)!r})\n"
        "def hold(frame, detections):\n"
        "    machine = os.environ['HOME'].rpartition('/')[2]\n"
        "    (GATE / f'{machine}-{frame.index}').touch()\n"
        "    def done_there(): return len(list(GATE.glob('machine2-*')))\n"
        "    while (GATE / 'armed').exists() and (done_there() > 12) == (machine == 'machine2'):\n"
        "        time.sleep(0.02)\n"
        "    return detections\n"
    )
    nodes = {"hold": {"type": "held.py:hold", "inputs": {"detections": "nms"}}}
    nodes["write"] = {"inputs": {"detections": "hold"}}
    (place.own / "held.yaml").write_text(json.dumps({"version": 1, "extends": "dod", "nodes": nodes}))
    settings = [*place.detector, "read.repeat=5", "window=2"]
    local = flowdet.run(place.own / "held.yaml", settings=settings, out=place.own / "local")

    (gate / "armed").touch()
    received = place.head.received_bytes()
    process = start(place, "run", "held.yaml", *settings, "--out", "killed")
    wait_until(lambda: len(list(gate.glob("machine2-*"))) > 12, process)
    place.cluster.machines[1].kill()
    result = finished(process, 1)

    there, here = place.own / "killed", place.own / "local"
    assert "the machine 10.77.0.2 is lost" in result.stderr
    assert (there / "detections.jsonl").read_bytes() == (here / "detections.jsonl").read_bytes()
    assert any(line["detections"] for line in read_lines(there / "detections.jsonl"))
    pictures = [
        {path.name: path.read_bytes() for path in folder.glob("pictures/*")} for folder in (there, here)
    ]
    assert pictures[0] == pictures[1] and len(pictures[0]) == 75

    report = read_report(there)
    assert (report["frames"], report["failures"]) == (local["frames"], local["failures"])
    assert {name: node["frames"] for name, node in report["nodes"].items()} == {
        name: node["frames"] for name, node in local["nodes"].items()
    }
    assert [(one["address"], one["lost"]) for one in report["machines"]] == [
        (HEAD, False),
        ("10.77.0.2", True),
    ]
    assert all(one["frames"] for one in report["machines"])
    assert sum(one["frames"] for one in report["machines"]) == 80
    assert place.head.received_bytes() - received < report["machines"][1]["frames"] * scene(0).rgb.nbytes


def test_a_machine_may_join_mid_run_and_a_scripts_own_functions_reach_it(place):
    gate = place.shared / "joined"
    gate.mkdir()
    (place.own / "script.py").write_text(
        "import os, pathlib, time, flowdet\n"
        "from helpers.sums import square\n"
        f"GATE = pathlib.Path({str(gate)!r})\n"
        "def work(value):\n"
        "    (GATE / os.environ['HOME'].rpartition('/')[2]).touch()\n"
        "    while not (GATE / 'machine3').exists():\n"
        "        time.sleep(0.02)\n"
        "    return square(value)\n"
        "graph = flowdet.Graph()\n"
        "graph.add('numbers', 'mine.py:Numbers', options={'count': 100})\n"
        "graph.add('work', work, inputs={'value': 'numbers'}, replicas='auto')\n"
        "print([result['work'] for result in flowdet.stream(graph, out='joined', executor='ray')])\n"
    )
    process = place.head.start(sys.executable, "script.py", cwd=place.own)
    wait_until(lambda: any(gate.iterdir()), process)
    place.cluster.add(hidden=[place.own])
    assert str([n * n for n in range(100) if n != 5]) in finished(process).stdout.splitlines()
    assert read_report(place.own / "joined")["machines"][-1]["frames"]
