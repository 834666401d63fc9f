"""Generated video: a still camera on a street that is empty, but for someone who passes now and then."""

import copy
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.media.synthetic.scenes import _Canvas, _car, _person, _street
from flowdet.media.video.frames import FrameSet

RATE = 10
PASSING_FRAMES = 50
_FIRST_PASSES_AT = 10
_NOISE = 5  # grey levels, from the lowest to the highest


class Street:
    """One street by day, which people and cars pass along one at a time."""

    def __init__(self, seed: int, size: tuple[int, int] = (640, 480)) -> None:
        self._seed, self._canvas = seed, _Canvas(size, night=False)
        _street(self._canvas, 0.54, np.random.default_rng(seed))

    def pictures(self, passer: int | None = None, progress: float = 0) -> dict[str, NDArray[np.uint8]]:
        """With that passer, who is just out of sight at a `progress` of 0 and of 1."""
        canvas = copy.deepcopy(self._canvas)
        if passer is not None:
            turn = passer + self._seed
            paint, reach, ground = (_car, 2.3, 0.82) if turn % 3 == 2 else (_person, 0.6, 0.88)
            metre, leftwards = 0.11 * canvas.height, bool(turn % 2)
            x = (1 - progress if leftwards else progress) * (canvas.width + 2 * reach * metre) - reach * metre
            canvas.place(x, ground * canvas.height, metre, leftwards)
            paint(canvas, np.random.default_rng([self._seed, passer]))
        return dict(zip(("rgb", "ir"), canvas.finish(np.random.default_rng(self._seed)), strict=True))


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
        yield FrameSet(f"synthetic_{index:06d}", index / RATE, images, (0, index + 1))
