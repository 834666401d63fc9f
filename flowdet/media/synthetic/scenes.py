"""Generated day and night street scenes, in RGB and thermal, with known boxes.

They make a first run and most tests independent of anyone's data. Every shape is painted once with
a colour and a heat, so the two images line up exactly, and an object's box is the extent of what
was painted for it. They are drawings: accuracy on them says nothing about real cameras.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

NAMES = ("person", "bicycle", "car")

_Ink = tuple[Sequence[float], float]  # a BGR colour and a heat, each from 0 to 255
_Point = tuple[float, float]
_Empty = Callable[[tuple[int, ...], Any], NDArray[Any]]

_SUBPIXEL_BITS = 3
_PAINTS = ((52, 58, 205), (190, 110, 40), (235, 235, 232), (60, 190, 240), (110, 140, 50), (70, 62, 58))
_WALLS = ((150, 178, 214), (120, 138, 190), (196, 204, 210), (176, 160, 140), (160, 200, 222))
_SKINS = ((160, 190, 235), (110, 150, 205), (70, 100, 145))
_LAMPLIGHT = (150, 225, 255)
_NIGHT_TINT = np.diag([0.30, 0.21, 0.17])


@dataclass(frozen=True)
class Scene:
    name: str
    """Ends in D by day and N at night."""
    rgb: NDArray[np.uint8]
    """[H,W,3] in BGR order, as OpenCV reads a file."""
    ir: NDArray[np.uint8]
    """[H,W], white-hot."""
    boxes: NDArray[np.float32]
    """[n,4], xyxy in pixels."""
    classes: NDArray[np.int64]
    """[n], indices into NAMES."""


def scene(index: int, seed: int = 0, size: tuple[int, int] = (640, 480), empty: _Empty = np.empty) -> Scene:
    """The same scene for the same arguments; odd indices are night. `size` is width, height.

    Every array of a picture's size comes from `empty`.
    """
    rng = np.random.default_rng([seed, index])
    night = index % 2 == 1
    canvas = _Canvas(size, night, empty)
    kerb = rng.uniform(0.5, 0.58)
    _street(canvas, kerb, rng)
    boxes, classes = [], []
    for kind, x, ground, metre in _cast(size, kerb, rng):
        canvas.place(x, ground, metre, mirrored=rng.random() < 0.5)
        (_person, _bicycle, _car)[kind](canvas, rng)
        boxes.append(canvas.extent())
        classes.append(kind)
    rgb, ir = canvas.finish(rng)
    name = f"scene_{index:05}{'N' if night else 'D'}"
    return Scene(name, rgb, ir, np.array(boxes, np.float32).reshape(-1, 4), np.array(classes, np.int64))


class Street:
    """One street by day, which people and cars pass along one at a time."""

    def __init__(self, seed: int, size: tuple[int, int] = (640, 480)) -> None:
        self._seed, self._canvas = seed, _Canvas(size, False, np.empty)
        _street(self._canvas, 0.54, np.random.default_rng(seed))

    def pictures(self, passer: int | None = None, progress: float = 0) -> dict[str, NDArray[np.uint8]]:
        """With that passer, who is just out of sight at a `progress` of 0 and of 1."""
        canvas = copy.deepcopy(self._canvas)
        if passer is not None:
            turn = passer + self._seed
            paint, reach, ground = (_car, 2.3, 0.82) if turn % 3 == 2 else (_person, 0.6, 0.88)
            metre, leftwards = 0.11 * canvas.height, bool(turn % 2)
            x = (1 - progress if leftwards else progress) * (canvas.width + 2 * reach * metre) - reach * metre
            canvas.place(x, ground * canvas.height, metre, leftwards)
            paint(canvas, np.random.default_rng([self._seed, passer]))
        return dict(zip(("rgb", "ir"), canvas.finish(np.random.default_rng(self._seed)), strict=True))


class _Canvas:
    """Both images, painted in units that `place` sets: x to the right, y upwards."""

    def __init__(self, size: tuple[int, int], night: bool, empty: _Empty = np.empty) -> None:
        self.width, self.height = size
        self.night = night
        self._empty = empty
        self._rgb = empty((self.height, self.width, 3), np.uint8)
        self._ir = empty((self.height, self.width), np.uint8)
        self._glow = np.zeros((self.height // 8 + 1, self.width // 8 + 1, 3), np.uint8)
        self.place(0, self.height, self.height)

    def place(self, x: float, ground: float, unit: float, mirrored: bool = False) -> None:
        self._origin = np.array([x, ground])
        self._axes = np.array([-unit if mirrored else unit, -unit])
        self._unit = unit
        self._painted: list[NDArray[Any]] = []

    def extent(self) -> NDArray[Any]:
        """The box of all that was painted since `place`."""
        points = np.concatenate(self._painted)
        return np.array([*points.min(0), *points.max(0) + 1]).clip(0, [self.width, self.height] * 2)

    def sky(self, top: Sequence[float], bottom: Sequence[float]) -> None:
        column = np.linspace(top, bottom, self.height).astype(np.uint8)[:, None]
        cv2.repeat(column, 1, self.width, self._rgb)
        self._ir[:] = np.linspace(5, 60, self.height).astype(np.uint8)[:, None]

    def polygon(self, points: Sequence[_Point], ink: _Ink, lit: bool = False) -> None:
        fixed = self._pixels(points, 0)
        for image, value in self._layers(ink, lit):
            cv2.fillPoly(image, [fixed], value, cv2.LINE_AA, _SUBPIXEL_BITS)

    def block(self, x: float, y: float, width: float, height: float, ink: _Ink, lit: bool = False) -> None:
        low, high = (self._pixels([(x, y), (x + width, y + height)], 0) >> _SUBPIXEL_BITS).tolist()
        for image, value in self._layers(ink, lit):
            cv2.rectangle(image, low, high, value, cv2.FILLED)

    def stroke(self, points: Sequence[_Point], width: float, ink: _Ink) -> None:
        fixed, thickness = self._pixels(points, width / 2), max(round(width * self._unit), 1)
        for image, value in self._layers(ink, False):
            cv2.polylines(image, [fixed], False, value, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)

    def circle(self, centre: _Point, radius: float, ink: _Ink, rim: float = 0, lit: bool = False) -> None:
        """A disc, or a ring where `rim` is its width."""
        fixed = self._pixels([centre], radius + rim / 2)[0].tolist()
        reach = round(radius * self._unit * (1 << _SUBPIXEL_BITS))
        thickness = max(round(rim * self._unit), 1) if rim else cv2.FILLED
        for image, value in self._layers(ink, lit):
            cv2.circle(image, fixed, reach, value, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)

    def shine(self, centre: _Point, radii: _Point, colour: Sequence[float]) -> None:
        """A halo at night, which is no part of an object's box."""
        at = ((self._origin + self._axes * centre) / 8).round().astype(int).tolist()
        axes = [round(radius * self._unit / 8) for radius in radii]
        cv2.ellipse(self._glow, at, axes, 0, 0, 360, tuple(colour), cv2.FILLED)

    def finish(self, rng: Generator) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        if self.night:
            glow = self._empty(self._rgb.shape, np.uint8)
            cv2.resize(cv2.GaussianBlur(self._glow, (0, 0), 1.6), (self.width, self.height), glow)
            cv2.add(self._rgb, glow, self._rgb)
        tile = rng.integers(0, 7, (61, 67), np.uint8)
        grain = np.tile(tile, self.width // 67 + 1)[:, : self.width]
        ir = self._empty(self._ir.shape, np.uint8)
        cv2.GaussianBlur(self._ir, (5, 5), 1.0, ir)
        for top in range(0, self.height, len(grain)):
            band = ir[top : top + len(grain)]
            cv2.add(band, grain[: len(band)], band)
        return self._rgb, ir

    def _pixels(self, points: Sequence[_Point], margin: float) -> NDArray[np.int32]:
        pixels = self._origin + self._axes * points
        self._painted += [pixels - margin * self._unit, pixels + margin * self._unit]
        return np.asarray(pixels * (1 << _SUBPIXEL_BITS), np.int32)

    def _layers(self, ink: _Ink, lit: bool) -> list[tuple[NDArray[np.uint8], Sequence[float]]]:
        colour, heat = ink
        dimmed = self.night and not lit
        return [(self._rgb, (_NIGHT_TINT @ colour).tolist() if dimmed else colour), (self._ir, [heat])]


def _street(canvas: _Canvas, kerb: float, rng: Generator) -> None:
    """Everything but the objects, in units of the picture's height."""
    span, base = canvas.width / canvas.height, 1 - kerb + 0.06
    canvas.sky(*(((48, 20, 10), (130, 70, 60)) if canvas.night else ((232, 176, 110), (255, 255, 250))))
    sun = 0 if canvas.night else 25
    x = -rng.uniform(0, 0.1)
    while x < span:
        columns, floors = rng.integers(3, 6), rng.integers(2, 6)
        width, height, heat = 0.06 * columns + 0.02, 0.075 * floors + 0.03, rng.uniform(55, 80) + sun
        wall = _pick(_WALLS, rng)
        canvas.block(x, base, width, height, (wall, heat))
        canvas.block(x - 0.004, base + height, width + 0.008, 0.01, ([0.6 * c for c in wall], heat - 12))
        for column, floor in np.ndindex(columns, floors):
            lit = canvas.night and rng.random() < 0.35
            glass = ((110, 190, 230), heat + 14) if lit else ((140, 112, 88), heat - 16)
            canvas.block(x + 0.023 + 0.06 * column, base + 0.03 + 0.075 * floor, 0.034, 0.044, glass, lit)
        x += width + rng.choice([0.004, 0.04])
    canvas.block(0, 0, span, base, ((178, 184, 188), 70 + sun))
    canvas.block(0, 0.1, span, 0.9 - kerb, ((98, 92, 90), 58 + sun))
    for y in (0.1, 1 - kerb):
        canvas.block(0, y, span, 0.006, ((214, 218, 220), 82 + sun))
    for x in np.arange(-rng.uniform(0, 0.2), span, 0.22):
        canvas.block(x, 0.6 - kerb * 0.55, 0.11, 0.007, ((230, 232, 232), 48 + sun))
    for count, x in enumerate(np.arange(rng.uniform(0.03, 0.2), span, 0.33), int(rng.integers(2))):
        (_lamp if count % 2 else _tree)(canvas, x, base - 0.02, rng)


def _tree(canvas: _Canvas, x: float, y: float, rng: Generator) -> None:
    canvas.stroke([(x, y), (x, y + 0.14)], 0.012, ((55, 75, 100), 88))
    for shade, (across, up) in enumerate(rng.uniform(-0.035, 0.035, (5, 2))):
        leaves = (58 + 4 * shade, 112 + 11 * shade, 56 + 7 * shade), 66 + 3 * shade
        canvas.circle((x + across, y + 0.18 + up), 0.046, leaves)


def _lamp(canvas: _Canvas, x: float, y: float, rng: Generator) -> None:
    top = y + rng.uniform(0.24, 0.27)
    canvas.stroke([(x, y), (x, top), (x + 0.04, top + 0.01)], 0.005, ((84, 78, 74), 92))
    canvas.circle((x + 0.045, top + 0.003), 0.009, (_LAMPLIGHT, 190 if canvas.night else 90), lit=True)
    canvas.shine((x + 0.045, top), (0.035, 0.035), (60, 120, 150))
    canvas.shine((x + 0.045, y - 0.05), (0.17, 0.05), (14, 36, 50))


def _cast(size: tuple[int, int], kerb: float, rng: Generator) -> list[tuple[int, float, float, float]]:
    """Class, x, ground line and pixels per metre of objects that hide none of each other, far ones first."""
    width, height = size
    person, bicycle, car = range(3)
    metres = {person: (1.0, 1.85), bicycle: (1.9, 1.15), car: (4.5, 1.6)}
    lanes = {person: (kerb - 0.02, 0.96, kerb + 0.2), bicycle: (kerb, 0.95), car: (kerb + 0.12, 0.84)}
    taken: list[NDArray[Any]] = []
    cast = []
    for kind in (car, person, bicycle, person, *rng.choice(3, rng.integers(1, 5), p=(0.5, 0.15, 0.35))):
        for _ in range(8):
            ground = (rng.choice(lanes[kind]) + rng.uniform(-0.015, 0.015)) * height
            metre = (0.075 + 0.11 * (ground / height - kerb)) * min(height, width) * rng.uniform(0.92, 1.08)
            reach, tall = metres[kind][0] * metre / 2, metres[kind][1] * metre
            x = rng.uniform(reach, width - reach)
            box = np.array([x - reach, ground - tall, x + reach, ground])
            if not any((box[:2] < other[2:]).all() and (other[:2] < box[2:]).all() for other in taken):
                taken.append(box)
                cast.append((int(kind), x, ground, metre))
                break
    return sorted(cast, key=lambda placed: placed[2])


def _person(canvas: _Canvas, rng: Generator) -> None:
    stride, heat = rng.uniform(0.08, 0.3), rng.uniform(185, 220)
    coat, skin = (_pick(_PAINTS, rng), heat), (_pick(_SKINS, rng), heat + 30)
    trousers = rng.uniform(35, 105, 3).tolist(), heat - 12
    for side in (-1, 1):
        step = side * stride
        canvas.stroke([(0, 0.9), (0.6 * step + 0.04, 0.5), (step, 0.08)], 0.15, trousers)
        canvas.stroke([(step, 0.04), (step + 0.12, 0.04)], 0.07, ((40, 38, 38), heat - 45))
        hand = (side * (0.2 + stride / 3), 0.88)
        canvas.stroke([(side * 0.13, 1.38), (side * 0.22, 1.12), hand], 0.1, coat)
        canvas.circle(hand, 0.05, skin)
    canvas.stroke([(0, 1.0), (0, 1.32)], 0.31, coat)
    canvas.circle((0, 1.65), 0.115, ((34, 42, 58), heat))
    canvas.circle((0.025, 1.61), 0.095, skin)


def _bicycle(canvas: _Canvas, rng: Generator) -> None:
    heat = rng.uniform(125, 155)
    frame, rubber = (_pick(_PAINTS, rng), heat), ((36, 34, 34), heat - 8)
    rear, front, crank, seat, head = (-0.53, 0.36), (0.53, 0.36), (-0.08, 0.32), (-0.24, 0.82), (0.38, 0.84)
    for hub in (rear, front):
        canvas.circle(hub, 0.33, rubber, rim=0.05)
    canvas.stroke([crank, rear, seat, crank, head, seat], 0.045, frame)
    canvas.stroke([front, (0.34, 1.04), (0.2, 1.07)], 0.045, frame)
    canvas.stroke([seat, (-0.27, 0.95), (-0.38, 0.96), (-0.14, 0.96)], 0.05, rubber)


def _car(canvas: _Canvas, rng: Generator) -> None:
    heat, roof, tail = rng.uniform(115, 145), rng.uniform(1.35, 1.55), rng.choice([-1.85, -1.1])
    body, glass = (_pick(_PAINTS, rng), heat), ((120, 96, 70), heat - 55)
    foot = max(tail - 0.55, -2.1)
    back = [(-2.1, 0.25), (-2.17, 0.5), (-2.1, 0.92), (foot, 0.97), (tail, roof - 0.04), (tail + 0.3, roof)]
    nose = [(0.45, roof), (1.15, 0.98), (1.95, 0.84), (2.17, 0.6), (2.13, 0.25)]
    canvas.polygon(back + nose, body)
    canvas.polygon([(foot + 0.22, 0.98), (tail + 0.12, roof - 0.1), (0.4, roof - 0.1), (0.95, 0.98)], glass)
    canvas.stroke([(-0.3, 0.95), (-0.3, roof - 0.08)], 0.08, body)
    canvas.stroke([(-2.05, 0.28), (2.05, 0.28)], 0.08, ((50, 48, 48), heat + 45))
    for x in (-1.3, 1.35):
        canvas.circle((x, 0.34), 0.34, ((32, 30, 30), heat + 70))
        canvas.circle((x, 0.34), 0.18, ((196, 192, 190), heat + 30))
    canvas.circle((1.98, 0.69), 0.09, ((215, 245, 255), heat + 60), lit=True)
    canvas.circle((-2.05, 0.76), 0.08, ((40, 40, 235), heat + 20), lit=True)
    canvas.shine((2.9, 0.45), (0.95, 0.3), (70, 105, 120))
    canvas.shine((-2.15, 0.76), (0.22, 0.22), (10, 10, 150))


def _pick(colours: Sequence[Sequence[int]], rng: Generator) -> Sequence[float]:
    return [float(c) for c in (rng.choice(colours) + rng.uniform(-14, 14, 3)).clip(0, 255)]
