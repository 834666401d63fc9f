"""What every label format is read into, and how a frame's name finds its labels."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from flowdet.errors import FlowdetError
from flowdet.media.inputs import modality
from flowdet.media.inputs.listing import IMAGES, suffix
from flowdet.text import some

_FARTHEST = 1e9
_KIND_FOLDER = re.compile(r"(?<![^/])(?:(?:annotation|label)[^/]*|(?:jpeg)?images)/")


class LabelledBox(NamedTuple):
    name: str
    box: tuple[float, float, float, float]  # x1, y1, x2, y2
    crowd: bool = False  # neither missed if it is not found nor counted if it is


@dataclass
class ImageLabels:
    """One image's labels."""

    objects: list[LabelledBox] = field(default_factory=list)
    size: tuple[float, float] | None = None  # the width and height that the boxes refer to; YOLO's is 1 by 1
    image_id: int | str | None = None


@dataclass
class Labels:
    kind: str
    images: dict[str, ImageLabels]
    declared: list[str] = field(default_factory=list)
    lists_every_image: bool = False  # otherwise an image without a file is an image without objects
    numbered: bool = False  # no names were found, so the classes are "0", "1" and so on

    @cached_property
    def classes(self) -> list[str]:
        used = {one.name for truth in self.images.values() for one in truth.objects}
        return [*dict.fromkeys(self.declared), *sorted(used.difference(self.declared))]

    def find(self, name: str) -> str | None:
        """The key for a frame's name. Either may have more folders in front, or a modality word."""
        for spell, (whole, tails) in zip(_SPELLINGS, self._indexes, strict=True):
            first, *shorter = _tails(spell(name))
            options = [whole.get(first), tails.get(first), *map(whole.get, shorter)]
            if keys := next(filter(None, options), None):
                if len(keys) > 1:
                    raise FlowdetError(
                        f'The frame "{name}" could have any of the labels {some(keys, 4)}.'
                        " Point at the labels of just these images."
                    )
                return keys[0]
        return None

    @cached_property
    def _indexes(self) -> list[tuple[dict[str, list[str]], dict[str, list[str]]]]:
        indexes: list[Any] = []
        for spell in _SPELLINGS:
            whole, tails = defaultdict(list), defaultdict(list)
            for key in self.images:
                first, *shorter = _tails(spell(key))
                whole[first].append(key)
                for tail in shorter:
                    tails[tail].append(key)
            indexes.append((whole, tails))
        return indexes


def bare(name: str) -> str:
    """A name without an image's extension."""
    return name[: -len(suffix(name))] if suffix(name) in IMAGES else name


def plain(name: str) -> str:
    """A name without what only says which kind of file it is."""
    return _KIND_FOLDER.sub("", modality.split(bare(name))[0].casefold())


_SPELLINGS = (bare, plain, lambda name: plain(name).replace("/", "_"))


def _tails(key: str) -> list[str]:
    return [key, *(key[slash.end() :] for slash in re.finditer("/", key))]


def number(value: Any, where: str) -> float:
    """A finite number, also from text and with a decimal comma."""
    try:
        result = float(value.replace(",", ".").replace("\u2212", "-") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not abs(result) < _FARTHEST or isinstance(value, bool):
        raise FlowdetError(f"{where}: {value!r:.60} should be a number.")
    return result


def from_corners(x1: float, y1: float, x2: float, y2: float) -> tuple[float, float, float, float]:
    return min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)


def size_or_none(width: Any, height: Any) -> tuple[float, float] | None:
    """Tools write 0, or nothing, for a size they do not know."""
    try:
        size = number(width, ""), number(height, "")
    except FlowdetError:
        return None
    return size if min(size) > 1 else None


def kaist_object(name: str, box: list[float], ignored: bool = False) -> LabelledBox:
    """As in KAIST's benchmark, groups and doubtful figures are regions where a person does not count."""
    x, y, width, height = box
    unsure = name in ("people", "person?", "person?a")
    return LabelledBox(
        "person" if unsure else name, from_corners(x, y, x + width, y + height), ignored or unsure
    )
