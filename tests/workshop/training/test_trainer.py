from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from flowdet.errors import FlowdetError
from flowdet.media.synthetic.scenes import NAMES
from tests.support import need

need("torch")

import torch  # noqa: E402

from flowdet.workshop.training import checkpoint  # noqa: E402
from flowdet.workshop.training.dataset import scene_samples  # noqa: E402
from flowdet.workshop.training.settings import Architecture, Settings  # noqa: E402
from flowdet.workshop.training.trainer import Trainer  # noqa: E402

SMALL = Settings(steps=4, batch=4, crop=64, image_size=128)
torch.set_num_threads(1)


def trainer(out, settings=SMALL, architecture=None, **options):
    options = {"device": "cpu"} | options
    return Trainer(scene_samples(8, seed=1), architecture or Architecture(NAMES), settings, out, **options)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    assert [progress.step for progress in trainer(out).run()] == [1, 2, 3, 4]
    return out


def test_a_resumed_run_exports_the_same_bytes_as_an_unbroken_one(tmp_path, finished):
    broken = trainer(tmp_path)
    next(progress for progress in broken.run() if progress.step == 2)
    broken.save()
    assert [progress.step for progress in trainer(tmp_path, resume=True).run()] == [3, 4]
    assert (tmp_path / "model.onnx").read_bytes() == (finished / "model.onnx").read_bytes()


def test_another_seed_gives_another_run(tmp_path):
    losses = [next(trainer(tmp_path / str(n), replace(SMALL, seed=n // 2)).run()).loss for n in range(3)]
    assert losses[0] == losses[1] != losses[2]


def test_a_budget_in_minutes_ends_the_run_with_an_export(tmp_path):
    architecture = Architecture(NAMES, "t")
    *_, last = trainer(tmp_path, replace(SMALL, steps=None, minutes=1e-6), architecture).run()
    assert (last.step, last.spent) == (1, 1)
    assert (tmp_path / "model.onnx").exists()


def test_the_transformer_learns_in_the_sizes_that_keep_the_cameras_apart(tmp_path):
    assert next(trainer(tmp_path, architecture=Architecture(NAMES, fusion="transformer")).run()).loss > 0
    with pytest.raises(FlowdetError, match="Give --size n"):
        Architecture(NAMES, "t", "transformer")


def test_an_earlier_run_is_never_overwritten(finished):
    with pytest.raises(FlowdetError, match="--resume"):
        trainer(finished)


def test_resuming_with_other_settings_is_refused_by_name(finished):
    with pytest.raises(FlowdetError, match="batch 4, not 8"):
        trainer(finished, replace(SMALL, batch=8), resume=True)


def test_starting_from_another_network_says_which_options_fit(tmp_path, finished):
    with pytest.raises(FlowdetError, match="--size n --fusion add"):
        trainer(tmp_path, architecture=Architecture(NAMES, "s"), start=finished / "checkpoint.pt")


@pytest.mark.parametrize("device", ["cuda:63", "tpu"])
def test_a_missing_device_is_refused_before_anything_is_written(tmp_path, device):
    with pytest.raises(FlowdetError, match="--device"):
        trainer(tmp_path / "run", device=device)
    assert not (tmp_path / "run").exists()


def test_a_run_that_diverges_stops_and_exports_nothing(tmp_path):
    with pytest.raises(FlowdetError, match="lower --rate"):
        list(trainer(tmp_path, replace(SMALL, rate=1e30)).run())
    assert not (tmp_path / "model.onnx").exists()


def test_a_checkpoint_gives_heads_for_numpy_inputs(finished):
    image = np.zeros((1, 3, 64, 96), np.float32)
    heads = checkpoint.heads_of(checkpoint.load_network(finished / "checkpoint.pt"))(image, image)
    assert [head.shape for head in heads] == [(1, 24, 8, 12), (1, 24, 4, 6), (1, 24, 2, 3)]


def test_files_that_are_not_checkpoints_of_this_version_are_refused(tmp_path, finished):
    torch.save({"version": 1, "architecture": Path("an object")}, tmp_path / "objects.pt")
    torch.save({"version": 99, "architecture": {}}, tmp_path / "newer.pt")
    torch.save({"weight": torch.zeros(1)}, tmp_path / "foreign.pt")
    (tmp_path / "cut.pt").write_bytes((finished / "checkpoint.pt").read_bytes()[:5000])
    (tmp_path / "empty.pt").touch()
    reasons = {"objects": "more than weights", "newer": "version 99", "foreign": "not a flowdet"}
    for name, reason in (reasons | {"cut": "damaged", "empty": "damaged", "gone": "no such"}).items():
        with pytest.raises(FlowdetError, match=reason):
            checkpoint.load(tmp_path / f"{name}.pt")


def test_the_rate_rises_holds_and_falls_and_the_last_crops_are_wider():
    settings = Settings(steps=10_000)
    rates = [
        settings.rate_at(step, settings.spent(step, 0)) / settings.rate for step in (0, 2000, 6500, 9999)
    ]
    assert rates == pytest.approx([0.01, 1, 0.5, 0.02])
    assert (settings.shape_at(0.5), settings.shape_at(0.95)) == ((16, 256), (8, 384))
