"""VisDrone's lines: left, top, width, height, a flag, category, truncation and occlusion.

The labels of its videos have a file for each sequence, with a frame and an id before those.
"""

from collections.abc import Mapping

from flowdet.errors import FlowdetError
from flowdet.media.labels import shapes
from flowdet.media.labels.ground_truth import ImageLabels, LabelledBox, Labels
from flowdet.media.labels.lines import LabelFile, Line, as_numbers, require_fields, tracks_by_frame

_LENGTH = 8
_TRACK_FIELDS = 2
_CLASSES = {
    1: "pedestrian",
    2: "people",
    3: "bicycle",
    4: "car",
    5: "van",
    6: "truck",
    7: "tricycle",
    8: "awning-tricycle",
    9: "bus",
    10: "motor",
}
_IGNORED = (0, 11)  # "ignored regions" and "others"


def fits(file: LabelFile, skipped: int = 0) -> bool:
    rows = [as_numbers(fields[skipped:]) for _, fields in file.first_lines]
    return file.path.name.lower() != "gt.txt" and all(
        len(row) == _LENGTH and max(row[1:4]) > 2 and row[4] in (0, 1) and row[5] >= 0 and row[5].is_integer()
        for row in rows
    )


def fits_tracks(file: LabelFile) -> bool:
    return fits(file, _TRACK_FIELDS)


def read(files: Mapping[str, LabelFile]) -> Labels:
    return Labels("VisDrone", {key: _image(file.lines) for key, file in files.items()}, [*_CLASSES.values()])


def read_tracks(files: Mapping[str, LabelFile]) -> Labels:
    images = {key: _image(lines, _TRACK_FIELDS) for key, lines in tracks_by_frame(files).items()}
    return Labels("VisDrone", images, [*_CLASSES.values()], of_sequences=True)


def _image(lines: list[Line], skipped: int = 0) -> ImageLabels:
    image = ImageLabels()
    for line in lines:
        where, fields = require_fields(line, "VisDrone", [_LENGTH + skipped])
        *sides, flag, category, _, _ = (shapes.number(field, where) for field in fields[skipped:])
        box = shapes.from_size(*sides)
        if category in _IGNORED:
            image.ignored.append(box)
        elif category in _CLASSES:
            image.objects.append(LabelledBox(_CLASSES[int(category)], box, crowd=flag == 0))
        else:
            raise FlowdetError(f"{where}: VisDrone's categories are 0 to 11, but this one is {category:g}.")
    return image
