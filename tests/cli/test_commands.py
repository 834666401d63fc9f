import json
import os
import pty
import re
import subprocess
import sys
import xml.etree.ElementTree as ElementTree

import cv2
import jsonschema
import pytest

import flowdet
from flowdet import FlowdetError
from flowdet.cli.output_files import check_output, save
from flowdet.graph.parse.shipped import shipped_graphs
from flowdet.media.synthetic.scenes import scene
from tests.runs import chain, node, saved
from tests.support import FLOWDET, cli, read_report


def test_help_and_version_import_nothing_heavy():
    heavy = {"numpy", "cv2", "pydantic", "rich", "zmq", "yaml"}
    code = f"import sys, flowdet.cli.main; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"
    assert cli("--version").stdout == f"flowdet {flowdet.__version__}\n"


def test_a_run_ends_with_a_table_a_report_and_a_graph_that_runs_again(tmp_path):
    table = cli("run", "dod", "--frames", 2, "devices.npu.slots=1", cwd=tmp_path)
    (folder,) = (tmp_path / "runs").iterdir()
    report = read_report(folder)
    assert "synthetic" in table.stderr
    assert f"{folder.name}/pictures/" in table.stdout
    devices = {
        name: re.search(rf"(?m)^{name} +([a-z]*) +\d+ +2 ", table.stdout)[1] for name in report["nodes"]
    }
    assert devices == dict.fromkeys(report["nodes"], "") | {"npu": "npu"}  # ps and pl are only labels
    assert {"replicas", "frames", "fps", "capacity_fps", "mean_ms", "busy", "restarts"} <= set(
        report["nodes"]["npu"]
    )
    assert report["version"] == 1
    assert 0 < report["latency_ms"]["p50"] <= report["latency_ms"]["p99"]
    again = cli(
        "run", folder / "graph.yaml", "--frames", 2, "devices.npu.slots=null", "--out", tmp_path / "again"
    )
    assert again.stdout.split()[:2] == ["node", "replicas"]
    assert (tmp_path / "again/detections.jsonl").read_bytes() == (folder / "detections.jsonl").read_bytes()


def slow_graph(folder, count):
    return saved(folder, chain(node("Listed", count=count), node("Add", jitter_ms=100), node("Log")))


def test_progress_is_plain_lines_when_not_on_a_terminal(tmp_path):
    stderr = cli("run", slow_graph(tmp_path, 70), "--out", tmp_path / "out").stderr
    assert re.fullmatch(r"(flowdet: \d+/70 frames, [\d.]+/s(, 0:00:\d\d left)?\n)+", stderr)


def test_progress_is_a_bar_on_a_terminal(tmp_path):
    ours, theirs = pty.openpty()
    command = [*FLOWDET, "run", slow_graph(tmp_path, 20), "--out", tmp_path / "out"]
    subprocess.run(
        command, stderr=theirs, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}, check=True
    )
    os.set_blocking(ours, False)
    assert re.search(r"━.*/20 frames, .* left", os.read(ours, 1 << 16).decode(errors="replace"))
    os.close(ours)
    os.close(theirs)


def test_failed_frames_are_named_and_the_status_is_1(tmp_path):
    graph = saved(tmp_path, chain(node("Listed", how="bad", at=[2]), node("Log")))
    result = cli("run", graph, "--out", tmp_path / "out", status=1)
    assert 'frame "item-2" failed in node "read": it is smudged' in result.stderr
    assert "19 done, 0 dropped, 1 failed" in result.stdout


def test_draw_shows_processes_maps_and_state_for_each_source():
    graph = ("tiled", "nms.process=post", "merge.process=post", "video.per_source=true")
    mermaid = cli("draw", *graph).stdout
    inside = mermaid.partition('["process post"]')[2].partition("end\n")[0]
    assert [line.split('"')[1].partition("<")[0] for line in inside.strip().splitlines()] == ["nms", "merge"]
    assert "npu x auto, map image" in mermaid and "video, per source" in mermaid
    assert cli("draw", *graph, "--format", "svg").stdout.count(">process post<") == 2


def test_draw_groups_by_device_and_shows_replicas(tmp_path):
    mermaid = cli("draw", "dod", "read.replicas=4", "devices.npu.slots=1").stdout
    assert re.search(r'subgraph d\d\["npu, 1 slot"\]\n +n\d+\["npu<br/>npu x auto"\]\n +end', mermaid)
    assert "reader x4" in mermaid
    assert '"npu" -> "detpost" [label="heads"];' in cli("draw", "dod", "--format", "dot").stdout
    cli("draw", "dod", "-o", tmp_path / "dod.svg")
    drawn = {group.get("data-node") for group in ElementTree.parse(tmp_path / "dod.svg").iter()}
    assert drawn >= {"read", "pre_ir", "make_rgb", "npu", "write"}


def test_an_output_replaces_another_file_only_when_asked(tmp_path):
    path = tmp_path / "new/notes.txt"
    save(path, b"mine")
    check_output(path, overwrite=False, data=b"mine")
    check_output(path, overwrite=True)
    for data in (None, b"other"):
        with pytest.raises(FlowdetError, match=r"notes\.txt is there already.*--overwrite"):
            check_output(path, overwrite=False, data=data)
    assert "--overwrite" in cli("draw", "single", "--format", "dot", "-o", path, status=2).stderr
    assert path.read_bytes() == b"mine"


def test_nodes_lists_every_type_and_describes_one():
    listed = cli("nodes").stdout
    assert all(re.search(rf"(?m)^{name} +[A-Z]", listed) for name in ("reader", "nms", "delay", "branch"))
    assert "Milliseconds to hold each frame." in cli("nodes", "delay").stdout
    assert 'Did you mean "nms"?' in cli("nodes", "nmss", status=2).stderr


def test_graphs_describes_each_and_prints_one_that_runs_elsewhere(tmp_path):
    listed = cli("graphs").stdout
    assert all(re.search(rf"(?m)^{name} +\S", listed) for name in shipped_graphs())
    for name in ("dod", "own-node"):
        (tmp_path / "copy.yaml").write_text(cli("graphs", name).stdout)
        assert "is fine" in cli("check", "copy.yaml", cwd=tmp_path).stdout


def test_schema_prints_a_json_schema():
    jsonschema.Draft202012Validator.check_schema(json.loads(cli("schema").stdout))


def test_doctor_finds_clashing_opencv_wheels(tmp_path):
    healthy = cli("doctor").stdout
    assert re.search(r"ok +providers +.*CPUExecutionProvider", healthy)
    assert re.search(r"parquet:\s+\d", healthy)  # the tests' own extra installs pyarrow
    info = tmp_path / "opencv_python-4.9.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: opencv-python\nVersion: 4.9.0\n")
    found = cli("doctor", status=1, env=os.environ | {"PYTHONPATH": str(tmp_path)}).stdout
    assert re.search(r"PROBLEM +OpenCV .*pip uninstall -y opencv-python opencv-python-headless", found)


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("run dod --rgb a", "Write rgb=VALUE"),
        ("quantize dod-n", "flowdet model quantize"),
        ("run dod .", "rgb=. ir=."),
    ],
)
def test_a_natural_slip_is_shown_the_right_spelling(words, advice):
    assert advice in cli(*words.split(), status=2).stderr


@pytest.fixture
def one_pair(tmp_path):
    for folder in ("Vis", "Ir"):
        (tmp_path / folder).mkdir()
        cv2.imwrite(tmp_path / folder / "1.png", scene(0).rgb)
    return tmp_path


def test_cameras_that_look_swapped_are_pointed_out(one_pair):
    assert "swapped" in cli("check", "dod", "rgb=Ir", "ir=Vis", cwd=one_pair).stderr
    assert "swapped" not in cli("check", "dod", "rgb=Vis", "ir=Ir", cwd=one_pair).stderr


def test_model_commands_take_pictures_as_run_does(one_pair):
    printed = cli(
        "model", "quantize", "dod-n", "rgb=Vis", "ir=Ir", "size=96", "-o", "q.onnx", cwd=one_pair
    ).stdout
    assert "on 1 of 1 frames" in printed
