import json

import pytest

from flowdet import FlowdetError
from tests.media.inputs.test_pairing import found, told
from tests.media.pictures import read_all, save, touch

# By their names, 1 would go with 1.
EXPECTED = [("2", "a/2.jpg", "b/1.png"), ("1", "a/1.jpg", "b/2.png")]


@pytest.fixture
def folder(tmp_path):
    touch(tmp_path, "a/1.jpg", "a/2.jpg", "b/1.png", "b/2.png")
    return tmp_path


def written(folder, text, name=None):
    path = folder / (name or ("map.json" if text[0] in "[{" else "map.csv"))
    path.write_bytes(text.encode())
    return str(path)


@pytest.mark.parametrize(
    "text",
    [
        "2.jpg,1.png\n1.jpg,2.png",
        "\ufeffsep=;\r\nFlight 3\r\nid;Thermal file;Visible\r\n7;1.png;2.jpg\r\n;;\r\n8;2.png;1.jpg\r\n",
        'rgb\tir\n"a\\2.jpg"\t./b/1.png\n1\t2\n',
        "a/2.jpg   b/1.png\na/1.jpg b/2.png",
        "b/1.png, a/2.jpg\nb/2.png, a/1.jpg",
        "D:\\set\\a\\2.jpg,/elsewhere/b/1.png\nb/../a/1.jpg,2.png",
        '{"2.jpg": "1.png", "1.jpg": "2.png"}',
        '{"pairs": [["2.jpg", "1.png"], ["1.jpg", "2.png"]]}',
        '[{"ir": "1.png", "rgb": "2.jpg", "n": 1}, {"rgb": "1.jpg", "ir": "2.png"}]',
    ],
)
def test_a_map_as_people_save_it(folder, text):
    assert found(folder, "a", "b", map_file=written(folder, text)) == (
        sorted(EXPECTED) if text[0] in "[{" else EXPECTED
    )


def test_a_map_of_paths_needs_no_folders(folder):
    written(folder, "rgb,ir\na/2.jpg,b/1.png\na/1.jpg,b/2.png")
    assert found(folder, "map.csv", "map.csv") == EXPECTED


def test_what_the_map_or_the_folders_lack_is_named(folder):
    heard = told(folder, "a", "b", map_file=written(folder, "2.jpg,1.png\n1.jpg,9.png"))
    assert all(name in heard.text for name in ("9.png", "a/1.jpg", "b/2.png"))
    assert heard.counts == {"unpaired": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2.jpg,1.png\n2.jpg,2.png", "map.csv:2: 2.jpg has another partner"),
        ('{"2.jpg": "1.png", "2.jpg": "2.png"}', "2.jpg has another partner"),
        ("7,2.jpg,1.png", "map.csv:1: there are 3 columns"),
        ("rgb,nir,lwir\n2.jpg,1.png,2.png", "nir and lwir could each"),
        ("x.jpg,y.png", "No row .* x.jpg and y.png, but rgb has 1, 2"),
        ("rgb,ir\n", "states no pairs"),
        ('{"images": {}}', "no pair map"),
        ("3.jpg,1.png", "could be any of .*day/3.jpg, .*night/3.jpg"),
    ],
)
def test_a_wrong_map_says_where(folder, text, message):
    touch(folder, "a/day/3.jpg", "a/night/3.jpg")
    with pytest.raises(FlowdetError, match=message):
        found(folder, "a", "b", map_file=written(folder, text))


@pytest.mark.parametrize("places", [("video_rgb/data", "video_thermal/data"), ("video_rgb", "video_thermal")])
def test_flir_s_map_is_found_beside_its_folders(tmp_path, places):
    names = {
        "video-K-frame-11-z.jpg": "video-T-frame-12-c.jpg",
        "video-K-frame-10-a.jpg": "video-T-frame-11-g.jpg",
    }
    paths = sorted((f"video_rgb/data/{rgb}", f"video_thermal/data/{ir}") for rgb, ir in names.items())
    touch(tmp_path, *(path for pair in paths for path in pair), "still_rgb/1.jpg", "still_thermal/1.jpg")
    written(tmp_path, json.dumps(names), "rgb_to_thermal_vid_map.json")
    assert [row[1:] for row in found(tmp_path, *places)] == paths
    assert "swapped" in told(tmp_path, *places[::-1]).text
    assert len(found(tmp_path, "still_rgb", "still_thermal")) == 1


def test_the_reader_takes_a_map(tmp_path):
    for name in ("day.png", "heat.png"):
        save(tmp_path / name)
    paths = {"rgb": tmp_path, "ir": tmp_path}
    assert list(read_all(paths, pair_map=written(tmp_path, "day.png,heat.png"))) == ["day"]
