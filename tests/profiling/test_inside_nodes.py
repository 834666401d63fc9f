"""One real profile of nodes that compute, share a process, leak and fail; and its page in a browser."""

import json
from pathlib import Path

import pytest

from tests.browser import chromium, comes_true, fits_width, sees, watched_page
from tests.runs import saved
from tests.support import cli, read_report

NODES = Path(__file__).with_name("profiled_nodes.py")


def hot_line(name):
    return next(n for n, line in enumerate(NODES.read_text().splitlines(), 1) if f"# hot: {name}" in line)


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inside")
    nodes = {
        "read": {"type": f"{NODES}:Numbers"},
        "python": {"type": f"{NODES}:python", "inputs": {"value": "read"}, "process": "both"},
        "native": {"type": f"{NODES}:Native", "inputs": {"value": "python"}, "process": "both"},
        "leaky": {"type": f"{NODES}:Leaky", "inputs": {"value": "native"}},
    }
    printed = cli("profile", saved(folder, {"nodes": nodes}), "--out", folder / "run", status=1).stdout
    return folder / "run", printed, json.loads((folder / "run/profile.json").read_text())


@pytest.mark.parametrize(
    ("name", "function"), [("python", "count_slowly"), ("native", "process"), ("leaky", "process")]
)
def test_each_nodes_hottest_line_is_found_even_in_a_shared_process(profiled, name, function):
    node = profiled[2]["nodes"][name]
    hottest = next(line for line in node["lines"] if line["file"])
    assert (hottest["file"], hottest["line"]) == (str(NODES), hot_line(name))
    assert hottest["source"].endswith(f"# hot: {name}")
    assert any(function in one["function"] and one["share_with_callees"] for one in node["functions"])
    others = {hot_line(other) for other in ("python", "native", "leaky") if other != name}
    strays = [line for line in node["lines"] if line["file"] == str(NODES) and line["line"] in others]
    assert sum(line["share"] for line in strays) < 0.3  # a worker may move on while its stack is being read


def test_the_terminal_shows_inside_the_limiting_node_again_later(profiled):
    out, printed, profile = profiled
    assert f'Inside "{profile["bottleneck"]}"' in printed
    assert f"{NODES.name}:{hot_line(profile['bottleneck'])}" in printed
    assert cli("profile", out).stdout.strip() in printed


def test_a_node_times_its_own_parts_and_its_error_there_is_only_a_note(profiled):
    profile = profiled[2]
    assert profile["nodes"]["native"]["parts"][0] == {"name": "<b>multiply</b>", "share": 0.75, "ms": 3.0}
    assert profile["error"] is None and "no parts today" in "".join(profile["notes"])


def test_a_leak_is_named_and_gets_no_replicas(profiled):
    out, printed, profile = profiled
    for summary in (profile, read_report(out)):
        nodes = summary["nodes"]
        assert [name for name, node in nodes.items() if node["leaking"]] == ["leaky"]
        assert nodes["leaky"]["memory_mb"] > nodes["read"]["memory_mb"] + 120 > 121
        assert nodes["leaky"]["memory_growth_mb_per_s"] > 0
    assert '"leaky" seems to leak memory' in printed
    assert "leaky.replicas" not in printed


def test_a_worker_bears_its_nodes_name(profiled):
    assert (profiled[0] / "names").read_text().splitlines()[0] == "leaky"


MIDDLE_OF_A_TASK = """(index) => {
    const task = frames.find((frame) => frame.index == index).spans.at(-1);
    const x = labels() + (task.start + task.length / 2 - view.from) / perPixel();
    return { x, y: AXIS + (task.lane + 0.5) * LANE };
}"""


def test_the_page_by_touch(profiled):
    with chromium() as browser:
        page, errors, _ = watched_page(browser, has_touch=True, viewport={"width": 420, "height": 800})
        page.goto((profiled[0] / "profile.html").as_uri())
        sees(page, "#verdict", "seems to leak memory")

        native = page.locator("#inside [data-node=native]")
        if native.get_attribute("open") is None:
            native.locator("summary").tap()
        sees(page, "#inside [data-node=native] td", "<b>multiply</b>")
        native.locator(".flame button", has_text="process").first.tap()
        sees(page, "#inside [data-node=native] .zoomed")
        sees(page, "#inside [data-node=native] .flame + p", NODES.name)

        page.fill("#find", "PICTURE-7")
        sees(page, "#tooltip", 'Pinned: frame 7, "picture-7"')
        timeline = page.locator("#timeline")
        timeline.tap(position=page.evaluate(MIDDLE_OF_A_TASK, 7))
        sees(page, "#tooltip", "in the queue")
        timeline.tap(position=page.evaluate(MIDDLE_OF_A_TASK, 7))
        sees(page, "#tooltip", "pins its frame")
        timeline.tap(position=page.evaluate(MIDDLE_OF_A_TASK, 7))
        sees(page, "#tooltip", 'Pinned: frame 7, "picture-7"')
        comes_true(page, "tip.getBoundingClientRect().bottom <= timeline.getBoundingClientRect().top")

        page.fill("#find", "no such")
        sees(page, "#tooltip", "None of the 150 frames")
        page.tap("#failed")
        sees(page, "#tooltip", 'frame 120, "picture-120": failed in "leaky": it is <b>smudged</b>')
        colour_at = (
            """({x, y}) => [...timeline.getContext("2d").getImageData(x, y - LANE / 2 + 1, 1, 1).data]"""
        )
        assert page.evaluate(colour_at, page.evaluate(MIDDLE_OF_A_TASK, 120)) == [0xC2, 0x2D, 0x23, 255]
        fits_width(page, 400)
    assert errors == []


def test_no_stack_begins_in_the_engine(profiled):
    assert "become_worker" not in (profiled[0] / "profile.html").read_text()
