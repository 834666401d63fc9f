"""The board team's steps, and the shipped graph on machines that are not here."""

import json

import pytest

from flowdet.graph.load import load_plan
from flowdet.profiling.simulation.simulator import simulate
from flowdet.profiling.simulation.timing_files import timings_for
from tests.profiling.tuning.graphs import table
from tests.support import ROOT, cli, read_report


@pytest.mark.parametrize(
    ("graph", "ms", "cause"),
    [
        ("board-1-compiled", 40 + 102.4 + 101.1 + 86.2 + 86.0 + 37.4 + 36.8 + 12.8 + 15.8 + 0.6, "window"),
        ("board-2-cut", 6.17 + 12.39 + 7.01 + 30.45 + 0.143 + 0.029, "window"),
        ("board-3-pipelined", 30.45, "device"),
        ("board-4-imagemake", 30.45, "device"),
        ("dod-board", 30.45, "device"),
        ("dod", 30.45, "device"),
    ],
)
def test_the_boards_times_give_the_rate_that_the_docs_state(graph, ms, cause):
    plan = load_plan(graph)
    result = simulate(plan, timings_for(plan, ["100tai"])[0])
    assert (result["fps"], result["verdict"]["cause"]) == (pytest.approx(1000 / ms, rel=0.002), cause)
    rows = (ROOT / "docs/guides/board.md").read_text().splitlines()
    assert any(f"`{graph}`" in row and f"{result['fps']:.1f}" in row for row in rows)


def test_nms_in_the_pl_adds_the_blocks_time_to_a_pairs_latency():
    plans = [load_plan("board-2-cut", more) for more in ([], ["nms.fpga=true", "nms.device=pl"])]
    arm, block = (1000 / simulate(plan, timings_for(plan, ["100tai"])[0])["fps"] for plan in plans)
    assert block - arm == pytest.approx(0.297 - 0.029, abs=0.03)


def test_simulate_prints_json_and_takes_settings():
    arguments = ("dod-board", "npu.replicas=2", "devices.npu.slots=2", "pre_*.replicas=2", "--cores", 8)
    result = json.loads(cli("simulate", *arguments, "--timings", "100tai", "--json").stdout)
    assert (result["fps"], result["cores"]) == (pytest.approx(2000 / 30.45, rel=0.01), 8)
    assert (result["simulated"], result["bottleneck"], result["bottleneck_kind"]) == (True, "npu", "device")


def test_dod_board_runs_as_it_is_and_says_that_it_is_an_emulation(tmp_path):
    assert "emulation of timing" in cli("run", "dod-board", "--frames", 6, "--out", tmp_path).stderr
    report = read_report(tmp_path)
    assert report["frames"]["done"] == report["nodes"]["npu"]["frames"] == 6
    tensors = [edge["bytes_per_frame"] for edge in report["edges"] if edge["to"].startswith("npu.")]
    assert tensors == [pytest.approx(640 * 640 * 4, abs=200)] * 2


@pytest.mark.parametrize("cores", [2, 64])
def test_dod_uses_the_whole_machine(cores):
    """With its nodes' proportions on M3FD, and signals free, so that only the layout can hold it back."""
    timings = table(cores, **{"*": 0.6, "read": 19, "pre_*": 1.5, "npu": 23, "nms": 1.2, "draw": 9})
    assert simulate(load_plan("dod"), timings)["cores_used"] > 0.9 * cores
