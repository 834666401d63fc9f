"""A camera converts only the frames and the pixels that the nodes after it need."""

import json

import numpy as np
import pytest

import flowdet
from flowdet import LONG_SIDE, WHEN_MOVING, FlowdetError
from flowdet.dashboard.view import Viewer, with_view
from flowdet.engine.workers.snapshots import restore_state, save_state
from flowdet.graph.load import load_plan
from flowdet.media.video.convert import FrameConverter
from flowdet.node import agreed_values, tell
from flowdet.nodes import Camera
from flowdet.testing import run_node
from tests.media.films import encode, pulled

TEST = {"every_s": 100, "linger_s": 0}
NEEDS = {port: {LONG_SIDE: 480, WHEN_MOVING: {"mine": TEST}} for port in ("rgb", "ir")}


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """A block stands in the top left quarter from frame 3, and is gone again from frame 6."""
    frames = [np.full((540, 960, 3), 90, np.uint8) for _ in range(8)]
    for frame in frames:
        frame[400:, :] = 160
    for frame in frames[3:6]:
        frame[100:200, 100:200] = 230
    return str(encode(tmp_path_factory.mktemp("clip") / "clip.mp4", frames, preset="ultrafast"))


def with_pictures(outputs):
    return [index for index, one in enumerate(outputs) if "rgb" in one]


def test_only_the_frames_that_move_are_converted_and_only_as_large_as_needed(clip, monkeypatch):
    converted, reduced = [], FrameConverter.reduced
    camera = Camera(rgb=clip, ir=clip, footage=False)
    camera.preflight()  # which looks at a first picture
    monkeypatch.setattr(FrameConverter, "__call__", None)
    monkeypatch.setattr(FrameConverter, "reduced", lambda *given: converted.append(1) or reduced(*given))
    outputs = run_node(camera, needs=NEEDS)
    assert with_pictures(outputs) == [0, 3, 6] and len(converted) == 6
    assert [one["size"] for one in outputs] == [{"width": 960, "height": 540}] * 8
    moved = outputs[3]
    assert (moved["rgb"].shape, moved["ir"].shape, moved["wanted_by"]) == (
        (270, 480, 3),
        (270, 480),
        ["mine"],
    )
    assert moved["ir"][[75, 75, 250], [75, 300, 75]] == pytest.approx([230, 90, 160], abs=3)


@pytest.mark.parametrize(
    ("options", "needs", "expected"),
    [
        ({"ignore": [[0, 0, 0.5, 0.5]]}, NEEDS, [0]),
        ({}, NEEDS | {"ir": {}}, list(range(8))),  # a reader that says nothing gets everything
        ({}, NEEDS | {"footage": {}}, list(range(8))),  # and a still needs pictures if no footage is kept
    ],
)
def test_which_frames_have_pictures(clip, options, needs, expected):
    camera = Camera(rgb=clip, ir=clip, footage=False, **options)
    assert with_pictures(run_node(camera, needs=needs)) == expected


def test_a_resumed_camera_holds_back_the_same_frames(clip):
    first, resumed = (Camera(rgb=clip, footage=False) for _ in range(2))
    for camera in (first, resumed):
        tell(camera, agreed_values({}, NEEDS))
    frames = filter(None, pulled(first))
    next(frames), next(frames)
    restore_state(resumed, save_state(first))
    assert with_pictures([outputs for _, outputs in filter(None, pulled(resumed))]) == [3 - 2, 6 - 2]


def test_a_mistaken_test_is_named(clip):
    with pytest.raises(FlowdetError, match=r'"mine" asks for WHEN_MOVING with "every".*every_s'):
        run_node(Camera(rgb=clip, footage=False), needs={"rgb": {WHEN_MOVING: {"mine": {"every": 1}}}})


def test_the_sites_nodes_and_its_dashboard_tell_a_camera_what_they_need(clip):
    def needs(plan):
        return plan.nodes["gate"].agreed["needs"]["ir"]

    params = {"cameras": {"gate": {"ir": clip}, "yard": {"rgb": "synthetic"}}}
    plan = load_plan("site", [], params)
    assert needs(plan)[LONG_SIDE.name] == 640 and list(needs(plan)[WHEN_MOVING.name]) == ["motion"]
    assert set(needs(with_view(plan, Viewer(), inline=False))[WHEN_MOVING.name]) == {"motion", "dashboard"}
    assert needs(load_plan("site", ["draw=true"], params))[WHEN_MOVING.name] is None


def test_held_back_frames_stay_in_the_results_at_the_cameras_own_size(clip, tmp_path):
    cameras = {"pair": {"rgb": clip, "ir": clip}, "colour": {"rgb": clip}, "thermal": {"ir": clip}}
    settings = ["motion.linger_s=0", "size=320", "read.footage=false", "clips.when=false"]
    report = flowdet.run(
        "site", params={"cameras": cameras}, settings=settings, out=tmp_path / "run", executor="inline"
    )
    assert [report["nodes"][name]["counts"]["held back"] for name in cameras] == [5] * 3
    assert report["nodes"]["motion"]["frames"] == report["nodes"]["npu"]["frames"] == 9
    prepared = {name: report["nodes"][name]["frames"] for name in ("make_rgb", "pre_ir", "make_ir")}
    assert prepared == dict.fromkeys(prepared, 6)  # no black picture for the camera that is not there
    rows = map(json.loads, (tmp_path / "run/detections.000001.jsonl").read_text().splitlines())
    assert [(row["width"], row["height"]) for row in rows] == [(960, 540)] * 24
