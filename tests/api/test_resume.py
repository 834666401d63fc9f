import itertools
import json
import os
import signal

import pytest

import flowdet
from flowdet.engine.resume.journal import read_journal
from flowdet.model.files import fastest_form
from tests.runs import Running, chain, node, saved, until, values
from tests.support import cli, read_report


def committed(out):
    return (out / "journal.jsonl").exists() and read_journal(out / "journal.jsonl").checkpoint.positions.get(
        "read", 0
    )


@pytest.mark.parametrize("source", ["Listed", "Replayable"])
def test_a_killed_run_resumes_to_the_same_bytes_even_from_torn_lines(tmp_path, source):
    nodes = (
        node(source, count=60),
        node("Add", how="bad", at=[3, 50], times=9),
        node("Total"),
        node("Gate", at=30),
    )
    graph, whole, out = saved(tmp_path, chain(*nodes, node("Log"))), tmp_path / "whole", tmp_path / "out"
    whole.mkdir()
    (whole / "open").touch()
    unbroken = flowdet.run(graph, out=whole)
    with Running(graph, "--out", out) as run:
        until(lambda: committed(out) >= 20)
        run.kill()
        run.finish(-signal.SIGKILL)
    for name in ("log.jsonl", "journal.jsonl"):
        with (out / name).open("a") as file:
            file.write('{"torn')
    (out / "open").touch()
    assert "resuming after" in cli("run", graph, "n1.replicas=2", "--out", out, "--resume", status=1).stderr
    for name in ("log.jsonl", "total"):
        assert (out / name).read_bytes() == (whole / name).read_bytes()
    resumed = read_report(out)
    assert (resumed["frames"], resumed["failures"]) == (unbroken["frames"], unbroken["failures"])
    assert resumed["nodes"]["log"]["frames"] < 45


def test_a_run_stopped_by_an_error_resumes_at_that_frame(tmp_path):
    graph = chain(node("Listed"), node("Total", how="raise", at=[7]), node("Log"))
    with pytest.raises(flowdet.RunError):
        flowdet.run(graph, out=tmp_path)
    assert flowdet.run(graph, out=tmp_path, resume=True)["frames"] == {
        "read": 20,
        "done": 20,
        "dropped": 0,
        "failed": 0,
    }
    assert values(tmp_path) == list(itertools.accumulate(range(20)))


@pytest.fixture
def half_done(tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(8):
        (tmp_path / "in" / f"{number}.txt").write_text(str(number))
    (tmp_path / "model.bin").write_text("1")
    (tmp_path / "own.py").write_text(
        "import flowdet\ndef use(image, model: flowdet.InputPath = ''):\n    return image\n"
    )
    user = {"type": "own.py:use", "options": {"model": "model.bin"}}
    graph = saved(tmp_path, chain(node("Files", folder="in"), user, node("Add"), node("Log")))
    flowdet.run(graph, out=tmp_path / "out", frames=4, executor="inline")
    return lambda *settings: flowdet.run(
        graph, out=tmp_path / "out", resume=True, settings=settings, executor="inline"
    )


def test_a_capped_run_can_be_continued_and_a_finished_one_stays_as_it_is(tmp_path, half_done):
    for _ in range(2):
        assert half_done("window=3")["frames"]["done"] == 8
        assert values(tmp_path / "out") == list(range(8))


@pytest.mark.parametrize(
    ("path", "text", "why"),
    [
        ("model.bin", "2", r"model\.bin of node \"n1\" changed"),
        ("own.py", "def use(image, model=''):\n    return image + 1\n", r"own\.py of node \"n1\" changed"),
        ("in/1.txt", "11", 'the input that "read" had read has changed'),
        ("in/9.txt", "9", "number of input items .* from 8 to 9"),
        ("out/journal.jsonl", "[]\n", "is damaged"),
        ("out/journal.jsonl", '{"version": 5}\n', "newer flowdet"),
    ],
)
def test_resume_refuses_what_would_change_the_results_and_touches_nothing(
    tmp_path, half_done, path, text, why
):
    (tmp_path / path).write_text(text)
    before = {file: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    with pytest.raises(flowdet.GraphError, match=why):
        half_done()
    assert before == {file: file.read_bytes() for file in (tmp_path / "out").iterdir()}


def test_resume_refuses_a_changed_option(half_done):
    with pytest.raises(flowdet.GraphError, match='the option "amount" of node "n2" changed'):
        half_done("n2.amount=1")


def test_resume_refuses_nodes_that_cannot_go_back(tmp_path):
    graph = chain(node("Ramp"), node("Forgetful"), node("Log"))
    flowdet.run(graph, out=tmp_path, frames=5, executor="inline")
    with pytest.raises(flowdet.GraphError, match=r'(?s)"read" cannot go back.*"n1" cannot go back'):
        flowdet.run(graph, out=tmp_path, resume=True, executor="inline")


def test_an_earlier_run_is_never_overwritten_unasked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = chain(node("Ramp"), node("Log"))
    first, second = (flowdet.run(graph, executor="inline")["folder"] for _ in range(2))
    assert first != second
    assert os.path.dirname(first) == "runs"
    with pytest.raises(flowdet.GraphError, match="holds an earlier run"):
        flowdet.run(graph, out=first, executor="inline")
    with pytest.raises(flowdet.GraphError, match="needs --out"):
        flowdet.run(graph, resume=True, executor="inline")


def test_the_journal_stays_small_and_loses_nothing_when_it_is_compacted(tmp_path, monkeypatch):
    monkeypatch.setattr("flowdet.engine.resume.journal.COMPACT_AT", 600)
    monkeypatch.setattr("flowdet.engine.supervisor.TICK_S", 0)
    monkeypatch.setattr("flowdet.engine.resume.recorder.SYNC_EVERY_S", 0)
    graph = chain(node("Listed", count=200), node("Add", how="bad", at=[1, 150]), node("Total"), node("Log"))
    report = flowdet.run(graph, out=tmp_path, executor="inline")
    lines = (tmp_path / "journal.jsonl").read_text().splitlines()
    assert len(lines) < 10
    assert json.loads(lines[0])["version"] == 4
    cut = read_journal(tmp_path / "journal.jsonl").checkpoint
    assert (cut.account.failures, cut.positions, set(cut.snapshots)) == (
        report["failures"],
        {"read": 200},
        {"n2", "log"},
    )


def test_resume_refuses_when_auto_now_stands_for_another_model(tmp_path, monkeypatch):
    def run(int8, **more):
        monkeypatch.setattr("flowdet.model.backends.cpu.int8_is_faster", lambda: int8)
        return flowdet.run("dod", params={"draw": False}, out=tmp_path, executor="inline", **more)

    run(True, frames=1)
    with pytest.raises(
        flowdet.GraphError, match=r'the model of node "npu" changed from dod-t-int8 .* to dod-t '
    ):
        run(False, frames=2, resume=True)
    assert run(True, frames=2, resume=True)["frames"]["done"] == 2


def test_a_run_that_began_when_auto_was_dod_n_keeps_those_weights(tmp_path):
    def results(out, model, **more):
        params = {"draw": False, "model": model}
        flowdet.run("dod", params=params, out=tmp_path / out, executor="inline", **more)
        return (tmp_path / out / "detections.jsonl").read_text()

    earlier = fastest_form("dod-n")
    results("old", earlier, frames=1)
    journal, option = tmp_path / "old/journal.jsonl", json.dumps('the option "model"')
    text = journal.read_text()
    assert f'{option}: "{earlier}"' in text
    journal.write_text(text.replace(f'{option}: "{earlier}"', f'{option}: "auto"'))
    results("old", "auto", frames=2, resume=True)
    resumed = results("old", "auto", frames=3, resume=True)
    assert "dod-t" not in (tmp_path / "old/report.json").read_text()
    assert resumed == results("unbroken", earlier, frames=3) != results("new", "auto", frames=3)
