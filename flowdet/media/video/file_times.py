"""The times of a file's frames, from stamps that may be missing, wild, or start again.

A gap is believed, since a recorder may pause. A stamp is *wild* when the frames after it go on from where the
clock was before it. That shows only later, so a few frames are read ahead wherever the stamps are uneven.
"""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

_LONGEST_WILD_RUN = 12  # frames
_EVEN_STEP = 1.5  # periods
# A first or last frame has a neighbour on one side only, and is wild if it is this far from that one.
_LONE_S, _LONE_PERIODS = 60, 100


def timed(stamped: Iterable[tuple[float | None, T]], period: float) -> Iterator[tuple[float, T]]:
    """Times start at 0 and only rise, whatever the stamps do. `period` is the usual step, in seconds."""
    frames = iter(stamped)
    ahead: deque[tuple[float | None, T]] = deque()
    shift, last, count = None, -period, 0
    while frame := ahead.popleft() if ahead else next(frames, None):
        stamp, item = frame
        if stamp is None:
            last += period
        elif shift is None:
            last += period
            shift = last - stamp
        elif 0 < stamp + shift - last <= _EVEN_STEP * period:
            last = stamp + shift
        else:
            ahead.extend(itertools.islice(frames, _LONGEST_WILD_RUN - len(ahead)))
            following = [None if later is None else later + shift for later, _ in ahead]
            if step := _step_if_wild(last, stamp + shift, following, period):
                last += step
            elif stamp + shift <= last or _is_lone(last, stamp + shift, following, count):
                last += period
                shift = last - stamp
            else:
                last = stamp + shift
        count += 1
        yield last, item


def _step_if_wild(last: float, time: float, following: Sequence[float | None], period: float) -> float | None:
    """The step from `last` that spaces the frames evenly up to the first whose stamp is right again."""
    for distance, later in enumerate(following, 1):
        if later is None or later <= last or last < time <= later:
            continue
        error_if_wild = abs(later - last - (distance + 1) * period)
        error_if_right = abs(later - time - distance * period)
        if error_if_wild < error_if_right / 2:
            return (later - last) / (distance + 1)
    return None


def _is_lone(last: float, time: float, following: Sequence[float | None], count: int) -> bool:
    """Whether this gap, after `count` frames, sets the first or the last frame far apart from the rest."""
    if count == 1 and following and following[0] is not None:
        usual = following[0] - time
    elif count > 1 and not following:
        usual = last / (count - 1)
    else:
        return False
    return time - last > max(_LONE_S, _LONE_PERIODS * usual)
