"""Labels as lines of text: YOLO, VEDAI and KAIST. A line's form tells which."""

import re
from collections.abc import Mapping
from pathlib import Path

from flowdet.errors import FlowdetError
from flowdet.files.text import read_lines
from flowdet.media.labels import yolo
from flowdet.media.labels.ground_truth import ImageLabels, LabelledBox, Labels
from flowdet.media.labels.shapes import around, from_corners, number
from flowdet.media.labels.yolo import Line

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


def read(files: Mapping[str, Path], names: Mapping[int, str], data_yaml: Path | None) -> Labels:
    lines = {key: _lines(path) for key, path in files.items()}
    first = next((fields for some in lines.values() for _, fields in some), ["0"])
    if len(first) in (11, 12) and first[0][:1].isalpha():
        return Labels("KAIST", {key: ImageLabels([*map(_kaist, some)]) for key, some in lines.items()})
    if len(first) in (14, 15) and _holds_pixels(first):
        return _vedai(lines)
    return yolo.read(lines, names, data_yaml)


def _lines(path: Path) -> list[Line]:
    return [(f"{path}:{count}", fields) for count, line in read_lines(path) if (fields := _fields(line))]


def _fields(line: str) -> list[str]:
    """Commas part the fields only where nothing else does, since they may be decimal commas."""
    line = line.partition("#")[0].replace('"', " ")
    fields = [field.strip(",") for field in re.split(r"[\s;|]+", line)]
    if sum(map(bool, fields)) < 5:
        fields = re.split(r"[\s;|,]+", line)
    return [field for field in fields if field]


def _holds_pixels(fields: list[str]) -> bool:
    """A 2 does not count, as it is a keypoint's visibility in YOLO's lines."""
    return any(int(field) > 2 for field in fields[1:] if re.fullmatch(r"[0-9]{1,8}", field))


def kaist_object(name: str, box: list[float], ignored: bool = False) -> LabelledBox:
    """As in KAIST's benchmark, groups and doubtful figures are regions where a person does not count."""
    x, y, width, height = box
    unsure = name in ("people", "person?", "person?a")
    return LabelledBox(
        "person" if unsure else name, from_corners(x, y, x + width, y + height), ignored or unsure
    )


def _kaist(line: Line) -> LabelledBox:
    where, fields = line
    if len(fields) not in (11, 12):
        raise FlowdetError(f"{where}: a KAIST label has 12 fields, but this line has {len(fields)}.")
    return kaist_object(
        fields[0], [number(field, where) for field in fields[1:5]], bool(number(fields[10], where))
    )


def _vedai(lines: Mapping[str, list[Line]]) -> Labels:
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
            image = images.setdefault(key if own else f"{int(values[0]):08d}", ImageLabels())
            image.objects.append(
                LabelledBox(
                    _VEDAI_CLASSES.get(kind, str(kind)), around(zip(corners[:4], corners[4:], strict=True))
                )
            )
    return Labels("VEDAI", images)
