import csv
import json
from pathlib import Path

import numpy as np
import pytest

from flowdet import FlowdetError, Frame, OptionError
from flowdet.detection.formats import FORMATS
from flowdet.detection.writer import Writer
from tests.media.pictures import detections
from tests.support import linux_only, read_lines

ALL = list(FORMATS)
SIZE = {"width": 100, "height": 200}


def opened(folder, formats=ALL, **options):
    writer = Writer(formats=formats, **options)
    writer.out_dir = folder
    writer.setup()
    return writer


def feed(writer, indices):
    """Names repeat and some frames are empty. Returns the snapshot after each frame."""
    states = []
    for index in indices:
        frame = Frame("read", index, f"f{index % 4}", index / 2)
        writer.process(frame, detections(index % 3, track=list(range(index % 3))), SIZE)
        states.append(writer.snapshot())
    return states


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(".writer"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def unbroken(folder, count, **options):
    writer = opened(folder, **options)
    feed(writer, range(count))
    writer.close()
    return contents(folder)


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_every_format_holds_the_same_box(tmp_path):
    writer = opened(tmp_path)
    writer.process(Frame("read", 0, "007"), detections(1, track=np.array([5])), SIZE)
    writer.process(Frame("read", 1, "set/empty", 0.5), detections(0), image=np.zeros((3, 4)))
    writer.close()
    box = {"box": [10, 20, 30, 40], "score": 0.9, "class": 0, "label": "person", "track": 5}
    assert read_lines(tmp_path / "detections.jsonl") == [
        {"source": "read", "index": 0, "name": "007", "time": None, **SIZE, "detections": [box]},
        {
            "source": "read",
            "index": 1,
            "name": "set/empty",
            "time": 0.5,
            "width": 4,
            "height": 3,
            "detections": [],
        },
    ]
    assert (tmp_path / "labels/007.txt").read_text() == "0 0.200000 0.150000 0.200000 0.100000 0.900000\n"
    assert (tmp_path / "board/007.txt").read_text() == "0 10.000 20.000 20.000 20.000 0.900000\n"
    assert (tmp_path / "board/set/empty.txt").read_text() == ""
    assert (tmp_path / "mot/read.txt").read_text() == "1,5,11.000,21.000,20.000,20.000,0.900000,-1,-1,-1\n"
    (entry,) = json.loads((tmp_path / "detections.coco.json").read_text())
    assert entry.items() >= {"image_id": 7, "category_id": 0, "bbox": [10, 20, 20, 20], "track": 5}.items()
    (row,) = table(tmp_path / "detections.csv")
    assert (
        row.items() >= {"name": "007", "y2": "40.0", "score": "0.9", "label": "person", "track": "5"}.items()
    )


def test_mot_has_a_file_for_each_source_with_only_its_tracks(tmp_path):
    writer = opened(tmp_path, ["mot"])
    writer.process(Frame("gate", 4), detections(3, track=[7, -1, 0]))
    before = writer.snapshot()
    writer.process(Frame("yard", 0), detections(1, track=[1]))
    writer.restore(before)
    writer.process(Frame("untracked", 0), detections(1))
    with pytest.raises(FlowdetError, match="whole numbers as track ids"):
        writer.process(Frame("gate", 5), detections(2, track=[7, "Anna"]))
    writer.close()
    renamed = opened(tmp_path, ["mot"])
    renamed.process(Frame("gate", 5), detections(1, track=[7]))
    renamed.close()
    frames_and_ids = {
        name: [line.split(b",")[:2] for line in text.splitlines()]
        for name, text in contents(tmp_path).items()
    }
    assert frames_and_ids == {
        "mot/gate.txt": [[b"5", b"7"], [b"5", b"0"]],
        "mot/gate.000002.txt": [[b"6", b"7"]],
        "mot/untracked.txt": [[b"1", b"-1"]],
    }


def test_a_mot_file_that_counts_pixels_from_0_goes_on_so_through_every_resume(tmp_path):
    line = "{},-1,10.000,20.000,20.000,20.000,0.900000,-1,-1,-1\n"
    (tmp_path / "mot").mkdir()
    (tmp_path / "mot/read.txt").write_text(line.format(1), newline="\n")
    (tmp_path / ".writer-files").write_text('"mot/read.txt"\n', newline="\n")
    state = {"version": 1, "part": 0, "since": None, "sizes": {}, "ledger": 15, "extras": None}  # as 0.2.0's
    state["source_files"] = [["mot", "read", "read.txt", len(line.format(1))]]
    for index in (1, 2):
        writer = opened(tmp_path, ["mot"])
        writer.restore(state)
        writer.process(Frame("read", index), detections(1))
        state = writer.snapshot()
        writer.close()
    assert (tmp_path / "mot/read.txt").read_text() == "".join(map(line.format, (1, 2, 3)))


def test_a_run_without_boxes_leaves_valid_files(tmp_path):
    opened(tmp_path).close()
    assert json.loads((tmp_path / "detections.coco.json").read_text()) == []
    assert (tmp_path / "detections.csv").read_text("utf-8-sig").startswith("source,index,name")
    assert (tmp_path / "detections.jsonl").read_text() == ""


def test_users_columns_of_any_kind_are_kept(tmp_path):
    writer = opened(tmp_path)
    writer.process(Frame(), detections(1, name=["Zoë"], speed=np.float32([np.nan])), SIZE)
    writer.process(Frame(index=1), detections(1, points=np.ones((1, 2, 2), int)), SIZE)
    writer.close()
    first, second = (line["detections"][0] for line in read_lines(tmp_path / "detections.jsonl"))
    assert (first["name"], first["speed"], second["points"]) == ("Zoë", None, [[1, 1], [1, 1]])
    first, second = table(tmp_path / "detections.csv")
    assert (first["name"], first["name_"], json.loads(second["more"])) == (
        "0",
        "Zoë",
        {"points": [[1, 1], [1, 1]]},
    )


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", '=A("x,y")\n'])
def test_a_spreadsheet_would_not_run_users_text(tmp_path, text):
    writer = opened(tmp_path, ["csv"])
    writer.process(Frame(name=text), {**detections(1), "label": [text], text: [-1]})
    writer.close()
    (row,) = table(tmp_path / "detections.csv")
    assert (row["name"], row["label"], row[f"'{text}"]) == (f"'{text}", f"'{text}", "-1")


def test_no_name_leaves_the_folder_or_takes_another_frames_file(tmp_path):
    names = [
        "../../x",
        "/etc/x",
        "..",
        "",
        "a",
        "a",
        "a.txt/b",
        "a\\b",
        "a_b",
        "a\0b",
        "é" * 300,
        "b/" * 3000,
        ".a",
    ]
    writer = opened(tmp_path / "run", ["board"])
    frames = [
        Frame(source, index, name) for source in ("left", "../right") for index, name in enumerate(names)
    ]
    for count, frame in enumerate(frames):
        writer.process(frame, {**detections(1), "class": [count]})
    writer.close()
    written = contents(tmp_path)
    assert all(name.startswith("run/board/") for name in written)
    assert sorted(int(text.split()[0]) for text in written.values()) == list(range(len(frames)))


def test_many_long_sources_with_one_frame_name_each_get_a_file(tmp_path):
    writer = opened(tmp_path, ["board"])
    for number in range(20):
        writer.process(Frame(f"{'門' * 32}{number}", 0, "é" * 300), detections(1))
    writer.close()
    assert len(contents(tmp_path)) == 20


def test_names_that_the_file_system_takes_for_one_share_no_file(tmp_path):
    writer = opened(tmp_path, ["board"])
    writer.process(Frame("read", 0, "A"), detections(1))
    if not (tmp_path / "board/a.txt").exists():  # a link stands in for a file system that ignores case
        (tmp_path / "board/a.txt").hardlink_to(tmp_path / "board/A.txt")
    writer.process(Frame("read", 1, "a"), detections(2))
    writer.close()
    assert len((tmp_path / "board/a~read-1.txt").read_text().splitlines()) == 2


def test_sources_can_have_folders_of_their_own(tmp_path):
    writer = opened(tmp_path, ["yolo"], by_source=True)
    for source in ("left", "right"):
        writer.process(Frame(source, 0, "a"), detections(), SIZE)
    writer.close()
    assert sorted(contents(tmp_path)) == ["labels/left/a.txt", "labels/right/a.txt"]


@pytest.mark.parametrize("options", [{}, {"rotate_s": 1.2}, {"rotate_mb": 0.0005}])
@pytest.mark.parametrize("done", range(8))
def test_a_restart_from_any_frame_gives_the_bytes_of_an_unbroken_run(tmp_path, done, options):
    first = opened(tmp_path / "run", **options)
    states = [first.snapshot(), *feed(first, range(min(9, done + 3)))]
    first.close()
    for path in filter(Path.is_file, (tmp_path / "run").glob("detections*")):
        if not options:
            path.write_bytes(path.read_bytes() + b'{"torn')
    second = opened(tmp_path / "run", **options)
    second.restore(states[done])
    feed(second, range(done, 9))
    second.close()
    assert contents(tmp_path / "run") == unbroken(tmp_path / "whole", 9, **options)


def test_a_last_line_torn_after_it_was_reported_is_mended(tmp_path):
    first = opened(tmp_path / "run")
    state = feed(first, range(3))[-1]
    first.close()
    for path in filter(Path.is_file, (tmp_path / "run").glob("detections*")):
        path.write_bytes(path.read_bytes()[:-25])
    second = opened(tmp_path / "run")
    second.restore(state)
    feed(second, range(3, 5))
    second.close()
    assert contents(tmp_path / "run") == unbroken(tmp_path / "whole", 5)


def test_results_lost_for_good_are_reported_and_the_rest_left_alone(tmp_path):
    first = opened(tmp_path)
    state = feed(first, range(5))[-1]
    first.close()
    (tmp_path / "detections.jsonl").write_text("{")
    before = contents(tmp_path)
    second = opened(tmp_path)
    with pytest.raises(FlowdetError, match="has lost results"):
        second.restore(state)
    second.close()
    assert contents(tmp_path) == before


@linux_only
def test_a_full_disk_gives_one_error_and_whole_files(tmp_path):
    import resource

    formats = [kind for kind in ALL if kind != "parquet"]  # which needs room to close
    writer = opened(tmp_path / "run", formats)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, before[1]))
    try:
        with pytest.raises(FlowdetError, match=r"Cannot write .*detections.*Free some space"):
            feed(writer, range(100))
        writer.close()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    count = len(read_lines(tmp_path / "run/detections.jsonl"))
    assert count > 3 and contents(tmp_path / "run") == unbroken(tmp_path / "whole", count, formats=formats)


def test_rotation_keeps_the_newest_parts_each_valid_alone(tmp_path):
    written = unbroken(tmp_path, 20, formats=["jsonl", "coco", "csv"], rotate_s=2, keep=2)
    assert sorted(name for name in written if name.endswith("jsonl")) == [
        "detections.000004.jsonl",
        "detections.000005.jsonl",
    ]
    assert [line["index"] for line in read_lines(tmp_path / "detections.000004.jsonl")] == [12, 13, 14, 15]
    assert (
        len(json.loads(written["detections.000005.coco.json"]))
        == len(table(tmp_path / "detections.000005.csv"))
        == 4
    )


def test_coco_results_can_take_an_annotation_files_ids(tmp_path):
    document = {
        "images": [{"id": 287, "file_name": "a.png"}],
        "annotations": [],
        "categories": [{"id": 3, "name": "Person"}],
    }
    (tmp_path / "truth.json").write_text(json.dumps(document))
    writer = opened(tmp_path, ["coco"], annotations=str(tmp_path / "truth.json"))
    for name in ("a", "unknown"):
        writer.process(Frame(name=name), detections(2))
    writer.close()
    (entry,) = json.loads((tmp_path / "detections.coco.json").read_text())
    assert (entry["image_id"], entry["category_id"]) == (287, 3)


def test_mistakes_are_named(tmp_path):
    with pytest.raises(OptionError, match="inside the run folder"):
        Writer(folder="../up")
    writer = opened(tmp_path)
    with pytest.raises(FlowdetError, match="Two nodes write"):
        opened(tmp_path)
    with pytest.raises(FlowdetError, match='"track" should have a value for each of the 2 boxes'):
        writer.process(Frame(), detections(2, track=[1]), SIZE)
    with pytest.raises(FlowdetError, match="needs the image's size"):
        writer.process(Frame(), detections(2))
    writer.close()
    assert (tmp_path / "detections.jsonl").read_text() == ""


def test_keypoints_are_written_as_points_and_for_coco_as_one_list(tmp_path):
    points, writer = [[1.5, 2, 0.9], [3, 4, 0.1]], opened(tmp_path)
    writer.process(Frame(), detections(1, keypoints=np.array([points], np.float32)), SIZE)
    writer.close()
    assert read_lines(tmp_path / "detections.jsonl")[0]["detections"][0]["keypoints"] == points
    assert json.loads(table(tmp_path / "detections.csv")[0]["keypoints"]) == points
    (coco,) = tmp_path.glob("*coco*.json")
    assert json.loads(coco.read_text())[0]["keypoints"] == [1.5, 2, 0.9, 3, 4, 0.1]
