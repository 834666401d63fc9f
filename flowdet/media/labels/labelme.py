"""labelme's JSON, a file an image, which X-AnyLabeling writes too."""

import math
from typing import Any

from flowdet.errors import FlowdetError
from flowdet.media.labels import shapes
from flowdet.media.labels.ground_truth import ImageLabels, LabelledBox, Labels

_OUTLINES = ("rectangle", "polygon", "mask", "rotation", "oriented_rectangle", "quadrilateral")


def fits(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document


def add(labels: Labels, key: str, document: dict[str, Any], path: str) -> None:
    drawn = document["shapes"] or []
    if not isinstance(drawn, list) or not all(isinstance(shape, dict) for shape in drawn):
        raise FlowdetError(f'{path}: "shapes" should be a list of objects.')
    objects: dict[Any, LabelledBox] = {}
    for position, shape in enumerate(drawn):
        where, kind = f"{path}: shapes[{position}]", str(shape.get("shape_type") or "polygon").strip().lower()
        if kind != "circle" and kind not in _OUTLINES:
            labels.boxless.append(kind)
            continue
        if shape.get("label") is None or not (name := str(shape["label"]).strip()):
            raise FlowdetError(f'{where}: "label" is missing.')
        points = shapes.points_of(shape.get("points"), where)
        if kind == "circle":  # its centre, and a point on its edge
            radius = math.dist(points[0], points[-1])
            box = shapes.around_ellipse(*points[0], radius, radius)
        else:
            box = shapes.around(points)
        # The polygons of a group are one object, seen in parts.
        grouped = kind == "polygon" and shape.get("group_id") not in (None, "")
        instance = (name, str(shape["group_id"])) if grouped else position
        if earlier := objects.get(instance):
            box = shapes.around([box[:2], box[2:], earlier.box[:2], earlier.box[2:]])
        objects[instance] = LabelledBox(name, box, shapes.is_set(shape.get("difficult")))
    size = shapes.size_or_none(document.get("imageWidth"), document.get("imageHeight"))
    labels.add(key, ImageLabels(list(objects.values()), size), path)
