"""Which of a live stream's packets go undecoded, so that an overloaded machine keeps up with it.

Reading a packet costs little, and decoding it much. A backlog is therefore shed by reading on without
decoding. A decoder can go on only from a key frame. This reads no clock: the caller gives the times.
"""

import math

_WINDOW_S = 0.5  # a shorter lag is the network's jitter
_BEHIND_S = 0.3
_CAUGHT_UP_S = 0.1
_MOST_LAG_S, _MOST_OVERLOADED_LAG_S = 2, 15
_OVERLOADED_S = 60  # after a packet was last skipped
_BUSY = 0.5  # the share of the time spent on decoding, from which the lag is the decoder's doing


class Shedder:
    _least: float  # the least lag of the present window

    def __init__(self, now: float) -> None:
        self.is_shedding = False
        self._has_key_frames = False  # some H.264 streams renew their picture bit by bit instead
        self._is_futile = False  # the lag does not fall though nothing is decoded
        self._earlier_least, self._shed_at = math.inf, -math.inf
        self._begin_window(now)

    def skips(self, now: float, lag: float, is_key: bool) -> bool:
        """Takes each packet. `lag` is how much later it was read than the quickest ones were."""
        self._has_key_frames |= is_key
        self._least = min(self._least, lag)
        if now - self._began >= _WINDOW_S:
            self._judge_window(now - self._began)
            self._begin_window(now)
        can_resume = is_key or not self._has_key_frames
        if self.is_shedding and can_resume and (lag < _CAUGHT_UP_S or self._is_futile):
            self.is_shedding = False
            self._begin_window(now)
        if self.is_shedding:
            self._shed_at = now
        return self.is_shedding

    def most_lag(self, now: float) -> float:
        """Beyond it, only a new connection helps. On an overloaded machine even the reading lags at times."""
        return _MOST_OVERLOADED_LAG_S if now - self._shed_at < _OVERLOADED_S else _MOST_LAG_S

    def worked(self, seconds: float) -> None:
        self._worked_s += seconds

    def _judge_window(self, seconds: float) -> None:
        if self.is_shedding:
            self._is_futile = self._least > self._earlier_least - _CAUGHT_UP_S
            self._earlier_least = self._least
        elif self._least > _BEHIND_S and self._worked_s > _BUSY * seconds:
            self.is_shedding, self._is_futile, self._earlier_least = True, False, math.inf

    def _begin_window(self, now: float) -> None:
        self._began, self._least, self._worked_s = now, math.inf, 0.0
