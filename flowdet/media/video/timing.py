"""When a live frame was taken, on this machine's clock.

Two cameras' own clocks have unrelated origins, so each is laid onto this machine's. Its stamps then give
the spacing of its frames, free of the network's jitter, and the quickest delivery gives the origin.
"""

import math
from collections import deque

_LONGEST_STEP_S = 10  # between two frames; a longer one is a jump of the stream's clock
_MOST_CATCH_UP_S = 1
_CATCH_UP_SPEED = 1.25


class StreamClock:
    """From a stream's stamps to this machine's time. It follows drift, and shows a backlog."""

    def __init__(self) -> None:
        self._least: deque[list[float]] = deque(maxlen=60)  # for each recent second: it, and its least delay

    def observe(self, stamp: float, arrival: float) -> None:
        if not self._least or self._least[-1][0] != arrival // 1:
            self._least.append([arrival // 1, math.inf])
        self._least[-1][1] = min(self._least[-1][1], arrival - stamp)

    def place(self, stamp: float) -> float:
        return stamp + self._delay(3)

    def _delay(self, seconds: int) -> float:
        return min(delay for _, delay in list(self._least)[-seconds:])

    @property
    def lag(self) -> float:
        return self._delay(3) - self._delay(60)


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
