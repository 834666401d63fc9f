"""Ground truth in the forms that data sets and labelling tools use. The files say which."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from flowdet.errors import FlowdetError
from flowdet.files.text import read_json, read_text, some
from flowdet.media.image.suffixes import IMAGES
from flowdet.media.inputs.data_yaml import YAML_SUFFIXES, DataYaml
from flowdet.media.inputs.left_out import LeftOut
from flowdet.media.inputs.listing import ListedFile, keyed, list_files, suffix, walk
from flowdet.media.labels import coco, cvat, label_studio, labelme, text_lines, voc
from flowdet.media.labels.ground_truth import ImageLabels, LabelledBox, Labels
from flowdet.node import note

__all__ = ["ClassNames", "ImageLabels", "LabelledBox", "Labels", "load_labels"]

ClassNames = Sequence[str] | Mapping[int, str]
_NAME_FILES = ("classes.txt", "classes.names", "obj.names", "labels.txt", "names.txt")
_DATA_YAMLS = ("data.yaml", "data.yml", "dataset.yaml")


def load_labels(place: str | Path, names: ClassNames | None = None, split: str = "val") -> Labels:
    """Reads a folder of label files, one such file, a file for all images, or a data.yaml.

    `names` are for numbered classes. By default they come from a classes.txt or data.yaml nearby.
    """
    path, data_yaml = Path(place), None
    given = names if isinstance(names, Mapping) else dict(enumerate(names or ()))
    if not os.path.exists(path):
        raise FlowdetError(f"The labels {path} do not exist.")
    if path.is_file() and path.suffix.lower() in YAML_SUFFIXES:
        given = given or DataYaml(path).names()
        path, data_yaml = _labels_of(path, split), path

    files = _label_files(path)
    if suffix(files[0].path) == ".txt":
        folder = Path(files[0].path).parent
        labels = text_lines.read(
            {file.key: Path(file.path) for file in files},
            given,
            _files_near(folder, (*_NAME_FILES, *_DATA_YAMLS)),
            data_yaml or next(iter(_files_near(folder, _DATA_YAMLS)), None),
        )
    else:
        labels = _read_xml(files) if suffix(files[0].path) == ".xml" else _read_json(files, path)
    if labels.boxless:
        counts = [f"{kind:.30} ({count:,})" for kind, count in Counter(labels.boxless).most_common()]
        note(f"{path}: these shapes give no labelled box, and are left out: {some(counts)}")
    if repeats := sum(image.drop_repeats() for image in labels.images.values()):
        note(f"{path}: labels that repeat another's class and box are left out ({repeats:,}).")
    return labels


def _label_files(place: Path) -> list[ListedFile]:
    """The files of one format. Where a folder has several, the most numerous is read."""
    root = os.path.join(place if place.is_dir() else place.parent, "")
    paths = sorted(walk(root, LeftOut())) if place.is_dir() else [root + place.name]
    xmls, texts, jsons = ([one for one in paths if suffix(one) == kind] for kind in (".xml", ".txt", ".json"))
    if place.is_dir():
        # MOTChallenge keeps a detector's boxes, det.txt, near the true ones.
        of_mot = [one for one in texts if Path(one).absolute().match("gt/gt.txt")]
        texts = of_mot or list(filter(_is_labels, texts))
    others = max(xmls, texts, key=len)
    if others and not (len(jsons) >= len(others) and _is_labelme(jsons[0])):
        jsons = []  # such as Label Studio's notes.json, or what a camera says of each picture
    if not (chosen := jsons or others):
        raise FlowdetError(
            f"{place} holds no labels: .txt (YOLO, KITTI, VisDrone, MOT, VEDAI, KAIST), .xml (VOC, CVAT)"
            " or .json (COCO, labelme, Label Studio)."
        )
    if unread := [path for kind in (xmls, texts) if kind is not chosen for path in kind]:
        note(f"The labels are read from the {suffix(chosen[0])} files, and not from {some(unread, 5)}")
    return keyed(chosen, root)


def _is_labels(path: str) -> bool:
    """Not the class names, a read-me, a list of images or KITTI's calibration, which lie among labels."""
    name = os.path.basename(path).lower()
    if name in _NAME_FILES or name.startswith(("readme", "license", "licence")):
        return False
    first = read_text(Path(path)).strip().partition("\n")[0].strip()
    a_list = name.startswith(("train", "val", "test", "fold")) and first.replace("_", "").isalnum()
    return suffix(first) not in IMAGES and not a_list and not first.startswith("P0:")


def _is_labelme(path: str) -> bool:
    try:
        return labelme.fits(read_json(Path(path)))
    except FlowdetError:
        return False


def _read_xml(files: list[ListedFile]) -> Labels:
    labels = Labels("VOC", {})
    for key, path in files:
        root = voc.parse_xml(Path(path))
        if root.tag == "annotation":
            labels.images[key] = voc.read(root, path)
        elif root.tag == "annotations":
            labels.kind = "CVAT"
            cvat.add(labels, root, path)
        else:
            raise FlowdetError(
                f"{path} starts with <{root.tag:.60}>, not VOC's <annotation> or CVAT's <annotations>."
            )
    return labels


def _read_json(files: list[ListedFile], place: Path) -> Labels:
    labels, unread = Labels("labelme", {}), []
    for key, path in files:
        document = read_json(Path(path))
        if labelme.fits(document):
            labelme.add(labels, key, document, path)
        elif label_studio.fits(document):
            labels.kind = "Label Studio"
            label_studio.add(labels, document, path)
        elif len(files) == 1:
            return coco.read(document, path)
        else:
            unread.append(path)
    if len(unread) == len(files):
        raise FlowdetError(f"{place} holds several JSON files. Name one of them: {some(unread, 5)}")
    if unread:
        note(f"These are not {labels.kind} files, and are left out: {some(unread, 5)}")
    return labels


def _files_near(folder: Path, names: Sequence[str]) -> list[Path]:
    """The files of these names, in any case, in the folder or up to three above it, nearest first."""
    found = []
    for place in [folder, *folder.absolute().parents][:4]:
        present = {name.lower(): name for name in os.listdir(place)} if os.access(place, os.R_OK) else {}
        found += [place / present.get(name, name) for name in names]
    return list(filter(os.path.isfile, found))


def _labels_of(data_yaml: Path, split: str) -> Path:
    """YOLO's rule: the images' folder with one part of its path changed to `labels`, or else that folder."""
    images = [file.path for file in list_files(str(data_yaml), "image", split)]
    folder = Path(os.path.commonpath([os.path.dirname(image) for image in images]))
    for depth in range(len(folder.parts), max(0, len(folder.parts) - 4), -1):
        if (labels := Path(*folder.parts[: depth - 1], "labels", *folder.parts[depth:])).is_dir():
            return labels
    return folder
