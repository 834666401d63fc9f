"""Ground truth in YOLO, VOC, COCO, VEDAI or KAIST form. The files say which."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from flowdet.errors import FlowdetError
from flowdet.evaluation.labels import coco, tables, voc
from flowdet.evaluation.labels.ground_truth import ImageLabels, LabelledBox, Labels
from flowdet.media.inputs import datasets
from flowdet.media.inputs.left_out import LeftOut
from flowdet.media.inputs.listing import IMAGES, keyed, list_files, suffix, walk
from flowdet.text import read_text, some

__all__ = ["ImageLabels", "LabelledBox", "Labels", "load_labels"]


def load_labels(place: str | Path, names: Sequence[str] | None = None, split: str = "val") -> Labels:
    """Reads a folder of label files, one such file, a COCO file or a data.yaml.

    `names` are for YOLO's class numbers. By default they come from a classes.txt or data.yaml nearby.
    """
    path = Path(place)
    given: Mapping[int, str] = dict(enumerate(names or ()))
    if not os.path.exists(path):
        raise FlowdetError(f"The labels {path} do not exist.")
    if path.is_file() and path.suffix.lower() in datasets.SUFFIXES:
        given = given or datasets.Dataset(path).names()
        path = _labels_of(path, split)
    root = os.path.join(path if path.is_dir() else path.parent, "")
    paths = sorted(walk(root, LeftOut())) if path.is_dir() else [root + path.name]
    kinds = {kind: [one for one in paths if suffix(one) == kind] for kind in (".xml", ".txt", ".json")}
    texts = [one for one in kinds[".txt"] if not path.is_dir() or _is_labels(one)]

    if kinds[".xml"] and len(kinds[".xml"]) >= len(texts):
        return Labels("VOC", {file.key: voc.read(Path(file.path)) for file in keyed(kinds[".xml"], root)})
    if texts:
        files = {file.key: Path(file.path) for file in keyed(texts, root)}
        return tables.read(files, given or tables.names_near(Path(texts[0]).parent))
    if len(kinds[".json"]) == 1:
        return coco.read(Path(kinds[".json"][0]))
    if kinds[".json"]:
        raise FlowdetError(f"{path} holds several JSON files. Name one of them: {some(kinds['.json'], 5)}")
    raise FlowdetError(f"{path} holds no labels: .txt (YOLO, VEDAI, KAIST), .xml (VOC) or .json (COCO).")


def _is_labels(path: str) -> bool:
    """Not the class names, a read-me, or a list of images, which often lie among the labels."""
    name = os.path.basename(path).lower()
    if name in tables.NAME_FILES or name.startswith(("readme", "license", "licence")):
        return False
    first = read_text(Path(path)).strip().partition("\n")[0].strip()
    a_list = name.startswith(("train", "val", "test", "fold")) and first.replace("_", "").isalnum()
    return suffix(first) not in IMAGES and not a_list


def _labels_of(description: Path, split: str) -> Path:
    """YOLO's rule: the images' folder with one part of its path changed to `labels`, or else that folder."""
    images = [file.path for file in list_files(str(description), "image", split)]
    folder = Path(os.path.commonpath([os.path.dirname(image) for image in images]))
    for depth in range(len(folder.parts), max(0, len(folder.parts) - 4), -1):
        if (labels := Path(*folder.parts[: depth - 1], "labels", *folder.parts[depth:])).is_dir():
            return labels
    return folder
