"""The live cameras of one reader, and their frames matched by time."""

import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from flowdet.errors import FlowdetError
from flowdet.media.video.camera_thread import CameraThread
from flowdet.media.video.footage_thread import FootageThread
from flowdet.media.video.frames import POLL_S, FrameSet, TimedImage
from flowdet.media.video.reader import VideoOptions
from flowdet.media.video.sync import Synchroniser
from flowdet.media.video.timing import WallClock
from flowdet.node import note, tally

_JITTER_S = 0.02  # how late a better partner may be and still be waited for
_PARTNER_WAIT_S = 1.0
_LONGEST_UNPAIRED_S = 5
_STOP_S = 0.3
_STALE_S = 0.25  # matches this much older than the newest are not worth converting


class Cameras:
    def __init__(self, places: Mapping[str, str], options: VideoOptions) -> None:
        self._options = options
        self._sync = Synchroniser(places, options.tolerance_s)
        self._arrived = threading.Condition()
        self._wall = WallClock()
        self._is_watched = False  # until then, frames only go to the footage
        self._paired_at = time.monotonic()
        self._cameras = [CameraThread(port, place, options, self._deliver) for port, place in places.items()]
        self._threads = [*self._cameras, *(FootageThread(port, options) for port in options.footage_streams)]

    def _deliver(self, port: str, taken: float, frame: Any) -> None:
        options = self._options
        with self._arrived:
            taken = max(taken + options.offset(port), self._sync.latest[port] + 1e-3)
            self._sync.follow_rates(
                options.tolerance_s if options.widens_tolerance else None,
                _PARTNER_WAIT_S + abs(options.offset_s),
            )
            if self._is_watched:
                self._sync.add(port, taken, TimedImage(0, taken, frame))
                self._arrived.notify()
        if footage := options.footage.get(port):
            footage.add_picture(frame, taken)

    def connect(self) -> None:
        """Call it ahead of `framesets`, so that the wait for a key frame passes while the run starts."""
        for thread in self._threads:
            if thread.ident is None:
                thread.start()

    def close(self) -> None:
        for thread in self._threads:
            thread.stopping.set()
        deadline = time.monotonic() + _STOP_S  # one that is waiting inside libav ends with that wait
        while self._threads:
            self._threads.pop().join(deadline - time.monotonic())

    def framesets(self) -> Iterator[FrameSet | None]:
        """Without end. None stands for "not yet"."""
        self._is_watched, self._paired_at = True, time.monotonic()
        self.connect()
        ready: deque[dict[str, TimedImage]] = deque()
        try:
            while True:
                self._raise_if_down()
                absent = self._silent_ports() or self._out_of_step_ports()
                self._collect(ready, absent if self._options.carry_on else [])
                while ready and self._time(ready[-1]) - self._time(ready[0]) > _STALE_S:
                    ready.popleft()
                    tally("overrun")
                if not ready:
                    yield None
                    continue
                match = ready.popleft()
                monotonic = self._time(match)
                taken = self._wall.at(monotonic)
                name = time.strftime("%Y%m%dT%H%M%S", time.gmtime(taken)) + f".{int(taken % 1 * 1000):03d}Z"
                images = {port: timed.image for port, timed in match.items()}
                yield FrameSet(name, round(taken, 6), images, monotonic=monotonic)
        finally:
            self.close()

    def _time(self, match: Mapping[str, TimedImage]) -> float:
        return (match.get(self._options.lead) or next(iter(match.values()))).time

    def _collect(self, ready: deque[dict[str, TimedImage]], without: list[str]) -> None:
        deadline = time.monotonic() + POLL_S
        with self._arrived:
            while True:
                now = time.monotonic()
                while match := self._sync.take(now - _JITTER_S + min(0, self._options.offset_s), without):
                    ready.append(match)
                    if not without:
                        self._paired_at = now
                if ready or now > deadline:
                    break
                # Time alone can settle a match only among frames that wait. A new frame wakes it.
                self._arrived.wait(deadline - now if self._sync.is_empty else _JITTER_S / 2)
            unmatched = dict(self._sync.unmatched)
            self._sync.unmatched.clear()
        for port, count in unmatched.items():
            tally(f"unmatched {port}", count)

    def _raise_if_down(self) -> None:
        one_will_do = self._options.carry_on and any(camera.connections for camera in self._cameras)
        for thread in self._threads:
            if thread.crash:
                raise thread.crash
        for camera in self._cameras:
            option = "give_up_s" if camera.connections or one_will_do else "connect_s"
            if (limit := getattr(self._options, option)) is not None and camera.quiet_s() > limit:
                raise FlowdetError(
                    f"{camera.title} gave no frame for {limit:g} s: {camera.trouble}. Check its address, or"
                    f" raise {self._options.source}.{option}."
                )

    def _out_of_step_ports(self) -> list[str]:
        """Two cameras that shed frames may never be decoded at one time. One picture is better than none."""
        if time.monotonic() - self._paired_at < _LONGEST_UNPAIRED_S:
            return []
        return [camera.port for camera in self._cameras if camera.is_shedding]

    def _silent_ports(self) -> list[str]:
        silent = [camera for camera in self._cameras if camera.quiet_s() > camera.silence_s]
        for camera in silent:
            if len(self._cameras) == 1:
                note(f"{camera.title} is silent.")
            elif len(silent) == len(self._cameras):
                break  # there is no other camera to carry on with
            elif self._options.carry_on:
                note(f"{camera.title} is silent. Carrying on, with black in its place until it is back.")
            else:
                note(
                    f"{camera.title} is silent, so no pairs are made. To carry on with the other camera"
                    f" at such times, set {self._options.source}.carry_on=true."
                )
        return [camera.port for camera in silent]
