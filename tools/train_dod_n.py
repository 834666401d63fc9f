"""The recipe of the bundled dod-n.

    python tools/label_with_detr.py DATA LABELLED
    python tools/train_dod_n.py DATA LABELLED OUT [--minutes M | --steps N] [--resume]
    cp OUT/model.onnx flowdet/model/weights/dod-n.onnx

It is `flowdet model train` with its default settings, on four sources where the command takes one.
street's validation pairs are never read here; tools/score_dod.py scores the result on them.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from flowdet.detection.suppression import overlaps
from flowdet.media.image.reader import read_image
from flowdet.media.synthetic.scenes import NAMES
from flowdet.workshop.training.dataset import labelled_set, scene_samples
from flowdet.workshop.training.samples import IGNORED, BoxRows, Pair, Sample
from flowdet.workshop.training.settings import Architecture, Settings
from flowdet.workshop.training.trainer import Trainer

# By the start of a frame's name. MSRS is one camera and most of the labels, so the others count more.
WEIGHTS = {"msrs": 1.0, "flir": 2.2, "m3fd": 2.0, "FLIR": 0.9, "m3svd": 0.5, "scene": 0.17}
SCENES, SCENE_SEED = 200, 1  # the demo's scenes have seed 0
SURE, SURE_IF_BOTH_CAMERAS_AGREE, UNSURE = 0.92, 0.6, 0.5


def merged(found: dict[str, list[dict[str, Any]]]) -> BoxRows:
    """One set of labels from DETR's view of each camera. What it is unsure of is ignored in the loss."""
    seen = [(camera, one) for camera in ("rgb", "ir") for one in found[camera] if one["score"] >= UNSURE]
    camera = np.array([camera for camera, _ in seen])
    score = np.array([one["score"] for _, one in seen])
    kind = np.array([NAMES.index(one["label"]) for _, one in seen])
    box = np.array([one["box"] for _, one in seen]).reshape(-1, 4)
    iou = overlaps(box, box) * (kind[:, None] == kind)
    area = (box[:, 2:] - box[:, :2]).prod(1)
    inside = iou * (area[:, None] + area) / (1 + iou) / (area[:, None] + 1e-6)
    likely = score >= SURE_IF_BOTH_CAMERAS_AGREE
    sure = (score >= SURE) | (likely & ((iou > 0.5) & (camera[:, None] != camera) & likely).any(1))

    kept: list[int] = []
    for row in np.lexsort((-score, ~sure)):
        if not any(sure[other] and (iou[row, other] > 0.45 or inside[row, other] > 0.85) for other in kept):
            kept.append(row)
    return np.column_stack([np.where(sure, kind, IGNORED), box])[kept].astype(np.float32)


def model_labelled(root: Path) -> list[Sample]:
    def sample(name: str, labels: BoxRows) -> Sample:
        def read() -> Pair:
            return Pair(read_image(root / f"rgb/{name}.png"), read_image(root / f"ir/{name}.png", 1), labels)

        return Sample(name, read, frozenset(labels[:, 0].astype(int).tolist()) - {IGNORED})

    frames = json.loads((root / "detections.json").read_text())["frames"]
    return [sample(name, merged(found)) for name, found in frames.items()]


def all_samples(data: Path, labelled: Path) -> list[Sample]:
    street = data / "street"
    samples = [
        *labelled_set(street / "rgb/train", street / "ir/train", street / "labels/train", NAMES).samples,
        *labelled_set(None, street / "ir/ir_only", street / "labels/ir_only", NAMES).samples,
        *model_labelled(labelled),
        *scene_samples(SCENES, SCENE_SEED),
    ]
    return [replace(sample, weight=WEIGHTS[sample.name.split("_")[0]]) for sample in samples]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("data", "labelled", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--resume", action="store_true")
    given = parser.parse_args()
    cv2.setNumThreads(1)
    settings = Settings(steps=given.steps, minutes=given.minutes)
    samples = all_samples(given.data, given.labelled)
    trainer = Trainer(samples, Architecture(NAMES), settings, given.out, resume=given.resume)
    for progress in trainer.run():
        if progress.step % 200 == 0 or progress.spent >= 1:
            print(f"{progress.spent:.0%}  step {progress.step}  loss {progress.loss:.4f}", flush=True)


if __name__ == "__main__":
    main()
