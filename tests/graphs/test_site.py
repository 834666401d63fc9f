import contextlib
import re
import subprocess
import sys

import av
import pytest

import flowdet
from flowdet.graph.load import load_plan
from tests.media.films import wait_for
from tests.receivers import Webhook
from tests.support import ROOT, need_program, read_lines, read_report
from tools.site_under_watch import SHRINK, Site
from tools.still_films import film_street

LIVE = "{ir: 'rtsp://127.0.0.1/a',\n  footage_from:"
CAMERAS = """\
gate:
  rgb: synthetic
  ir: synthetic
  zones:
    fence: {line: [0.2, 0, 0.2, 1], labels: [person]}
shed: {ir: synthetic}
"""


def frames_in(path):
    with av.open(str(path)) as clip:
        return sum(1 for _ in clip.decode(video=0))


def test_cameras_have_their_own_zones_and_each_event_is_sent_and_has_its_clip(tmp_path):
    (tmp_path / "site.yaml").write_text(CAMERAS)
    settings = [f"cameras={tmp_path}/site.yaml", "size=320", "read.count=26", "draw=true", "npu.replicas=1"]
    with Webhook() as webhook:
        report = flowdet.run(
            "site", settings=[*settings, f"notify={webhook.url}"], out=(out := tmp_path / "run")
        )
    events = read_lines(out / "events.jsonl")
    assert webhook.events == events
    zones = {(one["source"], one["zone"]) for one in events}
    assert zones - {("shed", "middle")} == {("gate", "fence"), ("shed", "view")}
    for event in events:
        assert (event["clip"], event["still"]) == (f"clips/{event['id']}.mp4", f"clips/{event['id']}.jpg")
        assert frames_in(out / event["clip"]) == 26 and (out / event["still"]).exists()
    assert report["nodes"]["motion"]["counts"]["skipped"] > 8
    assert len(read_lines(out / "detections.000001.jsonl")) == 52
    assert frames_in(out / "video/shed.000001.mp4") == 26


def test_a_site_on_rtsp_loses_no_event_to_a_kill_while_its_broker_is_away(tmp_path):
    def logged():
        site.look()
        return (site.out / "events.jsonl").exists() and (site.out / "events.jsonl").read_text().count("\n")

    with contextlib.ExitStack() as stack:
        films = {"gate": film_street(tmp_path, 0, frames=160, period=160, shrink=SHRINK)}
        site = Site(tmp_path, films, ["read.connect_s=150", "read.silence_s=30"], stack)
        site.broker.stop()
        wait_for(lambda: logged() >= 2, 120)
        site.kill()
        site.broker.start()
        site.start()
        wait_for(lambda: site.broker.events and "resuming" in site.log.read_text())
        site.stop()
        assert site.faults() == [] and read_report(site.out)["status"] == "interrupted"


@pytest.mark.parametrize(
    ("old", "new", "line", "fault"),
    [
        ("0.2, 1]", "0.2, 480]", 5, "outside the picture"),
        ("line: [0.2, 0, 0.2, 1]", "polygon: [[0, 0], [1, 1]]", 5, "2 point"),
        ("[person]", "[persn]", 5, 'Did you mean "person"'),
        ("{ir: synthetic}", "{ir: synthetic, ignore: [[1, 1, 0, 0]]}", 6, "top left corner"),
        ("labels: [person]", "sources: [shed]", 5, "cannot name other cameras"),
        ("  ir: synthetic", "  thermal: synthetic", 3, "no such option"),
        ("{ir: synthetic}", "{ir: missing.mp4}", 6, "missing.mp4"),
        ("{ir: synthetic}", "{ir: 'rtps://me:SECRET@127.0.0.1/a'}", 6, 'Did you mean "rt'),
        ("{ir: synthetic}", "{ir: 'rtsp:/127.0.0.1/a'}", 6, 'lacks its "://"'),
        ("{ir: synthetic}", "{ir: 'me:SECRET@localhost/a'}", 6, "lacks its protocol"),
        ("{ir: synthetic}", "{ir: 127.0.0.1/a}", 6, "lacks its protocol"),
        ("{ir: synthetic}", "{ir: 'rtsp:///a'}", 6, "no host"),
        ("{ir: synthetic}", "{ir: 'rtsp://127.0.0.1:55a/a'}", 6, "port cannot be read"),
        ("{ir: synthetic}", f"{LIVE} {{ir: 'rtps://me:SECRET@127.0.0.1/b'}}}}", 7, 'Did you mean "rt'),
        ("{ir: synthetic}", f"{LIVE} {{ir: main.mp4}}}}", 7, "no stream"),
        ("{ir: synthetic}", f"{LIVE} {{rgb: 'rtsp://127.0.0.1/b'}}}}", 7, 'has no "rgb"'),
        ("{ir: synthetic}", f"{LIVE} 'rtsp://me:SECRET@127.0.0.1/b'}}", 7, "footage_from"),
        ("{ir: synthetic}", "rtsp://me:SECRET@127.0.0.1/a", 6, "{rgb: ADDRESS}"),
    ],
)
def test_a_mistake_in_the_cameras_file_is_refused_at_its_line(tmp_path, old, new, line, fault):
    (tmp_path / "cameras.yaml").write_text(CAMERAS.replace(old, new))
    with pytest.raises(flowdet.GraphError) as caught:
        load_plan("site", [f"cameras={tmp_path}/cameras.yaml"])
    (problem,) = caught.value.problems
    assert f"cameras.yaml:{line}:" in problem and fault in problem and "SECRET" not in problem


def test_so_is_an_unknown_camera(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "extends: site\nparams:\n  zones:\n    a: {line: [0, 0, 1, 1], sources: [gaet]}"
    )
    with pytest.raises(flowdet.GraphError, match=r'mine.yaml:4: .*Did you mean "gate"'):
        load_plan(tmp_path / "mine.yaml")


def test_a_detector_of_one_picture_sees_either_and_a_camera_has_its_own_threshold_and_mask(tmp_path):
    cameras = {
        "colour": {"rgb": "synthetic"},
        "thermal": {"ir": "synthetic"},
        "keen": {"ir": "synthetic", "conf": 0.01},
        "masked": {"ir": "synthetic", "ignore": [[0, 0, 1, 1]]},
    }
    settings = ["model=dod-n-rgb", "size=192", "read.count=16", "read.footage=false", "clips.when=false"]
    flowdet.run("site", params={"cameras": cameras}, settings=settings, out=tmp_path, executor="inline")
    lowest = dict.fromkeys(cameras, 1)
    for frame in read_lines(tmp_path / "detections.000001.jsonl"):
        lowest[frame["source"]] = min(
            [lowest[frame["source"]], *(one["score"] for one in frame["detections"])]
        )
    assert lowest["keen"] < 0.25 < min(lowest["colour"], lowest["thermal"])
    assert max(lowest["colour"], lowest["thermal"]) < 1 == lowest["masked"]


def example(name):
    return re.search(rf"(?ms)^# {re.escape(name)}\n.*?(?=^```)", (ROOT / "docs/guides/site.md").read_text())[
        0
    ]


def test_the_manuals_files_are_accepted(tmp_path, monkeypatch):
    for name in ("cameras.yaml", "farm.yaml"):
        (tmp_path / name).write_text(re.sub(r".*homography.*\n", "", example(name)))
    monkeypatch.setenv("CAMERA_PASSWORD", "SECRET")
    monkeypatch.setenv("ALERTS", "http://127.0.0.1/SECRET")
    plan = load_plan(tmp_path / "farm.yaml")
    assert plan.groups["read"] == ["gate", "yard", "shed"] and "SECRET" not in plan.to_yaml()


def test_systemd_accepts_the_manuals_unit(tmp_path):
    unit = tmp_path / "flowdet.service"
    unit.write_text(
        example("/etc/systemd/system/flowdet.service").replace("/opt/flowdet/bin/flowdet", sys.executable)
    )
    verified = subprocess.run(
        [need_program("systemd-analyze"), "verify", unit], capture_output=True, text=True
    )
    assert verified.returncode == 0 and unit.name not in verified.stdout + verified.stderr
