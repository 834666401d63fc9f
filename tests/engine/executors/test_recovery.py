"""Workers that really die or hang."""

import itertools

import pytest

import flowdet
from tests.runs import chain, node, values

EVERY = list(range(20))


@pytest.mark.parametrize("how", ["segfault", "kill", "exit"])
def test_a_dead_worker_is_replaced_and_its_frames_are_tried_again(tmp_path, how):
    report = flowdet.run(
        chain(node("Ramp"), node("Add", how=how, at=[0, 8, 19], replicas=2), node("Log")), out=tmp_path
    )
    assert values(tmp_path) == EVERY
    assert (report["nodes"]["n1"]["restarts"], report["frames"]["failed"]) == (3, 0)


@pytest.mark.parametrize("source", ["Listed", "Replayable"])
def test_a_reader_a_counter_and_a_writer_all_die_and_the_result_is_exact(tmp_path, source):
    graph = chain(
        node(source, at=[4, 11]), node("Total", at=[0, 7, 19], die_closing=True), node("Log", at=[0, 9, 19])
    )
    report = flowdet.run(graph, out=tmp_path)
    assert values(tmp_path) == list(itertools.accumulate(EVERY))
    assert (tmp_path / "total").read_text() == "190"
    assert [entry["restarts"] for entry in report["nodes"].values()] == [2, 4, 3]


def test_a_death_in_setup_is_survived(tmp_path):
    flowdet.run(chain(node("Ramp"), node("Add", how="segfault", setup_faults=3), node("Log")), out=tmp_path)
    assert values(tmp_path) == EVERY


@pytest.mark.parametrize(
    ("killer", "factor"),
    [(node("Add", at=[6], times=99), 1), (node("Batched", at=[6], times=99, batch=4), 2)],
)
def test_a_frame_that_keeps_killing_fails_by_name_and_its_neighbours_do_not(tmp_path, killer, factor):
    report = flowdet.run(chain(node("Listed"), killer | {"retries": 1}, node("Log")), out=tmp_path)
    (failure,) = report["failures"]
    assert (failure["name"], failure["node"]) == ("item-6", "n1")
    assert "SIGKILL" in failure["reason"]
    assert "each of 2 tries" in failure["reason"]
    assert values(tmp_path) == [factor * n for n in EVERY if n != 6]


@pytest.mark.parametrize("fault", [{"setup_faults": 99}, {"at": EVERY, "times": 99}])
def test_a_node_that_only_dies_stops_the_run_with_the_cause(tmp_path, fault):
    with pytest.raises(flowdet.RunError, match=r'"n1" died \d+ times with no frame done.*SIGSEGV'):
        flowdet.run(chain(node("Ramp"), node("Add", how="segfault", **fault), node("Log")), out=tmp_path)


@pytest.mark.parametrize("kind", ["Add", "Total"])
def test_deaths_with_progress_between_them_never_stop_the_run(tmp_path, kind):
    report = flowdet.run(
        chain(node("Listed", count=40), node(kind, at=list(range(40))), node("Log")), out=tmp_path
    )
    assert (report["frames"]["done"], report["nodes"]["n1"]["restarts"]) == (40, 40)


def test_a_source_that_cannot_be_replayed_says_so(tmp_path):
    with pytest.raises(flowdet.RunError, match=r'"read" was killed.*cannot be replayed'):
        flowdet.run(chain(node("Ramp", at=[9], retries=5), node("Log")), out=tmp_path)
    assert values(tmp_path) == list(range(len(values(tmp_path))))


def test_a_live_source_is_started_again_and_its_indices_go_on(tmp_path):
    report = flowdet.run(chain(node("Camera", at=[9], ms=5), node("Log")), out=tmp_path)
    assert report["nodes"]["read"]["restarts"] == 1
    assert report["frames"]["read"] > 20


def test_state_without_a_snapshot_stops_the_run_unless_retries_accepts_a_fresh_start(tmp_path):
    graph = chain(node("Ramp"), node("Forgetful", at=[5]), node("Log"))
    with pytest.raises(flowdet.RunError, match=r'on frame "5", and what it knew is lost'):
        flowdet.run(graph, out=tmp_path / "a")
    flowdet.run(graph, out=tmp_path / "b", settings=["n1.retries=2"])
    assert values(tmp_path / "b") == EVERY


@pytest.mark.parametrize("how", ["hang", "freeze"])
def test_a_hung_worker_is_ended_and_a_frame_that_always_hangs_is_a_failure(tmp_path, how):
    report = flowdet.run(
        chain(node("Ramp"), node("Add", how=how, at=[4], times=9, timeout_s=1, retries=1), node("Log")),
        out=tmp_path,
    )
    assert [(f["name"], f["reason"]) for f in report["failures"]] == [
        ("4", "the worker timed out (timeout_s is 1) on each of 2 tries")
    ]
    assert values(tmp_path) == [n for n in EVERY if n != 4]


def test_without_a_time_limit_a_stall_names_the_node_and_the_frame(tmp_path, monkeypatch):
    monkeypatch.setattr("flowdet.engine.supervisor.STALL_S", 0.3)
    hold = {"type": "delay", "inputs": {"value": "read"}, "options": {"ms": 1500}}
    report = flowdet.run({"nodes": {"read": node("Listed", count=1), "hold": hold}}, out=tmp_path)
    assert any(
        '"hold"' in note and 'held frame "item-0"' in note and "hold.timeout_s" in note
        for note in report["notes"]
    )


@pytest.mark.parametrize("moves_first", [True, False])
def test_a_stream_may_move_its_position_before_or_after_the_yield(tmp_path, moves_first):
    graph = chain(node("Replayable", moves_first=moves_first, at=[0, 3, 4, 15]), node("Log"))
    flowdet.run(graph, out=tmp_path, frames=12)
    flowdet.run(graph, out=tmp_path, resume=True)
    assert values(tmp_path) == EVERY


def test_a_worker_that_hangs_in_setup_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr("flowdet.engine.executors.process.SETUP_S", 0)
    flowdet.run(
        chain(node("Ramp"), node("Add", how="hang", setup_faults=1, timeout_s=2), node("Log")), out=tmp_path
    )
    assert values(tmp_path) == EVERY
