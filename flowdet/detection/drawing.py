"""Boxes, masks, captions, trails and zones on pictures, several cameras side by side.

Where each mark goes is worked out once for all the pictures, and each word is rendered once for all frames.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.detection.detections import Detections, checked, keypoints_of, masks_of
from flowdet.detection.masks import Patch, placed, scaled, within
from flowdet.detection.zone_shapes import Zone

Colour = tuple[int, int, int]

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
_UNTRACKED = _COLOURS[-1]
_ZONE = (255, 255, 255)
_VISIBLE = 0.5
_MASK_OPACITY = 0.45
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def annotate(
    images: Sequence[NDArray[Any]],
    detections: Detections,
    *,
    trails: NDArray[Any] | None = None,
    zones: Sequence[Zone] = (),
    max_height: int | None = None,
    box_width: int | None = None,
    allocate: Callable[[Any, Any], NDArray[Any]] = np.empty,
) -> NDArray[np.uint8]:
    """One BGR picture of the images in a row, each with the boxes.

    Those are in the first image's pixels, or else in those of its original, which was `box_width` wide.
    So are `trails`, whose rows are a track, x and y, oldest first.
    """
    full_height, full_width = images[0].shape[:2]
    shrink = min(1, (max_height or full_height) / full_height)
    height, width = max(1, round(full_height * shrink)), max(1, round(full_width * shrink))
    overlay = _Overlay(width, height, scale=width / (box_width or full_width))
    overlay.add_zones(zones)
    if trails is not None:
        overlay.add_trails(trails)
    overlay.add_detections(checked(detections))
    overlay.name_zones(zones)
    picture = allocate((height, width * len(images), 3), np.uint8)
    for position, image in enumerate(images):
        panel = picture[:, position * width : (position + 1) * width]
        _paste(image, panel)
        overlay.draw_on(panel)
    return picture


def _paste(image: NDArray[Any], panel: NDArray[np.uint8]) -> None:
    if image.ndim == 3:
        image = image[..., :3] if image.shape[2] >= 3 else image[..., 0]
    if image.dtype != np.uint8:
        if image.dtype != np.uint16:
            image = np.nan_to_num(image.astype(np.float32), copy=False, posinf=0, neginf=0)
        image = cv2.normalize(image, np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    height, width = panel.shape[:2]
    # OpenCV averages areas quickly only by halves. Less than a half needs no averaging.
    while image.shape[0] >= 2 * height and image.shape[1] >= 2 * width:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_AREA)
    if image.shape[:2] != (height, width):
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    if image.ndim == 2:
        cv2.cvtColor(image, cv2.COLOR_GRAY2BGR, dst=panel)
    else:
        panel[:] = image


class _Overlay:
    """A panel's marks. Later ones lie on top, but a caption that would cover another is left out."""

    def __init__(self, width: int, height: int, scale: float) -> None:
        self._width, self._height, self._scale = width, height, scale
        self._thickness = max(1, round(max(height, width) / 420))
        self._font_size = max(0.4, max(height, width) / 1700)
        self._paths: list[
            tuple[NDArray[np.int32], bool, Colour, int]
        ] = []  # points, closed, colour, thickness
        self._masks: list[tuple[Patch, Colour]] = []
        self._dots: list[tuple[tuple[int, int], Colour]] = []
        self._captions: list[tuple[int, int, int, int, NDArray[np.uint8]]] = []  # its four edges, and pixels

    def _pixels(self, points: NDArray[Any]) -> NDArray[np.int32]:
        # fmax, unlike clip, also takes NaN to 0.
        inside: NDArray[Any] = np.fmin(np.fmax(points, 0), (self._width - 1, self._height - 1))
        return inside.round().astype(np.int32)

    def add_zones(self, zones: Sequence[Zone]) -> None:
        for zone in zones:
            outline = self._pixels(zone.points * (self._width, self._height))
            self._paths.append((outline, not zone.is_line, (0, 0, 0), self._thickness + 2))  # for daylight
            self._paths.append((outline, not zone.is_line, _ZONE, self._thickness))

    def name_zones(self, zones: Sequence[Zone]) -> None:
        for zone in zones:
            corners = self._pixels(zone.points * (self._width, self._height)).tolist()
            x, y = min(corners, key=lambda corner: corner[::-1])
            self._add_caption([zone.name[:40]], x, y, _ZONE)

    def add_trails(self, trails: NDArray[Any]) -> None:
        tracks, points = trails[:, 0], self._pixels(trails[:, 1:] * self._scale)
        for track in dict.fromkeys(tracks.tolist()):
            self._paths.append((points[tracks == track], False, _track_colour(int(track)), self._thickness))

    def add_detections(self, detections: Detections) -> None:
        boxes = self._pixels(detections["box"].reshape(-1, 2) * np.float64(self._scale)).reshape(-1, 4)
        outlines, top_left = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2), boxes[:, :2].tolist()
        colours, keypoints = _box_colours(detections), keypoints_of(detections)
        scores = np.asarray(detections.get("score", np.zeros(len(boxes))))
        surest_first = np.argsort(-scores, kind="stable").tolist()
        masks = masks_of(detections)
        for row in reversed(surest_first):
            if masks and (mask := masks[row]) is not None:
                self._add_mask(mask, detections["box"][row].tolist(), colours[row])
            self._paths.append((outlines[row], True, colours[row], self._thickness))
            for x, y, *visibility in [] if keypoints is None else keypoints[row].tolist():
                x, y = x * self._scale, y * self._scale
                if (
                    0 <= x <= self._width
                    and 0 <= y <= self._height
                    and min(visibility, default=1) >= _VISIBLE
                ):
                    self._dots.append(((round(x), round(y)), colours[row]))
        for row in surest_first:
            if words := list(_caption(detections, row)):
                self._add_caption(words, top_left[row][0], top_left[row][1], colours[row])

    def _add_mask(self, mask: NDArray[np.bool_], box: Sequence[float], colour: Colour) -> None:
        original = round(self._height / self._scale), round(self._width / self._scale)
        patch = scaled(placed(mask, box, original), self._scale, self._scale)
        patch = within(patch, 0, 0, self._width, self._height)
        if patch.pixels.size:
            self._masks.append((patch, colour))

    def _add_caption(self, words: Sequence[str], x: int, y: int, colour: Colour) -> None:
        weight = max(1, self._thickness // 2)
        pixels = np.concatenate([_rendered(word, colour, self._font_size, weight) for word in words], axis=1)
        pixels = pixels[: self._height, : self._width]
        left, top = min(x, self._width - pixels.shape[1]), max(0, y - pixels.shape[0])
        right, bottom = left + pixels.shape[1], top + pixels.shape[0]
        if not any(
            left < x2 and x1 < right and top < y2 and y1 < bottom for x1, y1, x2, y2, _ in self._captions
        ):
            self._captions.append((left, top, right, bottom, pixels))

    def draw_on(self, panel: NDArray[np.uint8]) -> None:
        for (mask, left, top), colour in self._masks:
            under = panel[top : top + mask.shape[0], left : left + mask.shape[1]]
            tint = np.column_stack([np.eye(3) * (1 - _MASK_OPACITY), np.multiply(colour, _MASK_OPACITY)])
            cv2.copyTo(cv2.transform(under, tint), np.ascontiguousarray(mask).view(np.uint8), under)
        for points, closed, colour, thickness in self._paths:
            cv2.polylines(panel, [points], closed, colour, thickness)
        for centre, colour in self._dots:
            cv2.circle(panel, centre, self._thickness + 1, colour, cv2.FILLED)
        for left, top, right, bottom, pixels in self._captions:
            panel[top:bottom, left:right] = pixels


@lru_cache(2048)
def _rendered(word: str, colour: Colour, size: float, weight: int) -> NDArray[np.uint8]:
    """Every word of a size is as tall, so they can stand side by side."""
    (_, up), below = cv2.getTextSize("Ag", _FONT, size, weight)
    (across, _), _ = cv2.getTextSize(word, _FONT, size, weight)
    pixels = np.full((up + below + 1, across + 4, 3), colour, np.uint8)
    cv2.putText(pixels, word, (2, up + 1), _FONT, size, (0, 0, 0), weight, cv2.LINE_AA)
    return pixels


def _track_colour(track: int) -> Colour:
    return _UNTRACKED if track < 0 else _COLOURS[track % (len(_COLOURS) - 1)]


def _box_colours(detections: Mapping[str, Any]) -> list[Colour]:
    """By track, or without numbered tracks by class."""
    if (tracks := np.asarray(detections.get("track", ""))).dtype.kind in "iu":
        return [_track_colour(track) for track in tracks.tolist()]
    classes = np.asarray(detections.get("class", np.zeros(len(detections["box"])))).astype(int)
    return [_COLOURS[number % len(_COLOURS)] for number in classes.tolist()]


def _caption(detections: Mapping[str, Any], row: int) -> Iterator[str]:
    if (names := detections.get("label", detections.get("class"))) is not None:
        yield str(names[row])[:40]
    for column in ("track", "track_id"):
        if column in detections and (track := str(detections[column][row])) != "-1":
            yield f"#{track[:40]}"
    if "score" in detections:
        yield f"{detections['score'][row]:.2f}"
