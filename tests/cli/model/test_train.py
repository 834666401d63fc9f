import ast
import os
import signal
import subprocess

import cv2
import onnx
import pytest

from flowdet.media.synthetic.scenes import scene
from tests.support import FLOWDET, cli, need, read_lines

need("torch")

ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}
SMALL = "--batch", 4, "--crop", 64, "--device", "cpu"


@pytest.fixture(scope="module")
def description(tmp_path_factory):
    root = tmp_path_factory.mktemp("own pairs")
    for index in range(8):
        drawn, split = scene(index, seed=9), "train" if index < 6 else "val"
        for kind in ("rgb", "ir", "labels"):
            (root / kind / split).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(root / f"rgb/{split}/{index}.jpg", drawn.rgb)
        cv2.imwrite(root / f"ir/{split}/{index}.png", drawn.ir)
        lines = [
            f"{kind} {(x1 + x2) / 1280} {(y1 + y2) / 960} {(x2 - x1) / 640} {(y2 - y1) / 480}\n"
            for kind, (x1, y1, x2, y2) in zip(drawn.classes, drawn.boxes, strict=True)
        ]
        (root / f"labels/{split}/{index}.txt").write_text("".join(lines))
    places = [f"{split}_{kind}: {kind}/{split}\n" for split in ("train", "val") for kind in ("rgb", "ir")]
    (root / "data.yaml").write_text("".join(places) + "names: [person, bicycle, car]\n")
    return root / "data.yaml"


def test_fine_tuning_keeps_what_dod_n_knows_under_the_users_class_order(description, tmp_path):
    options = "--from", "dod-n", "--names", "car,person", "--steps", 2, "--rate", 1e-4, "--device", "cpu"
    result = cli("model", "train", description, *options, "--batch", 8, "--out", tmp_path, env=ONE_THREAD)
    scores = read_lines(tmp_path / "log.jsonl")[-1]["scores"]
    assert scores["map50"] > 0.9
    assert f"mAP50 {scores['map50']:.3f}" in result.stdout
    facts = {entry.key: entry.value for entry in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert ast.literal_eval(facts["names"]) == ["car", "person"]


def test_ctrl_c_saves_a_checkpoint_that_resumes(description, tmp_path):
    places = [f"--{kind}={description.parent / kind / 'train'}" for kind in ("rgb", "ir", "labels")]
    arguments = ["model", "train", *places, *map(str, SMALL), "--out", tmp_path]
    with subprocess.Popen([*FLOWDET, *arguments], stderr=subprocess.PIPE, text=True, env=ONE_THREAD) as run:
        try:
            next(line for line in run.stderr if "step 1 " in line)
            run.send_signal(signal.SIGINT)
            assert "--resume" in run.stderr.read()
            assert run.wait() == 130
        finally:
            run.kill()
    step = read_lines(tmp_path / "log.jsonl")[-1]["step"]
    result = cli(*arguments, "--resume", "--steps", step + 1, env=ONE_THREAD)
    assert f"step {step + 1:,} " in result.stderr
    assert (tmp_path / "model.onnx").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--crop", "100"], "multiple of 32"),
        (["--size", "m"], "Choose from: n, s"),
        (["--resume"], "needs --out"),
        (["--names", "persn"], 'Did you mean "person"'),
        (["--rgb", "nowhere"], "does not exist"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(description, tmp_path, options, message):
    result = cli("model", "train", description, *options, status=2, cwd=tmp_path)
    assert message in " ".join(result.stderr.split())
    assert not list(tmp_path.iterdir())
