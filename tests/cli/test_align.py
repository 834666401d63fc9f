import cv2
import numpy as np
import pytest
import yaml

from flowdet import FlowdetError
from flowdet.cli.align import align
from flowdet.media.alignment.rig_file import Rig
from tests.rigs import pixels_off, rig_matrix, saved, scene, taken_pairs
from tests.support import cli

IR_SIZE = (320, 256)
TRUE = rig_matrix(ir_size=IR_SIZE)


def test_a_misaligned_run_names_the_command_once_and_its_file_mends_the_run(tmp_path):
    deep = [(rgb, ir.astype(np.uint16) * 3 + 7000) for rgb, ir in taken_pairs(TRUE, IR_SIZE, 4)]
    saved(deep, tmp_path, ".tiff")
    (tmp_path / "read.yaml").write_text(
        "nodes:\n  read: {type: reader, replicas: 2, options: {paths: {rgb: rgb, ir: ir}}}\n"
        "  wait: {type: delay, inputs: {value: read.ir}, options: {ms: 0}}\n"
    )
    assert cli("run", "read.yaml", cwd=tmp_path).stderr.count("flowdet align") == 1

    printed = cli("align", "--rgb", "rgb", "--ir", "ir", "-o", "new/rig.yaml", cwd=tmp_path).stdout
    rig = yaml.safe_load((tmp_path / "new/rig.yaml").read_text())
    assert pixels_off(rig["homography"], TRUE) < 1.5
    assert (rig["version"], rig["rgb_size"], rig["ir_size"], rig["pairs"]) == (1, [640, 480], [320, 256], 4)
    assert f"confidence {rig['confidence']:.2f}" in printed and "refined on" in printed
    before, after = np.hsplit(cv2.imread(tmp_path / "new/rig.preview.png"), 2)
    edges = cv2.dilate(cv2.Canny(scene(0).ir, 30, 70), np.ones((5, 5))) > 0
    shares = [edges[(panel[2:482, 2:642] == (0, 140, 255)).all(axis=2)].mean() for panel in (before, after)]
    assert shares[0] < 0.5 and shares[1] > 0.75

    mended = cli("run", "read.yaml", "read.homography=new/rig.yaml", cwd=tmp_path)
    assert "flowdet align" not in mended.stderr


def test_clips_are_sampled_up_to_a_number_of_frames(tmp_path, capsys):
    pairs = taken_pairs(TRUE, IR_SIZE)
    for name, pictures in zip(("rgb", "ir"), zip(*pairs, strict=True), strict=True):
        frames = (cv2.imencode(".jpg", picture)[1].tobytes() for picture in pictures * 2)
        (tmp_path / f"{name}.mjpg").write_bytes(b"".join(frames))
    align(str(tmp_path / "rgb.mjpg"), str(tmp_path / "ir.mjpg"), output=tmp_path / "rig.yaml", frames=4)
    printed = capsys.readouterr()
    assert "from 4 pairs" in printed.out and "the first 4 frames" in printed.err
    assert pixels_off(Rig(tmp_path / "rig.yaml").calibrations[0].homography, TRUE) < 1.5


def test_each_size_gets_its_own_matrix_and_a_damaged_pair_is_left_out(tmp_path, capsys):
    other = rig_matrix(0.9)
    paths = saved([*taken_pairs(other, count=1), *taken_pairs(TRUE, IR_SIZE)], tmp_path)
    (tmp_path / "ir/3.png").write_bytes(b"")
    (tmp_path / "rig.yaml").write_text("old")
    align(str(paths["rgb"]), str(paths["ir"]), output=tmp_path / "rig.yaml", overwrite=True)
    assert "3.png cannot be read" in capsys.readouterr().err
    rig = Rig(tmp_path / "rig.yaml")
    assert pixels_off(rig.homography((640, 480), IR_SIZE), TRUE) < 2
    assert pixels_off(rig.homography((640, 480), (640, 480)), other) < 2


def test_a_refusal_has_status_2_and_keeps_the_old_file(tmp_path):
    saved([(scene(0).rgb // 64, scene(0).ir)], tmp_path)
    (tmp_path / "rig.yaml").write_text("old")
    result = cli("align", "--rgb", "rgb", "--ir", "ir", "--overwrite", status=2, cwd=tmp_path)
    assert "colour pictures are blank or too dark" in result.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.glob("rig*")] == [("rig.yaml", "old")]


@pytest.mark.parametrize("name", ["rig.yaml", "rig.preview.png"])
def test_a_file_that_is_there_is_refused_before_any_pair_is_read(tmp_path, name):
    (tmp_path / name).write_text("old")
    with pytest.raises(FlowdetError, match=f"{name} is there already.*--overwrite"):
        align("absent", "absent", output=tmp_path / "rig.yaml")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "old")]


@pytest.mark.parametrize(
    ("settings", "output", "message"),
    [
        ([], "rig.yaml", "4 pairs have 4 different sizes"),
        ([], "ir.mp4", "ends in .yaml"),
        (["read.reduce_to=100"], "rig.yaml", "Leave out read.reduce_to"),
        (["read.ofset_ms=1"], "rig.yaml", 'Did you mean "offset_ms"'),
    ],
)
def test_mistakes_are_named(tmp_path, settings, output, message):
    paths = saved([(scene(0).rgb[:size], scene(0).ir[:size]) for size in range(50, 54)], tmp_path)
    with pytest.raises(FlowdetError, match=message):
        align(str(paths["rgb"]), str(paths["ir"]), settings, tmp_path / output)
