"""When a camera that has refused a login may be asked again.

Cameras lock an address out after about five failed logins, also for those who know the password. The record
is the process's, because a source that is down is started anew, with new threads.
"""

import time
from collections.abc import Hashable
from dataclasses import dataclass
from urllib.error import HTTPError

_WAITS_S = (120, 300, 900, 1800)


@dataclass
class Refusals:
    """Of one login at one address."""

    count: int = 0
    reason: str = ""
    retry_at: float = 0  # on the monotonic clock

    def add(self, answer: str) -> None:
        wait_s = _WAITS_S[min(self.count, len(_WAITS_S) - 1)]
        self.count += 1
        self.retry_at = time.monotonic() + wait_s
        self.reason = (
            f"it refused the login ({answer}). Check the user and password, and write a % in them as %25. "
            f"Cameras lock an address out, so the next try waits {wait_s / 60:g} minutes"
        )

    def wait_s(self) -> float:
        return max(0, self.retry_at - time.monotonic())


_refusals: dict[Hashable, Refusals] = {}


def refusals_of(login: Hashable) -> Refusals:
    return _refusals.setdefault(login, Refusals())


def is_refusal(error: Exception) -> bool:
    import av

    if isinstance(error, HTTPError):
        return error.code in (401, 403)
    return isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError)
