"""Advice is accepted by the check, says what it does, and leaves nothing to take back."""

import json
import shlex
from pathlib import Path

import pytest

from flowdet.errors import GraphError
from flowdet.graph.load import load_plan
from flowdet.profiling.report.remedy import what_to_try
from flowdet.profiling.simulation.simulator import simulate
from flowdet.profiling.simulation.timings import Timings
from flowdet.profiling.tuning.advice import advise
from flowdet.profiling.tuning.profile_advice import Invocation
from tests.media.films import encode
from tests.media.video.test_segments import X264, drifting
from tests.support import cli
from tools.benchmark.planted.cases import chain, node, waits


def advice_on(graph, times, settings=(), cores=4):
    def load(more):
        return load_plan(graph, [*settings, *more])

    plan, timings = load([]), Timings(cores=cores, signal_ms=0.1, nodes={"*": 0.3} | times)
    steady = simulate(plan, timings)
    return advise(plan, timings, steady, load), what_to_try(plan, steady)


@pytest.mark.parametrize("slow", ["track", "zones", "npu", "nms"])
def test_advice_on_a_site_is_accepted_and_then_has_nothing_to_add(slow):
    times = {name: {"ms": 0.3, "fps": 60} for name, one in load_plan("site").nodes.items() if one.is_source}
    times |= {slow: 30, "clips": 20}
    advice, quick_advice = advice_on("site", times)
    load_plan("site", [word.rstrip(".,") for word in quick_advice.split() if "=" in word])
    assert advice_on("site", times, advice["settings"])[0]["settings"] == []


def test_two_limits_are_lifted_at_once_and_the_words_say_how():
    graph = chain(a=node(), b=node(), c=node("InOrder"))
    times = {"a": 25, "b": 25, "c": 10}
    advice, _ = advice_on(graph, times, cores=8)
    assert advice["settings"] == ["a.replicas=3", "b.replicas=3"]
    assert 'That runs "a" in 3 processes; it runs "b" in 3 processes.' in advice["text"]
    assert advice_on(graph, times, advice["settings"], cores=8)[0]["settings"] == []


def test_frames_that_fail_are_left_out_of_the_prediction():
    plan, timings = load_plan(chain(a=node())), Timings(cores=4, nodes={"read": 0.3, "a": 20})
    steady, measured = simulate(plan, timings), simulate(plan, timings)
    measured |= {"seconds": 2, "fps": 40}
    measured["nodes"]["a"]["failed"] = 20
    without, with_failures = (advise(plan, timings, steady, measured=one) for one in (None, measured))
    assert with_failures["predicted_fps"] == pytest.approx(0.8 * without["predicted_fps"], rel=1e-3)


def test_what_the_check_refuses_is_not_advised():
    def refuse(settings):
        raise GraphError("no")

    plan, timings = load_plan(chain(a=node())), Timings(cores=4, nodes={"read": 0.3, "a": 20})
    assert advise(plan, timings, simulate(plan, timings))["settings"]
    assert advise(plan, timings, simulate(plan, timings), refuse)["settings"] == []


@pytest.mark.parametrize(("codec", "settings"), [("libx264", ["read.replicas=auto"]), ("mpeg2video", [])])
def test_a_video_gets_more_readers_only_if_it_can_be_divided(tmp_path, codec, settings):
    clip = encode(tmp_path / "a.mp4", drifting(100), codec, **(X264 if codec == "libx264" else {}))
    graph = chain({"type": "reader", "options": {"paths": {"value": str(clip)}}}, a=node())
    assert advice_on(graph, {"read": 10})[0]["settings"] == settings


def test_a_paced_source_that_was_held_back_caps_the_prediction_and_the_command_runs(tmp_path):
    graph = chain(node("Paced", fps=10, seconds=2), a=waits(170))
    (tmp_path / "my graph.yaml").write_text(json.dumps(graph))
    cli("profile", "my graph.yaml", "a.replicas=1", "--out", "first", cwd=tmp_path)
    advice = json.loads((tmp_path / "first/profile.json").read_text())["advice"]
    assert advice["predicted_fps"] == pytest.approx(10, rel=0.05)
    words = shlex.split(advice["command"])
    assert words == ["flowdet", "profile", "my graph.yaml", *advice["settings"], "--compare", "first"]
    cli(*words[1:], "read.seconds=0.3", cwd=tmp_path)


def test_the_command_holds_no_secret():
    hook = "https://127.0.0.1:9/services/T0/B0/very-secret"
    settings = [f"notify.url={hook}", "note=rtsp://me:hunter2@127.0.0.1:9/a"]
    graph = chain(a=node())
    graph["params"] = {"note": None}
    graph["nodes"]["notify"] = {"type": "notify", "inputs": {"events": "a"}}
    command = Invocation("g.yaml", settings, 9).command(
        ["window=4"], load_plan(graph, settings), Path("first")
    )
    assert "very-secret" not in command
    assert "hunter2" not in command
    assert command.endswith("window=4 --frames 9 --compare first")
