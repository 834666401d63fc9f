"""CVAT's own XML: "for images", with shapes in each image, and "for video", with tracks of shapes."""

import os
import re
from itertools import pairwise
from xml.etree.ElementTree import Element

from flowdet.errors import FlowdetError
from flowdet.media.labels import shapes
from flowdet.media.labels.ground_truth import ImageLabels, LabelledBox, Labels
from flowdet.media.video.frames import frame_name

_MOST_FRAMES = 2_000_000


def add(labels: Labels, root: Element, where: str) -> None:
    labels.lists_every_image = True
    labels.declared += [(name.text or "").strip() for name in root.iterfind("meta//labels/label/name")]
    source = (root.findtext("meta//source") or "").strip().replace("\\", "/")
    clip = os.path.splitext(os.path.basename(source))[0] or "frame"
    for element in root.iterfind("image"):
        if not (name := element.get("name", "").strip().replace("\\", "/")):
            raise FlowdetError(f"{where}: an <image> has no name.")
        if frame := re.fullmatch(r"frame_(\d{6,})(\.\w+)?", name):
            name, labels.of_video = f"{clip}_{frame[1]}", True
        size = shapes.size_or_none(element.get("width"), element.get("height"))
        image = labels.add(name, ImageLabels([], size), where)
        for shape in element:
            if box := _box(shape, labels, f"{where}: {name}"):
                image.objects.append(LabelledBox(_label(shape, f"{where}: {name}"), box))
    if root.find("track") is not None:
        if root.find("image") is not None or len(root.findall("meta//task")) > 1:
            raise FlowdetError(
                f"{where}: it is unclear whose frames the tracks number. Export each task alone."
            )
        _add_tracks(labels, root, clip, where)


def _add_tracks(labels: Labels, root: Element, clip: str, where: str) -> None:
    labels.of_video = True
    size = shapes.size_or_none(
        *(root.findtext(f"meta//original_size/{side}") for side in ("width", "height"))
    )
    numbers = _frame_numbers(root, where)
    images = {n: labels.add(frame_name(clip, n), ImageLabels([], size), where) for n in numbers}
    for track in root.iterfind("track"):
        at = f"{where}: track {track.get('id')}"
        name = _label(track, at)
        boxes = {
            _frame(shape, at): None if shapes.is_set(shape.get("outside")) else _box(shape, labels, at)
            for shape in track
            if shape.tag != "attribute"
        }
        for frame, box in _filled(boxes, numbers).items():
            if frame not in images:
                raise FlowdetError(f"{at}: frame {frame} is not among the frames that <meta> states.")
            images[frame].objects.append(LabelledBox(name, box))


def _frame_numbers(root: Element, where: str) -> range:
    """The frames that were labelled, also those that show nothing."""

    def stated(tag: str, default: int) -> int:
        text = (root.findtext(f"meta/*/{tag}") or root.findtext(f"meta//task/{tag}") or "").strip()
        return int(shapes.number(text.removeprefix("step="), f"{where}, <{tag}>")) if text else default

    start, step, size = stated("start_frame", 0), max(1, stated("frame_filter", 1)), stated("size", 0)
    used = (_frame(shape, where) for shape in root.iterfind("track/*[@frame]"))
    last = start + (size - 1) * step if size else stated("stop_frame", max(used, default=0))
    if len(numbers := range(start, last + 1, step)) > _MOST_FRAMES:
        raise FlowdetError(f"{where} states {len(numbers):,} frames; the most is {_MOST_FRAMES:,}.")
    return numbers


def _filled(boxes: dict[int, shapes.Box | None], numbers: range) -> dict[int, shapes.Box]:
    """CVAT exports a box for every frame. Files made to be imported have only key frames."""
    filled = {frame: box for frame, box in boxes.items() if box}
    for before, after in pairwise(sorted(boxes)):
        if (first := boxes[before]) and before in numbers:
            last = boxes[after] or first
            for frame in range(before + numbers.step, min(after, numbers.stop), numbers.step):
                share = (frame - before) / (after - before)
                filled[frame] = shapes.from_corners(
                    *(a + (b - a) * share for a, b in zip(first, last, strict=True))
                )
    return filled


def _frame(shape: Element, where: str) -> int:
    return int(shapes.number(shape.get("frame"), f"{where}, frame"))


def _label(element: Element, where: str) -> str:
    if not (name := element.get("label", "").strip()):
        raise FlowdetError(f"{where}: a <{element.tag}> has no label.")
    return name


def _box(shape: Element, labels: Labels, where: str) -> shapes.Box | None:
    def values(*names: str) -> list[float]:
        return [shapes.number(shape.get(name), f"{where}, {name}") for name in names]

    degrees = shapes.number(shape.get("rotation") or 0, f"{where}, rotation")
    if shape.tag == "box":
        return shapes.around_rotated(shapes.from_corners(*values("xtl", "ytl", "xbr", "ybr")), degrees)
    if shape.tag == "polygon":
        points = [point.split(",") for point in shape.get("points", "").strip("; ").split(";")]
        return shapes.around(shapes.points_of(points, where))
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = values("cx", "cy", "rx", "ry")
        return shapes.around_ellipse(x, y, radius_x, radius_y, degrees)
    if shape.tag == "mask":
        return shapes.from_size(*values("left", "top", "width", "height"))
    labels.boxless.append(shape.tag)
    return None
