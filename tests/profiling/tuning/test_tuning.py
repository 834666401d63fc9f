import shutil

import numpy as np
import pytest

from flowdet.graph.load import load_plan
from flowdet.profiling.simulation.simulator import simulate
from flowdet.profiling.tuning.layouts import with_layout
from flowdet.profiling.tuning.rewrite import write_tuned
from flowdet.profiling.tuning.same_results import differences, kept
from flowdet.profiling.tuning.search import Search, Trial, timings_from_probes
from tests.profiling.tuning.graphs import asleep, line, table
from tests.runs import CAST


def test_the_search_lifts_one_bottleneck_after_another():
    plan = line("read", "a", "b", "write", write={"stateless": False})
    best = Search(plan, table(cores=16, read=20, a=30, b=12, write=5), None).shortlist(3)[0]
    assert best.fps == pytest.approx(200, rel=0.04)
    assert best.layout.keys() == {"read.replicas", "a.replicas", "b.replicas"}


def test_a_latency_limit_narrows_the_window_and_keeps_most_of_the_rate():
    plan, timings = line("read", "a", "b"), table(cores=2, read=10, a=20, b=10)
    assert simulate(plan, timings)["latency_ms"]["p99"] > 70
    best = Search(plan, timings, 70).shortlist(3)[0]
    assert (best.p99_ms <= 70, best.fps) == (True, pytest.approx(50, rel=0.04))


def test_only_threads_can_meet_a_limit_below_one_threads_time():
    plan = line("read", "a", a={"multithreaded": True, "replicas": 4})
    timings = table(cores=4, read=1, a={"ms": 100, "parallel": 0.9})
    best = Search(plan, timings, 70).shortlist(3)[0]
    assert (best.layout["a.threads"], best.p99_ms <= 70) == (2, True)


def test_one_probe_teaches_what_a_larger_batch_gives():
    plan = line("read", "a", a={"stateless": False})
    true = table(read=0.5, a=asleep(21, call_ms=20))
    probe = Trial({"a.batch": 4}, simulate(with_layout(plan, {"a.batch": 4}), true))
    best = Search(plan, timings_from_probes(simulate(plan, true), [probe]), None).shortlist(1)[0]
    assert (best.layout, best.fps) == ({"a.batch": 32}, pytest.approx(32_000 / 52, rel=0.03))


BOXES = {"box": np.float32([[10, 20, 300, 400]]), "class": np.int32([1]), "label": ["car"]}


@pytest.mark.parametrize(
    ("change", "same"),
    [
        ({"box": BOXES["box"] * np.float32(1.000001)}, True),
        ({"box": BOXES["box"] + np.float32(0.1)}, False),
        ({"box": BOXES["box"][:0]}, False),
        ({"class": np.int32([2])}, False),
        ({"label": ["bus"]}, False),
        ({"track": [1]}, False),
    ],
)
def test_only_rounding_is_not_a_change(change, same):
    key = ("read", 0, "nms.detections")
    assert differences({key: kept(BOXES)}, {key: kept(BOXES | change)}) == ([] if same else [key])
    assert differences({key: kept(BOXES)}, {}) == [key]


MINE = """\
# Mine.
version: 1
extends: base.yaml   # shared
params:
    root: data       # the mount
    label: data
nodes:
    read:
        options: {folder: "${root}/010"}
    other:
        type: cast.py:Files
        options:
            folder: 010    # a number, and a folder
    # Two of a kind.
    a: &add
        type: cast.py:Add
        inputs: {image: read}
        options: {how: "${label}"}
    b: *add
    c: {<<: *add, batch: {size: 2, wait_ms: 5}, type: cast.py:Batched}
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    folder = tmp_path / "project [1]"
    for name in ("data/010", "010", "../more"):
        (folder / name).mkdir(parents=True)
    shutil.copy(CAST, folder)
    (folder / "base.yaml").write_text("nodes: {read: {type: cast.py:Files}}")
    (folder / "mine.yaml").write_text("\ufeff" + MINE, newline="\r\n")
    monkeypatch.chdir(tmp_path)
    return folder / "mine.yaml"


def rewritten(graph, target, layout, *settings):
    target.parent.mkdir(exist_ok=True)
    assert write_tuned(str(graph), settings, load_plan(graph, settings), layout, target, "for a test.")
    return load_plan(target), target.read_text()


def test_only_the_layout_changes_in_a_file_beside_the_original(mine):
    _, text = rewritten(mine, mine.with_name("tuned.yaml"), {"other.replicas": 2})
    assert [line for line in text.splitlines() if line not in MINE.splitlines()] == [
        "# Tuned by flowdet tune for a test.",
        "        replicas: 2",
    ]


def test_paths_still_work_from_another_folder_and_stay_relative(mine, tmp_path):
    plan, text = rewritten(mine, tmp_path / "out/tuned.yaml", {"window": 9})
    assert plan.nodes["read"].options["folder"].resolve() == mine.parent / "data/010"
    assert plan.nodes["other"].options["folder"].resolve() == mine.parent / "010"
    assert (plan.nodes["a"].options["how"], plan.window) == ("data", 9)
    assert str(tmp_path) not in text
    assert all(comment in text for comment in ("# Mine.", "# shared", "# the mount", "# Two of a kind."))


def test_nodes_that_share_an_anchor_are_tuned_apart(mine):
    plan, _ = rewritten(mine, mine.with_name("tuned.yaml"), {"a.replicas": 3, "c.batch": 8})
    assert [plan.nodes[name].replicas for name in "abc"] == [3, 1, 1]
    assert (plan.nodes["c"].batch, plan.nodes["c"].batch_wait_ms) == (8, 5)


def test_the_commands_settings_go_into_the_file(mine, tmp_path):
    plan, _ = rewritten(mine, tmp_path / "out/t.yaml", {}, "other.folder=more", "[ab].amount=4", "label=x")
    assert plan.nodes["other"].options["folder"].resolve() == tmp_path / "more"
    assert plan.nodes["b"].options == {"how": "x", "amount": 4}


def test_tuning_in_place_again_leaves_one_remark(mine):
    rewritten(mine, mine, {"window": 3})
    plan, text = rewritten(mine, mine, {"window": 5})
    assert (plan.window, text.count("Tuned by")) == (5, 1)


def test_an_included_file_is_found_from_the_new_folder(mine, tmp_path):
    mine.write_text("include:\n  base.yaml: {}\nnodes: {read: {options: {folder: data}}}")
    plan, _ = rewritten(mine, tmp_path / "out/t.yaml", {"read.replicas": 2})
    assert plan.nodes["read"].replicas == 2


def test_a_shipped_graph_is_extended_down_to_the_nodes_of_its_sub_graphs(tmp_path):
    plan, text = rewritten("dod", tmp_path / "t.yaml", {"pre_rgb.replicas": 2, "npu.threads": 2}, "conf=0.4")
    assert (plan.nodes["pre_rgb"].replicas, plan.nodes["nms"].options["conf"]) == (2, 0.4)
    assert "extends: dod" in text
