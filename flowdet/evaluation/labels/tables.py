"""Labels as lines of text: YOLO, VEDAI and KAIST. A line's form tells which."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from flowdet.errors import FlowdetError
from flowdet.evaluation.labels.ground_truth import (
    ImageLabels,
    LabelledBox,
    Labels,
    from_corners,
    kaist_object,
    number,
)
from flowdet.media.inputs import datasets
from flowdet.text import read_lines

NAME_FILES = ("classes.txt", "classes.names", "obj.names", "labels.txt", "names.txt")
_VEDAI_CLASSES = {
    1: "car",
    2: "truck",
    4: "tractor",
    5: "camping car",
    7: "motorcycle",
    8: "bus",
    9: "van",
    10: "other",
    11: "pickup",
    23: "boat",
    31: "plane",
}
_MOST_OVERHANG = 1.5  # of a share of the image; more than this is pixels
_Line = tuple[str, list[str]]  # where it is, and its fields


def read(files: Mapping[str, Path], names: Mapping[int, str]) -> Labels:
    lines = {key: _lines(path) for key, path in files.items()}
    first = next((fields for some in lines.values() for _, fields in some), ["0"])
    if len(first) in (11, 12) and first[0][:1].isalpha():
        return Labels("KAIST", {key: ImageLabels([*map(_kaist, some)]) for key, some in lines.items()})
    if len(first) in (14, 15) and _holds_pixels(first):
        return _vedai(lines)
    images = {key: ImageLabels([_yolo(line, names) for line in some], (1, 1)) for key, some in lines.items()}
    return Labels("YOLO", images, list(names.values()), numbered=not names)


def _lines(path: Path) -> list[_Line]:
    return [(f"{path}:{count}", fields) for count, line in read_lines(path) if (fields := _fields(line))]


def _fields(line: str) -> list[str]:
    """Commas part the fields only where nothing else does, since they may be decimal commas."""
    line = line.partition("#")[0].replace('"', " ")
    fields = [field.strip(",") for field in re.split(r"[\s;|]+", line)]
    if sum(map(bool, fields)) < 5:
        fields = re.split(r"[\s;|,]+", line)
    return [field for field in fields if field]


def _holds_pixels(fields: list[str]) -> bool:
    return any(
        abs(number(field, "")) > _MOST_OVERHANG for field in fields[1:] if re.fullmatch(r"[\d]{1,8}", field)
    )


def _yolo(line: _Line, names: Mapping[int, str]) -> LabelledBox:
    where, fields = line
    if len(fields) < 5 or (len(fields) > 6 and len(fields) % 2 == 0):
        raise FlowdetError(
            f"{where}: a YOLO label is class, centre x, centre y, width and height, or a class and a"
            f" polygon, but this line has {len(fields)} fields."
        )
    index, *values = (number(field, where) for field in fields)
    if not index.is_integer() or index < 0 or (names and int(index) not in names):
        known = f" The {len(names)} known names are numbered from {min(names)}." if names else ""
        raise FlowdetError(f"{where}: there is no class {fields[0]:.30}.{known}")
    values = values[:4] if len(fields) == 6 else values  # a sixth field is a score or a track
    if max(map(abs, values)) > _MOST_OVERHANG:
        raise FlowdetError(
            f"{where}: YOLO labels are shares of the image from 0 to 1, but these look like pixels."
        )
    if len(values) == 4:
        x, y, width, height = values
        box = from_corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    else:
        box = _around(values[::2], values[1::2])
    return LabelledBox(names.get(int(index), str(int(index))), box)


def _around(xs: list[float], ys: list[float]) -> tuple[float, float, float, float]:
    return min(xs), min(ys), max(xs), max(ys)


def _kaist(line: _Line) -> LabelledBox:
    where, fields = line
    if len(fields) not in (11, 12):
        raise FlowdetError(f"{where}: a KAIST label has 12 fields, but this line has {len(fields)}.")
    return kaist_object(
        fields[0], [number(field, where) for field in fields[1:5]], bool(number(fields[10], where))
    )


def _vedai(lines: Mapping[str, list[_Line]]) -> Labels:
    """An image's own file has 14 fields. The file of all images has 15, in another order."""
    images: dict[str, ImageLabels] = {}
    joined = {key: some for key, some in lines.items() if some and len(some[0][1]) == 15}
    own = {
        key: some for key, some in lines.items() if key not in joined and (not some or len(some[0][1]) != 1)
    }
    for key, some in (own or joined).items():
        if own:
            images[key] = ImageLabels()
        for where, fields in some:
            if len(fields) != (14 if own else 15):
                raise FlowdetError(f"{where}: a VEDAI label has 14 fields, but this line has {len(fields)}.")
            values = [number(field, where) for field in fields]
            kind, corners = (int(values[3]), values[6:]) if own else (int(values[12]), values[4:12])
            truth = images.setdefault(key if own else f"{int(values[0]):08d}", ImageLabels())
            truth.objects.append(
                LabelledBox(_VEDAI_CLASSES.get(kind, str(kind)), _around(corners[:4], corners[4:]))
            )
    return Labels("VEDAI", images)


def read_names(path: Path) -> dict[int, str]:
    """A name a line, or a number and a name; or the `names` of a data.yaml."""
    if path.suffix.lower() in datasets.SUFFIXES:
        return datasets.Dataset(path).names()
    lines = [text for _, line in read_lines(path) if (text := line.strip("\"',; \t"))]
    numbered = [re.fullmatch(r"([0-9]{1,9})[\s:,;|\"']+(.+)", line) for line in lines]
    names = {int(found[1]): found[2] for found in numbered if found}
    if len(names) == len(lines):
        return names
    if len(names) > len(lines) / 2:
        raise FlowdetError(
            f"{path}: each line should have a number of its own before the name, or none should."
        )
    return dict(enumerate(lines))


def names_near(folder: Path) -> dict[int, str]:
    """The names in the nearest file that has some, in the labels' folder or up to three above it."""
    for place in [folder, *folder.absolute().parents][:4]:
        for name in (*NAME_FILES, "data.yaml", "data.yml", "dataset.yaml"):
            if os.path.isfile(place / name) and (names := read_names(place / name)):
                return names
    return {}
