"""Checks flowdet's boxes against Ultralytics' own, on real exports of the YOLOv8 family.

    python tools/check_ultralytics.py PEER_PYTHON PICTURES

PEER_PYTHON has ultralytics, onnx and onnxruntime; it is not a dependency of flowdet, so CI does not run this.
The weights are random, so nothing is downloaded. Ultralytics runs with its telemetry off, in a network
namespace that has no way out.
"""

import json
import os
import re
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
}
PICTURES = 4


def export_and_predict(folder: Path, pictures: list[str]) -> None:
    """Runs in the peer's Python."""
    import cv2
    import numpy as np
    import torch
    from ultralytics import YOLO, settings
    from ultralytics.data.augment import LetterBox
    from ultralytics.nn.autobackend import AutoBackend

    settings.update(sync=False)
    # On a CPU, warming up only imports torchvision, which does not load beside every build of torch.
    AutoBackend.warmup = lambda *_, **__: None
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
        exported = YOLO(file, task=model.task)
        results = [exported.predict(picture, conf=0.25, iou=0.45, verbose=False)[0] for picture in pictures]
        file.with_suffix(".json").write_text(json.dumps([result.boxes.data.tolist() for result in results]))
        if model.task == "pose":
            np.save(file.with_suffix(".npy"), results[0].keypoints.data[0].numpy())


def main(peer: str, source: str) -> int:
    import numpy as np

    import flowdet
    from flowdet.detection.detections import Boxes
    from flowdet.model.detector import open_detector
    from flowdet.workshop.comparing.agreement import box_agreement

    def boxes(rows: list[list[float]]) -> Boxes:
        table = np.reshape(rows, (-1, 6))
        return Boxes(table[:, :4], table[:, 4], table[:, 5])

    pictures = sorted(str(path) for path in Path(source).resolve().iterdir())[:PICTURES]
    failed = False
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        quiet = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
        subprocess.run(
            ["unshare", "-rn", os.path.abspath(peer), os.path.abspath(__file__), "--peer", place, *pictures],
            env=os.environ | quiet | {"YOLO_CONFIG_DIR": place, "ORT_DISABLE_TELEMETRY": "1"},
            cwd=folder,
            check=True,
        )
        (folder / "pictures.txt").write_text("\n".join(pictures))
        for name in EXPORTS:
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
            family = open_detector(file).facts.family
            print(
                f"{name:16} read as {family:8} {count:5} boxes, {same.share:.1%} the same, IoU {same.iou:.4f}"
            )
    return int(failed)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        export_and_predict(Path(sys.argv[2]), sys.argv[3:])
    else:
        sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 3 else __doc__)
