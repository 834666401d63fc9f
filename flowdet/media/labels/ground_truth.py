"""What every label format is read into."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from flowdet.errors import FlowdetError
from flowdet.media.labels.lookup import LabelIndex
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


@dataclass
class Labels:
    kind: str
    images: dict[str, ImageLabels]
    declared: list[str] = field(default_factory=list)
    lists_every_image: bool = False  # otherwise an image without a file is an image without objects
    numbered: bool = False  # no names were found, so the classes are "0", "1" and so on
    of_video: bool = False  # the keys are CLIP_000042, or frame_000042 where the clip is not named
    boxless: list[str] = field(default_factory=list)  # the kind of each shape that gives no box

    @cached_property
    def classes(self) -> list[str]:
        used = {one.name for image in self.images.values() for one in image.objects}
        return [*dict.fromkeys(self.declared), *sorted(used.difference(self.declared))]

    def add(self, key: str, image: ImageLabels, where: str) -> ImageLabels:
        if self.images.setdefault(key, image) is not image:
            raise FlowdetError(f'{where}: "{key:.100}" is labelled twice. Keep one.')
        return image

    def find(self, name: str) -> str | None:
        """The key in `images` for a frame's name."""
        return self._index.find(name)

    @cached_property
    def _index(self) -> LabelIndex:
        return LabelIndex(self.images, self.of_video)
