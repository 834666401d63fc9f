"""What a run says on stderr: its progress, and its messages in each format."""

import datetime
import json

from flowdet.api import log
from flowdet.cli.running import progress_text
from flowdet.engine.statistics import FrameCounts
from tests.runs import chain, node, saved
from tests.support import cli, read_report


def test_the_time_left_counts_dropped_frames():
    before, after = FrameCounts(done=10, dropped=70), FrameCounts(done=20, dropped=140)
    assert progress_text(before, after, 2.0, 560) == "160/560 frames, 5.0/s, 0:00:10 left, 140 dropped"


def test_a_json_log_has_each_restart_the_error_and_the_account(tmp_path):
    dies, raises = node("Add", at=[1, 3, 5]), node("Add", at=[15], how="raise")
    graph = saved(tmp_path, chain(node("Listed"), dies, raises, node("Log")))
    result = cli("run", graph, "--out", tmp_path / "run", "--log-format", "json", status=1)
    lines, report = list(map(json.loads, result.stderr.splitlines())), read_report(tmp_path / "run")
    assert all(datetime.datetime.fromisoformat(line["time"]).tzinfo for line in lines)
    restarts = [line for line in lines if line["message"].startswith('node "n1": a worker')]
    assert [(line["level"], line["message"][-12:]) for line in restarts] == [
        ("warning", f"(restart {number}).") for number in (1, 2, 3)
    ]
    assert [line["message"] for line in lines if line["level"] == "error"] == [report["error"]]
    assert (lines[-1]["status"], lines[-1]["frames"], result.stdout) == ("stopped", report["frames"], "")


def test_a_refusal_is_in_the_format_too():
    time, _, message = cli("run", "nowhere.yaml", "--log-format", "times", status=2).stderr.partition(" ")
    assert datetime.datetime.fromisoformat(time).tzinfo and "nowhere.yaml" in message


def test_no_format_shows_a_password(monkeypatch, capsys):
    for log_format in ("plain", "times", "json"):
        monkeypatch.setattr(log, "log_format", log_format)
        log.warn("cannot reach rtsp://admin:hunter2@127.0.0.1/ir")
        assert "rtsp://admin:***@127.0.0.1/ir" in capsys.readouterr().err
