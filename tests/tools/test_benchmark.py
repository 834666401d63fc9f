"""The benchmark command runs, counts what arrives and judges its targets. No figure is held to anything."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import av
import numpy as np
import pytest

from flowdet.detection.letterbox import fit, letterbox
from flowdet.model.packing import pixels_in
from tests.support import ROOT
from tools.benchmark import enlarged, tables
from tools.benchmark.contest import Contest, Entrant, ratio
from tools.benchmark.launch import Failed, Launcher, Program
from tools.benchmark.programs import limit, messages
from tools.benchmark.programs.job import VARIABLE
from tools.benchmark.programs.site_cameras import differing


def quick(tmp_path, *suites, data=""):
    """Its peers' interpreter is one that finds no module."""
    command = [
        "-m",
        "tools.benchmark",
        *suites,
        "--quick",
        "--peers",
        "false",
        "--plots",
        tmp_path,
        "--json",
        tmp_path / "out.json",
    ]
    environment = os.environ | {"FLOWDET_TEST_DATA": str(data)}
    result = subprocess.run(
        [sys.executable, *command], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout, json.loads((tmp_path / "out.json").read_text())["suites"]


def test_the_engines_suites_run_and_what_is_missing_is_skipped_by_name(tmp_path):
    text, suites = quick(tmp_path, "transport", "latency", "overhead", "scale", "startup", "cameras", "board")
    assert "dora-rs was skipped" in text and "iceoryx2 was skipped" in text
    assert "The suite board was skipped" in text
    for contest in (contest for contests in suites.values() for contest in contests):
        for name, entrant in contest["entrants"].items():
            assert len(entrant["rounds"]) == (name not in ("dora-rs", "iceoryx2"))
    against_queue, _, against_dora, _ = suites["transport"][0]["targets"]
    assert against_queue["value"] > 0 and against_dora["value"] is None


def test_the_pipelines_suites_run(tmp_path):
    _, suites = quick(tmp_path, "serving", "loading")
    assert all(contest["entrants"]["flowdet"]["rounds"] for each in suites.values() for contest in each)
    assert all(contest["targets"][0]["value"] > 0 for contest in suites["serving"])


def test_the_concurrency_suite_runs(tmp_path):
    _, suites = quick(tmp_path, "concurrency")
    assert [one["rounds"][0]["arrived"] for one in suites["concurrency"][0]["entrants"].values()] == [8] * 5


def test_the_scaling_suites_give_tables_and_plots(tmp_path, data):
    text, suites = quick(tmp_path, "scaling", "supervisor", "sampling", data=data)
    assert "predicted" in text and suites["supervisor"][0]["targets"][-1]["value"] > 0
    for name in ("scaling", "supervisor"):
        assert len(ElementTree.parse(tmp_path / f"{name}.svg").findall("{*}polyline")) == 2


def test_the_plain_detectors_find_what_flowdet_finds(tmp_path, data):
    _, suites = quick(tmp_path, "same", "board", data=data)
    entrants = suites["same"][0]["entrants"]
    boxes = {name: one["rounds"][0]["boxes"] for name, one in entrants.items() if one["rounds"]}
    assert len(boxes) == 5 and boxes["flowdet"] > 0
    assert boxes == pytest.approx(dict.fromkeys(boxes, boxes["flowdet"]), rel=0.1)


@pytest.fixture
def hd_clip(tmp_path, data):
    return str(enlarged.clip(data / "video/visible/0111_1716.mp4", tmp_path / "hd.mp4", 1920, 1080, 6))


@pytest.mark.parametrize(("model", "cameras"), [(None, 1), ("auto", 2)])
def test_the_limit_processes_every_frame(tmp_path, hd_clip, model, cameras):
    job = {"clips": [hd_clip] * cameras, "cores": 2, "model": model, "sleep_ms": 1}
    figures = Launcher(sys.executable, tmp_path).run(Program("limit"), job)
    assert figures["arrived"] == figures["sent"] == 12


def test_the_limits_tensor_is_the_whole_picture_converted_and_then_resized(hd_clip):
    with av.open(hd_clip) as container:
        frames = list(container.decode(video=0))
    assert av.video.frame.PictureType.B in {frame.pict_type for frame in frames}
    assert frames[0].colorspace == enlarged.BT709

    def distance(tensor, frame, matrix):
        picture = frame.to_ndarray(format="bgr24", src_colorspace=matrix)
        expected = letterbox(picture, fit(1080, 1920, stride=32))
        return np.abs(pixels_in(tensor)[0][..., :3].astype(int) - expected).mean()

    for tensor, frame in zip(limit.tensors(hd_clip), frames, strict=True):
        assert tensor.shape == (1, 1, 384, 640, 4) and not tensor[..., 3].any()
        assert distance(tensor, frame, "ITU709") < min(1, distance(tensor, frame, "ITU601"))


def test_a_message_that_is_missing_repeated_or_torn_does_not_count(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, json.dumps({"size": 64, "seconds": 1, "answer": str(tmp_path / "answer")}))
    arrivals, sent = (
        messages.Arrivals(),
        [messages.write(np.empty(64, np.uint8), n, n == 4) for n in range(5)],
    )
    sent[3][-1] = 0
    assert [arrivals.add(sent[n]) for n in (0, 2, 2, 3, 4)] == [False] * 4 + [True]
    assert (arrivals.arrived, arrivals.sent) == (3, 5)


def test_entrants_take_turns_in_their_best_form_and_a_miss_is_called_one():
    turns = []

    class Scripted:
        def lack(self, program):
            return None

        def run(self, program, job):
            turns.append((program.module, job["rate"]))
            if program.module == "broken":
                raise Failed("3 of 4 arrived")
            return {"rate": job["rate"], "sent": 4, "arrived": 4}

    entrants = [
        Entrant("ours", Program("ours"), {"rate": 6}),
        Entrant("peer", Program("peer"), forms=[{"rate": 1}, {"rate": 4}]),
        Entrant("broken", Program("broken"), {"rate": 9}),
    ]
    contest = Contest(
        "", {}, entrants, [ratio("ours", "peer", at_least=2), ratio("ours", "peer", at_least=1.5)]
    )
    contest.hold(Scripted(), 2)
    assert turns == [("ours", 6), ("peer", 1), ("peer", 4), ("broken", 9), ("peer", 4), ("ours", 6)]
    text = tables.markdown(contest)
    assert "1.5x; target at least 2x; MISSED" in text and "1.5x; target at least 1.5x; met" in text
    assert "broken FAILED: 3 of 4 arrived" in text


def test_the_drivers_cost_is_measured_on_stubs(tmp_path, data):
    pytest.importorskip("ray", reason="needs the ray extra")
    _, suites = quick(tmp_path, "ray", "--only", "driver", data=data)
    assert suites["ray"][1]["entrants"]["driver"]["rounds"][0]["driver_ms"] > 0


def test_events_differ_unless_each_has_a_twin_of_its_own_at_about_its_time():
    enter = {"source": "gate", "kind": "enter", "zone": "yard", "label": "car", "time": 3}
    assert differing([enter], [enter | {"time": 3.5}]) == 0
    assert differing([enter, enter], [enter]) == 1
    assert differing([enter], [enter | {"time": 5}]) == differing([enter], [enter | {"kind": "leave"}]) == 2
