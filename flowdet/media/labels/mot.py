"""MOTChallenge's gt.txt: frame, id, left, top, width, height, a flag, and since 2016 class and visibility."""

from collections.abc import Mapping

from flowdet.errors import FlowdetError
from flowdet.media.labels import shapes
from flowdet.media.labels.ground_truth import ImageLabels, LabelledBox, Labels
from flowdet.media.labels.lines import LabelFile, Line, as_numbers, require_fields, tracks_by_frame

_LENGTHS = range(6, 11)
_CLASSES = {1: "person", 3: "car", 4: "bicycle", 5: "motorbike"}
# A person on a vehicle, another vehicle with its rider, a static person, a dummy, a reflection, a crowd.
_LIKE_A_PERSON = (2, 6, 7, 8, 12, 13)


def fits(file: LabelFile) -> bool:
    """Under another name than gt.txt, the flag or score tells these lines from other rows of pixels."""
    if file.path.name.lower() == "gt.txt":
        return len(file.lines[0][1]) in _LENGTHS
    rows = [as_numbers(fields) for _, fields in file.first_lines]
    return all(
        len(row) in _LENGTHS[1:] and row[1].is_integer() and max(row[4:6]) > 2 and abs(row[6]) <= 1
        for row in rows
    )


def read(files: Mapping[str, LabelFile], names: Mapping[int, str]) -> Labels:
    """`names` replace MOTChallenge's classes, in their order from class 1."""
    own_names = {number: names[key] for number, key in enumerate(sorted(names), 1)}
    images = {key: _image(lines, own_names) for key, lines in tracks_by_frame(files).items()}
    return Labels("MOT", images, list(own_names.values()), of_sequences=True)


def _image(lines: list[Line], own_names: Mapping[int, str]) -> ImageLabels:
    image = ImageLabels()
    for line in lines:
        where, fields = require_fields(line, "MOT", _LENGTHS)
        left, top, width, height, *rest = (shapes.number(field, where) for field in fields[2:])
        box = shapes.from_size(left - 1, top - 1, width, height)  # its top-left pixel is 1, 1
        ignored = rest[:1] == [0]
        # Lines of ten fields end in a place in the world, and have no class.
        kind = int(rest[1]) if len(rest) in (2, 3) and rest[1] > 0 else 1
        if own_names:
            if kind not in own_names:
                raise FlowdetError(f"{where}: there is no class {kind} among the {len(own_names)} names.")
            image.objects.append(LabelledBox(own_names[kind], box, ignored))
        elif kind in _LIKE_A_PERSON:
            image.objects.append(LabelledBox("person", box, crowd=True))
        elif kind == 1 or not ignored:  # The benchmark labels only the cars and posts that hide people.
            image.objects.append(LabelledBox(_CLASSES.get(kind, str(kind)), box, ignored))
    return image
