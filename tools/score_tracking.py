"""Scores the `track` and `zones` nodes, with their defaults, on MOTChallenge sequences.

    pip install motmetrics
    python tools/score_tracking.py FOLDER [--keep SHARE] [--fps RATE]

FOLDER has a folder for each sequence, with det.txt, gt.txt, and an info.txt that holds
"width=N height=N fps=N frames=N". A PEERS.tsv there, with the columns tracker, sequence, MOTA and IDF1, adds
other trackers' means.

Events are scored on five upright lines and three boxes. A true track has changed sides when its feet are 1%
of the picture's width past the edge. An event matches a true one of its zone and direction within a second.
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
from flowdet.nodes import Track, Zones

LEAST_IOU = 0.5
MOT17_COLUMNS = 9
PEDESTRIAN = 1
DISTRACTORS = (2, 7, 8, 12)  # on a vehicle, static, distractor, reflection

LINES = (0.2, 0.35, 0.5, 0.65, 0.8)
AREAS = ((0.1, 0.3, 0.35, 0.9), (0.4, 0.4, 0.6, 0.95), (0.65, 0.3, 0.9, 0.9))
ZONES = {f"line {x}": {"line": [x, 0, x, 1]} for x in LINES} | {
    f"area {x1}": {"polygon": [[x1, y1], [x2, y1], [x2, y2], [x1, y2]]} for x1, y1, x2, y2 in AREAS
}
PAST_THE_EDGE = 0.01
MATCH_S = 1.0


def corners(rows):
    return np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])


def overlaps(these, those):
    these, those = these[:, None], those[None]
    sides = np.minimum(these[..., 2:], those[..., 2:]) - np.maximum(these[..., :2], those[..., :2])
    shared = sides.clip(0).prod(axis=2)
    areas = [(boxes[..., 2:] - boxes[..., :2]).prod(axis=2) for boxes in (these, those)]
    return shared / (areas[0] + areas[1] - shared)


def follow(found, numbers, fps):
    """Each frame with its tracked detections, and the CPU seconds of the node and its snapshots."""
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
    return [(frame, one) for (frame, _), one in zip(frames, tracked, strict=True)], cpu_s


def made_events(results, size):
    """The times of the events that `zones` makes, by zone and then by direction or kind."""
    node, times = Zones(zones=ZONES, save=False), defaultdict(list)
    node.setup()
    outputs = [node.process(frame, detections, geometry=size) for frame, detections in results]
    outputs.append(node.on_source_end(Frame("sequence")))
    for event in (event for given in outputs if given for event in given["events"]):
        times[event["zone"], event.get("direction", event["kind"])].append(event["time"])
    return times


def true_events(truth, fps, size):
    """The same of the true tracks, at their full rate. It shares no code with `zones`."""
    truth = truth[truth[:, 6] >= 1]
    truth = truth[truth[:, 7] == PEDESTRIAN] if truth.shape[1] == MOT17_COLUMNS else truth
    width, height, times = size["width"], size["height"], defaultdict(list)
    for track in np.unique(truth[:, 1]):
        rows = truth[truth[:, 1] == track]
        rows = rows[rows[:, 0].argsort()]
        time, x, y = (rows[:, 0] - 1) / fps, rows[:, 2] + rows[:, 4] / 2, rows[:, 3] + rows[:, 5]
        for line in LINES:
            for at, side in side_changes(time, x - line * width, width)[1:]:
                times[f"line {line}", "right" if side else "left"].append(at)
        for x1, y1, x2, y2 in AREAS:
            depth = np.min([x - x1 * width, x2 * width - x, y - y1 * height, y2 * height - y], axis=0)
            times[f"area {x1}", "enter"] += [at for at, inside in side_changes(time, depth, width) if inside]
    return times


def side_changes(time, depth, width):
    """The time and the side at which a track is first clear of an edge, and then at each change of side."""
    is_clear = np.abs(depth) > PAST_THE_EDGE * width
    time, side = time[is_clear], depth[is_clear] > 0
    return [(time[n], side[n]) for n in range(len(side)) if n == 0 or side[n] != side[n - 1]]


def count_errors(true, made, kinds):
    """How many events of these kinds are true, how many of those are missed, and how many are invented."""
    counts = np.zeros(3, int)
    for key in (key for key in {*true, *made} if key[1] in kinds):
        is_near = np.abs(np.subtract.outer(true[key], made[key])) <= MATCH_S
        matched = is_near[linear_sum_assignment(is_near, maximize=True)].sum()
        counts += [len(true[key]), len(true[key]) - matched, len(made[key]) - matched]
    return counts


def print_events(table):
    print(
        f"\n{'':40}{'crossings':>10}{'missed':>10}{'invented':>10}{'entries':>10}{'missed':>10}{'invented':>10}"
    )
    for name, counts in (table | {"sum": sum(table.values())}).items():
        print(f"{name:40}" + "".join(f"{count:10}" for count in counts))


def score(truth, numbers, results):
    """As the official kit does, it first drops the boxes that match one of MOT17's distractors."""
    accumulator = motmetrics.MOTAccumulator()
    for number, (_, detections) in zip(numbers, results, strict=True):
        boxes, ids = (detections[column][detections["track"] >= 0] for column in ("box", "track"))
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
    parser.add_argument("--fps", type=float, help="keep about this many frames a second, evenly")
    arguments = parser.parse_args()
    folders = sorted(path.parent for path in arguments.folder.glob("*/gt.txt"))
    if not folders:
        parser.error(f"no folder in {arguments.folder} has a gt.txt")

    print(f"{'':40}{'MOTA':>7}{'IDF1':>7}{'IDs':>7}{'FP':>7}{'FN':>7}{'ms':>7}")
    table, events = {}, {}
    for folder in folders:
        info = dict(word.split("=") for word in (folder / "info.txt").read_text(encoding="utf-8").split())
        found, truth = (np.loadtxt(folder / name, delimiter=",") for name in ("det.txt", "gt.txt"))
        is_kept = np.random.default_rng(0).random(int(info["frames"])) < arguments.keep
        fps, size = float(info["fps"]), {side: int(info[side]) for side in ("width", "height")}
        if arguments.fps:
            is_kept &= np.diff(np.arange(-1, len(is_kept)) * arguments.fps // fps) > 0
        numbers = (np.flatnonzero(is_kept) + 1).tolist()
        results, cpu_s = follow(found, numbers, fps)
        true, made = true_events(truth, fps, size), made_events(results, size)
        events[folder.name] = np.hstack(
            [count_errors(true, made, own) for own in (("left", "right"), ("enter",))]
        )
        table[folder.name] = row = [*score(truth, numbers, results), 1000 * cpu_s / len(numbers)]
        print("{:40}{:7.1f}{:7.1f}{:7.0f}{:7.0f}{:7.0f}{:7.2f}".format(folder.name, *row), flush=True)
    print("{:40}{:7.1f}{:7.1f}{:7.0f}{:7.0f}{:7.0f}{:7.2f}".format("mean", *np.mean(list(table.values()), 0)))
    if arguments.keep == 1 and not arguments.fps and (arguments.folder / "PEERS.tsv").exists():
        print_peers(arguments.folder / "PEERS.tsv", table)
    print_events(events)


if __name__ == "__main__":
    main()
