"""A fed picture reaches a built-in as its file would, and a user's node as itself."""

import cv2
import numpy as np
import pytest
from PIL import Image

import flowdet
from flowdet.media.image.fed import as_read
from flowdet.media.image.reader import read_image
from flowdet.media.synthetic.scenes import scene

SCENE = scene(0, 0)
BGR = cv2.GaussianBlur(SCENE.rgb, (0, 0), 1)
RGB = Image.fromarray(BGR[..., ::-1])
DEEP = SCENE.ir.astype(np.uint16) * 20 + 7000


@pytest.mark.parametrize("port", ["image", "ir"])
@pytest.mark.parametrize(
    ("mode", "suffix"),
    [*((mode, "png") for mode in ("RGB", "RGBA", "L", "LA", "P", "1", "I;16")), ("CMYK", "jpg")]
    + [(mode, "tiff") for mode in ("I;16B", "I", "F")],
)
def test_a_pillow_image_is_what_its_file_is_read_as(tmp_path, mode, suffix, port):
    deep = {"I;16": "<u2", "I;16B": ">u2", "I": "i4", "F": "f4"}
    made = Image.fromarray(DEEP.astype(deep[mode])) if mode in deep else RGB.convert(mode)
    made.save(path := tmp_path / f"picture.{suffix}")
    expected = read_image(path, 1 if port == "ir" else 3)
    with Image.open(path) as image:
        assert image.mode == mode
        fed = as_read({port: image})[port]
    assert (fed.shape, fed.dtype) == (expected.shape, np.uint8)
    assert np.abs(fed.astype(int) - expected).max() <= (3 if mode == "CMYK" else port == "ir")


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff"])
@pytest.mark.parametrize("turn", [3, 6, 7])
def test_exif_rotation_is_applied_once(tmp_path, suffix, turn):
    tags = Image.Exif()
    tags[274] = turn
    RGB.save(path := tmp_path / f"picture.{suffix}", exif=tags)
    with Image.open(path) as image:
        assert np.abs(as_read({"image": image})["image"].astype(int) - read_image(path)).mean() < 1


def test_a_pair_gives_the_models_inputs_that_its_files_give(tmp_path):
    ir = cv2.cvtColor(cv2.resize(DEEP, (160, 128)), cv2.COLOR_GRAY2BGR)
    bgra = cv2.cvtColor(BGR, cv2.COLOR_BGR2BGRA)
    files = {"rgb": str(tmp_path / "rgb.png"), "ir": str(tmp_path / "ir.png")}
    cv2.imwrite(files["rgb"], bgra)
    cv2.imwrite(files["ir"], ir)
    ports = ["pre_rgb.image", "pre_ir.image", "draw.picture"]
    (expected,) = flowdet.stream("dod", None, ports, params=files, out=tmp_path / "read", executor="inline")
    feed = [{"rgb": bgra, "ir": ir}, {"rgb": RGB, "ir": ir}]
    streamed = list(flowdet.stream("dod", feed, ports, out=tmp_path / "fed"))
    with flowdet.Pipeline("dod", ["rgb", "ir"], ports, executor="inline") as pipeline:
        results = [*streamed, *pipeline.map(feed)]
    assert len(results) == 4
    assert all(np.array_equal(result[port], expected[port]) for result in results for port in ports)


def described(image):
    return f"{type(image).__name__} {np.shape(image)}"


def mixed():
    graph = flowdet.Graph()
    graph.add("own", described, inputs={"image": "feed"})
    graph.add("wait", "delay", inputs={"value": "feed"})
    graph.add("clahe", "clahe", inputs={"image": "wait"})
    return graph


def test_a_users_node_beside_a_built_in_gets_what_was_fed(tmp_path):
    feed = [BGR, cv2.cvtColor(BGR, cv2.COLOR_BGR2BGRA), BGR[..., 0], RGB]
    results = list(flowdet.stream(mixed(), feed, out=tmp_path))
    assert [result["own"] for result in results] == [described(image) for image in feed]
    assert [result["clahe"].shape for result in results] == [BGR.shape] * 4
    assert np.array_equal(results[0]["clahe"], results[1]["clahe"])


def test_four_channels_stay_whole_where_a_model_may_take_them(tmp_path):
    graph = flowdet.Graph()
    graph.add("pre", "preprocess", inputs={"image": "feed"}, options={"size": 32})
    stacked = np.full((32, 32, 4), (1, 2, 3, 4), np.uint8)
    (result,) = flowdet.stream(graph, [stacked], ["pre.image"], out=tmp_path, executor="inline")
    assert result["pre.image"][0, 0].tolist() == [3, 2, 1, 4]


def test_tiles_of_a_bgra_array_reach_a_colour_model(tmp_path):
    graph = flowdet.Graph()
    graph.add("tile", "tile", inputs={"image": "feed"}, options={"size": 320})
    graph.add("pre", "preprocess", inputs={"image": "tile.tiles"}, options={"model": "dod-n-rgb"})
    feed = [BGR, cv2.cvtColor(BGR, cv2.COLOR_BGR2BGRA), RGB]
    first, *others = flowdet.stream(graph, feed, ["pre.image"], out=tmp_path, executor="inline")
    assert [np.array_equal(first["pre.image"], other["pre.image"]) for other in others] == [True, True]


def test_a_damaged_picture_fails_alone(tmp_path):
    RGB.save(path := tmp_path / "cut.png")
    path.write_bytes(path.read_bytes()[:2000])
    graph = flowdet.Graph()
    graph.add("clahe", "clahe", inputs={"image": "feed"})
    with Image.open(path) as cut:
        bad, good = flowdet.stream(graph, [cut, RGB], failed=True, out=tmp_path / "run")
    assert "fed as image cannot be read" in bad.error and good.error is None
