"""When a live frame was taken, on this machine's clock.

Two cameras' own clocks have unrelated origins, so each is laid onto this machine's. Its stamps then give
the spacing of its frames, free of the network's jitter, and the quickest delivery gives the origin.
"""

import math
import statistics
import time
from collections import deque

_LONGEST_STEP_S = 10  # between two frames; a longer one is a jump of the stream's clock
_MOST_CATCH_UP_S = 1
_CATCH_UP_SPEED = 1.25
_UNEVEN_S = 0.1  # by which a frame may seem early, beyond what its stream's steps explain
_UNEVEN_STEPS, _REORDERED_STEPS = 1.5, 5
_STAMPS_REMEMBERED = 64  # more than a decoder holds back
_LEAST_CLOCK_STEP_S = 0.05
_CLOCK_READING_S = 0.005


class StreamClock:
    """From a stream's stamps to this machine's time. It follows drift, and shows a backlog.

    The stamps jump when one is damaged, or when the camera sets its clock. A jump shows as a stamp that goes
    back, or as a frame that would have come sooner than the network allows. Such a frame counts as taken
    just now, and the stamps are shifted to suit. If they come back, so does the earlier shift.
    """

    def __init__(self) -> None:
        self._least: deque[list[float]] = deque(maxlen=60)  # for each recent second: it, and its least delay
        self._shift = self._earlier_shift = 0.0
        self._shifts: dict[float, float] = {}  # by stamp, for the frames that the decoder has yet to give
        self._last: float | None = None  # the last stamp, shifted
        self._steps = deque([0.1] * 5, maxlen=9)
        self.last_lag = 0.0  # how much later the last frame came than the quickest of the last minute

    def observe(self, stamp: float, arrival: float, reordered: bool = False) -> float:
        """Gives the stamp on a clock that never jumps. With B-frames, stamps are `reordered`."""
        if self._last is not None:
            if self._has_jumped(stamp + self._shift, arrival, reordered):
                self._follow_jump(stamp, arrival, reordered)
            self._steps.append(abs(stamp + self._shift - self._last))
        self._last = steady = stamp + self._shift
        self._shifts.pop(round(stamp, 5), None)
        self._shifts[round(stamp, 5)] = self._shift
        if len(self._shifts) > _STAMPS_REMEMBERED:
            del self._shifts[next(iter(self._shifts))]
        if not self._least or self._least[-1][0] != arrival // 1:
            self._least.append([arrival // 1, math.inf])
        self._least[-1][1] = min(self._least[-1][1], arrival - steady)
        self.last_lag = arrival - steady - self._delay(60)
        return steady

    def place(self, stamp: float) -> float:
        return stamp + self._shifts.get(round(stamp, 5), self._shift) + self._delay(3)

    def _has_jumped(self, shifted: float, arrival: float, reordered: bool) -> bool:
        assert self._last is not None
        slack = self._slack(reordered)
        goes_back = shifted <= self._last - (slack if reordered else 0)
        return goes_back or arrival - shifted < self._delay(60) - slack

    def _follow_jump(self, stamp: float, arrival: float, reordered: bool) -> None:
        just_now = arrival - self._delay(3) - stamp
        is_near = abs(just_now - self._earlier_shift) < self._slack(reordered)
        if is_near and not self._has_jumped(stamp + self._earlier_shift, arrival, reordered):
            self._shift = self._earlier_shift
        else:
            self._shift, self._earlier_shift = just_now, self._shift

    def _slack(self, reordered: bool) -> float:
        return _UNEVEN_S + statistics.median(self._steps) * (_REORDERED_STEPS if reordered else _UNEVEN_STEPS)

    def _delay(self, seconds: int) -> float:
        return min(delay for _, delay in list(self._least)[-seconds:])

    @property
    def lag(self) -> float:
        return self._delay(3) - self._delay(60)


class WallClock:
    """From the monotonic clock to Unix time. It follows a step, as when a board gets network time."""

    def __init__(self) -> None:
        self._epoch = time.time() - time.monotonic()

    def at(self, monotonic: float) -> float:
        before, wall, after = time.monotonic(), time.time(), time.monotonic()
        # A reading is of no use if the thread lost its turn in the middle of it.
        if after - before < _CLOCK_READING_S and abs(wall - before - self._epoch) > _LEAST_CLOCK_STEP_S:
            self._epoch = wall - before
        return monotonic + self._epoch


class Playout:
    """Spaces out frames that arrive seconds at a time, as HLS's do. In a burst most would be dropped."""

    def __init__(self) -> None:
        self._stamp = self._due = -math.inf

    def schedule(self, stamp: float, now: float, released: float) -> tuple[float, float]:
        """The next frame's time, and when to release it, given when the one before was released."""
        step, self._stamp = stamp - self._stamp, stamp
        step = step if 0 < step < _LONGEST_STEP_S else 0
        self._due += step
        if now - self._due > _MOST_CATCH_UP_S:  # the buffer ran dry, so keep a longer one
            self._due = now
        return self._due, max(self._due, released + step / _CATCH_UP_SPEED)
