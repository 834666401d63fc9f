"""Generated video: a still camera on a street that is empty, but for someone who passes now and then."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from flowdet.media.synthetic.scenes import Street
from flowdet.media.video.frames import FrameSet, frame_name

RATE = 10
PASSING_FRAMES = 50
_FIRST_PASSES_AT = 10
_NOISE = 5  # grey levels, from the lowest to the highest


def watch(
    ports: Sequence[str], count: int, seed: int, start: int = 0, period: int = 80
) -> Iterator[FrameSet]:
    """`ports` are "rgb" and "ir". Someone comes every `period` frames."""
    street = Street(seed)
    empty = street.pictures()
    noise = np.random.default_rng(seed).integers(0, _NOISE, 2 * empty["rgb"].size, np.uint8)
    for index in range(start, count):
        passer, step = divmod(index - _FIRST_PASSES_AT, period)
        pictures = (
            street.pictures(passer, step / PASSING_FRAMES) if passer >= 0 and step < PASSING_FRAMES else empty
        )
        grain = noise[index * 7919 % (len(noise) // 2) :]
        images = {
            port: cv2.add(pictures[port], grain[: pictures[port].size].reshape(pictures[port].shape))
            for port in ports
        }
        yield FrameSet(frame_name("synthetic", index), index / RATE, images, (0, index + 1))
