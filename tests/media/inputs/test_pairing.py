import os

import pytest

from flowdet import FlowdetError
from flowdet.media.inputs.pairing import find_pairs
from flowdet.platform.disk import with_slashes
from tests.media.films import encode, film
from tests.media.pictures import listening, picture, save, touch
from tests.support import linux_only


def found(folder, rgb, ir=None, **options):
    places = {"rgb": folder / rgb, "ir": folder / ir} if ir else {"image": folder / rgb}
    pairs = find_pairs(places, **options)
    return [
        (name, *(with_slashes(os.path.relpath(path, folder)) for path in item.values()))
        for name, item in pairs
    ]


def test_a_missing_file_shifts_nothing_and_is_named_and_counted(tmp_path):
    touch(tmp_path, "a/1.png", "a/2.png", "a/10.JPG", "a/3.png", "b/2.jpeg", "b/10.png", "b/3.png", "b/4.png")
    assert found(tmp_path, "a", "b") == [
        ("2", "a/2.png", "b/2.jpeg"),
        ("3", "a/3.png", "b/3.png"),
        ("10", "a/10.JPG", "b/10.png"),
    ]
    with listening() as heard:
        find_pairs({"rgb": tmp_path / "a", "ir": tmp_path / "b"}).left_out.tell()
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
        pairs.left_out.tell()
        assert found(tmp_path, "a") == [("1.jpg", "a/1.jpg"), ("1.png", "a/1.png")]
    assert pairs[0][1]["rgb"].name == "1.png"
    assert "a/1.jpg" in heard.notes[0] and heard.counts == {"duplicates": 1}


@linux_only
def test_a_name_that_is_not_utf8_can_still_travel(tmp_path):
    touch(tmp_path, os.fsdecode(b"caf\xe9.jpg"))
    ((name, item),) = find_pairs({"image": tmp_path})
    assert name.encode() == b"caf\\xe9" and item["image"].exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_file_keeps_its_order(tmp_path, encoding):
    touch(tmp_path, "a/é 2.png", "a/1.png", "b/1.png", "b/é 2.png")
    (tmp_path / "rgb.txt").write_bytes('# mine\r\n"a\\é 2.png"\r\n\r\n ./a/1.png \r\n'.encode(encoding))
    (tmp_path / "ir.txt").write_text(f"{tmp_path}/b/1.png\n{tmp_path}/b/é 2.png", "utf-8")
    assert found(tmp_path, "rgb.txt", "ir.txt") == [
        ("é 2", "a/é 2.png", "b/é 2.png"),
        ("1", "a/1.png", "b/1.png"),
    ]


def test_a_data_yaml_gives_each_port_its_part(tmp_path):
    touch(tmp_path, "set/010/1.png", "set/no/1.png", "set/t/2.png")
    (tmp_path / "data.yaml").write_bytes(
        "\ufeffpath: set\r\nval_rgb: 010\r\nval_ir:\tno\r\ntrain: [t]\r\n".encode()
    )
    assert found(tmp_path, "data.yaml", "data.yaml") == [("1", "set/010/1.png", "set/no/1.png")]
    assert found(tmp_path, "data.yaml", split="train") == [("2", "set/t/2.png")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("data.yaml", "val: a\nval: b", r'data.yaml:2: "val" is already set at .*data.yaml:1'),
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


def test_many_files_pair_in_natural_order(tmp_path):
    count = 10_000
    touch(tmp_path, "9999_rgb.png", "9999_ir.png")
    for port in ("rgb", "ir"):
        (tmp_path / f"{port}.txt").write_text("\n".join(f"{n}_{port}.png" for n in range(count)[::-1]))
    (tmp_path / "data.yaml").write_text("val_rgb: rgb.txt\nval_ir: ir.txt")
    pairs = find_pairs(dict.fromkeys(("rgb", "ir"), tmp_path / "data.yaml"))
    assert [row[0] for row in pairs.rows] == [str(n) for n in range(count)]


def told(folder, rgb, ir=None, **options):
    places = {"rgb": folder / rgb, "ir": folder / ir} if ir else {"image": folder / rgb}
    with listening() as heard:
        find_pairs(places, **options).left_out.tell()
    return heard


@pytest.mark.parametrize("places", [("d",), ("d/**",), ("d", "d")])
def test_every_file_is_read_or_named_or_litter(tmp_path, places):
    named = ["2.mp4", "3.xyz", "four", "sub/5.dng"]
    litter = ["._1.jpg", ".DS_Store", "THUMBS.DB", "1.txt", "1.xml", "1.json", "__MACOSX/6.jpg"]
    touch(tmp_path / "d", "1.jpg", "1_ir.jpg", *named, *litter)
    heard = told(tmp_path, *places)
    assert all(f"d/{name}" in heard.text for name in named)
    assert not any(f"d/{name}" in heard.text for name in litter)
    assert heard.counts == {"skipped": 4}


def test_hidden_pictures_and_earlier_runs_are_named(tmp_path):
    touch(tmp_path, "1.jpg", ".2.jpg", ".old/3.jpg", ".gitkeep", "out/graph.yaml", "out/journal.jsonl")
    hidden, run = told(tmp_path, ".").notes
    assert hidden.startswith("1 file and 1 folder are left out") and ".2.jpg" in hidden and ".old/" in hidden
    assert run.endswith("/out/")


def test_a_huge_folder_gives_a_short_note_with_its_rare_files_and_the_count(tmp_path):
    touch(tmp_path, "1.jpg", "z.xyz", *(f"{n}.srt" for n in range(1200)))
    heard = told(tmp_path, ".")
    (text,) = heard.notes
    assert text.startswith("1,201 files") and "z.xyz" in text and text.count(".srt") == 49
    assert heard.counts == {"skipped": 1201}


def test_a_folder_of_unknown_files_names_them(tmp_path):
    touch(tmp_path, "1.xyz")
    with pytest.raises(FlowdetError, match=r"(?s)holds no image.*1\.xyz"):
        found(tmp_path, ".")


@pytest.mark.parametrize(
    ("colour", "thermal", "tail"),
    [("W", "T", ""), ("V", "T", ""), ("Z", "T", "_point3"), ("WIDE", "THRM", ""), ("D", "MS_NIR", "")],
)
@pytest.mark.parametrize("folders", [("d", "d"), ("a", "b")])
def test_dji_shots_pair_across_seconds_and_restarted_counters(tmp_path, colour, thermal, tail, folders):
    shots = [
        ("20230101120000", "20230101120001", 1),
        ("20230101120002", "20230101120001", 2),
        ("20230101235959", "20230102000001", 1),
    ]
    expected = [
        (
            f"DJI_{first}_000{n}{tail}",
            f"{folders[0]}/DJI_{first}_000{n}_{colour}{tail}.JPG",
            f"{folders[1]}/DJI_{second}_000{n}_{thermal}{tail}.JPG",
        )
        for first, second, n in shots
    ]
    touch(tmp_path, *(path for _, *paths in expected for path in paths))
    # Each of two other flights lost one file of its third shot.
    touch(tmp_path, f"{folders[0]}/DJI_20230101130000_0003_{colour}{tail}.JPG")
    touch(tmp_path, f"{folders[1]}/DJI_20230101130100_0003_{thermal}{tail}.JPG")
    assert found(tmp_path, *folders) == expected
    assert told(tmp_path, *folders).counts == {"unpaired": 2}


def test_of_dji_s_lenses_the_wide_one_is_paired_unless_a_glob_chooses(tmp_path):
    files = {lens: f"DJI_2023010112000{n}_0001_{lens}.JPG" for n, lens in enumerate("SZTW")}
    touch(tmp_path, *files.values())
    assert found(tmp_path, ".", ".")[0][1:] == (files["W"], files["T"])
    heard = told(tmp_path, ".", ".")
    assert files["Z"] in heard.text and files["S"] in heard.text
    assert found(tmp_path, "*_Z.JPG", "*_T.JPG")[0][1:] == (files["Z"], files["T"])


@pytest.mark.parametrize(
    ("mark", "rgb", "ir"),
    [("_ir", "d/*.png", "d/*_ir.png"), ("_b", "d", "d/*_b.png"), ("_ir", "d/*.png", "d/[12]*")],
)
def test_globs_that_overlap_share_no_picture(tmp_path, mark, rgb, ir):
    expected = [(n, f"d/{n}.png", f"d/{n}{mark}.png") for n in "12"]
    touch(tmp_path, *(path for _, *paths in expected for path in paths))
    assert found(tmp_path, rgb, ir) == expected
    assert not told(tmp_path, rgb, ir).notes


def test_names_sort_what_a_wider_and_a_narrower_place_share(tmp_path):
    touch(tmp_path, "1_rgb.jpg", "1_ir.jpg", "2_rgb.jpg", "2_ir.tif")
    assert found(tmp_path, "*.jpg", ".") == [("1", "1_rgb.jpg", "1_ir.jpg"), ("2", "2_rgb.jpg", "2_ir.tif")]


@pytest.mark.parametrize("link", [pytest.param(os.symlink, marks=linux_only), os.link])
def test_a_link_to_the_colour_picture_is_no_thermal_one(tmp_path, link):
    touch(tmp_path, "a/1.png", "a/2.png", "b/1.png")
    link(tmp_path / "a/2.png", tmp_path / "b/2.png")
    assert found(tmp_path, "a", "b") == [("1", "a/1.png", "b/1.png")]
    assert "both colour and thermal" in told(tmp_path, "a", "b").text


@pytest.mark.parametrize(
    ("rgb", "ir"),
    [pytest.param("a", "link", marks=linux_only), ("a/*.png", "a/*"), ("data.yaml", "data.yaml")],
)
def test_the_same_pictures_by_two_ways_are_refused(tmp_path, rgb, ir):
    touch(tmp_path, "a/1.png", "a/2.png")
    (tmp_path / "link").symlink_to("a")
    (tmp_path / "data.yaml").write_text("val: a")
    with pytest.raises(FlowdetError, match=r"same pictures, such as .*a/1\.png"):
        found(tmp_path, rgb, ir)


def test_one_folder_given_twice_is_read_twice_as_asked(tmp_path):
    save(tmp_path / "a/1.png")
    save(tmp_path / "a/2.png", picture(30, 30))
    assert found(tmp_path, "a", "a") == [(n, f"a/{n}.png", f"a/{n}.png") for n in "12"]
    assert "the same files" in told(tmp_path, "a", "a").text


@pytest.mark.parametrize(
    ("colour", "thermal", "heat"),
    [
        ("{}.png", "{}_b.png", picture()),
        ("{}.jpg", "{}.tif", picture()),
        ("IMG{}.jpg", "FLIR{}.jpg", picture()[..., 0]),
        ("cam0/{}.png", "cam1/{}.png", picture(24, 32)),
    ],
)
def test_one_folder_of_two_cameras_under_unknown_names_is_refused(tmp_path, colour, thermal, heat):
    for number in range(3):
        save(tmp_path / colour.format(number))
        save(tmp_path / thermal.format(number), heat)
    with pytest.raises(FlowdetError, match="seem to be of two cameras"):
        found(tmp_path, ".", ".")
    one = colour.format(0)
    (tmp_path / "twice.csv").write_text(f"{one},{one}")
    assert found(tmp_path, ".", ".", map_file=str(tmp_path / "twice.csv"))[0][1:] == (one, one)


def test_one_folder_of_a_colour_and_a_grey_clip_is_refused(tmp_path):
    encode(tmp_path / "ch1.mp4", [picture()])
    film(tmp_path / "ch2.mp4", 1)
    with pytest.raises(FlowdetError, match=r"two cameras, as .*ch1\.mp4 and .*ch2\.mp4"):
        found(tmp_path, ".", ".")


@linux_only
def test_links_that_lead_nowhere_are_named_as_such(tmp_path):
    touch(tmp_path, "1.png")
    (tmp_path / "night").symlink_to("unmounted/night")
    (tmp_path / "loop").symlink_to("loop")
    heard = told(tmp_path, ".")
    assert "leads nowhere" in heard.text and heard.counts == {"skipped": 2}


@pytest.mark.parametrize(
    ("colour", "thermal"),
    [
        ("images/visible/val", "images/infrared/val"),
        ("val/visible/images", "val/infrared/images"),
        ("RGB/val", "IR/val"),
        ("images/val", "images_ir/val"),
    ],
)
@pytest.mark.parametrize("named", ["colour", "list"])
def test_a_data_yaml_that_names_one_camera_finds_the_other_beside_it(tmp_path, colour, thermal, named):
    expected = [(n, f"{colour}/{n}.jpg", f"{thermal}/{n}.png") for n in "12"]
    touch(tmp_path, *(path for _, *paths in expected for path in paths), f"{colour}/3.jpg")
    (tmp_path / "val.txt").write_text("".join(f"{colour}/{n}.jpg\n" for n in "123"))
    place = {"colour": colour, "list": "val.txt"}[named]
    (tmp_path / "data.yaml").write_text(f"val: {place}")
    assert found(tmp_path, "data.yaml", "data.yaml") == expected
    assert told(tmp_path, "data.yaml", "data.yaml").counts == {"unpaired": 1}


def test_two_thermal_folders_beside_a_data_yaml_s_are_refused(tmp_path):
    touch(tmp_path, "visible/1.png", "nir/1.png", "lwir/1.png")
    (tmp_path / "data.yaml").write_text("val: visible")
    with pytest.raises(FlowdetError, match=r"lwir and .*nir could each"):
        found(tmp_path, "data.yaml", "data.yaml")
