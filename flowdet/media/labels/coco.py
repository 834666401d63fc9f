"""COCO annotation files, with the liberties that converters take: text for numbers, ids of any kind."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from flowdet.errors import FlowdetError
from flowdet.files.text import read_json
from flowdet.media.labels import shapes
from flowdet.media.labels.ground_truth import ImageLabels, LabelledBox, Labels


def read(document: Any, path: str) -> Labels:
    labels = _read(document, path)[0]
    if not document.get("annotations"):
        raise FlowdetError(
            f'{path} lists images but has no "annotations", so there is nothing to score or learn. For a test'
            f" server's results, run the graph with formats=coco and write.annotations={path}."
        )
    return labels


def ids_of(path: str) -> tuple[Callable[[str], int | str | None], dict[str, Any]]:
    """From a frame's name to its image id, and from a class's name in lower case to its category id."""
    labels, categories = _read(read_json(Path(path)), path)

    def image_id(name: str) -> int | str | None:
        key = labels.find(name)
        return None if key is None else labels.images[key].image_id

    return image_id, categories


def _read(document: Any, path: str) -> tuple[Labels, dict[str, Any]]:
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
        size = shapes.size_or_none(entry.get("width"), entry.get("height"))
        images[key] = by_id[image_id] = ImageLabels([], size, entry["id"])

    labels = Labels("COCO", images, list(names.values()), lists_every_image=True)
    for where, entry in _section(document, "annotations", path) if document.get("annotations") else ():
        image, category = _id(entry, "image_id", where), _id(entry, "category_id", where)
        if image not in by_id or category not in names:
            missing = f"image {image:.60}" if image not in by_id else f"category {category:.60}"
            raise FlowdetError(f"{where}: the file lists no {missing}.")
        # pycocotools pays no heed to "ignore", but KAIST's benchmark does.
        flags = [entry.get("iscrowd"), entry.get("ignore") if kaist else 0]
        crowd = any(map(shapes.is_set, flags))
        by_id[image].objects.append(LabelledBox(names[category], _box(entry, where), crowd))
    return labels, categories


def _box(entry: dict[str, Any], where: str) -> shapes.Box:
    box, outlines = entry.get("bbox"), entry.get("segmentation")
    if not box and isinstance(outlines, list) and outlines and all(isinstance(one, list) for one in outlines):
        points = [outline[at : at + 2] for outline in outlines for at in range(0, len(outline), 2)]
        return shapes.around(shapes.points_of(points, where))
    if not isinstance(box, list) or len(box) != 4:
        raise FlowdetError(f'{where}: "bbox" should be [x, y, width, height].')
    x, y, width, height = (shapes.number(value, where) for value in box)
    # CVAT exports a rotated box as it was before it was turned.
    rotation = attributes.get("rotation") if isinstance(attributes := entry.get("attributes"), dict) else 0
    degrees = rotation if isinstance(rotation, int | float) else 0
    return shapes.around_rotated(
        shapes.from_corners(x, y, x + width, y + height), shapes.number(degrees, where)
    )


def _section(document: Any, name: str, path: str) -> list[tuple[str, dict[str, Any]]]:
    entries = document.get(name) if isinstance(document, dict) else None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise FlowdetError(
            f'{path} is no COCO annotation file, which has a list of objects "{name}",'
            " nor an export of labelme or Label Studio."
        )
    return [(f"{path}: {name}[{position}]", entry) for position, entry in enumerate(entries)]


def _field(entry: dict[str, Any], name: str, where: str) -> Any:
    if entry.get(name) is None:
        raise FlowdetError(f'{where}: "{name}" is missing.')
    return entry[name]


def _id(entry: dict[str, Any], name: str, where: str) -> str:
    """7, 7.0 and "7" are one id."""
    value = _field(entry, name, where)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
