"""Keeps a substream's footage while the main stream gives none, so that every event still has a clip."""

import threading
import time
from typing import Any

from flowdet.site.footage import FootageWriter

_KEY_FRAME_WAIT_S = 10  # nothing can be copied until one comes


class MainStream:
    """The sink of the stream that is named in `footage_from`."""

    def __init__(self, writer: FootageWriter, silence_s: float) -> None:
        self.writer, self._silence_s = writer, silence_s
        self.lock = threading.Lock()
        self.has_writer = True
        self._heard_at = self._copied_at = time.monotonic()

    def add_packet(self, packet: Any, at: float, stamp: float | None) -> None:
        with self.lock:
            self._heard_at = time.monotonic()
            if packet.is_keyframe and not self.has_writer:
                self._hand_over(to_main=True)
            if self.has_writer:
                self.writer.add_packet(packet, at, stamp)
                if self.writer.is_copying:
                    self._copied_at = self._heard_at

    def add_picture(self, image: Any, at: float) -> None:
        """It is not decoded, so it has none."""

    def reconnected(self) -> None:
        with self.lock:
            if self.has_writer:
                self.writer.reconnected()

    def gives_way(self) -> bool:
        """Whether the substream's footage is to be kept at present. The caller holds the lock."""
        overdue_at = min(self._heard_at, self._copied_at + _KEY_FRAME_WAIT_S) + self._silence_s
        if self.has_writer and time.monotonic() > overdue_at:
            self._hand_over(to_main=False)
        return not self.has_writer

    def _hand_over(self, to_main: bool) -> None:
        self.has_writer = to_main
        self.writer.reconnected()


class StandIn:
    """The sink of the substream."""

    def __init__(self, main: MainStream) -> None:
        self._main = main

    def add_packet(self, packet: Any, at: float, stamp: float | None) -> None:
        with self._main.lock:
            if self._main.gives_way():
                self._main.writer.add_packet(packet, at, stamp)

    def add_picture(self, image: Any, at: float) -> None:
        with self._main.lock:
            if self._main.gives_way():
                self._main.writer.add_picture(image, at)

    def reconnected(self) -> None:
        with self._main.lock:
            if not self._main.has_writer:
                self._main.writer.reconnected()
