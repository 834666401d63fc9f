"""Labels that number the frames of a sequence, as those of tracking do, and how a frame finds its number."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from flowdet.media.labels.lookup import bare
from flowdet.media.video.frames import split_frame_name

_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})[^0-9/]*", re.DOTALL)


def sequence_of(file: Path) -> str:
    """MOT17-02/gt/gt.txt and MOT17-02.txt both label the sequence MOT17-02."""
    parts = file.absolute().with_suffix("").parts
    return next(part for part in reversed(parts) if part.lower() != "gt").removesuffix("_gt")


def frame_key(sequence: str, number: int) -> str:
    """The first frame has the number 1."""
    return f"{sequence}/{number:06d}"


def find_frames(keys: Collection[str], names: Collection[str]) -> dict[str, str | None]:
    """Each frame's name -> its key, or None. A name's last number is the frame's."""
    series: defaultdict[str, dict[str, int]] = defaultdict(dict)  # by what stands before the number
    for name in names:
        if parts := _NUMBERED.fullmatch(bare(name)):
            series[parts[1]][name] = int(parts[2])
    sequences = {key.rpartition("/")[0] for key in keys}
    owners = {prefix: named for prefix in series if (named := _named_in(prefix, sequences))}
    if not owners and len(sequences) == 1:
        owners = dict.fromkeys(series, *sequences)

    found: dict[str, str | None] = dict.fromkeys(names)
    for prefix, sequence in owners.items():
        first = _first_number(series[prefix])
        for name, number in series[prefix].items():
            if (key := frame_key(sequence, number - first + 1)) in keys:
                found[name] = key
    return found


def _named_in(prefix: str, sequences: Collection[str]) -> str | None:
    """The sequence that a folder or a clip is called after."""
    return next((part for part in reversed(prefix.rstrip("_").split("/")) if part in sequences), None)


def _first_number(numbers: dict[str, int]) -> int:
    """Pictures count from 0 or from 1. A video's frames count from 0, even where its start is not read."""
    lowest = min(numbers.values())
    if lowest <= 1:
        return lowest
    return 0 if split_frame_name(next(iter(numbers))) else 1
