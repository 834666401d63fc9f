import copy

import pytest

import flowdet
from flowdet.graph.load import load_plan
from flowdet.profiling.report.verdict import judge
from tests.media.films import film
from tests.support import read_lines
from tools.benchmark.planted.__main__ import RECORDED
from tools.benchmark.planted.cases import cases


def look(image):
    return image.mean()


def test_sources_that_wait_for_their_frames_time_are_not_slow(tmp_path):
    clip = str(film(tmp_path / "a.mp4", 30))
    read = {"type": "reader", "each": {"a": clip, "b": clip}}
    read["options"] = {"paths": {"image": "${each}"}, "realtime": True}
    graph = {"nodes": {"read": read, "look": {"type": look, "inputs": {"image": "read"}}}}
    report = flowdet.run(graph, out=tmp_path / "run")
    for node in map(report["nodes"].get, "ab"):
        assert node["mean_ms"] <= node["cpu_ms"] + node["core_wait_ms"] + 0.01


RECORDS = {record["case"]: record for record in read_lines(RECORDED)}
CASES = {case.name: case for case in cases("h264.mp4", "mpeg2video.mp4")}


@pytest.mark.parametrize("name", CASES)
def test_the_verdict_on_a_recorded_run_names_the_planted_cause(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    if "video" in name:
        film(tmp_path / "h264.mp4", 2)
        film(tmp_path / "mpeg2video.mp4", 2, codec="mpeg2video")
    plan, record = load_plan(CASES[name].graph, this_machine=False), RECORDS[name]
    verdict = judge(plan, record["summary"], record["error"])
    assert CASES[name].is_named_by(verdict.as_json()), verdict
    assert f'"{verdict.node}"' in verdict.text or verdict.cause in ("supervisor", "stopped", "cores")


def test_a_source_that_mostly_waits_for_room_does_not_set_the_pace():
    plan, summary = load_plan(CASES["crashes"].graph), copy.deepcopy(RECORDS["crashes"]["summary"])
    summary["nodes"]["b"]["crashes"] = 0
    assert judge(plan, summary).cause in ("window", "unknown")
