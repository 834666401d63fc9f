"""Whether files whose names have no modality words come from two cameras."""

import contextlib
import os
import random
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

from flowdet.errors import FlowdetError
from flowdet.media.inputs.listing import suffix
from flowdet.media.video.suffixes import VIDEOS

_SAMPLED_FILES = 24
_AFTER_LAST_NUMBER = re.compile(r"(?<=\d)[^\d/]*$")
_NEARLY_GREY = 8  # compression tints a grey picture by up to this much


def two_kinds(paths: Sequence[str]) -> tuple[str, str] | None:
    """An example of each, if about half the files differ from the rest in ending, colour or size."""
    shots = _grouped(paths, (_AFTER_LAST_NUMBER.sub("", os.path.splitext(path)[0]) for path in paths))
    twins = [files for files in shots if len(files) > 1]  # as 7.jpg and 7_b.jpg are
    if sum(map(len, twins)) >= 0.8 * len(paths):
        return twins[0][0], twins[0][1]

    sample = sorted(random.Random(0).sample(paths, min(len(paths), _SAMPLED_FILES)))
    looks = {path: _look(picture) for path in sample if (picture := _first_picture(path)) is not None}
    for trait, least in ((0, 1), (1, 2)):  # any two photos may differ in size
        kinds = _grouped(list(looks), (look[trait] for look in looks.values()))
        if len(kinds) == 2 and min(map(len, kinds)) >= max(least, len(looks) / 5):
            return kinds[0][0], kinds[1][0]
    return None


def _grouped(paths: Sequence[str], keys: Iterable[Hashable]) -> list[list[str]]:
    groups = defaultdict(list)
    for path, key in zip(paths, keys, strict=True):
        groups[key].append(path)
    return list(groups.values())


def _look(picture: NDArray[Any]) -> tuple[bool, tuple[int, ...]]:
    """Whether it is grey, and its size either way up."""
    some = picture[::4, ::4]
    return bool((some.max(axis=2) - some.min(axis=2)).max() <= _NEARLY_GREY), tuple(sorted(picture.shape[:2]))


def _first_picture(path: str) -> NDArray[Any] | None:
    """None for a file that will fail by name when its turn comes."""
    from flowdet.media.image.reader import read_image

    if suffix(path) not in VIDEOS:
        with contextlib.suppress(FlowdetError):
            return read_image(path)
        return None

    from flowdet.media.image.pixels import PortFormat
    from flowdet.media.video.clip_reader import ClipReader
    from flowdet.media.video.convert import FrameConverter
    from flowdet.media.video.reader import VideoOptions

    with (
        contextlib.suppress(FlowdetError),
        contextlib.closing(ClipReader("", path, VideoOptions(""))) as clip,
    ):
        first = next(clip.images()).image
        return None if isinstance(first, str) else FrameConverter(PortFormat())(first)
    return None
