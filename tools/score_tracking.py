"""Scores the `track` node, with its defaults, on MOTChallenge sequences.

    pip install motmetrics
    python tools/score_tracking.py FOLDER [--keep SHARE]

FOLDER has a folder for each sequence, with det.txt, gt.txt, and an info.txt that holds "fps=N frames=N".
A PEERS.tsv there, with the columns tracker, sequence, MOTA and IDF1, adds other trackers' means.
"""

import argparse
import csv
import statistics
import time
from collections import defaultdict
from pathlib import Path

import motmetrics
import numpy as np
from scipy.optimize import linear_sum_assignment

from flowdet import Frame
from flowdet.engine.workers.snapshots import save_state
from flowdet.nodes import Track

LEAST_IOU = 0.5
MOT17_COLUMNS = 9
PEDESTRIAN = 1
DISTRACTORS = (2, 7, 8, 12)  # on a vehicle, static, distractor, reflection


def corners(rows):
    return np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])


def overlaps(these, those):
    these, those = these[:, None], those[None]
    sides = np.minimum(these[..., 2:], those[..., 2:]) - np.maximum(these[..., :2], those[..., :2])
    shared = sides.clip(0).prod(axis=2)
    areas = [(boxes[..., 2:] - boxes[..., :2]).prod(axis=2) for boxes in (these, those)]
    return shared / (areas[0] + areas[1] - shared)


def follow(found, numbers, fps):
    """Each frame's tracked boxes and ids, and the CPU seconds of the node and its snapshots."""
    frames = []
    for number in numbers:
        rows = found[found[:, 0] == number]
        detections = {"box": corners(rows), "score": rows[:, 6], "class": np.zeros(len(rows), int)}
        frames.append((Frame("sequence", number - 1, str(number), (number - 1) / fps), detections))
    node, tracked = Track(), []
    node.setup()
    began = time.process_time()
    for frame, detections in frames:
        tracked.append(node.process(frame, detections)["detections"])
        save_state(node)
    cpu_s = time.process_time() - began
    return [(one["box"][one["track"] >= 0], one["track"][one["track"] >= 0]) for one in tracked], cpu_s


def score(truth, numbers, results):
    """As the official kit does, it first drops the boxes that match one of MOT17's distractors."""
    accumulator = motmetrics.MOTAccumulator()
    for number, (boxes, ids) in zip(numbers, results, strict=True):
        labels = truth[truth[:, 0] == number]
        iou = overlaps(corners(labels), boxes)
        wanted, kept = labels[:, 6] >= 1, np.ones(len(ids), bool)
        if truth.shape[1] == MOT17_COLUMNS:
            rows, columns = linear_sum_assignment(np.where(iou >= LEAST_IOU, iou, 0), maximize=True)
            kept[columns[(iou[rows, columns] >= LEAST_IOU) & np.isin(labels[rows, 7], DISTRACTORS)]] = False
            wanted &= labels[:, 7] == PEDESTRIAN
        distances = np.where(iou >= LEAST_IOU, 1 - iou, np.nan)[wanted][:, kept]
        accumulator.update(labels[wanted, 1].astype(int), ids[kept], distances, frameid=number)
    names = ["mota", "idf1", "num_switches", "num_false_positives", "num_misses"]
    found = motmetrics.metrics.create().compute(accumulator, metrics=names, return_dataframe=False)
    return [100 * found["mota"], 100 * found["idf1"], *(found[name] for name in names[2:])]


def print_peers(path, sequences):
    scores = defaultdict(list)
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            if row["sequence"] in sequences:
                scores[row["tracker"]].append((float(row["MOTA"]), float(row["IDF1"])))
    for tracker, rows in scores.items():
        mota, idf1 = map(statistics.mean, zip(*rows, strict=True))
        print(f"{tracker:40}{mota:7.1f}{idf1:7.1f}   mean of {len(rows)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keep", type=float, default=1, help="the share of frames that are not dropped")
    arguments = parser.parse_args()
    folders = sorted(path.parent for path in arguments.folder.glob("*/gt.txt"))
    if not folders:
        parser.error(f"no folder in {arguments.folder} has a gt.txt")

    print(f"{'':40}{'MOTA':>7}{'IDF1':>7}{'IDs':>7}{'FP':>7}{'FN':>7}{'ms':>7}")
    table = {}
    for folder in folders:
        info = dict(word.split("=") for word in (folder / "info.txt").read_text(encoding="utf-8").split())
        found, truth = (np.loadtxt(folder / name, delimiter=",") for name in ("det.txt", "gt.txt"))
        is_kept = np.random.default_rng(0).random(int(info["frames"])) < arguments.keep
        numbers = (np.flatnonzero(is_kept) + 1).tolist()
        results, cpu_s = follow(found, numbers, float(info["fps"]))
        table[folder.name] = row = [*score(truth, numbers, results), 1000 * cpu_s / len(numbers)]
        print("{:40}{:7.1f}{:7.1f}{:7.0f}{:7.0f}{:7.0f}{:7.2f}".format(folder.name, *row), flush=True)
    print("{:40}{:7.1f}{:7.1f}{:7.0f}{:7.0f}{:7.0f}{:7.2f}".format("mean", *np.mean(list(table.values()), 0)))
    if arguments.keep == 1 and (arguments.folder / "PEERS.tsv").exists():
        print_peers(arguments.folder / "PEERS.tsv", table)


if __name__ == "__main__":
    main()
