import os

import cv2
import numpy as np
import pytest

from flowdet import GraphError, OptionError
from flowdet.graph.load import load_plan
from flowdet.media.synthetic.scenes import scene
from tests.media.pictures import listening, picture, read_all, reader, save
from tests.support import cli, read_lines


@pytest.mark.parametrize(
    ("rgb", "ir", "count", "first", "shape"),
    [
        ("M3FD/Vis", "M3FD/Ir", 8, "00000", (768, 1024)),
        ("LLVIP/visible", "LLVIP/infrared", 13, "train/010001", (1024, 1280)),
        ("LLVIP", "LLVIP", 13, "train/010001", (1024, 1280)),
        ("FLIR/JPEGImages", "FLIR/JPEGImages", 6, "FLIR_08882", (512, 640)),
        ("VEDAI/Vehicules512/*_co.png", "VEDAI/Vehicules512/*_ir.png", 3, "00000000", (512, 512)),
        ("MSRS/vi", "MSRS/ir", 4, "00004N", (480, 640)),
    ],
)
def test_published_layouts_read_as_they_are(data, rgb, ir, count, first, shape):
    with listening() as heard:
        frames = read_all({"rgb": data / "layouts" / rgb, "ir": data / "layouts" / ir})
    assert (len(frames), next(iter(frames)), heard.notes) == (count, first, [])
    assert (frames[first]["rgb"].shape, frames[first]["ir"].shape) == ((*shape, 3), shape)
    assert np.ptp(frames[first]["rgb"].astype(int), axis=2).max() > 20, "the colour port got the thermal file"


def test_a_cft_description_is_read(data):
    description = data / "street/data.yaml"
    assert len(reader({"rgb": description, "ir": description}).items()) == 75
    assert len(reader({"rgb": description, "ir": description}, split="train").items()) == 334


def test_generated_scenes_say_that_they_are_generated():
    with listening() as heard:
        frames = read_all({"rgb": "synthetic", "ir": "synthetic"}, count=2, seed=3)
    assert "synthetic" in heard.text
    assert list(frames) == ["synthetic_00000D", "synthetic_00001N"]
    assert np.array_equal(frames["synthetic_00001N"]["ir"], scene(1, 3).ir)
    assert np.array_equal(frames["synthetic_00001N"]["rgb"], scene(1, 3).rgb)


def test_a_billion_generated_scenes_are_listed_without_being_made():
    items = reader({"image": "synthetic"}, count=10**9, repeat=2).items()
    assert len(items) == 2 * 10**9 and items[-1] == ("synthetic_999999999N", 10**9 - 1)
    assert items[10**9 : 10**9 + 2] == [("synthetic_00000D", 0), ("synthetic_00001N", 1)]


def test_a_listing_can_be_repeated(tmp_path):
    for name in ("a.png", "b.png"):
        save(tmp_path / name)
    assert [name for name, _ in reader({"image": tmp_path}, repeat=3).items()] == ["a", "b"] * 3


def test_a_smaller_thermal_picture_is_brought_to_the_colour_frame(tmp_path):
    paths = {"ir": save(tmp_path / "t.png", picture(24, 32)), "rgb": save(tmp_path / "c.jpg")}
    with listening() as heard:
        assert read_all(paths)["t"]["ir"].shape == (48, 64)
        assert read_all(paths, align=False, channels={"ir": 3})["t"]["ir"].shape == (24, 32, 3)
        assert not heard.notes
        save(paths["ir"], picture(32, 32))
        assert read_all(paths)["t"]["ir"].shape == (48, 64)
    assert "aspect ratio" in heard.text


def test_a_homography_takes_thermal_pixels_to_colour_pixels(tmp_path):
    thermal = np.zeros((24, 32), np.uint8)
    thermal[5, 10] = 255
    paths = {"rgb": save(tmp_path / "c.png"), "ir": save(tmp_path / "t.png", thermal)}
    warped = read_all(paths, homography=[[2, 0, 3], [0, 2, -4], [0, 0, 1]])["c"]["ir"]
    assert warped.shape == (48, 64) and cv2.minMaxLoc(warped)[3] == (23, 6)


@pytest.mark.parametrize(
    "wrong", [[1, 0, 0, 0, 1, 0, 0, 0, 1], [[1, 0, 0], [0, 1, 0]], 3, {"a": 1}, [["a", 0, 0]] * 3, []]
)
def test_a_wrong_homography_is_told_what_a_right_one_looks_like(wrong):
    with pytest.raises(OptionError) as caught:
        reader({"rgb": "synthetic", "ir": "synthetic"}, homography=wrong)
    example = "[[1, 0, 0], [0, 1, 0], [0, 0, 1]]"
    assert f"or three rows of three numbers, such as {example}, but it is {wrong!r}." in str(caught.value)


def test_a_wrong_homography_is_quoted_as_it_was_typed():
    with pytest.raises(GraphError, match=r'no file "1,0,0,0,1,0,0,0,1".* three rows'):
        load_plan("dod", ["read.homography=1,0,0,0,1,0,0,0,1"])


def test_a_reduced_jpeg_comes_with_its_full_size(tmp_path):
    frame = read_all({"image": save(tmp_path / "a.jpg", picture(301, 410))}, reduce_to=100)["a"]
    assert frame["image"].shape == (76, 103, 3)
    assert frame["size"] == {"width": 410, "height": 301}


@pytest.mark.parametrize(
    ("paths", "options", "message"),
    [
        ({"rgb": "/", "ir": "synthetic"}, {}, "Add ir=PATH"),
        ({"rgb": "Synthetic", "ir": "synthetic"}, {}, 'Did you mean "synthetic"'),
        ({"rgb": "/no/such"}, {}, "does not exist"),
        ({"ir": "synthetic"}, {"channels": {"irr": 3}}, 'Did you mean "ir"'),
        ({"ir": "synthetic"}, {"percentiles": (90, 10)}, "below"),
        ({"rgb": "synthetic", "ir": "synthetic"}, {"homography": [[0, 0, 0]] * 3}, "no inverse"),
    ],
)
def test_wrong_options_are_refused_before_the_start(paths, options, message):
    with pytest.raises(OptionError, match=message):
        reader(paths, **options).items()


def test_odd_names_and_bad_files_in_a_whole_run_under_an_ascii_locale(tmp_path):
    save(tmp_path / "é 夜.png")
    save(tmp_path / "a.jpg").rename(tmp_path / "no extension")
    (tmp_path / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    (tmp_path / "list.txt").write_text("é 夜.png\ncut.jpg\nno extension", "utf-8")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    arguments = ["single", "source=list.txt", "size=64", "formats=jsonl,yolo", "--out", "run"]
    result = cli("run", *arguments, status=1, cwd=tmp_path, env=ascii_only)
    assert "cut.jpg cannot be read" in result.stderr
    assert [line["name"] for line in read_lines(tmp_path / "run/detections.jsonl")] == [
        "é 夜",
        "no extension",
    ]
    assert (tmp_path / "run/labels/é 夜.txt").exists() and len(
        list((tmp_path / "run/pictures").iterdir())
    ) == 2
    assert list(read_all({"image": tmp_path / "no extension"})) == ["no extension"]
