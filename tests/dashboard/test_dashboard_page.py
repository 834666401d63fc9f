"""The dashboard in Chromium, against real runs. Every check waits for what it expects."""

import contextlib
import json
import signal

import pytest

from flowdet.graph.load import load_plan
from tests.browser import chromium, comes_true, faint_texts, fits_width, sees, watched_page
from tests.cli.watched_nodes import HOSTILE
from tests.cli.watching import NODES, ONE_CAMERA, get, metrics, watched
from tests.runs import saved, until
from tests.support import read_report

DESK = {"viewport": {"width": 1280, "height": 800}, "has_touch": True}
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
LONG_NAME = "a_node_whose_name_says_everything_that_it_does_and_then_goes_on_for_a_while"
CAMERAS = [f"cam{number:02d}" for number in range(16)]
SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll("main *")]
    .filter((one) => one.checkVisibility() && [...one.childNodes].some((child) => child.data?.trim()))
    .filter((one) => one.tagName != "title")
    .map((one) => parseFloat(getComputedStyle(one).fontSize) * (one.getScreenCTM?.().a ?? 1)))"""
CUT_OFF = """() => [...document.querySelectorAll("main *:not(svg *)")]
    .filter((one) => one.scrollWidth > one.clientWidth + 1 && getComputedStyle(one).overflowX != "visible")
    .filter((one) => !one.nextElementSibling?.matches(".more:not([hidden])"))
    .map((one) => one.textContent)"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@contextlib.contextmanager
def page_of(run, browser, device):
    page, errors, requests = watched_page(browser, **device)
    with contextlib.closing(page):
        page.goto(f"{run.url}?token={run.token}")
        yield page
    assert errors == []
    assert [url for url in requests if not url.removeprefix("blob:").startswith(run.url)] == []


def table(page, name):
    """Each row's cells by their headings, read in one go."""
    head, *rows = page.evaluate(
        "id => [...byId(id).rows].map((row) => [...row.cells].map((cell) => cell.textContent))", name
    )
    return {row[0]: dict(zip(head, row, strict=True)) for row in rows}


def box_of(page, selector):
    return comes_true(page, "one => document.querySelector(one)?.getBoundingClientRect().toJSON()", selector)


def assert_it_ends_as_the_report_does(page, report):
    sees(page, "#status", report["status"])  # the last state, after which nothing changes
    for outcome in ("done", "dropped", "failed"):
        assert page.text_content(f"#{outcome} b") == f"{report['frames'][outcome]:,}"
        shown = {name: row[outcome] for name, row in table(page, "sources").items()}
        assert shown == {name: f"{source[outcome]:,}" for name, source in report["sources"].items()}
    assert float(page.text_content("#fps b")) == pytest.approx(report["fps"], rel=0.01, abs=0.01)
    assert page.text_content("#error") == (report["error"] or "")
    verdict = "The run stopped on an error." if report["error"] else report["verdict"]["text"]
    assert page.text_content("#verdict strong") == verdict


def test_the_page_follows_a_run_to_its_end(browser, tmp_path):
    graph, out = saved(tmp_path, ONE_CAMERA), tmp_path / "run"
    with watched(graph, out) as run, page_of(run, browser, DESK) as page:
        sees(page, "#verdict", 'The slowest node is "find"')
        sees(page, "#advice", "Try find.concurrency=")
        sees(page, "#graph .limit", "find")
        sees(page, "#pictures figcaption", f"{HOSTILE} é")
        comes_true(page, "document.querySelector('#pictures img')?.naturalWidth == 320")
        sees(page, "#events", "it is smudged")
        sees(page, "#events", f"rtsp://admin:***@127.0.0.1/ir {HOSTILE}")
        sees(page, "#nodes", HOSTILE)
        assert page.locator("img").count() == 1
        sees(page, "#sources .warn", "dropping")
        until(lambda: float((row := table(page, "sources")["read"])["incoming/s"]) > float(row["finished/s"]))
        until(lambda: table(page, "sources")["read"]["failed"] == "1")
        assert float(until(lambda: table(page, "nodes")["find"]["memory MB"].strip("-"))) > 1

        charts = "[...document.querySelectorAll('canvas')].map((canvas) => canvas.toDataURL())"
        before = page.evaluate(charts)
        for restart in (1, 2, 3):
            (out / "die").touch()
            sees(page, "#events li", f"is being replaced (restart {restart})")
        sees(page, "#restarts b", "3")
        assert faint_texts(page) == []
        until(lambda: all(old != new for old, new in zip(before, page.evaluate(charts), strict=True)))

        run.send_signal(signal.SIGINT)
        said = run.finish(130)
        assert "Traceback" not in said and said.count("is being replaced") == 3
        assert_it_ends_as_the_report_does(page, report := read_report(out))
    assert list(report["nodes"]) == list(load_plan(out / "graph.yaml").nodes) == ["read", "find"]


@pytest.mark.parametrize(("order", "status"), [("end", "finished"), ("raise", "stopped")])
def test_the_last_state_is_the_reports(browser, tmp_path, order, status):
    with watched(saved(tmp_path, ONE_CAMERA), tmp_path / "run") as run, page_of(run, browser, PHONE) as page:
        sees(page, "#status", "running")
        (run.out / order).touch()
        run.finish(1)  # the first frame is smudged
        report = read_report(run.out)
        assert report["status"] == status
        assert_it_ends_as_the_report_does(page, report)
        assert (
            page.locator("#verdict.alarm").count()
            == page.locator("#status.bad").count()
            == (order == "raise")
        )
        assert page.locator("#status.good").count() == 0
        sees(page, "header", "failed frame")
        fits_width(page, 390)


def test_a_run_that_is_killed_is_not_shown_as_running(browser, tmp_path):
    with watched(saved(tmp_path, ONE_CAMERA), tmp_path / "run") as run, page_of(run, browser, DESK) as page:
        sees(page, "#status", "running")
        run.kill()
        sees(page, ".stale #status.bad", "no answer")
        assert faint_texts(page) == []


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Sixteen slow cameras, and two nodes in one process."""
    nodes = {
        "read": {
            "type": f"{NODES}:Cameras",
            "each": dict.fromkeys(CAMERAS, 250),
            "options": {"ms": "${each}"},
        },
        LONG_NAME: {"type": f"{NODES}:passing", "inputs": {"rgb": "read.rgb"}, "process": "both"},
        "find": {
            "type": f"{NODES}:Finder",
            "inputs": {"rgb": LONG_NAME},
            "options": {"ms": 0, "smudged_at": None},
            "process": "both",
        },
    }
    folder = tmp_path_factory.mktemp("site")
    with watched(saved(folder, {"nodes": nodes}), folder / "run") as run:
        yield run


def test_sixteen_cameras_are_a_grid_and_all_else_fits(site, browser):
    with page_of(site, browser, DESK) as page:
        comes_true(page, "document.querySelectorAll('#pictures img').length == 16")
        places = page.evaluate(
            "[...views.values()].map((view) => view.frame.getBoundingClientRect().toJSON())"
        )
        assert len({place["x"] for place in places}) == 4
        assert min(place["width"] for place in places) > 280
        assert places[-1]["bottom"] - places[0]["top"] < 800
        assert list(table(page, "sources")) == CAMERAS
        sees(page, "#nodes", LONG_NAME)
        comes_true(page, "byId('nodes').offsetWidth <= byId('nodes').parentNode.clientWidth")
        sees(page, "#graph [data-node=read]", "x16")
        assert page.evaluate("drawing.getScreenCTM().a") == pytest.approx(1)
        assert box_of(page, f"#graph [data-node={LONG_NAME}]")["width"] < 140


def test_on_a_phone_the_pictures_come_first_and_grow_at_a_tap(site, browser):
    with page_of(site, browser, PHONE) as page:
        sees(page, "[data-source=cam01] img")
        assert box_of(page, "#view")["top"] < min(box_of(page, one)["top"] for one in (".tiles", "#charts"))
        assert page.evaluate(SMALLEST_TEXT) >= 11
        fits_width(page, 390)
        assert 150 <= box_of(page, "[data-source=cam01]")["width"] < 195
        page.tap("[data-source=cam01]")
        until(lambda: box_of(page, "[data-source=cam01]")["width"] > 330)
        sees(page, "[data-source=cam01] figcaption", "1 detection")
        page.press("[data-source=cam01]", "Enter")
        sees(page, "[data-source=cam01]:not(.large)")

        assert page.evaluate(CUT_OFF) == []
        assert page.evaluate("byId('sources').rows[1].cells[7].dataset.heading") == "failed"
        assert faint_texts(page) == []


def test_a_dead_camera_is_warned_of_until_it_is_back(site, browser):
    with page_of(site, browser, DESK) as page:
        sees(page, "[data-source=cam00] img")
        until(lambda: get(site, "/healthz") == (200, b"ok\n"))
        (site.out / "unplug-cam00").touch()
        try:
            sees(page, "#warnings", 'The source "cam00"')
            sees(page, "[data-source=cam00].old mark", "down")
            sees(page, "#sources [data-name=cam00] .bad", "down")
            sees(page, "[data-source=cam01]:not(.old)")
            sees(page, "#status.warn", "running")
            comes_true(page, "(({ hidden, offsetTop }) => !hidden && offsetTop < 80)(byId('warnings'))")
            until(lambda: (reply := get(site, "/healthz"))[0] == 503 and b'"cam00"' in reply[1])
            until(lambda: metrics(site)["flowdet_source_up", "cam00"] == 0)
            until(lambda: metrics(site)["flowdet_source_incoming_fps", "cam00"] == 0)
        finally:
            (site.out / "unplug-cam00").unlink()
        sees(page, "[data-source=cam00]:not(.old)")
        sees(page, "#status.good", "running")
        until(lambda: get(site, "/healthz")[0] == 200)


def test_a_stall_in_a_shared_process_names_the_node(site, browser):
    with page_of(site, browser, DESK) as page:
        (site.out / "hang-find").touch()
        try:
            sees(page, "#verdict.alarm", 'the graph is waiting for "find"')
            sees(page, "[data-source=cam05].old")
            until(lambda: (reply := get(site, "/healthz"))[0] == 503 and b'waiting for "find"' in reply[1])
        finally:
            (site.out / "hang-find").unlink()
        until(lambda: get(site, "/healthz")[0] == 200)


def test_a_killed_process_of_two_nodes_is_one_restart(site, browser):
    with page_of(site, browser, DESK) as page:
        (site.out / "die").touch()
        sees(page, "#events li", "is being replaced (restart 1)")
        assert page.text_content("#restarts b") == "1"
        restarts = [n for (name, *_), n in metrics(site).items() if name == "flowdet_node_restarts_total"]
        assert sum(restarts) == 1


def test_the_list_of_events_appears_with_the_first_one(site, browser):
    """tests/dashboard/test_event_page.py has the rest, on the page of `flowdet view`."""
    event = {"id": "first", "source": "cam03", "time": 75.5, "kind": "enter", "zone": "yard", "label": "car"}
    with page_of(site, browser, PHONE) as page:
        assert not page.is_visible("#clips")
        (site.out / "events.jsonl").write_text(json.dumps(event) + "\n")
        sees(page, "#clip-list [data-state=none]", "car enters yard")
        assert page.evaluate(SMALLEST_TEXT) >= 11
        fits_width(page, 390)
