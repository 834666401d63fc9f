"""What making only the needed pixels does to mAP50, on the street validation pairs enlarged.

    python -m tools.reduction_accuracy DATA

Each picture becomes a JPEG, or an H.264 file of one frame. The set is small, so that any change of the pixels
moves its score by some tenths of a point. The score is therefore the mean over several enlargements.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import Colorspace

import flowdet
from flowdet.media.inputs.paths import ResolvedInputs
from flowdet.media.labels import load_labels
from flowdet.workshop.evaluation.scoring import score
from tools.benchmark.enlarged import BT709

FACTORS = (2, 2.5, 3, 4)
MODELS = ("dod-t", "dod-t-int8")
SCORED = ["draw=false", "conf=0.001", "iou=0.6", "nms.multi_label=true"]


def wants_every_pixel(image) -> None:
    """A node that states no need."""


def save_as_video(path: Path, picture: np.ndarray) -> None:
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", 30, {"preset": "veryfast", "crf": "18"})
        stream.height, stream.width = picture.shape[:2]
        stream.codec_context.colorspace = BT709
        frame = av.VideoFrame.from_ndarray(picture, "bgr24")
        file.mux(stream.encode(frame.reformat(format="yuv420p", dst_colorspace=Colorspace.ITU709)))
        file.mux(stream.encode())


def enlarge(street: Path, folder: Path, suffix: str, factor: float) -> None:
    """Only the colour pictures grow, as a thermal camera's are small."""
    for name, files in ResolvedInputs(dict.fromkeys(("rgb", "ir"), str(street)), "val", None, None).pairs:
        for port, file in files.items():
            picture, scale = cv2.imread(file), factor if port == "rgb" else 1
            picture = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
            (folder / port).mkdir(parents=True, exist_ok=True)
            save = save_as_video if suffix == "mp4" else cv2.imwrite
            save(folder / port / f"{name}.{suffix}", picture)


def map50(street: Path, folder: Path, model: str, factor: float, whole: bool) -> float:
    nodes = {"whole": {"type": wants_every_pixel, "inputs": {"image": "read.rgb"}}} if whole else {}
    settings = [f"rgb={folder / 'rgb'}", f"ir={folder / 'ir'}", f"model={model}", *SCORED]
    out = folder / f"{model}-{whole}"
    flowdet.run({"extends": "dod", "nodes": nodes}, settings, out)
    frames = [json.loads(line) for line in (out / "detections.jsonl").read_text().splitlines()]
    for frame in frames:
        frame["name"] = frame["name"].removesuffix("_000000")
        frame["width"], frame["height"] = round(frame["width"] / factor), round(frame["height"] / factor)
        for row in frame["detections"]:
            row["box"] = [edge / factor for edge in row["box"]]
    return 100 * score(frames, load_labels(street)).map50


def main(data: Path) -> None:
    street = data / "street/data.yaml"
    print("| | Whole | Reduced | Change, lowest to highest |\n|---|---|---|---|")
    for kind, suffix in (("JPEG", "jpg"), ("H.264", "mp4")):
        scores: dict[str, list[list[float]]] = {model: [] for model in MODELS}
        for factor in FACTORS:
            with tempfile.TemporaryDirectory() as folder:
                enlarge(street, Path(folder), suffix, factor)
                for model, own in scores.items():
                    own.append([map50(street, Path(folder), model, factor, whole) for whole in (True, False)])
        for model, own in scores.items():
            whole, reduced = map(statistics.fmean, zip(*own, strict=True))
            changes = [after - before for before, after in own]
            spread = f"{min(changes):+.1f} to {max(changes):+.1f}"
            print(f"| {kind}, `{model}` | {whole:.1f} | {reduced:.1f} | {spread} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
