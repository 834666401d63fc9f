"""The reader makes only the pixels that are needed, and whole pictures for a node that may need them."""

import json

import cv2
import numpy as np
import pytest

import flowdet
from flowdet.detection.letterbox import fit
from flowdet.graph.load import load_plan
from flowdet.media.synthetic.scenes import scene
from flowdet.testing import run_node
from tests.media.films import encode, ffmpeg
from tests.media.pictures import picture, save
from tests.support import read_lines


def read(paths, nodes=None, **options):
    """The reader's first outputs, when each port is preprocessed to 64 pixels."""
    graph = {
        "read": {"type": "reader", "options": {"paths": {p: str(f) for p, f in paths.items()}, **options}}
    }
    for port in paths:
        graph[port] = {"type": "preprocess", "inputs": {"image": f"read.{port}"}, "options": {"size": 64}}
    return run_node(load_plan({"nodes": graph | (nodes or {})}).nodes["read"].build(), frames=1)[0]


def silent(image):
    return image


def assert_reduced_like_the_whole(path, within):
    whole = read({"rgb": path}, {"own": {"type": silent, "inputs": {"image": "read"}}})["rgb"]
    geometry, reduced = fit(*whole.shape[:2], 64), read({"rgb": path})
    wanted = cv2.resize(whole, (geometry["resized_width"], geometry["resized_height"]))
    assert reduced["size"] == {"width": whole.shape[1], "height": whole.shape[0]}
    assert reduced["rgb"].shape == wanted.shape != whole.shape
    assert np.abs(reduced["rgb"].astype(int) - wanted).mean() <= within


@pytest.mark.parametrize(("suffix", "within"), [("png", 0), ("jpg", 2)])
@pytest.mark.parametrize("shape", [(1001, 1410), (1410, 1001), (500, 700)])
def test_a_still_has_the_size_that_preprocess_wants(tmp_path, shape, suffix, within):
    assert_reduced_like_the_whole(save(tmp_path / f"a.{suffix}", picture(*shape)), within)


@pytest.mark.parametrize("levels", ["tv", "pc"])
@pytest.mark.parametrize(
    ("matrix", "tag", "layout"),
    [
        ("bt709", "bt709", "yuv420p"),
        ("bt601", "smpte170m", "yuv422p"),
        ("bt2020", "bt2020nc", "yuv444p"),
        ("bt2020", "bt2020nc", "yuv420p10le"),
    ],
)
def test_reduced_video_keeps_its_colours(tmp_path, matrix, tag, layout, levels):
    save(tmp_path / "a.png", picture(540, 960))
    scale = f"scale=out_color_matrix={matrix}:out_range={levels}"
    ffmpeg(
        tmp_path,
        f"-i a.png -vf {scale} -colorspace {tag} -color_range {levels} -pix_fmt {layout} -c:v ffv1 a.mkv",
    )
    assert_reduced_like_the_whole(tmp_path / "a.mkv", 1.5)


@pytest.mark.parametrize("turns", range(4))
def test_reduced_video_is_upright_and_has_square_pixels(tmp_path, turns):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = 2
        stream.set_display_rotation(90 * turns, hflip=turns == 1)

    assert_reduced_like_the_whole(encode(tmp_path / "a.mp4", [picture(360, 480)], prepare=prepare), 2)


def test_a_small_thermal_picture_is_not_enlarged(tmp_path):
    thermal = picture(48, 64)[..., 0]
    paths = {"ir": save(tmp_path / "t.png", thermal), "rgb": save(tmp_path / "c.jpg", picture(960, 1280))}
    assert np.array_equal(read(paths)["ir"], thermal)
    assert read(paths, homography=[[20, 0, 0], [0, 20, 0], [0, 0, 1]])["ir"].shape == (960, 1280)


def test_a_pair_whose_colour_picture_is_small_enough_stays_as_it_was(tmp_path):
    paths = {
        "ir": save(tmp_path / "t.jpg", picture(960, 1280)),
        "rgb": save(tmp_path / "c.jpg", picture(480, 640)),
    }
    whole = read(paths, {"own": {"type": silent, "inputs": {"image": "read.rgb"}}})
    assert all(np.array_equal(read(paths)[port], whole[port]) for port in paths)


@pytest.mark.parametrize(
    "node",
    [
        {"type": silent},
        {"type": "clahe"},
        {"type": "tile"},
        {"type": "preprocess", "options": {"pad": "stretch"}},
    ],
)
def test_a_node_that_may_need_every_pixel_gets_them(tmp_path, node):
    paths = {"rgb": save(tmp_path / "a.jpg", picture(900, 1400))}
    outputs = read(paths, {"other": node | {"inputs": {"image": "read"}}})
    assert list(outputs) == ["rgb"] and outputs["rgb"].shape == (900, 1400, 3)


@pytest.fixture
def photos(tmp_path):
    for index in range(2):
        save(tmp_path / f"photos/{index}.jpg", cv2.resize(scene(0, 0).rgb, (1920, 1440)))
    return str(tmp_path / "photos")


def test_results_are_in_the_files_own_pixels(photos, tmp_path):
    for draw in (True, False):
        flowdet.run("single", {"source": photos, "draw": draw}, tmp_path / str(draw), frames=1)
    (whole,), (reduced,) = (read_lines(tmp_path / name / "detections.jsonl") for name in ("True", "False"))
    assert (reduced["width"], reduced["height"]) == (1920, 1440) and reduced != whole
    box = reduced["detections"][0]["box"]
    assert any(one["box"] == pytest.approx(box, abs=15) for one in whole["detections"])
    assert load_plan(tmp_path / "False/graph.yaml").nodes["read"].outputs == ("image", "size")


@pytest.mark.parametrize("wanted", ["read.image", "read"])
def test_a_stream_that_wants_the_picture_gets_it_whole(photos, wanted):
    results = list(flowdet.stream("single", params={"source": photos, "draw": False}, results=[wanted]))
    assert [result[wanted].shape for result in results] == [(1440, 1920, 3)] * 2


@pytest.mark.parametrize("began_reduced", [True, False])
def test_a_resumed_run_keeps_the_way_that_it_began_with(photos, tmp_path, monkeypatch, began_reduced):
    def run(**how):
        flowdet.run("single", {"source": photos, "draw": False}, tmp_path / "out", executor="inline", **how)

    with monkeypatch.context() as earlier:
        if not began_reduced:
            earlier.setattr("flowdet.detection.reader.Reader._offers_reduction", False)
        run(frames=1)
    run(resume=True)
    first, second = read_lines(tmp_path / "out/detections.jsonl")
    assert first["detections"] == second["detections"] != []
    header = json.loads((tmp_path / "out/journal.jsonl").read_text().splitlines()[0])
    assert ("the long side of the pictures" in header["graph"]["nodes"]["read"]) == began_reduced
