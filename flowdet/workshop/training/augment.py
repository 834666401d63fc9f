"""Paired augmentation: one geometry for both cameras, a separate look for each.

Training sees small crops around objects, which teach several times more per multiply-add than
whole frames of mostly road and sky. Tone changes are look-up tables, to stay cheap beside a step.
"""

import math
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from flowdet.detection.letterbox import PAD_VALUE
from flowdet.workshop.training.samples import IGNORED, BoxRows, Image, Pair

PADDING = (PAD_VALUE,) * 3
SCALES = (0.5, 1.7)
AROUND_AN_OBJECT = 0.75
MISALIGNED = 0.4
LEAST_VISIBLE = 0.5
SMALLEST_SIDE = 3.0
_RAMP = np.linspace(0, 1, 256, dtype=np.float32)


def crop(pair: Pair, width: int, height: int, class_weights: NDArray[Any], rng: Generator) -> Pair:
    """A scaled, mirrored and tilted window. It falls more often on a class of higher weight."""
    scale = _log_uniform(rng, *SCALES)
    stretch = _log_uniform(rng, 0.87, 1.15)
    zoom = np.array([scale * stretch, scale / stretch])
    window = np.array([width, height]) / zoom
    centre = _window_centre(pair, window, class_weights, rng)

    tilt = rng.normal(0, 0.03)
    linear = np.array([[1, -tilt], [tilt, 1]]) * zoom * [rng.choice([-1, 1]), 1]
    shift = np.array([width, height]) / 2 - linear @ centre
    # Two cameras never line up exactly. Boxes stay with the thermal image, where they are drawn.
    slip = rng.normal(0, 2.5 * scale, 2) * (rng.random() < MISALIGNED)

    def warped(image: Image, offset: NDArray[Any]) -> Image:
        # OpenCV maps pixel centres, and boxes are in pixel edges.
        matrix = np.column_stack([linear, offset + linear.sum(1) / 2 - 0.5])
        out = cv2.warpAffine(image, matrix, (width, height), borderValue=PADDING)
        return np.asarray(out, np.uint8)

    centres = (pair.labels[:, 1:3] + pair.labels[:, 3:5]) / 2 @ linear.T + shift
    halves = (pair.labels[:, 3:5] - pair.labels[:, 1:3]) / 2 * zoom
    moved = np.column_stack([pair.labels[:, 0], centres - halves, centres + halves])
    rgb = None if pair.rgb is None else warped(pair.rgb, shift + slip)
    return Pair(rgb, warped(pair.ir, shift), _clipped(moved, width, height))


def vary_rgb(image: Image, rng: Generator) -> Image:
    """Another camera on another day: exposure, white balance, haze, saturation and hue."""
    curve = _RAMP ** _log_uniform(rng, 0.55, 1.6) * _log_uniform(rng, 0.6, 1.4)
    if rng.random() < 0.15:
        haze = rng.uniform(0.2, 0.65)
        curve = curve * (1 - haze) + haze * rng.uniform(0.1, 0.8)
    mixing = np.eye(3)[rng.permutation(3) if rng.random() < 0.2 else np.arange(3)]
    saturation = rng.uniform(0, 1.6)
    mixing = (saturation * mixing + (1 - saturation) / 3) * rng.uniform(0.88, 1.12, (3, 1))
    return _blur_and_noise(cv2.transform(_apply_curve(image, curve), mixing), rng)


def vary_ir(image: Image, rng: Generator) -> Image:
    """Another thermal camera: they differ more in gain and contrast than in anything else."""
    curve = _RAMP
    if rng.random() < 0.5:
        low, high = np.percentile(image[::8, ::8], [1, 99.7]) / 255
        curve = np.clip((curve - low) / max(high - low, 0.15), 0, 1)
    curve = curve ** _log_uniform(rng, 0.5, 1.6)
    contrast = _log_uniform(rng, 0.5, 1.3)
    curve = curve * contrast + rng.uniform(0, 1) * (1 - contrast) * 0.7
    if rng.random() < 0.06:  # black-hot palettes, and people cooler than a sunlit road
        curve = 1 - curve
    return _blur_and_noise(_apply_curve(image, curve), rng)


def _window_centre(
    pair: Pair, window: NDArray[Any], class_weights: NDArray[Any], rng: Generator
) -> NDArray[Any]:
    frame = np.array(pair.ir.shape[::-1])
    objects = pair.labels[pair.labels[:, 0] != IGNORED]
    if len(objects) and rng.random() < AROUND_AN_OBJECT:
        chances = class_weights[objects[:, 0].astype(int)]
        box = objects[rng.choice(len(objects), p=chances / chances.sum()), 1:]
        centre = (box[:2] + box[2:]) / 2 + rng.uniform(-0.38, 0.38, 2) * window
    else:
        centre = rng.uniform(0, 1, 2) * frame
    # A little padding may show, as it does in a letterboxed frame.
    margin = np.minimum(window * 0.45, frame / 2)
    return np.asarray(np.clip(centre, margin, frame - margin))


def _clipped(labels: NDArray[Any], width: int, height: int) -> BoxRows:
    """Boxes cut to the window. A sliver of an object is not background, so it becomes ignored."""
    whole = (labels[:, 3:5] - labels[:, 1:3]).prod(1)
    labels[:, 1:] = labels[:, 1:].clip(0, [width, height] * 2)
    sides = labels[:, 3:5] - labels[:, 1:3]
    labels[(sides.prod(1) < LEAST_VISIBLE * whole) | (sides.min(1) < SMALLEST_SIDE), 0] = IGNORED
    return np.asarray(labels[sides.min(1) > 0], np.float32)


def _apply_curve(image: Image, curve: NDArray[Any]) -> Image:
    return np.asarray(cv2.LUT(image, (curve * 255).clip(0, 255).round().astype(np.uint8)))


def _blur_and_noise(image: NDArray[Any], rng: Generator) -> Image:
    """Softer or over-sharpened optics, and sensor noise."""
    optics = rng.random()
    if optics < 0.3:
        soft = cv2.GaussianBlur(image, (5, 5), rng.uniform(0.6, 1.6))
        image = soft if optics < 0.18 else cv2.addWeighted(image, 2.2, soft, -1.2, 0)
    if rng.random() < 0.25:
        noise = np.frombuffer(rng.bytes(image.size), np.uint8).reshape(image.shape)
        strength = rng.uniform(0.02, 0.1)
        image = cv2.addWeighted(image, 1, noise, strength, -128 * strength)
    return np.asarray(image, np.uint8)


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
