"""What `flowdet align` costs `dod-t` in mAP50 against the published alignment, and why.

    python -m tools.alignment_map DATA [--warps 4]

Each set is aligned as published, under seeded warps (the mean is given), and with emulated parallax.

true       the published alignment, on which the labels were drawn
scene      the estimate from all edges
align      the command's matrix, which is refined on the objects
following  the same, with the labels following the thermal picture to where that matrix puts it
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

from flowdet.media.alignment.edges import Pyramid, moved, resizing
from flowdet.media.alignment.estimate import FINEST_SIDE, Pair, Undetermined, estimate
from flowdet.media.alignment.objects import refined_on_objects
from flowdet.media.synthetic.scenes import NAMES
from flowdet.model.backends.onnxruntime import OnnxRuntime
from flowdet.model.files import find
from flowdet.workshop.alignment_detector import ThermalDetector
from flowdet.workshop.comparing.samples import evenly_spaced
from flowdet.workshop.evaluation.scoring import score
from flowdet.workshop.training import samples
from flowdet.workshop.training.dataset import labelled_set
from flowdet.workshop.training.validation import detections
from tools.alignment_accuracy import SIZE, seeded_warp, warped

PAIRS = 24  # as many as the command uses
PARALLAX = 10  # pixels of a picture 640 wide


def rigs(data):
    """The name, samples and labels of each set. The first three shaped the method."""
    street, llvip = data / "street/data.yaml", data / "layouts/LLVIP"
    val, train = (labelled_set(street, street, street, NAMES, split) for split in ("val", "train"))

    def part(whole, source):
        return [sample for sample in whole.samples if sample.name.startswith(source)]

    yield "FLIR val", part(val, "flir"), val.labels
    yield "MSRS val", part(val, "msrs"), val.labels
    yield "M3FD train", part(train, "m3fd"), train.labels
    flir, msrs = part(train, "flir"), part(train, "msrs")
    used = evenly_spaced(len(flir), PAIRS)  # these shaped it too
    yield "FLIR train, held out", [one for index, one in enumerate(flir) if index not in used], train.labels
    yield "MSRS train, held out", [msrs[index] for index in evenly_spaced(len(msrs), 40)], train.labels
    unseen = labelled_set(llvip / "visible", llvip / "infrared", llvip / "Annotations", NAMES, "val")
    yield "LLVIP, held out", unseen.samples, unseen.labels


def with_parallax(pair):
    """The thermal picture with everything but its labelled boxes moved sideways."""
    thermal = np.roll(pair.ir, PARALLAX * pair.ir.shape[1] // 640, axis=1)
    for left, top, right, bottom in np.rint(pair.labels[:, 1:] + [-3, -3, 3, 3]).clip(0).astype(int):
        thermal[top:bottom, left:right] = pair.ir[top:bottom, left:right]
    return thermal


class Trials:
    """One set of pairs, whose thermal pictures each trial replaces."""

    def __init__(self, chosen, labels):
        self.pairs = [sample.read() for sample in chosen]
        self.size = self.pairs[0].ir.shape[::-1]
        self._names, self._labels = [sample.name for sample in chosen], labels
        self._model = OnnxRuntime(find("dod-t").path.read_bytes())

    def scores(self, thermal, truth):
        """The four columns. Raises Undetermined."""
        pyramids = [
            Pair(Pyramid(self.pairs[index].rgb, FINEST_SIDE), Pyramid(thermal[index], FINEST_SIDE))
            for index in evenly_spaced(len(thermal), PAIRS)
        ]
        scene = estimate(pyramids)
        refined = refined_on_objects(scene, ThermalDetector()).homography
        found = [self._detected(thermal, matrix) for matrix in (truth, scene.homography, refined)]
        found.append([moved_back(frame, truth @ np.linalg.inv(refined)) for frame in found[-1]])
        return [100 * score(frames, self._labels, NAMES).map50 for frames in found]

    def _detected(self, thermal, matrix):
        def sample(name, pair, picture):
            placed = samples.Pair(pair.rgb, cv2.warpPerspective(picture, matrix, self.size), pair.labels)
            return samples.Sample(name, lambda: placed, frozenset())

        placed = list(map(sample, self._names, self.pairs, thermal))
        return list(detections(lambda *inputs: self._model.run(inputs), placed, len(NAMES), 640))


def moved_back(frame, matrix):
    """Moving the boxes to the labels scores the same as moving the labels to the boxes."""
    boxes = frame["detections"]["box"]
    if len(boxes):
        boxes = moved(boxes.reshape(-1, 2), matrix).reshape(-1, 4)
    return frame | {"detections": frame["detections"] | {"box": boxes}}


def cases(trials, count):
    """The name of each case, and the thermal pictures and true matrix of each of its trials."""
    yield "as published", [([pair.ir for pair in trials.pairs], np.eye(3))]
    resized = [cv2.resize(pair.ir, SIZE, interpolation=cv2.INTER_AREA) for pair in trials.pairs]
    planted = []
    for seed in range(count):
        _, matrix, size = seeded_warp(seed, count)
        planted.append(([warped(one, matrix, size) for one in resized], resizing(SIZE, trials.size) @ matrix))
    yield "warped", planted
    yield "parallax", [([with_parallax(pair) for pair in trials.pairs], np.eye(3))]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--warps", type=int, default=4)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    print(f"| Pairs | Case | True | Scene | Align | Following | Each trial's loss |\n{'|---' * 7}|")
    for name, chosen, labels in rigs(arguments.data):
        trials = Trials(chosen, labels)
        for case, each in cases(trials, arguments.warps):
            try:
                scores = np.array([trials.scores(*trial) for trial in each])
            except Undetermined:
                print(f"| {name} ({len(chosen)}) | {case} | refused |", flush=True)
                continue
            means = " | ".join(f"{mean:.1f}" for mean in scores.mean(axis=0))
            losses = ", ".join(f"{loss:.1f}" for loss in scores[:, 0] - scores[:, 2])
            print(f"| {name} ({len(chosen)}) | {case} | {means} | {losses} |", flush=True)


if __name__ == "__main__":
    main()
