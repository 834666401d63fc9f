"""The reader with a rig file, and its note on misaligned pairs."""

import re

import cv2
import numpy as np
import pytest

import flowdet
from flowdet import BadFrame, GraphError, OptionError
from flowdet.graph.load import load_plan
from flowdet.media.alignment import misalignment
from flowdet.node import Frame
from flowdet.testing import run_node
from tests.media.pictures import listening, read_all, reader, save
from tests.rigs import rig_file, rig_matrix, saved, scene, taken_pairs

DOUBLING = [[2, 0, 3], [0, 2, -4], [0, 0, 1]]
SINK = {"type": "delay", "inputs": {"value": "read.ir"}, "options": {"ms": 0}}


@pytest.fixture
def spot(tmp_path):
    """A 64x48 colour picture, and a 32x24 thermal one that is bright at (10, 5)."""
    thermal = np.zeros((24, 32), np.uint8)
    thermal[5, 10] = 255
    return {"rgb": str(save(tmp_path / "c.png")), "ir": str(save(tmp_path / "t.png", thermal))}


@pytest.fixture
def rig(tmp_path):
    return rig_file(tmp_path / "rig.yaml", DOUBLING, (64, 48), (32, 24))


def brightest(outputs):
    return cv2.minMaxLoc(outputs["ir"])[3]


def test_a_rig_file_does_what_its_matrix_does(spot, rig):
    by_file, by_matrix = (read_all(spot, homography=given)["c"] for given in (rig, DOUBLING))
    assert np.array_equal(by_file["ir"], by_matrix["ir"]) and brightest(by_file) == (23, 6)


def test_a_rig_file_may_quote_its_numbers(spot, rig):
    rig.write_text(re.sub(r"(-?\d+)", r'"\1"', rig.read_text()))
    assert brightest(read_all(spot, homography=rig)["c"]) == (23, 6)


def test_a_rig_file_is_scaled_to_resized_pictures_and_refuses_another_aspect(spot, rig, tmp_path):
    save(tmp_path / "c.png", np.zeros((144, 192, 3), np.uint8))
    with listening() as heard:
        assert brightest(read_all(spot, homography=rig)["c"]) == (23 * 3 + 1, 6 * 3 + 1)
    assert "is scaled to 192x144 colour" in heard.text
    save(tmp_path / "c.png", np.zeros((36, 64, 3), np.uint8))
    with pytest.raises(BadFrame, match="cannot be scaled to 64x36 colour"):
        read_all(spot, homography=rig)


def test_video_frames_that_do_not_fit_fail_alone_and_a_silent_camera_is_black(rig, tmp_path):
    for name, shapes in (("rgb", [(48, 64)] * 3), ("ir", [(32, 32), (24, 32)])):
        frames = (cv2.imencode(".jpg", np.full(shape, 99, np.uint8))[1].tobytes() for shape in shapes)
        (tmp_path / f"{name}.mjpg").write_bytes(b"".join(frames))
    clips = {name: tmp_path / f"{name}.mjpg" for name in ("rgb", "ir")}
    failure, *rest = filter(None, reader(clips, homography=rig, carry_on=True).frames())
    assert isinstance(failure, BadFrame)
    assert [(one["ir"].shape, one["ir"].max()) for one in rest] == [((48, 64), 99), ((48, 64), 0)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 1", "version: 2", r"rig.yaml:1: .* version 1, not 2"),
        ("version: 1", "", "is no rig file"),
        ("[0, 0, 1]", "[0, 1]", 'rig.yaml:2: "homography" should be three rows'),
        ("[0, 0, 1]", "[0, 0, 0]", "rig.yaml:2: this matrix has no inverse"),
        ("[64, 48]", "64x48", 'rig.yaml:3: "rgb_size" should be a width and a height'),
        ("ir_size", "ir_sise", 'rig.yaml:4: .* Did you mean "ir_size"'),
        ("ir_size", "rgb_size", "already set"),
    ],
)
def test_a_wrong_rig_file_is_refused_at_its_line(spot, rig, old, new, message):
    rig.write_text(rig.read_text().replace(old, new))
    with pytest.raises(OptionError, match=message):
        reader(spot, homography=rig)


def test_each_camera_of_a_list_takes_its_own_file(spot, rig, tmp_path):
    rig_file(tmp_path / "yard.yaml", np.eye(3), (64, 48), (32, 24))
    cameras = tmp_path / "site.yaml"
    cameras.write_text("gate: {rgb: c.png, ir: t.png, homography: rig.yaml}\nyard: {rgb: c.png, ir: t.png}\n")
    read = {"type": "reader", "each": str(cameras), "options": {"paths": "${each}"}}
    graph = {"nodes": {"read": read, "wait": SINK}}
    plan = load_plan(graph, [f"yard.homography={tmp_path / 'yard.yaml'}"])
    found = {name: brightest(run_node(plan.nodes[name].build())[0]) for name in ("gate", "yard")}
    assert found == {"gate": (23, 6), "yard": (10, 5)}
    with pytest.raises(GraphError, match=r"has \S+rig.yaml already"):
        load_plan(graph, [f"read.homography={rig}"])


def test_two_cameras_take_a_file_each(spot, rig):
    params = {f"{side}_{port}": place for side in ("left", "right") for port, place in spot.items()}
    plan = load_plan("two-cameras", [f"left.homography={rig}"], params)
    left, right = (brightest(run_node(plan.nodes[name].build())[0]) for name in ("left", "right"))
    assert (left, right) == ((23, 6), (20, 10))


def test_a_resume_notices_a_changed_matrix_but_not_a_comment(spot, rig, tmp_path):
    read = {"type": "reader", "options": {"paths": spot, "homography": str(rig), "repeat": 3}}
    graph, how = {"nodes": {"read": read, "wait": SINK}}, {"out": tmp_path / "run", "executor": "inline"}
    flowdet.run(graph, frames=1, **how)
    rig.write_text(rig.read_text() + "# checked\n")
    flowdet.run(graph, frames=2, resume=True, **how)
    rig_file(rig, np.eye(3), (64, 48), (32, 24))
    with pytest.raises(flowdet.FlowdetError, match='the rig file of node "read" changed'):
        flowdet.run(graph, resume=True, **how)


def told(paths, frames=None, **options):
    with listening() as heard:
        run_node(reader(paths, **options), frames=frames)
    return heard.text.count("flowdet align")


def test_the_note_is_for_pairs_that_match_elsewhere(tmp_path):
    true = rig_matrix()
    moved = saved(taken_pairs(true), tmp_path / "moved")
    aligned = saved(taken_pairs(np.eye(3)), tmp_path / "aligned")
    assert (told(moved), told(moved, homography=true.tolist()), told(moved, align=False)) == (1, 0, 0)
    assert (told(aligned), told(aligned, homography=true.tolist())) == (0, 1)
    assert told(saved(taken_pairs(rig_matrix(1.15, 0, (0, 0))), tmp_path / "zoomed")) == 1
    assert told(saved(taken_pairs(rig_matrix(1, 0, (10, 0))), tmp_path / "nearly")) == 0
    assert told(saved([(scene(n).rgb, scene(n + 2).ir) for n in range(2)], tmp_path / "unrelated")) == 0


def test_a_long_run_is_told_early_and_looks_at_few_pairs(tmp_path, monkeypatch):
    small = [tuple(picture[::2, ::2] for picture in pair) for pair in taken_pairs(rig_matrix())]
    node, looks = reader(saved(small, tmp_path), repeat=50), []
    monkeypatch.setattr(misalignment, "to_bytes", lambda picture: looks.append(0) or picture)
    with listening() as heard:
        for index, (_, item) in enumerate(node.items()):
            node.load(Frame(index=index), item)
            assert len(heard.notes) == (index >= 63)
    assert len(looks) == 2 * 7


def test_real_rigs_are_told_and_published_pairs_are_not(data):
    assert told({"rgb": data / "unaligned/rgb", "ir": data / "unaligned/ir"}, 8) == 1
    assert told({"rgb": data / "street/rgb/val/*N.jpg", "ir": data / "street/ir/val/*N.jpg"}, 8) == 0
    worst = {port: data / "street" / port / "train/flir_03989.jpg" for port in ("rgb", "ir")}
    assert told(worst) == 0
    assert told({"rgb": data / "video/visible", "ir": data / "video/infrared"}, 8) == 0
