"""Checks flowdet's boxes and masks against Ultralytics' own, on real exports of the YOLOv8 family.

    python tools/check_ultralytics.py PEER_PYTHON PICTURES [EXPORT.onnx ...]

PEER_PYTHON has ultralytics, onnx and onnxruntime; it is not a dependency of flowdet, so CI does not run this.
The weights are random, so nothing is downloaded. Ultralytics runs with its telemetry off, in a network
namespace that has no way out. Given trained segmentation exports, it checks those alone, on every picture.
"""

import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

EXPORTS = {
    "yolov8n": {},
    "yolov8n-dynamic": {"dynamic": True},
    "yolo11n": {"imgsz": (384, 640)},
    "yolo11n-half": {"half": True},
    "yolov10n": {"nms": False},
    "yolo26n": {"nms": False},
    "yolov8n-nms": {"nms": True, "dynamic": True},
    "yolo11n-pose": {},
    "yolo11n-pose-nms": {"nms": True},
    "yolo26n-pose": {"nms": False},
    "yolo11n-seg": {},
    "yolo11n-seg-nms": {"nms": True},
    "yolo26n-seg": {"nms": False},
}
PICTURES = 4


def as_peer(folder: Path) -> None:
    """Runs in the peer's Python, as do `export` and `predict`."""
    from ultralytics import settings
    from ultralytics.nn.autobackend import AutoBackend

    settings.update(sync=False)
    # On a CPU, warming up only imports torchvision, which does not load beside every build of torch.
    AutoBackend.warmup = lambda *_, **__: None
    pictures = (folder / "pictures.txt").read_text().splitlines()
    for file in sorted(folder.glob("*.export.onnx")):
        predict(file, "segment", pictures)
    if not any(folder.glob("*.export.onnx")):
        export(folder, pictures)


def export(folder: Path, pictures: list[str]) -> None:
    import cv2
    import numpy as np
    import torch
    from ultralytics import YOLO
    from ultralytics.data.augment import LetterBox

    batch = np.stack([LetterBox()(image=cv2.imread(picture))[..., ::-1] for picture in pictures])

    def spread_scores(conv, inputs, _output):
        conv.bias.data.zero_()
        conv.weight.data *= 7 / conv.forward(*inputs).abs().max()
        conv.bias.data.fill_(-4)

    for name, options in EXPORTS.items():
        torch.manual_seed(0)
        model = YOLO(f"{re.sub('-(dynamic|half|nms)', '', name)}.yaml")
        # As built, every cell gives the same tiny score. Fitted to the pictures, scores vary and do not tie.
        hooks = []
        for path, module in model.model.named_modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
                module.weight.data.fill_(0.3)
            elif isinstance(module, torch.nn.Conv2d) and module.bias is not None and "cv3" in path:
                hooks.append(module.register_forward_hook(spread_scores))
        with torch.no_grad():
            model.model.train()(torch.from_numpy(batch).permute(0, 3, 1, 2) / 255)
        for hook in hooks:
            hook.remove()
        file = Path(model.export(format="onnx", **options)).rename(folder / f"{name}.export.onnx")
        predict(file, model.task, pictures)


def predict(file: Path, task: str, pictures: list[str]) -> None:
    import numpy as np
    from ultralytics import YOLO

    exported, boxes = YOLO(file, task=task), []
    for number, picture in enumerate(pictures):
        (result,) = exported.predict(picture, conf=0.25, iou=0.45, retina_masks=True, verbose=False)
        boxes.append(result.boxes.data.tolist())
        if task == "pose" and not number:
            np.save(file.with_suffix(".npy"), result.keypoints.data[0].numpy())
        if result.masks is not None:
            np.savez_compressed(file.with_suffix(f".{number}.npz"), masks=result.masks.data.numpy() > 0)
    file.with_suffix(".json").write_text(json.dumps(boxes))


def mask_ious(file: Path, lines: list[dict]) -> list[float]:
    """For each of Ultralytics' masks, its IoU with that of our nearest box of its class, or 0 without one."""
    import numpy as np
    from pycocotools.mask import decode

    ious = []
    for number, boxes in enumerate(json.loads(file.with_suffix(".json").read_text())):
        stored = file.with_suffix(f".{number}.npz")
        for box, theirs in zip(boxes, np.load(stored)["masks"] if stored.exists() else (), strict=False):
            rows = [row for row in lines[number]["detections"] if row["class"] == box[5]]
            nearest = min(rows, key=lambda row: math.dist(row["box"], box[:4]), default=None)
            ours = nearest is not None and decode(nearest["mask"]) > 0
            ious.append((ours & theirs).sum() / (ours | theirs).sum())
    return ious


def main(peer: str, source: str, *trained: str) -> int:
    import numpy as np

    import flowdet
    from flowdet.detection.detections import Boxes
    from flowdet.model.detector import open_detector
    from flowdet.workshop.comparing.agreement import box_agreement

    def boxes(rows: list[list[float]]) -> Boxes:
        table = np.reshape(rows, (-1, 6))
        return Boxes(table[:, :4], table[:, 4], table[:, 5])

    pictures = sorted(str(path) for path in Path(source).resolve().iterdir())[: None if trained else PICTURES]
    failed = False
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        (folder / "pictures.txt").write_text("\n".join(pictures))
        for path in trained:
            shutil.copy(path, folder / f"{Path(path).stem}.export.onnx")
        quiet = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
        subprocess.run(
            ["unshare", "-rn", os.path.abspath(peer), os.path.abspath(__file__), "--peer", place],
            env=os.environ | quiet | {"YOLO_CONFIG_DIR": place, "ORT_DISABLE_TELEMETRY": "1"},
            cwd=folder,
            check=True,
        )
        for name in [Path(path).stem for path in trained] or EXPORTS:
            file = folder / f"{name}.export.onnx"
            params = {"source": folder / "pictures.txt", "model": file, "draw": False}
            flowdet.run("single", params=params, out=folder / name)
            lines = [*map(json.loads, (folder / name / "detections.jsonl").read_text().splitlines())]
            ours = [
                boxes([[*d["box"], d["score"], d["class"]] for d in line["detections"]]) for line in lines
            ]
            theirs = [boxes(rows) for rows in json.loads(file.with_suffix(".json").read_text())]
            same, count = box_agreement(ours, theirs), sum(len(one.box) for one in theirs)
            failed |= not count or same.share < 0.97 or same.iou < 0.99
            if (points := file.with_suffix(".npy")).exists():
                apart = np.abs(lines[0]["detections"][0]["keypoints"] - np.load(points)).max()
                failed |= bool(apart > 0.5)
                print(f"{name:16} the best box's keypoints are at most {apart:.3f} pixels apart")
            if ious := mask_ious(file, lines):
                failed |= bool(np.mean(ious) < 0.95)
                print(f"{name:16} {len(ious)} masks, mean IoU {np.mean(ious):.4f}, least {min(ious):.4f}")
            family = open_detector(file).facts.family
            print(
                f"{name:16} read as {family:8} {count:5} boxes, {same.share:.1%} the same, IoU {same.iou:.4f}"
            )
    return int(failed)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        as_peer(Path(sys.argv[2]))
    else:
        sys.exit(main(*sys.argv[1:]) if len(sys.argv) >= 3 else __doc__)
