"""Generated video: a camera that pans along a generated street, so that things move without any data."""

from collections.abc import Iterator, Mapping

from flowdet.media.synthetic.scenes import scene
from flowdet.media.video.frames import FrameSet

RATE = 30
_WIDTH, _HEIGHT, _STEP = 640, 480, 4
_FRAMES_A_SCENE = 150


def pan(thermal: Mapping[str, bool], count: int, seed: int, start: int = 0) -> Iterator[FrameSet]:
    street = None
    for index in range(start, count):
        number, step = divmod(index, _FRAMES_A_SCENE)
        if street is None or not step:
            street = scene(number, seed, (_WIDTH + _STEP * _FRAMES_A_SCENE, _HEIGHT))
        view = slice(step * _STEP, step * _STEP + _WIDTH)
        images = {port: (street.ir if warm else street.rgb)[:, view] for port, warm in thermal.items()}
        yield FrameSet(f"synthetic_{index:06d}", index / RATE, images, (0, index + 1))
