"""KITTI's lines: class, truncation, occlusion, angle, the corners in pixels, and then the box in 3D.

Its tracking labels have a file for each sequence, with a frame and an id before those.
"""

from collections.abc import Mapping

from flowdet.media.labels import shapes
from flowdet.media.labels.ground_truth import ImageLabels, LabelledBox, Labels
from flowdet.media.labels.lines import LabelFile, Line, is_name, require_fields, tracks_by_frame

_LENGTHS = (15, 16)  # the last may be a score
_TRACK_FIELDS = 2
# As in KITTI's benchmark, it is no mistake to take one of these for its neighbouring class.
_NEIGHBOURS = {"Van": "Car", "Person_sitting": "Pedestrian"}
_NEIGHBOURS |= {name.lower(): neighbour.lower() for name, neighbour in _NEIGHBOURS.items()}


def fits(file: LabelFile, skipped: int = 0) -> bool:
    fields = file.lines[0][1][skipped:]
    return len(fields) in _LENGTHS and is_name(fields[0])


def fits_tracks(file: LabelFile) -> bool:
    return fits(file, _TRACK_FIELDS)


def read(files: Mapping[str, LabelFile]) -> Labels:
    return Labels("KITTI", {key: _image(file.lines) for key, file in files.items()})


def read_tracks(files: Mapping[str, LabelFile]) -> Labels:
    frames = tracks_by_frame(files, first=0)
    images = {key: _image(lines, _TRACK_FIELDS) for key, lines in frames.items()}
    return Labels("KITTI", images, of_sequences=True)


def _image(lines: list[Line], skipped: int = 0) -> ImageLabels:
    image = ImageLabels()
    for line in lines:
        where, fields = require_fields(line, "KITTI", [length + skipped for length in _LENGTHS])
        name, _, _, _, *corners = fields[skipped : skipped + 8]
        box = shapes.from_corners(*(shapes.number(field, where) for field in corners))
        if name.lower() == "dontcare":
            image.ignored.append(box)
            continue
        image.objects.append(LabelledBox(name, box))
        if name in _NEIGHBOURS:
            image.objects.append(LabelledBox(_NEIGHBOURS[name], box, crowd=True))
    return image
