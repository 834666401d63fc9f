import json
import re
import signal
from pathlib import Path

import numpy as np
import pytest
import simplejpeg

import flowdet
from flowdet import FlowdetError, Frame
from flowdet.dashboard.view import Viewer, with_view
from flowdet.engine.resume.journal import read_journal
from flowdet.engine.workers.snapshots import restore_state, save_state
from flowdet.graph.load import load_plan
from flowdet.nodes import Zones
from flowdet.site import scenes
from tests.runs import Running, saved, until
from tests.support import read_lines, read_report

WALKERS = Path(__file__).with_name("walkers.py")
SIZE = {"width": 1000, "height": 500}
YARD = {"polygon": [[0.3, 0.2], [0.6, 0.2], [0.6, 1], [0.3, 1]]}
GATE = {"line": [0.5, 0.2, 0.5, 1]}
TREMBLE = [4, -6, 7, -3] * 10


@pytest.fixture
def opened(tmp_path):
    nodes = []

    def open_(state=None, **zones):
        while nodes:
            nodes.pop().close()
        nodes.append(node := Zones(zones=zones))
        node.out_dir = tmp_path
        node.setup()
        if state:
            restore_state(node, state)
        return node

    yield open_
    while nodes:
        nodes.pop().close()


def standing(*feet, **columns):
    feet = [one if isinstance(one, tuple) else (one, 300) for one in feet]
    boxes = [[x - 20, y - 100, x + 20, y] for x, y in feet]
    return {"box": boxes, "label": ["person"] * len(feet), "track": list(range(1, len(feet) + 1))} | columns


def walk(node, path, source="north", start=0, fps=10):
    """A step is where one person's feet are, None for nobody, or detections."""
    events = []
    for index, step in enumerate(path, start):
        found = step if isinstance(step, dict) else standing(*[] if step is None else [step])
        outputs = node.process(Frame(source, index, "", fps and index / fps), found, geometry=SIZE)
        assert outputs is None or outputs["events"]
        events += outputs["events"] if outputs else []
    return events


def watched(node, path, **how):
    """The events of a walk, with those that wait for more boxes when the site is stopped."""
    events = walk(node, path, **how)
    return events + (node.on_source_end(Frame("north", paused=True)) or {"events": []})["events"]


def told(events):
    return [(event.get("direction", event["kind"]), event["index"]) for event in events]


def test_a_walk_through_a_yard_and_over_a_line(opened, tmp_path):
    events = walk(opened(yard=YARD, gate=GATE), range(210, 700, 20))
    assert events == read_lines(tmp_path / "events.jsonl")
    same = {"version": 1, "source": "north", "track": 1, "label": "person", "count": 1}
    assert all(event.items() >= same.items() for event in events)
    assert [(event["index"], event["time"]) for event in events] == [(5, 0.5), (15, 1.5), (20, 2)]
    enter, cross, leave = (event.items() for event in events)
    assert enter >= {"kind": "enter", "zone": "yard", "inside": 1, "box": [290, 200, 330, 300]}.items()
    assert cross >= {"kind": "cross", "zone": "gate", "direction": "right"}.items()
    assert leave >= {"kind": "leave", "zone": "yard", "inside": 0, "dwell_s": 1.5, "cause": "left"}.items()


@pytest.mark.parametrize(
    ("zone", "path", "expected"),
    [
        (GATE, [400, *(500 + by for by in TREMBLE), 550, 600], [("right", 39)]),
        (GATE, [400, *(500 + by for by in TREMBLE), 400], []),
        (GATE, [500 + by for by in TREMBLE], []),
        (GATE, [480, 490, *[503] * 20, 520, 540], [("right", 18)]),
        (GATE, [400, 450, *[550] * 3, *[450] * 3], [("right", 2), ("left", 5)]),
        (GATE, [400, *[485, 485, 485, 515, 515, 515] * 5], [("right", 4)]),
        (GATE, [(400, 50), (500, 50), (600, 50), *[600] * 3, 490, 400], [("left", 6)]),
        (GATE, [(400, 500), (600, 520)], [("right", 1)]),
        ({"line": [0, 0.995, 1, 0.995]}, [(9, 460), (9, 480), (9, 500)], [("down", 2)]),
        (GATE, [400, *[None] * 40, 600], []),
        ({"line": [0.5, 1, 0.5, 0.2]}, [400, 600], [("right", 1)]),
        (
            {"line": [0, 0.5, 1, 0.6]},
            [(9, 100)] * 3 + [(9, 400)] * 3 + [(9, 100)] * 3,
            [("down", 3), ("up", 6)],
        ),
        (
            {"line": [1, 0.5, 0, 0.6]},
            [(9, 100)] * 3 + [(9, 400)] * 3 + [(9, 100)] * 3,
            [("down", 3), ("up", 6)],
        ),
        (YARD, [200, *(300 + by for by in TREMBLE), 350, 400], [("enter", 39)]),
        (YARD, [250, 280, *[303] * 15], [("enter", 2)]),
        (YARD, [400], []),
        (YARD, [400, (400, 500), (400, 540), 400], [("enter", 0)]),
        (YARD, [400, *[None] * 25, 400], [("enter", 0)]),
        (YARD, [standing(400, track=[-1])] * 5, []),
        (YARD | {"labels": ["car"]}, [400] * 2, []),
        (YARD | {"sources": ["south"]}, [400] * 2, []),
        (YARD | {"sources": "north", "labels": "person"}, [400] * 2, [("enter", 0)]),
        (
            {"polygon": [[0.5, 0], [0.51, 0], [0.51, 1], [0.5, 1]]},
            [450, 505, 560],
            [("enter", 1), ("leave", 2)],
        ),
    ],
)
def test_what_makes_an_event(opened, zone, path, expected):
    assert told(watched(opened(zone=zone), path)) == expected


@pytest.mark.parametrize("fps", [2, 5, 10, 30])
@pytest.mark.parametrize("at", [0, 1, 9, 19])
@pytest.mark.parametrize(("zone", "x", "wrong"), [(GATE, 480, 560), (YARD, 280, 360)])
def test_one_bad_box_makes_no_event(opened, fps, at, zone, x, wrong):
    assert watched(opened(zone=zone), [wrong if n == at else x for n in range(20)], fps=fps) == []


def test_a_crossing_while_hidden_gets_its_time(opened):
    path = [None if 410 < x < 590 else x for x in range(305, 700, 10)]
    (event,) = walk(opened(gate=GATE), path)
    assert (event["index"], event["time"], event["box"]) == (20, 2, [485, 200, 525, 300])


def test_boxes_from_before_a_track_was_confirmed_count(opened):
    """A car comes over the top of the picture, and the stray box far from it is no part of its history."""
    path = [
        {"box": [[400, max(0, y - 110), 540, y], [900, 300, 940, 400]], "track": [7 if y > 120 else -1, -1]}
        for y in range(35, 300, 40)
    ]
    events = watched(opened(top={"line": [0, 0.1, 1, 0.1]}, side={"line": [0.8, 0, 0.8, 1]}), path, fps=5)
    assert told(events) == [("down", 1)]


def test_the_label_is_a_vote_and_the_score_a_median(opened):
    kinds = [("truck", 0.9), ("car", 0.6), ("car", 0.7)] * 9
    path = [standing(305 + 15 * n, label=[kind], score=[score]) for n, (kind, score) in enumerate(kinds)]
    events = walk(opened(cars=GATE | {"labels": ["car"]}, trucks=GATE | {"labels": ["truck"]}), path)
    assert [(one["zone"], one["label"], one["score"]) for one in events] == [("cars", "car", 0.7)]


@pytest.mark.parametrize(
    ("needs", "scores", "expected"),
    [
        ({"min_score": 0.5}, [0.3] * 10 + [0.9] + [0.3] * 9, []),
        ({"min_score": 0.5}, [0.3] * 10 + [0.5] * 10, [("enter", 3), ("leave", 23)]),
        ({"min_dwell_s": 2.5}, [0.9] * 20, []),
        ({"min_dwell_s": 1.5}, [0.9] * 20, [("enter", 3), ("leave", 23)]),
    ],
)
def test_a_zone_may_ask_for_a_score_and_a_stay(opened, needs, scores, expected):
    outside = [standing(200, score=[0.3])] * 3
    path = [*outside, *(standing(400, score=[score]) for score in scores), *outside]
    assert told(watched(opened(yard=YARD | needs), path)) == expected


def test_a_stay_goes_on_while_its_box_is_held(opened):
    path = [standing(400)] * 3 + [standing(400, held=[True])] * 30
    assert told(walk(opened(yard=YARD | {"min_dwell_s": 2}), path)) == [("enter", 0)]


def test_a_long_run_of_held_boxes_changes_no_event_even_across_a_restore(opened):
    held = standing(400, held=[True])
    path = [standing(400, 450)] * 5 + [held] * 47 + [None] * 600
    events = walk(opened(yard=YARD), path)
    assert told(events) == [("enter", 0), ("enter", 0), ("leave", 4), ("leave", 51)]
    for cut in (20, 34, 52):
        before = walk(node := opened(yard=YARD), path[:cut])
        assert before + walk(opened(save_state(node), yard=YARD), path[cut:], start=cut) == events
    assert told(watched(opened(yard=YARD), path[:52]))[2:] == [("leave", 4)]


def test_a_still_thing_stays_while_hidden_through_an_outage_and_a_stop_but_not_for_ever(opened):
    half_hidden = standing(400) | {"box": [[380, 200, 420, 230]]}
    yard = {"polygon": [[0.3, 0.5], [0.6, 0.5], [0.6, 1], [0.3, 1]]}
    events = watched(node := opened(yard=yard), [400] * 20 + [half_hidden] * 9 + [None] * 80 + [400], fps=2)
    events += walk(opened(save_state(node), yard=yard), [400] * 2 + [None] * 125, start=2000, fps=2)
    assert told(events) == [("enter", 0), ("leave", 2001)]
    assert (events[1]["cause"], events[1]["dwell_s"]) == ("lost", 1000.5)


def test_an_id_is_the_same_only_for_the_same_event(opened):
    first, again, other = (walk(opened(yard=YARD), [x] * 5)[0]["id"] for x in (400, 400, 401))
    assert first == again != other


def test_a_track_that_ends_inside_leaves(opened):
    node = opened(yard=YARD)
    events = walk(node, [standing(400, 500)] * 3 + [standing(400)] * 20, fps=4)
    assert [(one["kind"], one["track"], one["count"], one["inside"]) for one in events] == [
        ("enter", 1, 1, 1),
        ("enter", 2, 2, 2),
        ("leave", 2, 1, 1),
    ]
    assert (events[-1]["time"], events[-1]["dwell_s"]) == (0.5, 0.5) and events[-1]["cause"] == "lost"
    next_clip = node.process(Frame("north", 23, "", 0), standing(400), geometry=SIZE)["events"]
    assert [(one["kind"], one.get("dwell_s")) for one in next_clip] == [("leave", 5.5)]
    node.process(Frame("north", 24, "", 0.25), standing(400), geometry=SIZE)
    again, last = node.on_source_end(Frame("north", 25))["events"]
    assert (last["kind"], last["time"], last["inside"], last["cause"]) == ("leave", 0.25, 0, "ended")
    assert len({one["id"] for one in [*events, *next_clip, again, last]}) == 6
    assert node.on_source_end(Frame("north", 24)) is node.on_source_end(Frame("unseen")) is None


def test_stills_have_events_without_times_and_sources_are_apart(opened):
    node = opened(yard=YARD)
    events = walk(node, [400] * 3, fps=None) + walk(node, [700] * 3, "south")
    events += watched(node, [700] * 3, start=3, fps=None)
    assert [(one["source"], one["time"]) for one in events] == [("north", None)] * 2
    assert events[1]["dwell_s"] is None


def test_a_restart_at_every_frame_gives_the_same_events_once(opened, tmp_path):
    path = (450 + np.cumsum(np.random.default_rng(3).normal(0, 60, 40))).tolist()
    first = opened(yard=YARD, gate=GATE)
    state, expected = save_state(first), walk(first, path)
    assert {event["kind"] for event in expected} == {"enter", "leave", "cross"}
    for index, step in enumerate(path):
        walk(opened(state, yard=YARD, gate=GATE), [step], start=index)
        with (tmp_path / "events.jsonl").open("a") as file:
            file.write('{"torn')
        walk(node := opened(state, yard=YARD, gate=GATE), [step], start=index)
        state = save_state(node)
    # Beside a camera it keeps its newest state, and gets a file's frames again.
    assert (
        walk(opened(state, yard=YARD, gate=GATE), path) == expected == read_lines(tmp_path / "events.jsonl")
    )


@pytest.mark.parametrize(
    ("before", "after", "on_leaving"),
    [
        (GATE, YARD, ["leave"]),
        (YARD, {"polygon": [[0, 0], [0.2, 0], [0.2, 1]]}, []),
        ({"polygon": [[0, 0], [0.2, 0], [0.2, 1]]}, YARD, ["leave"]),
        (YARD | {"labels": ["car"]}, YARD, ["leave"]),
        (YARD | {"min_dwell_s": 60}, YARD, ["leave"]),
        (GATE, YARD | {"labels": ["car"]}, []),
        ({"line": [0.35, 0, 0.35, 1]}, GATE, ["right"]),
    ],
)
def test_editing_a_zone_around_one_who_stands_still_makes_no_event(opened, before, after, on_leaving):
    walk(node := opened(zone=before), [400] * 30)
    edited = opened(save_state(node), zone=after)
    assert walk(edited, [400] * 30, start=30) == []
    assert [kind for kind, _ in told(watched(edited, range(420, 800, 20), start=60))] == on_leaving


def test_one_who_has_yet_to_stay_long_enough_enters_an_edited_zone_in_time(opened):
    walk(node := opened(yard=YARD | {"min_dwell_s": 9}), [400] * 30)
    edited = opened(save_state(node), yard=YARD | {"min_dwell_s": 4})
    assert told(walk(edited, [400] * 30, start=30)) == [("enter", 0)]


def test_a_live_run_may_go_on_with_other_zones(opened):
    walk(node := opened(yard=YARD, gate=GATE), [400] * 5)
    moved = opened(save_state(node), yard=GATE, gate={"line": [0.1, 0, 0.1, 1]})
    assert told(watched(moved, [450, 550, 650], start=5)) == [("right", 6)]


def test_detections_without_tracks_are_named(opened):
    with pytest.raises(FlowdetError, match="Put a `track` node before this one"):
        walk(opened(yard=YARD), [{"box": []}])


GRAPH = """version: 1
extends: dod
nodes:
  track: {type: track, inputs: {detections: nms}}
  zones:
    type: zones
    inputs: {detections: track, image: read.rgb}
    options:
      zones:
        gate: {line: [0.5, 0, 0.5, 1], sources: [read], labels: [person]}
        yard:
"""


@pytest.mark.parametrize(
    ("entry", "line", "message"),
    [
        ("polygon:\n- [0, 0]\n- [640, 0]\n- [1, 1]", 14, r"\[640, 0\], which is outside the picture"),
        ("line: [0, 0, 1, .nan]", 12, "outside the picture"),
        ("labels: [car]\npolygon: [[0, 0], [1, 1]]", 13, "has 2 point"),
        ("polygon: [[0, 0], [0.5, 0.5], [1, 1]]", 12, "on one line"),
        ("polygon: [0, 0, 1, 0, 1, 1]", 12, "has 0 for a point"),
        ("line: [[0, 0], [1, 1]]", 12, "four numbers"),
        ("line: [1, 1, 1, 1]", 12, "no length"),
        ("labels: [car]", 11, "either a polygon or a line"),
        ("line: [0, 0, 1, 1]\nlabel: car", 13, 'Did you mean "labels"'),
        ("line: [0, 0, 1, 1]\nmin_score: 60", 13, "a score from 0 to 1"),
        ("line: [0, 0, 1, 1]\nmin_dwell_s: 5s", 13, "a number of seconds"),
        ("line: [0, 0, 1, 1]\nlabels: []", 13, "has no labels"),
        ("line: [0, 0, 1, 1]\nsources: [reed]", 13, 'no camera here. Did you mean "read"'),
        ("line: [0, 0, 1, 1]\nlabels:\n- car\n- persons", 15, 'Did you mean "person"'),
    ],
)
def test_a_wrong_zone_is_refused_at_its_line(tmp_path, entry, line, message):
    (tmp_path / "site.yaml").write_text(GRAPH + re.sub("(?m)^", " " * 10, entry))
    with pytest.raises(flowdet.GraphError, match=rf'site.yaml:{line}: .*the zone "yard" .*{message}'):
        load_plan(tmp_path / "site.yaml", ["model=dod-n"])


def test_any_label_is_allowed_after_a_node_that_may_change_them(tmp_path):
    (tmp_path / "own.py").write_text("def rename(detections):\n    return detections\n")
    rename = "  rename: {type: own.py:rename, inputs: {detections: nms}}\n  track:"
    graph = GRAPH.replace("detections: nms", "detections: rename").replace("  track:", rename)
    (tmp_path / "site.yaml").write_text(graph + " " * 10 + "{line: [0, 0, 1, 1], labels: [guard]}")
    assert "zones" in load_plan(tmp_path / "site.yaml", ["model=dod-n"]).nodes


def test_events_are_the_same_through_dead_workers_a_kill_and_a_cut_short_run(tmp_path):
    nodes = {
        "read": {
            "type": f"{WALKERS}:Street",
            "each": {"north": 20, "south": -15},
            "options": {"speed": "${each}"},
        },
        "track": {"type": f"{WALKERS}:DyingTrack", "inputs": {"detections": "read.detections"}},
        "zones": {
            "type": f"{WALKERS}:DyingZones",
            "inputs": {"detections": "track", "geometry": "read.geometry"},
            "options": {"zones": {"yard": YARD, "gate": GATE}},
        },
        "keep": {"type": f"{WALKERS}:Keep", "inputs": {"events": "zones"}},
    }
    graph, whole, out = saved(tmp_path, {"nodes": nodes}), tmp_path / "whole", tmp_path / "out"
    whole.mkdir()
    for switch in ("spare", "open"):
        (whole / switch).touch()
    flowdet.run(graph, out=whole, executor="inline")

    flowdet.run(graph, out=out, frames=12)
    assert all(read_report(out)["nodes"][name]["restarts"] >= 2 for name in ("track", "zones"))
    assert "-end" in (out / "events.jsonl").read_text()
    with Running(graph, "--out", out, "--resume") as run:
        until(lambda: max(read_journal(out / "journal.jsonl").checkpoint.positions.values()) > 20)
        run.kill()
        run.finish(-signal.SIGKILL)
    (out / "open").touch()
    flowdet.run(graph, out=out, resume=True, executor="inline")

    expected, events = (
        sorted(read_lines(folder / "events.jsonl"), key=lambda event: event["source"])
        for folder in (whole, out)
    )
    assert events == expected and len({event["id"] for event in events}) == len(events) > 15
    assert events == [json.loads((out / f"{event['id']}.json").read_text()) for event in events]


@pytest.mark.parametrize(("frames", "kinds"), [(4, ["enter"]), (None, ["enter", "leave"])])
def test_a_live_source_that_is_only_stopped_makes_no_leave(tmp_path, frames, kinds):
    inputs = {"detections": "read.detections", "geometry": "read.geometry"}
    zones = {"type": "zones", "inputs": inputs, "options": {"zones": {"yard": YARD}}}
    graph = saved(tmp_path, {"window": 8, "nodes": {"read": {"type": f"{WALKERS}:Parked"}, "zones": zones}})
    flowdet.run(graph, out=tmp_path / "out", frames=frames, executor="inline")
    assert [event["kind"] for event in read_lines(tmp_path / "out/events.jsonl")] == kinds


def test_the_dashboard_shows_the_zones_and_trails_that_draw_has(tmp_path, monkeypatch):
    monkeypatch.setattr("flowdet.dashboard.view.WANTED_S", 600)
    (tmp_path / "site.yaml").write_text(GRAPH + " " * 10 + "{line: [0, 0, 1, 1]}")
    draw = ["draw.zones={gate: {line: [0.5, 0, 0.5, 1]}}", "draw.inputs.trails=track.trails"]
    tracks = ["model=dod-n", "track.trail_s=2", "zones.inputs.detections=track.detections"]
    viewer = Viewer()
    plan = with_view(load_plan(tmp_path / "site.yaml", draw + tracks), viewer, inline=True)
    assert "trails" in plan.nodes["dashboard"].inputs
    viewer.picture_after({"read": 0}, wait_s=0)
    black = np.zeros((200, 400, 3), np.uint8)
    viewer.offer(Frame("read"), {"detections": standing(), "rgb": black, "trails": np.empty((0, 3))})
    picture = simplejpeg.decode_jpeg(viewer.picture_after({"read": 0}, wait_s=0).jpeg)
    assert picture[100, 200].min() > 150 > picture[100, 100].max()


def test_each_event_can_be_shown_with_the_zone_and_the_video_of_its_time(opened, tmp_path):
    def watch(node, video, indexes):
        for index in indexes:
            node.process(Frame("north", index, f"{video}_{index:06d}", index / 10), standing(), geometry=SIZE)

    watch(node := opened(gate=GATE), "mon_1", range(3))
    watch(node, "tue", range(3, 9))
    with (tmp_path / scenes.NAME).open("a") as file:
        file.write('{"version": 1, "sou')
    watch(opened(gate=YARD), "tue", range(6, 8))  # a resume has gone back, with an edited zone
    watch(opened(gate=YARD), "tue", range(8, 10))
    assert [scenes.Scenes(tmp_path).at("north", index) for index in (2, 5, 6)] == [
        ([1000, 500], {"gate": shape}, video)
        for shape, video in [(GATE, "mon_1"), (GATE, "tue"), (YARD, "tue")]
    ]
    assert (tmp_path / scenes.NAME).read_text().count("north") == 3
