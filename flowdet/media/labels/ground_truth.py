"""What every label format is read into."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from flowdet.errors import FlowdetError
from flowdet.media.labels.lookup import LabelIndex
from flowdet.media.labels.sequences import find_frames
from flowdet.media.labels.shapes import Box


class LabelledBox(NamedTuple):
    name: str
    box: Box
    crowd: bool = False  # neither missed if it is not found nor counted if it is


@dataclass
class ImageLabels:
    objects: list[LabelledBox] = field(default_factory=list)
    size: tuple[float, float] | None = None  # the width and height that the boxes refer to; YOLO's is 1 by 1
    image_id: int | str | None = None
    ignored: list[Box] = field(default_factory=list)  # regions where no class counts
    from_shares: bool = field(default=False, compare=False)  # the boxes were worked out from `size`

    def drop_repeats(self) -> int:
        """Keeps one of equal objects, as no detector could find the others. Returns how many went."""
        before, self.objects = len(self.objects), list(dict.fromkeys(self.objects))
        return before - len(self.objects)

    def has_sides_swapped(self, width: float, height: float) -> bool:
        """Whether `size` has the shape of this picture only with its width and height exchanged."""
        if self.size is None or self.from_shares:
            return False
        stated, actual = self.size[0] / self.size[1], width / height
        return (stated - 1) * (actual - 1) < 0 and math.isclose(stated, 1 / actual, rel_tol=0.01)

    def scale_to(self, width: float, height: float) -> tuple[float, float]:
        """The factors from the boxes' units to the pixels of a picture of this size."""
        if self.size is None:
            return 1, 1
        across, down = self.size[::-1] if self.has_sides_swapped(width, height) else self.size
        return width / across, height / down


@dataclass
class Labels:
    kind: str
    images: dict[str, ImageLabels]
    declared: list[str] = field(default_factory=list)
    lists_every_image: bool = False  # otherwise an image without a file is an image without objects
    numbered: bool = False  # no names were found, so the classes are "0", "1" and so on
    of_video: bool = False  # the keys are CLIP_000042, or frame_000042 where the clip is not named
    of_sequences: bool = False  # the keys are SEQUENCE/000001, and frames find them by number
    boxless: list[str] = field(default_factory=list)  # the kind of each shape that gives no box

    @cached_property
    def classes(self) -> list[str]:
        used = {one.name for image in self.images.values() for one in image.objects}
        return [*dict.fromkeys(self.declared), *sorted(used.difference(self.declared))]

    @property
    def most_objects(self) -> int:
        """In one image."""
        return max((len(image.objects) for image in self.images.values()), default=0)

    def add(self, key: str, image: ImageLabels, where: str) -> ImageLabels:
        if self.images.setdefault(key, image) is not image:
            raise FlowdetError(f'{where}: "{key:.100}" is labelled twice. Keep one.')
        return image

    def find(self, name: str) -> str | None:
        """The key in `images` for a frame's name."""
        return self._index.find(name)

    def find_all(self, names: Iterable[str]) -> dict[str, str | None]:
        """The key of each frame. Only all the names together tell how a sequence is numbered."""
        if self.of_sequences:
            return find_frames(self.images, list(names))
        return {name: self.find(name) for name in names}

    @cached_property
    def _index(self) -> LabelIndex:
        return LabelIndex(self.images, self.of_video)
