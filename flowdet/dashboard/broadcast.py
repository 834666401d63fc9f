"""Hands each snapshot from the supervisor's thread to the server's, and sees that the last one arrives."""

import threading
import time
from collections.abc import Iterator

from flowdet.dashboard.monitor import Snapshot

NEXT_REQUEST_S = 3.0  # within which a page that has just loaded, or a program that polls, asks again
MAX_DELAY_AT_EXIT_S = 5.0  # the longest that readers may hold up the end of the process


class Broadcast:
    def __init__(self) -> None:
        self.snapshot: Snapshot | None = None
        self.ended = False
        self._changed = threading.Condition()
        self._followers = 0
        self._expected_until = 0.0

    def publish(self, snapshot: Snapshot, last: bool = False) -> None:
        with self._changed:
            self.snapshot, self.ended = snapshot, last
            self._changed.notify_all()

    def expect_a_reader(self) -> None:
        self._expected_until = time.monotonic() + NEXT_REQUEST_S

    def follow(self, once: bool = False) -> Iterator[Snapshot]:
        """Each new snapshot up to the last. One counts as delivered when the next is asked for."""
        sent = None
        with self._changed:
            self._followers += 1
            self._expected_until = time.monotonic() + NEXT_REQUEST_S if once and not self.ended else 0.0
        try:
            while True:
                with self._changed:
                    while self.snapshot is sent and not self.ended:
                        self._changed.wait()
                    if self.snapshot is sent or self.snapshot is None:
                        return
                    sent = self.snapshot
                yield sent
                if once:
                    return
        finally:
            with self._changed:
                self._followers -= 1
                self._changed.notify_all()

    def close(self) -> None:
        """Returns at once if nobody is looking."""
        with self._changed:
            self.ended = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._expected_until, self._expected_until - time.monotonic())
            self._changed.wait_for(lambda: not self._followers, MAX_DELAY_AT_EXIT_S)
