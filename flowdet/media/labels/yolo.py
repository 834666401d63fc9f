"""YOLO's lines: a class and a box, a class and a polygon, or a class, a box and keypoints."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flowdet.errors import FlowdetError
from flowdet.media.inputs.data_yaml import DataYaml
from flowdet.media.labels import shapes
from flowdet.media.labels.ground_truth import ImageLabels, LabelledBox, Labels
from flowdet.media.labels.lines import Line
from flowdet.node import note

_MOST_OVERHANG = 1.5  # of a share of the image; more than this is pixels
_MOST_KEYPOINTS = 500
_LINES_TRIED = 200
_NEARLY_ALL = 0.8


class _Numbers(NamedTuple):
    where: str
    values: list[float]  # those after the class


def read(lines: Mapping[str, list[Line]], names: Mapping[int, str], data_yaml: Path | None) -> Labels:
    rows = {key: [_parsed(line) for line in some] for key, some in lines.items()}
    long = [numbers for some in rows.values() for _, numbers in some if len(numbers.values) > 5]
    pose = bool(long) and _is_pose(long, DataYaml(data_yaml) if data_yaml else None)
    used = {index for some in rows.values() for index, _ in some}
    if names and 0 in used and sorted(names) == list(range(1, len(names) + 1)):
        note("The class names are numbered from 1 and the labels from 0, so class 0 takes the first name.")
        names = dict(enumerate(name for _, name in sorted(names.items())))
    images = {
        key: ImageLabels(
            [LabelledBox(_name(n, row.where, names), _box(row, pose)) for n, row in some], (1, 1)
        )
        for key, some in rows.items()
    }
    return Labels("YOLO", images, list(names.values()), numbered=not names)


def _parsed(line: Line) -> tuple[float, _Numbers]:
    where, fields = line
    if len(fields) < 5:
        raise _wrong_length(where, len(fields))
    index, *values = (shapes.number(field, where) for field in fields)
    return index, _Numbers(where, values)


def _wrong_length(where: str, fields: int) -> FlowdetError:
    return FlowdetError(
        f"{where}: a YOLO label is class, centre x, centre y, width and height, or a class and a polygon, but"
        f" this line has {fields} fields.{' For keypoints, give a data.yaml with kpt_shape.' * (fields > 6)}"
    )


def _name(index: float, where: str, names: Mapping[int, str]) -> str:
    if not index.is_integer() or index < 0 or (names and int(index) not in names):
        known = f" The {len(names)} known names are numbered from {min(names)}." if names else ""
        raise FlowdetError(f"{where}: there is no class {index:g}.{known}")
    return names.get(int(index), str(int(index)))


def _box(numbers: _Numbers, pose: bool) -> shapes.Box:
    where, values = numbers
    if pose or len(values) == 5:  # a sixth field is a score or a track
        values = values[:4]
    if len(values) % 2:
        raise _wrong_length(where, len(values) + 1)
    if max(map(abs, values)) > _MOST_OVERHANG:
        raise FlowdetError(
            f"{where}: YOLO labels are shares of the image from 0 to 1, but these look like pixels."
        )
    if len(values) > 4:
        return shapes.around(zip(values[::2], values[1::2], strict=True))
    x, y, width, height = values
    return shapes.from_corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def _is_pose(long: list[_Numbers], data_yaml: DataYaml | None) -> bool:
    """Whether the lines of more than a box hold keypoints or polygons. They can have the same length."""
    if data_yaml and (shape := data_yaml.texts("kpt_shape")):
        length = 4 + np.prod([shapes.number(text, f"{data_yaml.path}, kpt_shape") for text in shape])
        for where, values in long:
            if len(values) not in (length, length + 1):
                raise FlowdetError(
                    f"{where}: by kpt_shape in {data_yaml.path} a line has {length + 1:g} fields,"
                    f" but this one has {len(values) + 1}."
                )
        return True
    if data_yaml and data_yaml.texts("task") in (["segment"], ["obb"]):
        return False

    tried = [numbers.values for numbers in long[:: -(-len(long) // _LINES_TRIED)]]
    flagged = all(len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2} for _, values in long)  # visibility
    if flagged and (any(2 in values[6::3] for _, values in long) or all(map(_box_is_in_image, tried))):
        return True
    length = len(tried[0])
    if length % 2 or length > 2 * _MOST_KEYPOINTS or any(len(values) != length for _, values in long):
        return False
    if np.abs(tried).max() > _MOST_OVERHANG or all(map(_is_rotated_box, tried)):
        return False
    as_pose = np.mean([_box_is_in_image(values) and _box_holds_points(values) for values in tried])
    as_polygon = np.mean([not _crosses_itself(values) for values in tried])
    if (as_pose >= _NEARLY_ALL) == (as_polygon >= _NEARLY_ALL):
        raise FlowdetError(
            f"{long[0].where}: these lines could be polygons, or boxes with keypoints. Say which in a"
            f' data.yaml beside the labels: "task: segment", or "kpt_shape: [{length // 2 - 2}, 2]".'
        )
    return bool(as_pose >= _NEARLY_ALL)


def _box_is_in_image(values: list[float]) -> bool:
    x, y, width, height = values[:4]
    return min(width, height) > 0 and max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) < 0.52


def _box_holds_points(values: list[float]) -> bool:
    """Keypoints at 0, 0 or below are the unseen ones, and a hand may reach a little out of its box."""
    centre, size, *points = np.reshape(values, (-1, 2))
    return all((abs(point - centre) <= 0.6 * size).all() for point in points if point.max() > 0)


def _is_rotated_box(values: list[float]) -> bool:
    """Opposite corners share their middle."""
    corners = np.reshape(values, (-1, 2))
    return len(corners) == 4 and np.allclose(corners[0] + corners[2], corners[1] + corners[3], atol=0.002)


def _crosses_itself(values: list[float]) -> bool:
    start = np.reshape(values, (-1, 2)) @ (1, 1j)
    end = np.roll(start, -1)
    # For each edge, the side on which each other edge starts and ends.
    sides = [((point - start[:, None]) * (end - start).conj()[:, None]).imag for point in (start, end)]
    straddles = sides[0] * sides[1] < -1e-18
    return bool((straddles & straddles.T).any())
