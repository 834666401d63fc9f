"""Boxes and captions on pictures, several cameras side by side."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.vision.detections import Detections, checked, keypoints_of

# BGR. Bright, so that they show on night and thermal pictures and carry black text.
_COLOURS = (
    (80, 220, 60),
    (0, 200, 255),
    (255, 190, 60),
    (220, 120, 255),
    (110, 110, 255),
    (230, 240, 90),
    (60, 150, 255),
    (255, 160, 170),
    (140, 250, 230),
    (200, 200, 200),
)
_VISIBLE = 0.5
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def annotate(
    images: Sequence[NDArray[Any]],
    detections: Detections,
    *,
    max_height: int | None = None,
    box_width: int | None = None,
    allocate: Callable[[Any, Any], NDArray[Any]] = np.empty,
) -> NDArray[np.uint8]:
    """One BGR picture of the images in a row, each with the boxes.

    Those are in the first image's pixels, or else in those of its original, which was `box_width` wide.
    """
    detections = checked(detections)
    full_height, full_width = images[0].shape[:2]
    scale = min(1, (max_height or full_height) / full_height)
    height, width = max(1, round(full_height * scale)), max(1, round(full_width * scale))
    picture = allocate((height, width * len(images), 3), np.uint8)
    for position, image in enumerate(images):
        panel = picture[:, position * width : (position + 1) * width]
        _paste(image, panel)
        draw_boxes(panel, detections, width / (box_width or full_width))
    return picture


def _paste(image: NDArray[Any], panel: NDArray[np.uint8]) -> None:
    if image.ndim == 3:
        image = image[..., :3] if image.shape[2] >= 3 else image[..., 0]
    if image.dtype != np.uint8:
        image = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
        image = ((image - image.min()) * (255 / (np.ptp(image) or 1))).astype(np.uint8)
    if image.shape[:2] != panel.shape[:2]:
        image = cv2.resize(image, (panel.shape[1], panel.shape[0]), interpolation=cv2.INTER_AREA)
    panel[:] = image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)


def draw_boxes(image: NDArray[np.uint8], detections: Detections, scale: float = 1) -> None:
    """Draws in place. A caption that would cover a surer one is left out; its box is still drawn."""
    height, width = image.shape[:2]
    boxes = np.nan_to_num(detections["box"].astype(np.float64)) * scale
    corners = boxes.clip(0, [width - 1, height - 1] * 2).round().astype(int).tolist()
    classes = np.asarray(detections.get("class", np.zeros(len(boxes)))).astype(int)
    order = np.argsort(-np.asarray(detections.get("score", np.zeros(len(boxes)))), kind="stable")
    colours = [_COLOURS[number % len(_COLOURS)] for number in classes]
    thickness = max(1, round(max(height, width) / 420))
    points = keypoints_of(detections)
    for row in order[::-1]:
        cv2.rectangle(image, corners[row][:2], corners[row][2:], colours[row], thickness)
        for x, y, *visibility in [] if points is None else points[row].tolist():
            x, y = x * scale, y * scale
            if 0 <= x <= width and 0 <= y <= height and min(visibility, default=1) >= _VISIBLE:
                cv2.circle(image, (round(x), round(y)), thickness + 1, colours[row], cv2.FILLED)

    size, weight = max(0.4, max(height, width) / 1700), max(1, thickness // 2)
    taken: list[tuple[int, int, int, int]] = []
    for row in order:
        if not (text := _caption(detections, row)):
            continue
        (across, up), below = cv2.getTextSize(text, _FONT, size, weight)
        across, tall = across + 4, up + below + 1
        left, top = max(0, min(corners[row][0], width - across)), max(0, corners[row][1] - tall)
        if not any(left < r and x < left + across and top < b and y < top + tall for x, y, r, b in taken):
            taken.append((left, top, left + across, top + tall))
            cv2.rectangle(image, (left, top), (left + across, top + tall), colours[row], cv2.FILLED)
            cv2.putText(image, text, (left + 2, top + up + 1), _FONT, size, (0, 0, 0), weight, cv2.LINE_AA)


def _caption(detections: Mapping[str, Any], row: int) -> str:
    words = [str(detections[name][row])[:40] for name in ("label", "class") if name in detections][:1]
    words += [f"#{detections[name][row]}" for name in ("track", "track_id") if name in detections]
    if "score" in detections:
        words.append(f"{detections['score'][row]:.2f}")
    return " ".join(words)
