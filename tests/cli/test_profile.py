import itertools
import json
import shutil

import pytest

from tests.browser import chromium, fits_width, sees, watched_page
from tests.runs import chain, node, saved, until
from tests.support import cli, read_report

HOSTILE = "<img src=x onerror=alert(1)>"
BYTES = 48 * 48 * 4


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    graph = chain(node("Listed", count=60), node("Add", replicas=2), node("Add"), node("Log", device=HOSTILE))
    graph["nodes"]["n2"] = {"type": "delay", "inputs": {"value": "n1"}, "options": {"ms": 30}}
    return saved(tmp_path_factory.mktemp("graph"), graph | {"devices": {HOSTILE: {}}})


@pytest.fixture(scope="module")
def first(graph):
    out = graph.parent / "first"
    return out, cli("profile", graph, "--out", out).stdout, json.loads((out / "profile.json").read_text())


@pytest.fixture(scope="module")
def second(graph, first):
    out = graph.parent / "second"
    return out, cli("profile", graph, "n2.replicas=3", "--out", out, "--compare", first[0]).stdout


def test_the_slow_node_is_named_with_a_setting_and_one_verdict_serves_all(first):
    out, printed, profile = first
    report = read_report(out)
    assert (
        (report["bottleneck"], report["bottleneck_kind"]) == (profile["bottleneck"], "node") == ("n2", "node")
    )
    assert profile["advice"]["settings"][0].startswith("n2.concurrency=")
    assert profile["advice"]["predicted_fps"] > 2 * profile["fps"]
    assert profile["verdict"]["text"] in printed
    assert profile["advice"]["text"] in printed


def test_time_bytes_and_memory_are_accounted_for_with_the_warm_up_apart(first):
    _, printed, profile = first
    nodes = profile["nodes"]
    assert 0 < profile["warm_up"]["frames"] <= 60 - profile["steady_frames"]
    assert sum(replica["frames"] for replica in nodes["n1"]["by_replica"]) == nodes["n1"]["frames"]
    assert all(node["memory_bytes"] > 1e6 and node["p99_ms"] >= node["p50_ms"] > 0 for node in nodes.values())
    assert nodes["n2"]["cpu_ms"] < nodes["n2"]["mean_ms"] / 4
    assert nodes["read"]["waiting"]["room"] > nodes["read"]["waiting"]["input"]
    assert nodes["log"]["waiting"]["input"] > nodes["log"]["waiting"]["room"]
    assert max(profile["edges"], key=lambda edge: edge["queue"])["to"] == "n2.value"
    assert [edge["bytes_per_frame"] for edge in profile["edges"]] == [pytest.approx(BYTES, abs=100)] * 3
    assert [edge["crosses"] for edge in profile["edges"]] == [None, None, [None, HOSTILE]]
    assert "between devices" in printed


def test_the_trace_has_each_task_once_on_its_process_lane_with_arrows_between(first):
    events = json.loads((first[0] / "trace.json").read_text())["traceEvents"]
    lanes = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    assert list(lanes.values()) == ["read", "n1 #0", "n1 #1", "n2", "log"]
    tasks = [event for event in events if event["ph"] == "X"]
    assert sorted((task["name"], task["args"]["frame"]) for task in tasks) == sorted(
        (name, index) for name in ("read", "n1", "n2", "log") for index in range(60)
    )
    for pid in lanes:
        own = [task for task in tasks if task["pid"] == pid]
        assert all(one["ts"] + one["dur"] <= after["ts"] for one, after in itertools.pairwise(own))
    starts, ends = ({event["id"]: event["ts"] for event in events if event["ph"] == phase} for phase in "sf")
    assert len(starts) == 180
    assert all(starts[arrow] <= ends[arrow] for arrow in starts)


@pytest.mark.parametrize("name", ["", "timings.yaml", "report.json", "profile.json", "profile.html"])
def test_simulate_reads_whatever_a_profile_left(graph, first, name):
    from flowdet.graph.load import load_plan
    from flowdet.profiling.simulation.timing_files import timings_for

    timings, notes = timings_for(load_plan(graph), [str(first[0] / name)])
    assert notes == []
    assert timings.nodes["n2"].cpu_ms < timings.nodes["n2"].ms / 4
    assert timings.nodes["read"].outputs["image"].bytes == pytest.approx(BYTES, abs=100)


def test_simulate_follows_a_delays_option_and_warns_of_other_changed_options(graph, first):
    result = cli("simulate", graph, "n2.ms=100", "n1.amount=1", "--timings", first[0], "--json")
    assert json.loads(result.stdout)["nodes"]["n2"]["mean_ms"] == pytest.approx(100, rel=0.01)
    assert '"n1" was timed with another amount' in result.stderr


def test_two_runs_are_compared_as_they_finish_or_later(first, second):
    out, printed = second
    assert ["n2:", "replicas", "1", "3"] in [line.split() for line in printed.splitlines()]
    assert cli("profile", out, "--compare", first[0]).stdout.strip() in printed


def test_a_bad_comparison_is_refused_before_the_run(graph, tmp_path):
    result = cli("profile", graph, "--out", tmp_path / "run", "--compare", tmp_path, status=2)
    assert "not the folder of a run" in result.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "status"),
    [(["--frames", "0"], 0), (["--frames", "1"], 0), (["n1.how=raise", "n1.at=[0]"], 1)],
)
def test_a_run_with_next_to_nothing_in_it_still_gets_a_profile(graph, tmp_path, settings, status):
    result = cli("profile", graph, *settings, "--out", tmp_path, "--json", status=status)
    assert json.loads(result.stdout)["frames"] == read_report(tmp_path)["frames"]
    assert (tmp_path / "profile.html").exists()


def test_the_page_works_alone_in_a_browser(second, tmp_path):
    alone = shutil.copy(second[0] / "profile.html", tmp_path)
    profile = json.loads((second[0] / "profile.json").read_text())
    with chromium() as browser:
        page, errors, requests = watched_page(browser)
        page.goto(f"file://{alone}")
        assert profile["verdict"]["text"] in page.inner_text("#verdict")
        assert page.locator("#nodes tr.replica").count() == 5
        assert "n2: replicas" in page.inner_text("#comparison")
        assert HOSTILE in page.inner_text("#nodes")
        assert page.locator("img").count() == 0
        fill = "name => getComputedStyle(document.querySelector(`#graph [data-node=${name}] rect`)).fill"
        assert page.evaluate(fill, "n2") != page.evaluate(fill, "log")

        timeline = page.locator("#timeline")
        page.click("#all")
        sees(page, "#timeline[data-from='0']")
        whole = float(timeline.get_attribute("data-length"))
        page.click("#closer")
        until(lambda: float(timeline.get_attribute("data-length")) == pytest.approx(whole / 2))
        page.click("#all")
        middle_of_a_task = """() => {
            const task = spans.findLast((span) => data.lanes[span.lane] == "n2 #0");
            const x = labels() + (task.start + task.length / 2 - view.from) / perPixel();
            return { x: Math.min(x, timeline.clientWidth - 1), y: AXIS + (task.lane + 0.5) * LANE };
        }"""
        timeline.hover(position=page.evaluate(middle_of_a_task))
        sees(page, "#tooltip", "n2 #0: ")
        timeline.click(position=page.evaluate(middle_of_a_task))

        page.mouse.move(0, 0)
        sees(page, "#tooltip", "Pinned: frame ")
        fits_width(page, 400)
    assert (errors, requests) == ([], [f"file://{alone}"])
