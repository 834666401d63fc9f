"""The recipe of the bundled dod-t: it is distilled from dod-n, and then trained in rounds.

    python tools/label_with_detr.py DATA labelled
    python -m tools.train_dod_t DATA labelled out/0 --steps 500
    python -m tools.train_dod_t DATA labelled out/1 --from out/0/model.onnx --minutes 25 --seed 1

A round is `flowdet model train --size t` on five sources where the command takes one.
street's validation pairs are never read here; tools/score_dod.py scores the result on them.
"""

import argparse
import re
from dataclasses import replace
from pathlib import Path

import cv2
import torch
from torch import Tensor

from flowdet.media.synthetic.scenes import NAMES
from flowdet.model.files import find
from flowdet.workshop.training.batches import Batches
from flowdet.workshop.training.dataset import labelled_set, scene_samples
from flowdet.workshop.training.export import export
from flowdet.workshop.training.learner import Learner, as_input
from flowdet.workshop.training.network import Dod
from flowdet.workshop.training.pretrained import adopt, load_folded
from flowdet.workshop.training.samples import Sample
from flowdet.workshop.training.settings import Architecture, Settings
from flowdet.workshop.training.trainer import MODEL, Trainer
from tools.train_dod_n import model_labelled

DOD_T = Architecture(NAMES, "t")
CPU = torch.device("cpu")
# By the start of a frame's name. MSRS is one camera and most of the labels, so the others count more.
WEIGHTS = {"msrs": 1.0, "flir": 2.5, "m3fd": 2.5, "FLIR": 1.6, "m3svd": 0.8, "scene": 0.15}
SCENES, SCENE_SEED = 200, 1  # the demo's scenes have seed 0
# dod-t's layers by the names of dod-n's that they start from. Its trunk starts as the thermal backbone.
INHERITED = {r"^(rgb|ir)\.stages\.0\.1": r"\1.stages.0.3", r"^(rgb|ir)\.stages\.0\.2": r"\1.stages.0.4"}
INHERITED |= {r"^trunk\.0": "ir.stages.1", r"^trunk\.1": "ir.stages.2"}


def all_samples(data: Path, labelled: Path) -> list[Sample]:
    street, road = data / "street", data / "unlabelled"
    samples = [
        *labelled_set(street / "rgb/train", street / "ir/train", street / "labels/train", NAMES).samples,
        *labelled_set(None, street / "ir/ir_only", street / "labels/ir_only", NAMES).samples,
        *labelled_set(road / "rgb", road / "ir", data / "roadscene/labels", NAMES).samples,
        *(sample for sample in model_labelled(labelled) if sample.name.startswith("m3svd")),
        *scene_samples(SCENES, SCENE_SEED),
    ]
    return [replace(sample, weight=WEIGHTS[sample.name.split("_")[0]]) for sample in samples]


class Pupil(Learner):
    """Learns to give the neck what the teacher's backbones give it: a far denser lesson than boxes."""

    teacher: Dod

    def loss(self, rgb: Tensor, ir: Tensor, rows: tuple[Tensor, Tensor], targets: Tensor) -> Tensor:
        with torch.no_grad():
            wanted = self.teacher.fused(rgb, ir, rows)
        pairs = zip(self.network.fused(rgb, ir, rows), wanted, strict=True)
        return sum((own - theirs).square().mean() / theirs.var() for own, theirs in pairs)


def inherited(network: Dod, teacher: Dod) -> dict[str, Tensor]:
    """Weights for dod-t in which only each camera's first layer is new."""
    weights, known = network.state_dict(), teacher.state_dict()
    for key in weights:
        if not re.match(r"(rgb|ir)\.stages\.0\.0", key):
            renamed = (re.sub(own, theirs, key) for own, theirs in INHERITED.items() if re.match(own, key))
            weights[key] = known[next(renamed, key)]
    return weights


def distil(samples: list[Sample], teacher: Dod, settings: Settings, out: Path) -> None:
    torch.manual_seed(settings.seed)
    batches = Batches(samples, len(NAMES), settings.image_size, settings.seed)
    network, first = Dod(DOD_T), batches.draw(0, settings.batch, settings.crop)
    rgb, ir = as_input(first.rgb[first.rows[0]], CPU), as_input(first.ir[first.rows[1]], CPU)
    # The norms are fitted to the teacher's features, which is what they will see once the pupil has learnt.
    taught = Dod(teacher.architecture)
    adopt(taught, teacher, rgb, ir)
    network.load_state_dict(inherited(network, taught))
    network.neck.requires_grad_(False)
    network.heads.requires_grad_(False)
    pupil = Pupil(network, CPU)
    pupil.teacher = teacher.to(memory_format=torch.channels_last)
    for step in range(settings.steps):
        batch = batches.draw(step, settings.batch, settings.crop)
        loss = pupil.learn(batch, step, settings.rate_at(step, step / settings.steps))
        if step % 50 == 0:
            print(f"step {step}  loss {loss:.4f}", flush=True)
    out.mkdir(parents=True)
    export(pupil.average, out / MODEL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("data", "labelled", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--from", dest="start", type=Path, help="the round before; without it, distil")
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--rate", type=float, default=Settings.rate)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--resume", action="store_true")
    given = parser.parse_args()
    cv2.setNumThreads(1)
    settings = Settings(steps=given.steps, minutes=given.minutes, rate=given.rate, seed=given.seed)
    samples = all_samples(given.data, given.labelled)
    if given.start is None:
        distil(samples, load_folded(find("dod-n").path), settings, given.out)
        return
    for progress in Trainer(
        samples, DOD_T, settings, given.out, start=given.start, resume=given.resume
    ).run():
        if progress.step % 200 == 0 or progress.spent >= 1:
            print(f"{progress.spent:.0%}  step {progress.step}  loss {progress.loss:.4f}", flush=True)


if __name__ == "__main__":
    main()
