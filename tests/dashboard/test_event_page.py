"""The list of events and the player in Chromium, on the page of `flowdet view`."""

import contextlib
import json
from datetime import datetime, timezone

import cv2
import numpy as np
import pytest

from flowdet.dashboard.folder_view import serve_folder
from flowdet.site.event_files import named_files
from tests.browser import chromium, comes_true, faint_texts, fits_width, sees, watched_page
from tests.cli.watched_nodes import HOSTILE
from tests.media.films import film

PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
GATE, SHED = "a_camera_with_a_name_that_goes_on_and_on_for_a_long_while", "shed"
NOON = datetime(2026, 1, 2, 12, tzinfo=timezone.utc).timestamp()
ODD_ID = "é#1%"
GRAPH = {
    "nodes": {
        SHED: {"type": "camera", "options": {"rgb": "/films/monday.mp4"}},
        "zones": {"type": "zones", "options": {"zones": {"yard": {"polygon": [[0, 0], [0.5, 0], [0.5, 1]]}}}},
    }
}


def log(folder, *events):
    usual = {"source": GATE, "kind": "enter", "zone": "yard", "label": "person"}
    with (folder / "events.jsonl").open("a") as file:
        file.writelines(json.dumps(usual | event | named_files(event["id"])) + "\n" for event in events)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, tmp_path):
    """Thirty events of a live camera, a second apart, and one of a file."""
    (tmp_path / "graph.yaml").write_text(json.dumps(GRAPH))
    log(tmp_path, *({"id": str(n), "time": NOON + n + 0.5} for n in range(30)))
    log(tmp_path, {"id": ODD_ID, "source": SHED, "time": 75.5, "label": HOSTILE})
    page, errors, _ = watched_page(browser, timezone_id="Europe/Berlin", **PHONE)
    with contextlib.closing(serve_folder(tmp_path, "0")) as server, contextlib.closing(page):
        page.clock.install()
        page.goto(f"http://127.0.0.1:{server.server_address[1]}/?token={server.token.text}")
        sees(page, "#filters [name=source]", SHED)
        yield page
    assert errors == []


def lists(page, ids):
    comes_true(
        page, "ids => `${[...cardList.children].map((item) => item.dataset.id)}` == ids", ",".join(ids)
    )


def numbers(first, last):
    return map(str, range(first, last - 1, -1))


def let_it_renew(page):
    """Only spares the wait: the page's clock runs on by itself too."""
    page.clock.run_for(2000)


def test_the_list_is_paged_and_filtered_and_holds_still(page, tmp_path):
    lists(page, numbers(29, 6))
    fits_width(page, 390)
    comes_true(page, "isInSight")
    place = page.locator("#clip-list").bounding_box()
    log(tmp_path, {"id": "30", "time": NOON + 30.5})
    let_it_renew(page)
    sees(page, "#unseen:visible", "Show 1 new event")
    lists(page, numbers(29, 6))
    assert page.locator("#clip-list").bounding_box() == place
    assert faint_texts(page) == []

    page.press("#older", "Enter")
    lists(page, [*numbers(5, 0), ODD_ID])
    sees(page, "[data-id='5'] button:focus")
    assert page.is_disabled("#older")
    page.tap("#unseen")
    lists(page, numbers(30, 7))

    page.fill("[name=since]", "2026-01-02T13:00:03")
    page.fill("[name=until]", "2026-01-02T13:00:05")
    lists(page, numbers(5, 3))
    page.select_option("[name=label]", HOSTILE)
    sees(page, "#found", "No event passes")
    page.tap("#clear")
    page.select_option("[name=source]", SHED)
    lists(page, [ODD_ID])
    sees(page, "#clip-list li", f"{HOSTILE} enters yardshed, monday.mp4, at 1 min 15 s")
    page.fill("[name=until][type=number]", "74")
    page.press("[name=until]", "Enter")
    lists(page, [])

    page.tap("#clear")
    lists(page, numbers(30, 7))
    page.check("#follow")
    log(tmp_path, {"id": "31", "time": NOON + 31.5})
    let_it_renew(page)
    lists(page, numbers(31, 8))


def test_the_player_has_both_pictures_and_says_truly_why_it_cannot_play(page, tmp_path):
    page.select_option("[name=source]", SHED)
    lists(page, [ODD_ID])
    page.press("#clip-list button", "Enter")
    sees(page, "#player-note", "The clip is gone")

    made = tmp_path / "made"
    film(made / f"{ODD_ID}.mp4", 30)
    thermal = film(made / f"{ODD_ID}.ir.mp4", 30, size=(32, 24)).read_bytes()
    cv2.imwrite(str(made / "still.jpg"), np.zeros((48, 128, 3), np.uint8))
    (made / "still.jpg").rename(made / f"{ODD_ID}.jpg")
    clips = made.rename(tmp_path / "clips")
    let_it_renew(page)
    sees(page, "#clip-list li", "clip ready")
    comes_true(page, "video.currentTime > 0 && video.videoWidth == 64")
    sees(page, "#player-still figcaption", "yard")
    still = page.locator("#player-still img").bounding_box()
    edges = "zones => zones.map((zone) => zone.getBoundingClientRect().left)"
    assert page.eval_on_selector_all("#player-still .zone", edges) == pytest.approx(
        [still["x"], still["x"] + still["width"] / 2], abs=3
    )
    page.tap("#player [data-port=ir]")
    comes_true(page, "video.videoWidth == 32")
    with page.expect_download() as download:
        page.tap("#download")
    assert download.value.path().read_bytes() == thermal

    # Plain films do not tell their event's moment, as those that `clips` cuts do.
    assert not page.is_visible("#to-moment")
    page.evaluate("loadClip({ ...playing, moment_s: 0.75 }, 0, false)")
    comes_true(page, "byId('timeline').style.getPropertyValue('--moment') == 0.75")
    page.tap("#to-moment")
    comes_true(page, "video.currentTime == 0.75 && video.matches('.at-moment')")
    assert faint_texts(page) == []

    def says_on_opening(event_id, words):
        """Each time of another event, as a browser keeps a clip that it has once loaded."""
        page.keyboard.press("Escape")
        sees(page, "#clip-list button:focus")
        page.press(f"[data-id='{event_id}'][data-state=ready] button", "Enter")
        sees(page, "#player-note", words)

    for event_id in numbers(29, 27):
        (clips / f"{event_id}.mp4").write_bytes(b"no film")
    page.tap("#close")
    page.tap("#clear")
    page.press("[data-id='26'] button", "Enter")
    says_on_opening(29, "cannot play")
    page.route("**/28.mp4", lambda route: route.abort())
    says_on_opening(28, "does not answer")
    page.route("**/27.mp4", lambda route: route.fulfill(status=404))  # deleted since the list was renewed
    says_on_opening(27, "The clip is gone")
    (clips / "27.mp4").unlink()
    let_it_renew(page)
    sees(page, "[data-id='27']", "clip gone")
