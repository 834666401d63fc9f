"""How much time lies between two frames of a source, whatever their timestamps are like."""

import math

STILLS_FPS = 15  # assumed of frames that have no time
_MOST_JITTER_S = 0.5

Moment = tuple[int, float | None]  # a frame's index and time


def seconds_between(before: Moment, now: Moment) -> float | None:
    """Always over zero. None where time goes back, as it does at the start of the next clip."""
    (index_before, time_before), (index, time) = before, now
    if time is not None and time_before is not None:
        if 0 < time - time_before < math.inf:
            return float(time - time_before)
        if time_before - time > _MOST_JITTER_S:
            return None
    return max(1, index - index_before) / STILLS_FPS
