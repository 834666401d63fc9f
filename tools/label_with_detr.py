"""Model-label RoadScene pairs and M3SVD clips with DETR, as extra training data for the bundled models.

    python tools/label_with_detr.py DATA OUT

DATA holds unlabelled/{rgb,ir}, video/{visible,infrared} and street/. OUT gets rgb/, ir/ and
detections.json, which their recipes read. DETR sees each camera alone, since it misses
people at night in RGB and parked cars in thermal. It needs transformers, timm and torchvision,
which flowdet does not, so this script imports nothing from flowdet and can have its own venv.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from transformers import DetrForObjectDetection

TEACHER = "facebook/detr-resnet-50"
CLASSES = {"person": "person", "bicycle": "bicycle", "car": "car", "bus": "car", "truck": "car"}
FRAMES_PER_CLIP = 16
LONG_SIDE = 864
LOWEST_SCORE = 0.3
HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()  # emulated, it is slower than float32
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def roadscene_pairs(data: Path) -> Iterator[tuple[str, Any, Any]]:
    """RoadScene keeps FLIR's frame numbers, so frames near a validation frame can be left out."""
    held_out = [int(path.stem[5:]) for path in (data / "street/rgb/val").glob("flir_*")]
    for path in sorted((data / "unlabelled/rgb").glob("*.jpg")):
        if min(abs(int(path.stem[5:]) - number) for number in held_out) > 100:
            thermal = data / "unlabelled/ir" / path.name
            yield path.stem, cv2.imread(str(path)), cv2.imread(str(thermal))


def clip_pairs(data: Path) -> Iterator[tuple[str, Any, Any]]:
    for path in sorted((data / "video/visible").glob("*.mp4")):
        visible = cv2.VideoCapture(str(path))
        thermal = cv2.VideoCapture(str(data / "video/infrared" / path.name))
        count = int(visible.get(cv2.CAP_PROP_FRAME_COUNT))
        wanted = set(np.linspace(0, count - 1, FRAMES_PER_CLIP).astype(int).tolist())
        for index in range(count):
            if visible.grab() and thermal.grab() and index in wanted:
                yield f"m3svd_{path.stem}_{index:04}", visible.retrieve()[1], thermal.retrieve()[1]


def detect(model: Any, image: Any) -> list[dict[str, Any]]:
    height, width = image.shape[:2]
    ratio = LONG_SIDE / max(height, width)
    pixels = (cv2.resize(image, None, fx=ratio, fy=ratio)[..., ::-1] / 255 - MEAN) / STD
    batch = torch.from_numpy(pixels.astype(np.float32))[None].permute(0, 3, 1, 2)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=HAS_BFLOAT16):
        hidden = model.model(pixel_values=batch).last_hidden_state[0].float()
    with torch.no_grad():  # bfloat16 would round a box's edge by several pixels
        scores, labels = model.class_labels_classifier(hidden).softmax(-1)[:, :-1].max(-1)
        boxes = model.bbox_predictor(hidden).sigmoid() * torch.tensor([width, height] * 2)
    found = []
    for score, label, (x, y, w, h) in zip(scores.tolist(), labels.tolist(), boxes.tolist(), strict=True):
        name = CLASSES.get(model.config.id2label[label])
        if name and score >= LOWEST_SCORE:
            box = [round(edge, 1) for edge in (x - w / 2, y - h / 2, x + w / 2, y + h / 2)]
            found.append({"label": name, "score": round(score, 3), "box": box})
    return found


def main(data: Path, out: Path) -> None:
    model = DetrForObjectDetection.from_pretrained(TEACHER).eval()
    frames = {}
    for pairs in (roadscene_pairs(data), clip_pairs(data)):
        for name, rgb, ir in pairs:
            frames[name] = {}
            for camera, image in (("rgb", rgb), ("ir", ir)):
                (out / camera).mkdir(parents=True, exist_ok=True)
                cv2.imwrite(str(out / camera / f"{name}.png"), image)
                frames[name][camera] = detect(model, image)
            print(name, {camera: len(found) for camera, found in frames[name].items()}, flush=True)
    document = {"version": 1, "teacher": TEACHER, "frames": frames}
    (out / "detections.json").write_text(json.dumps(document))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
