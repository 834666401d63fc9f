"""Label Studio's JSON and JSON-MIN exports. Their shapes are in percent of the image."""

import re
from typing import Any
from urllib.parse import unquote

from flowdet.errors import FlowdetError
from flowdet.media.image.suffixes import IMAGES
from flowdet.media.inputs.listing import suffix
from flowdet.media.labels import shapes
from flowdet.media.labels.ground_truth import ImageLabels, LabelledBox, Labels

_GEOMETRY = ("x", "y", "width", "height", "radiusX", "radiusY", "rotation", "points", "rle")
_Fields = dict[str, Any]


def fits(document: Any) -> bool:
    tasks = document if isinstance(document, list) else [document]
    if not tasks or not all(isinstance(task, dict) for task in tasks):
        return False
    first = tasks[0]
    minimal = isinstance(document, list) and "bbox" not in first and bool(_image_names(first))
    return minimal or isinstance(first.get("data"), dict)


def add(labels: Labels, document: Any, path: str) -> None:
    labels.lists_every_image = True
    for position, task in enumerate(document if isinstance(document, list) else [document]):
        where = f"{path}: task {task.get('id', position + 1)!s:.30}"
        full = isinstance(task.get("data"), dict)
        names = _image_names(task["data"] if full else task)
        if len(names) != 1 and "image" not in names:
            found = f"the images {' and '.join(names)}" if names else "no image"
            raise FlowdetError(f'{where} has {found}. Its data should have one, or one called "image".')
        if not full:
            regions = [one for value in task.values() if isinstance(value, list) for one in _objects(value)]
        elif (annotation := _chosen(task, where)) is not None:
            results = _objects(annotation.get("result"))
            regions = [{**one, **one["value"]} for one in results if isinstance(one.get("value"), dict)]
        else:
            continue
        name = names.get("image") or next(iter(names.values()))
        labels.add(name, _image(regions, labels, where), where)


def _objects(value: Any) -> list[_Fields]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def _image_names(data: _Fields) -> dict[str, str]:
    """From an upload's path, a URL, or /data/local-files/?d=PATH."""
    texts = {key: value.strip().replace("\\", "/") for key, value in data.items() if isinstance(value, str)}
    paths = {key: unquote(re.sub(r"^.*[?&]d=|\?.*", "", text)) for key, text in texts.items()}
    return {key: path for key, path in paths.items() if suffix(path) in IMAGES and key != "file_upload"}


def _chosen(task: _Fields, where: str) -> _Fields | None:
    """None for a task that was skipped or is still to do. A model's predictions are no labels."""
    given = _objects(task.get("annotations") or task.get("completions"))
    done = [one for one in given if not shapes.is_set(one.get("was_cancelled"))]
    done = [one for one in done if shapes.is_set(one.get("ground_truth"))] or done
    if len(done) > 1:
        raise FlowdetError(f"{where} has {len(done)} annotations. Mark one as ground truth, or keep one.")
    return done[0] if done else None


def _image(regions: list[_Fields], labels: Labels, where: str) -> ImageLabels:
    # A region is repeated for each tag that says something of it: its outline, its labels, its choices.
    merged: dict[str, _Fields] = {}
    for region in regions:
        if not region.keys().isdisjoint(_GEOMETRY):
            merged.setdefault(repr([region.get(key) for key in _GEOMETRY]), {}).update(region)
    sizes = (shapes.size_or_none(one.get("original_width"), one.get("original_height")) for one in regions)
    size = next(filter(None, sizes), None)
    image = ImageLabels([], size or (1, 1), from_shares=True)
    for region in merged.values():
        lists = (value for key, value in region.items() if key.endswith("labels") and isinstance(value, list))
        names = dict.fromkeys(str(name).strip() for value in lists for name in value)
        if (box := _box(region, size, where)) and names:
            image.objects += [LabelledBox(name, box) for name in names]
        else:
            labels.boxless.append(
                "region without a label" if box else "brush" if "rle" in region else "point"
            )
    return image


def _box(region: _Fields, size: tuple[float, float] | None, where: str) -> shapes.Box | None:
    scale_x, scale_y = (side / 100 for side in size or (1, 1))

    def scaled(across: str, down: str) -> tuple[float, float]:
        x, y = (shapes.number(region.get(key), f"{where}, {key}") for key in (across, down))
        return x * scale_x, y * scale_y

    if "points" in region:
        return shapes.around((x * scale_x, y * scale_y) for x, y in shapes.points_of(region["points"], where))
    if (degrees := shapes.number(region.get("rotation") or 0, f"{where}, rotation")) and not size:
        raise FlowdetError(f'{where}: a rotated region needs "original_width" and "original_height".')
    if "radiusX" in region:
        return shapes.around_ellipse(*scaled("x", "y"), *scaled("radiusX", "radiusY"), degrees)
    if "height" in region or any(key.startswith("rectangle") for key in region):
        (x, y), (width, height) = scaled("x", "y"), scaled("width", "height")
        return shapes.around_rotated(shapes.from_corners(x, y, x + width, y + height), degrees, pivot=(x, y))
    return None
