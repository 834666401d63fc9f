"""COCO annotation files, with the liberties that converters take: text for numbers, ids of any kind."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from flowdet.errors import FlowdetError
from flowdet.evaluation.labels.ground_truth import (
    ImageLabels,
    LabelledBox,
    Labels,
    from_corners,
    number,
    size_or_none,
)
from flowdet.text import read_json


def read(path: Path) -> Labels:
    return _read(path)[0]


def ids_of(path: str) -> tuple[Callable[[str], int | str | None], dict[str, Any]]:
    """From a frame's name to its image id, and from a class's name in lower case to its category id."""
    labels, categories = _read(Path(path))

    def image_id(name: str) -> int | str | None:
        key = labels.find(name)
        return None if key is None else labels.images[key].image_id

    return image_id, categories


def _read(path: Path) -> tuple[Labels, dict[str, Any]]:
    document = read_json(path)
    names: dict[str, str] = {}
    categories = {}
    for where, entry in _section(document, "categories", path):
        if not (name := str(_field(entry, "name", where)).replace("\0", "").strip()):
            raise FlowdetError(f'{where}: "name" is empty.')
        if names.setdefault(_id(entry, "id", where), name) != name:
            raise FlowdetError(f"{where}: the id {entry['id']} is used twice.")
        categories[name.casefold()] = entry["id"]

    images: dict[str, ImageLabels] = {}
    by_id: dict[str, ImageLabels] = {}
    kaist = False
    for where, entry in _section(document, "images", path):
        kaist = kaist or "im_name" in entry
        image_id = _id(entry, "id", where)
        key = str(entry.get("file_name") or entry.get("im_name") or image_id).strip().replace("\\", "/")
        if key in images or image_id in by_id:
            raise FlowdetError(f'{where}: "{key:.100}" or its id is listed twice.')
        size = size_or_none(entry.get("width"), entry.get("height"))
        images[key] = by_id[image_id] = ImageLabels([], size, entry["id"])

    for where, entry in _section(document, "annotations", path):
        image, category = _id(entry, "image_id", where), _id(entry, "category_id", where)
        if image not in by_id or category not in names:
            missing = f"image {image:.60}" if image not in by_id else f"category {category:.60}"
            raise FlowdetError(f"{where}: the file lists no {missing}.")
        box = _field(entry, "bbox", where)
        if not isinstance(box, list) or len(box) != 4:
            raise FlowdetError(f'{where}: "bbox" should be [x, y, width, height].')
        x, y, width, height = (number(value, where) for value in box)
        # pycocotools pays no heed to "ignore", but KAIST's benchmark does.
        flags = [entry.get("iscrowd"), entry.get("ignore") if kaist else 0]
        crowd = any(str(flag).strip().lower() in ("1", "1.0", "true") for flag in flags)
        by_id[image].objects.append(
            LabelledBox(names[category], from_corners(x, y, x + width, y + height), crowd)
        )
    return Labels("COCO", images, list(names.values()), lists_every_image=True), categories


def _section(document: Any, name: str, path: Path) -> list[tuple[str, dict[str, Any]]]:
    entries = document.get(name) if isinstance(document, dict) else None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise FlowdetError(f'{path} is no COCO annotation file: it should have a list of objects "{name}".')
    return [(f"{path}: {name}[{position}]", entry) for position, entry in enumerate(entries)]


def _field(entry: dict[str, Any], name: str, where: str) -> Any:
    if entry.get(name) is None:
        raise FlowdetError(f'{where}: "{name}" is missing.')
    return entry[name]


def _id(entry: dict[str, Any], name: str, where: str) -> str:
    """7, 7.0 and "7" are one id."""
    value = _field(entry, name, where)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
