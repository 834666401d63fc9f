"""Generated scenes as a misaligned rig would take them."""

import functools

import cv2
import numpy as np

from flowdet.media.alignment.edges import resizing
from flowdet.media.synthetic.scenes import scene
from tests.media.pictures import save

SIZE = (640, 480)
scene = functools.cache(scene)


def rig_matrix(scale=1.25, turn=3, shift=(50, -30), ir_size=SIZE):
    """From thermal pixels to colour pixels."""
    matrix = np.vstack([cv2.getRotationMatrix2D((320, 240), turn, scale), [0, 0, 1]])
    matrix[:2, 2] += shift
    return matrix @ resizing(ir_size, SIZE)


def as_taken(ir, matrix, ir_size=SIZE):
    full = cv2.warpPerspective(ir, resizing(ir_size, SIZE) @ np.linalg.inv(matrix), SIZE)
    return cv2.resize(full, ir_size, interpolation=cv2.INTER_AREA)


def taken_pairs(matrix, ir_size=SIZE, count=3):
    return [(scene(index).rgb, as_taken(scene(index).ir, matrix, ir_size)) for index in range(count)]


def saved(pairs, folder, ir_suffix=".png"):
    for index, (rgb, ir) in enumerate(pairs):
        save(folder / f"rgb/{index}.jpg", rgb)
        save(folder / f"ir/{index}{ir_suffix}", ir)
    return {"rgb": folder / "rgb", "ir": folder / "ir"}


def pixels_off(found, true):
    """The most that two matrices differ, over the middle two thirds of the colour picture."""
    points = np.float64([[[107, 80], [533, 80], [533, 400], [107, 400]]])
    return np.abs(cv2.perspectiveTransform(points, np.array(found) @ np.linalg.inv(true)) - points).max()


def rig_file(path, matrix, rgb_size=SIZE, ir_size=SIZE):
    sizes = f"rgb_size: {list(rgb_size)}\nir_size: {list(ir_size)}\n"
    path.write_text(f"version: 1\nhomography: {np.array(matrix).tolist()}\n{sizes}")
    return path
