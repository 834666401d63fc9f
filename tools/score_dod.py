"""The model card's tables: a DOD export with RGB alone, IR alone and both, by day and night.

    python tools/score_dod.py DATA [dod-t|dod-n|MODEL.onnx]

A missing camera is an all-zero input. Only MSRS names say day or night, so FLIR has its own rows.
"""

import sys
from pathlib import Path

import numpy as np

from flowdet.media.synthetic.scenes import NAMES
from flowdet.model.files import find
from flowdet.workshop.evaluation.scoring import Scores, score
from flowdet.workshop.training.dataset import LabelledSet, labelled_set
from flowdet.workshop.training.validation import detections

CAMERAS = {"both": (1, 1), "RGB alone": (1, 0), "IR alone": (0, 1)}
STREET_PARTS = {
    "all": lambda name: True,
    "MSRS day": lambda name: name.endswith("D"),
    "MSRS night": lambda name: name.endswith("N"),
    "FLIR": lambda name: name.startswith("flir"),
}


def row(part: str, camera: str, scores: Scores) -> str:
    low, high = scores.interval()
    by_class = [scores.classes.get(name, {"labels": 0}) for name in NAMES]
    cells = [f"{one['ap50']:.2f} ({one['labels']})" if one["labels"] else "" for one in by_class]
    figures = f"{scores.map50:.3f} | {low:.2f} to {high:.2f} | {scores.map:.3f}"
    return f"| {part} ({len(scores.frames)}) | {camera} | {figures} | {' | '.join(cells)} |"


def table(model: Path, held_out: LabelledSet, parts: dict) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)

    def frames(rgb_gain: int, ir_gain: int) -> list[dict]:
        def heads(rgb: np.ndarray, ir: np.ndarray) -> list[np.ndarray]:
            return session.run(None, {"rgb": rgb * rgb_gain, "ir": ir * ir_gain})

        return list(detections(heads, held_out.samples, len(NAMES), 640))

    found = {camera: frames(*gains) for camera, gains in CAMERAS.items()}
    for part, holds in parts.items():
        for camera in CAMERAS:
            chosen = [frame for frame in found[camera] if holds(frame["name"])]
            print(row(part, camera, score(chosen, held_out.labels, NAMES)), flush=True)


def main(data: Path, model: str = "dod-t") -> None:
    street, llvip = data / "street/data.yaml", data / "layouts/LLVIP"
    path = find(model).path
    print(f"| Pairs | Cameras | mAP50 | 95% interval | mAP | {' | '.join(NAMES)} |\n{'|---' * 8}|")
    table(path, labelled_set(street, street, street, NAMES, "val"), STREET_PARTS)
    unseen = labelled_set(llvip / "visible", llvip / "infrared", llvip / "Annotations", NAMES, "val")
    table(path, unseen, {"LLVIP": lambda name: True})


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
