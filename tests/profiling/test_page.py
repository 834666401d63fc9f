"""profile.html and the terminal's tables for real runs that map, fail, crash, stop and are compared."""

import copy
import json
from pathlib import Path

import pytest

from flowdet.api.running import Run
from flowdet.cli.profile import profile_text
from flowdet.engine.executors.inline import InlineExecutor
from flowdet.engine.statistics import FrameName, Mishap, Span
from flowdet.graph.load import load_plan
from flowdet.profiling.profile.mishaps import KEPT_AFTER_THE_CUT, MAX_DRAWN_SPANS, MishapLog
from flowdet.profiling.profile.page import profile_html
from flowdet.profiling.profile.profiler import MAX_SPANS
from flowdet.profiling.report.comparison import prediction_sentence
from tests.browser import chromium, fits_width, sees, watched_page
from tests.runs import saved
from tests.support import cli

NODES = Path(__file__).with_name("troubled_nodes.py")
MAPPED = "each_of_the_three_parts"
LONG_RUN = 12_000  # frames, of ten tasks each
# The texts that are off the screen, or in a box that would have to be scrolled sideways.
OUT_OF_SIGHT = """() => [...document.querySelectorAll("td, th, li, p, code, pre, svg text, .scroll")]
    .filter((one) => one.checkVisibility() && one.getBoundingClientRect().width)
    .filter((one) => one.getBoundingClientRect().right > innerWidth || one.scrollWidth > one.clientWidth + 1)
    .map((one) => one.textContent)"""


def profiled(graph, name, *settings, status=0):
    out = graph.parent / name
    printed = cli("profile", graph, *settings, "--out", out, status=status).stdout
    return out, printed, json.loads((out / "profile.json").read_text())


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    nodes = {
        "read": {"type": f"{NODES}:Files"},
        "neighbour": {"type": f"{NODES}:Check", "inputs": {"value": "read"}, "process": "both"},
        "check": {"type": f"{NODES}:Check", "inputs": {"value": "neighbour"}, "process": "both"},
        "split": {"type": f"{NODES}:split", "inputs": {"value": "check"}},
        MAPPED: {"type": f"{NODES}:{MAPPED}", "inputs": {"value": "split"}, "map": "value"},
    }
    return saved(tmp_path_factory.mktemp("page"), {"nodes": nodes})


@pytest.fixture(scope="module")
def first(graph):
    return profiled(graph, "first")


@pytest.fixture(scope="module")
def advised(graph, first):
    return profiled(graph, "advised", *first[2]["advice"]["settings"], "--compare", first[0])


@pytest.fixture(scope="module")
def stopped(graph):
    settings = ["check.crashes_at=10", "check.raises_at=30", f"{MAPPED}.replicas=2"]
    return profiled(graph, "stopped", *settings, status=1)


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    """Of the last 5,000 frames, every second one fails. Then comes a crash."""
    nodes, before = {"read": {"type": f"{NODES}:Files", "options": {"count": LONG_RUN}}}, "read"
    for name in (f"n{number}" for number in range(1, 10)):
        nodes[name] = {"type": f"{NODES}:Check", "inputs": {"value": before}, "process": "all"}
        before = name
    graph = saved(tmp_path_factory.mktemp("long"), {"nodes": nodes})
    settings = [f"n9.fails_from={LONG_RUN - 5000}", f"n4.crashes_at={LONG_RUN - 10}"]
    return profiled(graph, "run", *settings, status=1)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser):
    page, errors, _ = watched_page(browser)

    def show(run):
        page.goto((run[0] / "profile.html").as_uri())
        return page

    yield show
    page.close()
    assert errors == []


def test_a_map_shows_its_items_and_marks_the_figures_of_one_item(first, show):
    page = show(first)

    def cell(label):
        return page.locator("#nodes tr", has_text=MAPPED).locator(f"[data-label='{label}']").inner_text()

    assert float(cell("items a frame")) == pytest.approx(3, abs=0.2)  # the stretch may end inside a frame
    assert float(cell("ms a frame")) == pytest.approx(first[2]["nodes"][MAPPED]["mean_ms"], rel=0.01)
    assert cell("p99 ms").endswith("/item")
    assert page.inner_text("#nodes").count("/item") == 2
    assert " items" in page.text_content(f"#graph [data-node={MAPPED}]")
    assert page.inner_text("#items") in first[1]
    row = next(line for line in first[1].splitlines() if line.startswith(MAPPED))
    assert cell("p99 ms") in row.split()
    assert page.locator("#trouble, #cut, .crashed").count() == 0


def test_search_finds_a_files_name_and_a_frames_number(first, show):
    page = show(first)
    wanted = {"shot_1012.jpg": 12, "/data/day/SHOT_1013.JPG": 13, "shot_1014_ir.png": 14, "10": 10}
    for text, index in (wanted | {"#3": 3, "frame 0": 0, "1021": 21}).items():
        page.fill("#find", text)
        sees(page, "#tooltip", f'Pinned: frame {index}, "shot_{1000 + index}"')
    page.fill("#find", "shot_103")
    page.press("#find", "Enter")
    sees(page, "#tooltip", "(2 of 10)")
    page.fill("#find", "other.jpg")
    sees(page, "#tooltip", "None of the 80 frames")


def test_a_stop_is_told_at_the_top_and_a_crash_in_the_one_node_of_the_process(stopped, show):
    page = show(stopped)
    trouble = page.inner_text("header + #trouble")
    assert "The run stopped on an error" in trouble and "a <b>bug</b>" in trouble
    assert '"check" crashed' in trouble and '"check" crashed' in stopped[1]
    assert "more input" not in stopped[1]
    assert list(stopped[2]["crashes"]) == ["check"]
    assert page.locator("#graph .crashed").get_attribute("data-node") == "check"
    assert page.inner_text("#nodes .crashed td") == "check"
    count = stopped[2]["crashes"]["check"]["count"]
    assert page.inner_text("#nodes .crashed [data-label=crashes]") == str(count)
    assert page.evaluate("crashes.map((crash) => data.lanes[crash.lane])") == ["check"] * count
    page.click("#crashed")
    sees(page, "#tooltip", "frame 10,")
    sees(page, "#tooltip", '"check" crashed: it ')


def test_failures_and_crashes_are_found_long_after_the_timeline_is_cut(long_run, show):
    assert 10 * (LONG_RUN - 10) > MAX_SPANS
    page = show(long_run)
    sees(page, "#trouble", "2,501 of 12,000 frames failed")
    sees(page, "#cut", "after 30,000 of its")
    sees(page, "#cut", "leaves out 501 between")
    page.click("#to-mishap")
    sees(page, "#tooltip", 'frame 7001, "shot_8001": failed in "n9": it is smudged')
    page.fill("#find", "shot_12999.jpg")
    sees(page, "#tooltip", 'frame 11999, "shot_12999": failed in "n9"')
    assert page.evaluate("pinned.spans.length") == 10
    assert page.evaluate("data.cut < view.from && view.from < startOf(pinned)")
    page.click("#crashed")
    sees(page, "#tooltip", '"n4" crashed')
    page.fill("#find", "#11998")
    sees(page, "#tooltip", "it has only crashes and failed frames")


def test_what_is_kept_of_failures_does_not_grow_with_the_run():
    log, frames = MishapLog(), MAX_DRAWN_SPANS + 10_000
    for index in range(frames):
        log.add([Span("a", 0, "read", index, 0, 0, 0, 0, "")], [], {("read", index)})
        log.add([], [Mishap(False, "a", "bad", FrameName("read", index, ""), 0)], set())
    kept = [span.frame for span in log.spans()]
    assert len(kept) == frames - log.left_out <= MAX_DRAWN_SPANS + 2 * KEPT_AFTER_THE_CUT
    assert (kept[0], kept[-1]) == (0, frames - 1)


def test_a_comparison_names_both_runs_and_sets_the_gain_beside_the_prediction(first, advised, show):
    page, advice = show(advised), first[2]["advice"]
    assert page.inner_text("#runs") == f"Before: {first[0]}. After: {advised[0]}."
    prediction = page.inner_text("#prediction")
    assert f"({advice['predicted_fps'] / first[2]['fps']:.2f}x) with {advice['settings'][0]}" in prediction
    assert f"({advised[2]['fps'] / first[2]['fps']:.2f}x)" in prediction
    assert "not those advised" not in prediction
    assert prediction in advised[1] and page.inner_text("#runs") in advised[1]
    assert "not those advised: it has " in cli("profile", first[0], "--compare", first[0]).stdout


@pytest.mark.parametrize(
    ("setting", "ending"),
    [
        ("split.replicas=1", "20% below the prediction."),
        ("split.process=null", "20% below the prediction."),
        ("split.replicas=4", "it has split.replicas=1."),
        ("check.process=null", "it has check.process=both."),
        ("gone.threads=2", 'it has no node "gone".'),
        ("window=99", "it has window=7."),
        ("window=7", "20% below the prediction."),
    ],
)
def test_a_prediction_is_judged_only_where_its_settings_were_used(first, setting, ending):
    after = first[2] | {"fps": 80.0, "window": 7}
    before = first[2] | {"advice": {"settings": [setting], "predicted_fps": 100.0}}
    assert prediction_sentence(before, after).endswith(ending)


def test_the_advices_command_stands_apart_whatever_the_cause(graph, first, show, tmp_path):
    command = f"flowdet profile {'/a_long_path' * 8}.yaml 'a.text=<b>'"
    profile = copy.deepcopy(first[2])
    profile["verdict"]["cause"] = "unheard of"
    profile["advice"] |= {"text": "Try this.", "command": command}
    assert profile_text(profile, None).splitlines()[-2:] == ["Try this.", command]

    run = Run(load_plan(graph, frames=1), InlineExecutor(), tmp_path, trace=True)
    run.execute()
    html = profile_html(run.scheduler.statistics(), profile, run.scheduler.spans, MishapLog())
    (tmp_path / "profile.html").write_text(html, encoding="utf-8")
    page = show([tmp_path])
    fits_width(page, 390)
    page.click("#advice + #command")
    assert page.evaluate("getSelection().toString().trim()") == command
    assert page.evaluate(OUT_OF_SIGHT) == []


@pytest.mark.parametrize("run", ["advised", "stopped"])
def test_on_a_phone_every_figure_is_in_sight_under_its_name(run, show, request):
    page = show(request.getfixturevalue(run))
    page.evaluate("document.querySelectorAll('details').forEach((one) => { one.open = true; })")
    fits_width(page, 390)
    assert page.evaluate(OUT_OF_SIGHT) == []
    assert page.locator("#loads li:visible").count() == 5
    assert page.locator("#nodes td:visible[data-label='p99 ms']").count() >= 5
    if run == "stopped":
        assert page.locator("#nodes .replica td:first-child").all_inner_texts()[-1] == f"{MAPPED} #1"
        assert page.inner_text("#loads .crashed b") == "check"
