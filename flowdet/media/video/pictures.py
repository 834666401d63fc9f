"""From the decoded frames that belong together to a picture for each port."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from flowdet.errors import BadFrame
from flowdet.media.image.pixels import Allocate, DecodedImage, PortFormat
from flowdet.media.video.convert import FrameConverter, size_of
from flowdet.node import tally


class FrameSetConverter:
    """With `long_side`, it reduces what it can cheaply. `followers` will be brought to the lead's size."""

    def __init__(
        self, formats: Mapping[str, PortFormat], long_side: int | None, followers: Collection[str]
    ) -> None:
        self._long_side, self._followers = long_side, followers
        self.by_port = {
            port: FrameConverter(wanted, as_libav_rounds=not long_side) for port, wanted in formats.items()
        }

    def __call__(self, images: Mapping[str, Any], allocate: Allocate) -> dict[str, DecodedImage]:
        """Takes the `images` of a FrameSet. Raises BadFrame if one of them tells of damage."""
        if failures := [image for image in images.values() if isinstance(image, str)]:
            raise BadFrame(" ".join(failures))
        # A follower of another size than the lead's stays whole, so that it is resized only once.
        is_one_size = len({size_of(image) for image in images.values()}) == 1
        return {
            port: self.by_port[port].reduced(image, self._long_side, allocate)
            if self._long_side and (is_one_size or port not in self._followers)
            else DecodedImage.of(self.by_port[port](image))
            for port, image in images.items()
        }


class BlackPictures:
    """Stand in for silent cameras. A height and width hold meanwhile, so that boxes keep their meaning."""

    def __init__(
        self, formats: Mapping[str, PortFormat], lead: str, calibrated: Mapping[str, tuple[int, ...]]
    ) -> None:
        """A port in `calibrated` has a height and width of its own. Any other has those of the lead."""
        self._formats, self._shapes = formats, dict(calibrated)
        self._shaped_like = {port: port if port in calibrated else lead for port in formats}

    def fill_in(self, pictures: dict[str, DecodedImage]) -> None:
        self._shapes |= {port: (picture.height, picture.width) for port, picture in pictures.items()}
        present = next(iter(pictures.values()))
        for port in self._formats.keys() - pictures.keys():
            tally(blank_tally(port))
            shape = self._shapes.get(self._shaped_like[port], (present.height, present.width))
            black = np.zeros(self._formats[port].shape(*shape), present.pixels.dtype)
            pictures[port] = DecodedImage.of(black)


def blank_tally(port: str) -> str:
    return f"blank {port}"
