import os

import pytest

from flowdet import FlowdetError
from flowdet.media.inputs.listing import ListedFile
from flowdet.media.inputs.pairing import find_pairs, pair
from tests.media.pictures import listening, touch


def found(folder, rgb, ir=None, **options):
    places = {"rgb": folder / rgb, "ir": folder / ir} if ir else {"image": folder / rgb}
    pairs = find_pairs(places, **options)
    return [(name, *(os.path.relpath(path, folder) for path in item.values())) for name, item in pairs]


def test_a_missing_file_shifts_nothing_and_is_named_and_counted(tmp_path):
    touch(tmp_path, "a/1.png", "a/2.png", "a/10.JPG", "a/3.png", "b/2.jpeg", "b/10.png", "b/3.png", "b/4.png")
    assert found(tmp_path, "a", "b") == [
        ("2", "a/2.png", "b/2.jpeg"),
        ("3", "a/3.png", "b/3.png"),
        ("10", "a/10.JPG", "b/10.png"),
    ]
    with listening() as heard:
        find_pairs({"rgb": tmp_path / "a", "ir": tmp_path / "b"}).tell()
    assert "a/1.png" in heard.text and "b/4.png" in heard.text
    assert heard.counts == {"unpaired": 2}


@pytest.mark.parametrize(
    ("colour", "thermal", "rgb", "ir", "name"),
    [
        ("d/x{}_RGB.jpg", "d/x{}_PreviewData.jpeg", "d", "d", "x{}"),
        ("d/x{}_RGB.jpg", "d/x{}_PreviewData.jpeg", "d/*_RGB.jpg", "d/*.jpeg", "x{}"),
        ("d/{}_co.png", "d/{}_ir.png", "d", "d", "{}"),
        ("d/{}.png", "d/{}_ir.png", "d", "d", "{}"),
        ("d/DJI_{}_V.JPG", "d/DJI_{}_T.JPG", "d", "d", "DJI_{}"),
        ("a/rgb_{}.png", "b/thermal_{}.tiff", "a", "b", "{}"),
        ("d/{}_left.png", "d/{}_right.png", "d/*_left.png", "d/*_right.png", "{}"),
        ("d/{}_cam0.png", "d/{}_cam1.png", "d/*0.png", "d/*_cam1.png", "{}"),
        ("a/IMG{}.png", "b/FLIR{}.png", "a", "b", "{}"),
        ("k/set0{}/V000/visible/I0.jpg", "k/set0{}/V000/lwir/I0.jpg", "k", "k", "set0{}/V000/I0"),
        (
            "k/set0{}/V000/visible/I0.jpg",
            "k/set0{}/V000/lwir/I0.jpg",
            "k/*/*/visible",
            "k/**/lwir/*",
            "set0{}/V000/I0",
        ),
        ("k/s{}/cam0/0.jpg", "k/s{}/cam1/0.jpg", "k/*/cam0/*", "k/*/cam1/*", "s{}/0"),
        ("é 夜 [1]/a/{}.png", "é 夜 [1]/b/{}.png", "é 夜 [1]/a", "é 夜 [1]/b/*.png", "{}"),
        ("[1]/a/{}.png", "[1]/b/{}.png", "[[]1]/a/*", "[[]1]/[b]/*", None),
        ("a/caf\u00e9{}.png", "b/cafe\u0301{}.png", "a", "b", "caf\u00e9{}"),
        ("a/day/{}.png", "b/{}.png", "a", "b", "{}"),
    ],
)
def test_real_naming_schemes_pair(tmp_path, colour, thermal, rgb, ir, name):
    touch(tmp_path, *(form.format(number) for form in (colour, thermal) for number in (1, 2)))
    expected = [((name or "{}").format(n), colour.format(n), thermal.format(n)) for n in (1, 2)]
    assert found(tmp_path, rgb, ir) == expected


def test_different_sequences_are_not_forced_together(tmp_path):
    touch(tmp_path, "a/1.png", "a/2.png", "b/3.png", "b/4.png")
    with pytest.raises(FlowdetError, match=r"No files pair up.*rgb has [12]"):
        found(tmp_path, "a", "b")


def test_two_single_files_pair_whatever_their_names(tmp_path):
    touch(tmp_path, "day.jpg", "heat.png")
    assert found(tmp_path, "day.jpg", "heat.png") == [("day", "day.jpg", "heat.png")]


def test_clutter_links_in_a_circle_and_earlier_runs_are_passed_over(tmp_path):
    touch(
        tmp_path,
        "1.jpg",
        "._1.jpg",
        ".DS_Store",
        "Thumbs.db",
        "1.txt",
        "1.xml",
        "__MACOSX/2.jpg",
        ".cache/3.jpg",
    )
    touch(tmp_path, "runs/a/graph.yaml", "runs/a/journal.jsonl", "runs/a/pictures/1.jpg")
    (tmp_path / "again").symlink_to(tmp_path)
    assert found(tmp_path, ".") == [("1", "1.jpg")]


def test_duplicate_keys_are_named(tmp_path):
    touch(tmp_path, "a/1.jpg", "a/1.png", "b/1.png")
    with listening() as heard:
        pairs = find_pairs({"rgb": tmp_path / "a", "ir": tmp_path / "b"})
        pairs.tell()
        assert found(tmp_path, "a") == [("1.jpg", "a/1.jpg"), ("1.png", "a/1.png")]
    assert pairs[0][1]["rgb"].name == "1.png"
    assert "a/1.jpg" in heard.notes[0] and heard.counts == {"duplicates": 1}


def test_a_name_that_is_not_utf8_can_still_travel(tmp_path):
    touch(tmp_path, os.fsdecode(b"caf\xe9.jpg"))
    ((name, item),) = find_pairs({"image": tmp_path})
    assert name.encode() == b"caf\\xe9" and item["image"].exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_file_keeps_its_order(tmp_path, encoding):
    touch(tmp_path, "a/é 2.png", "a/1.png", "b/1.png", "b/é 2.png")
    (tmp_path / "rgb.txt").write_bytes('# mine\r\n"a\\é 2.png"\r\n\r\n ./a/1.png \r\n'.encode(encoding))
    (tmp_path / "ir.txt").write_text(f"{tmp_path}/b/1.png\n{tmp_path}/b/é 2.png")
    assert found(tmp_path, "rgb.txt", "ir.txt") == [
        ("é 2", "a/é 2.png", "b/é 2.png"),
        ("1", "a/1.png", "b/1.png"),
    ]


def test_a_data_yaml_gives_each_port_its_part(tmp_path):
    touch(tmp_path, "set/010/1.png", "set/no/1.png", "set/t/2.png")
    (tmp_path / "data.yaml").write_text("\ufeffpath: set\r\nval_rgb: 010\r\nval_ir:\tno\r\ntrain: [t]\r\n")
    assert found(tmp_path, "data.yaml", "data.yaml") == [("1", "set/010/1.png", "set/no/1.png")]
    assert found(tmp_path, "data.yaml", split="train") == [("2", "set/t/2.png")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("data.yaml", "val: a\nval: b", r'data.yaml:2: "val" was given on line 1'),
        ("data.yaml", "nc: 1\nval: gone", r"data.yaml:2: .*gone, which does not exist"),
        ("data.yaml", "vall: a", "its keys are vall"),
        ("data.yaml", "val: [a", "not valid YAML"),
        ("data.yaml", "val: data.yaml", "another YAML file"),
        ("list.txt", "\n0 0.5 0.5 0.1 0.1", r"list.txt:2: .* does not exist"),
        ("list.txt", "", "lists no files"),
    ],
)
def test_a_wrong_description_says_where(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(FlowdetError, match=message):
        found(tmp_path, name)


def test_a_wrong_place_is_refused_with_the_likely_one(tmp_path):
    touch(tmp_path, "visible/a.txt")
    for place, message in (
        ("visble", 'Did you mean "visible"'),
        ("visible", "holds no image"),
        ("*.png", "matches no"),
    ):
        with pytest.raises(FlowdetError, match=message):
            found(tmp_path, place)


def test_many_files_pair_in_natural_order():
    count = 30_000
    listings = {
        port: [ListedFile(f"{n}_{port}", f"/{n}_{port}.png") for n in range(count)[::-1]]
        for port in ("rgb", "ir")
    }
    assert [row[0] for row in pair(listings).rows] == [str(n) for n in range(count)]


def test_videos_among_images_are_not_passed_over_in_silence(tmp_path):
    touch(tmp_path, "1.jpg", "2.mp4")
    with listening() as heard:
        assert found(tmp_path, ".") == [("1", "1.jpg")]
    assert "only the images" in heard.text
