"""Labels as lines of text. A line's form tells the format; KAIST's and VEDAI's are read here."""

import re
from collections.abc import Mapping
from pathlib import Path

from flowdet.errors import FlowdetError
from flowdet.media.inputs import class_names
from flowdet.media.labels import kitti, mot, visdrone, yolo
from flowdet.media.labels.ground_truth import ImageLabels, LabelledBox, Labels
from flowdet.media.labels.lines import LabelFile, Line, read_file
from flowdet.media.labels.shapes import around, from_size, number

# The formats that name their own classes: how to tell each by one file, and how to read all.
_WITH_OWN_CLASSES = (
    (kitti.fits, kitti.read),
    (kitti.fits_tracks, kitti.read_tracks),
    (visdrone.fits, visdrone.read),
    (visdrone.fits_tracks, visdrone.read_tracks),
)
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


def read(
    paths: Mapping[str, Path], given: Mapping[int, str], name_files: list[Path], data_yaml: Path | None
) -> Labels:
    """Without `given` class names, they come from the first of `name_files` that has some."""
    files = {key: read_file(path) for key, path in paths.items()}
    if sample := next((file for file in files.values() if file.lines), None):
        for fits, read_all in _WITH_OWN_CLASSES:
            if fits(sample):
                return read_all(files)
        if mot.fits(sample):
            return mot.read(files, given or _first_names(_beside(sample, name_files)))
    lines = {key: file.lines for key, file in files.items()}
    first = sample.lines[0][1] if sample else []
    if len(first) in (11, 12) and first[0][:1].isalpha():
        return Labels("KAIST", {key: ImageLabels([*map(_kaist, some)]) for key, some in lines.items()})
    if len(first) in (14, 15) and _holds_pixels(first):
        return _vedai(lines)
    return yolo.read(lines, given or _first_names(name_files), data_yaml)


def _first_names(files: list[Path]) -> Mapping[int, str]:
    return next(filter(None, map(class_names.read_names, files)), {})


def _beside(sample: LabelFile, files: list[Path]) -> list[Path]:
    """CVAT puts labels.txt beside gt.txt. Names further up are more likely those of a copy for YOLO."""
    return [file for file in files if file.parent.samefile(sample.path.parent)]


def _holds_pixels(fields: list[str]) -> bool:
    """A 2 does not count, as it is a keypoint's visibility in YOLO's lines."""
    return any(int(field) > 2 for field in fields[1:] if re.fullmatch(r"[0-9]{1,8}", field))


def kaist_object(name: str, box: list[float], ignored: bool = False) -> LabelledBox:
    """As in KAIST's benchmark, groups and doubtful figures are regions where a person does not count."""
    unsure = name in ("people", "person?", "person?a")
    return LabelledBox("person" if unsure else name, from_size(*box), ignored or unsure)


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
