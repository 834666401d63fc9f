"""A table of docs/reference/performance.md: each precision's size, accuracy and speed on street val.

    python tools/quantisation_table.py DATA dod-t|dod-n|MODEL.onnx FOLDER [--speed]

Models are made by `flowdet model quantize` from the training pictures, and scored by `flowdet eval`. Both are
kept in FOLDER and made only if missing, so that --speed can be added later, on a quiet machine.
"""

import argparse
import importlib.util
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from flowdet import Frame
from flowdet.detection.detections import Boxes
from flowdet.detection.npu import Npu
from flowdet.media.labels import load_labels
from flowdet.model.files import BUNDLED, find
from flowdet.workshop.comparing.agreement import box_agreement
from flowdet.workshop.evaluation.scoring import score
from flowdet.workshop.graph_inputs import GraphFrames, plan_for, stated_detector

RECIPES = {
    "int8": [],
    "mixed, effect rule": ["--precision", "mixed", "--rule", "effect"],
    "mixed, board rule": ["--precision", "mixed", "--rule", "board"],
    "int16": ["--precision", "int16"],
}
CALIBRATION_FRAMES = 64
ROUNDS = 30


def flowdet(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "flowdet", *map(str, arguments)], check=True, stdout=sys.stderr)


def models(model: str, street: Path, folder: Path, two_cameras: bool) -> dict[str, str]:
    pictures = ["--rgb", street / "rgb/train", "--ir", street / "ir/train"]
    pictures = pictures if two_cameras else ["--source", street / "*/train/*.jpg"]
    made = {"float": model}
    for name, recipe in RECIPES.items():
        made[name] = str(folder / f"{name.replace(', ', '-').replace(' ', '-')}.onnx")
        if not Path(made[name]).exists():
            flowdet(
                "model",
                "quantize",
                model,
                *pictures,
                *recipe,
                "--frames",
                CALIBRATION_FRAMES,
                "-o",
                made[name],
            )
    return made | ({"int8, as bundled": f"{model}-int8"} if f"{model}-int8" in BUNDLED else {})


def detections(model: str, graph: list[str], street: Path, out: Path) -> list[dict]:
    if not (out / "metrics.json").exists():
        flowdet("eval", *graph, f"model={model}", "--labels", street / "data.yaml", "--out", out, "--quiet")
    return [json.loads(line) for line in (out / "detections.jsonl").read_text().splitlines()]


def boxes(lines: list[dict]) -> list[Boxes]:
    tables = ([[*one["box"], one["score"], one["class"]] for one in line["detections"]] for line in lines)
    return [
        Boxes(table[:, :4], table[:, 4], table[:, 5]) for table in (np.reshape(t, (-1, 6)) for t in tables)
    ]


def int16_share(model: str) -> str:
    figures = Path(model).with_suffix(".layers.json")
    layers = json.loads(figures.read_text())["layers"] if figures.exists() else []
    wide = sum(layer["multiply_adds"] for layer in layers if layer["bits"] == 16)
    return f"{wide / sum(layer['multiply_adds'] for layer in layers):.0%}" if wide else ""


def speeds(made: dict[str, str], tensors: list) -> dict[str, str]:
    """The npu node on one thread. The models take turns, so that a change in the machine hits all alike."""
    backends = ["onnxruntime", *["openvino"] * bool(importlib.util.find_spec("openvino"))]
    nodes = {
        (name, backend): Npu(model=model, backend=backend)
        for name, model in made.items()
        for backend in backends[: 1 if int16_share(model) else None]
    }
    times = {key: [] for key in nodes}
    for _ in range(ROUNDS):
        for key, node in nodes.items():
            for _ in range(2):  # the first run fills the CPU's caches, as the frame before would have
                start = time.perf_counter()
                node.process(Frame(), **dict(zip(node.inputs, tensors, strict=True)))
            times[key].append(1000 * (time.perf_counter() - start))
    medians = {key: f"{statistics.median(each):.1f}" for key, each in times.items()}
    return {name: " / ".join(medians[key] for key in medians if key[0] == name) for name in made}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("data", "model", "folder"):
        parser.add_argument(name)
    parser.add_argument("--speed", action="store_true")
    given = parser.parse_args()
    street, folder = Path(given.data, "street").resolve(), Path(given.folder)
    detector, val = stated_detector(given.model, ()), {port: f"{street}/{port}/val" for port in ("rgb", "ir")}
    two_cameras = len(detector.facts.inputs) == 2
    made = models(given.model, street, folder, two_cameras)
    if two_cameras:
        graphs = {"both": ["dod", f"rgb={val['rgb']}", f"ir={val['ir']}"]}
    else:
        graphs = {port.upper(): ["single", f"source={place}"] for port, place in val.items()}
    timed = {}
    if given.speed:
        plan = plan_for(detector, given.model, None, val if two_cameras else {"rgb": val["rgb"]}, ())
        timed = speeds(made, GraphFrames(plan)[-1].tensors)
        print(timed, file=sys.stderr)

    labels = load_labels(street / "data.yaml")
    print("| Camera | Precision | 16-bit | MB | mAP50 | Change (95%) | mAP | Same boxes | IoU | ms |")
    print("|---" * 10 + "|")
    for camera, graph in graphs.items():
        for name, model in made.items():
            lines = detections(model, graph, street, folder / f"{camera}-{Path(model).stem}")
            scores = score(lines, labels, detector.facts.names)
            if name == "float":
                exact, exact_lines = scores, lines
                change, same = "({:.3f} to {:.3f})".format(*scores.interval()), " | "
            else:
                low, high = scores.interval(minus=exact)
                change = f"{100 * (scores.map50 - exact.map50):+.2f} ({100 * low:+.1f} to {100 * high:+.1f})"
                same = "{:.1%} | {:.3f}".format(*box_agreement(boxes(exact_lines), boxes(lines)))
            size = find(model).path.stat().st_size / 1e6
            print(
                f"| {camera} | {name} | {int16_share(model)} | {size:.1f} | {scores.map50:.3f} | {change} | "
                f"{scores.map:.3f} | {same} | {timed.get(name, '')} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
