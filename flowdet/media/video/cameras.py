"""Live cameras: a thread each, which keeps reading and reconnecting, and their frames matched by time.

Two cameras' own clocks have unrelated origins, so each is laid onto this machine's. Its stamps then give
the spacing of its frames, free of the network's jitter, and the quickest delivery gives the origin.
"""

import contextvars
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from flowdet.errors import FlowdetError, hide_passwords
from flowdet.media.video.reader import POLL_S, FrameSet, TimedImage, VideoOptions, open_video, reason
from flowdet.media.video.sync import Synchroniser
from flowdet.node import note, tally

BACK_OFF_S = (0.25, 0.5, 1, 2, 4, 5)
_JITTER_S = 0.02  # how late a better partner may be and still be waited for
_PATIENCE_S = 1.0  # for a partner
_STALE_S = 0.25  # matches this much older than the newest are not worth converting
_MOST_LAG_S = 2.0
_WAITED_S = 0.008
_UNSTAMPED = ("mjpeg", "mpjpeg", "h264", "hevc", "jpeg_pipe", "image2")  # libav makes their stamps up
_OUTAGES_TOLD = 20  # later ones are only counted, so that the report stays bounded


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


class _Camera(threading.Thread):
    def __init__(
        self, port: str, place: str, settings: VideoOptions, deliver: Callable[[str, float, Any], None]
    ):
        super().__init__(name=f"camera {port}", daemon=True)
        self.port, self._place, self._settings, self._deliver = port, place, settings, deliver
        self.title = f'The camera "{port}" ({hide_passwords(place)})'
        self.heard = time.monotonic()
        self.connections = 0  # that gave a frame
        self.trouble = "it sends no frames"
        self.bug: Exception | None = None
        self.stopping = threading.Event()
        self._context = contextvars.copy_context()  # so that its notes reach the run

    def run(self) -> None:
        try:
            self._context.run(self._keep_reading)
        except Exception as error:
            self.bug = error

    def _keep_reading(self) -> None:
        import av

        failures = 0
        while not self.stopping.is_set():
            before = self.connections
            try:
                self._read()
                self.trouble = "its stream ended"
            except (av.FFmpegError, OSError, ValueError) as error:
                self.trouble = reason(error)
            if self.stopping.is_set():
                return
            if self.connections > before:
                failures = 0
                self._tell(f"was lost: {self.trouble}. Reconnecting (outage {self.connections}).")
            elif not self.connections:
                note(f"{self.title} cannot be opened: {self.trouble}. Trying again.")
            self.stopping.wait(BACK_OFF_S[min(failures, len(BACK_OFF_S) - 1)])
            failures += 1

    def _tell(self, text: str) -> None:
        if self.connections <= _OUTAGES_TOLD:
            note(f"{self.title} {text}")

    def _read(self) -> None:
        import av

        container, stream = open_video(self._place, self._settings, live=True)
        with container:
            clock, first = StreamClock(), True
            stamped = container.format.name not in _UNSTAMPED
            # libav takes such a frame for ended only when the next begins. Left uncorrected, that would put
            # a 9 Hz camera 78 ms behind a 30 Hz one.
            held = container.format.name == "rtsp" and stream.codec_context.name in ("h264", "hevc")
            for packet, before, arrival, fresh in _arrivals(container.demux(stream)):
                if self.stopping.is_set():
                    return
                if timed := stamped and packet.pts is not None:
                    clock.observe(float(packet.pts * stream.time_base), before if held else arrival)
                    if clock.lag > _MOST_LAG_S:  # a new connection sheds the backlog
                        raise ValueError("its frames come ever later; the network or the decoder is too slow")
                try:
                    frames = packet.decode()
                except av.FFmpegError:  # usual until the first key frame
                    frames = []
                    if not first:
                        tally(f"damaged {self.port}")
                for frame in frames:
                    self.heard = time.monotonic()
                    if first:
                        first = False
                        self._connected(frame)
                    if fresh:
                        taken = clock.place(frame.time) if timed and frame.time is not None else arrival
                        self._deliver(self.port, min(taken, arrival), frame)

    def _connected(self, frame: Any) -> None:
        if self.connections:
            tally("reconnects")
            self._tell(f"is back, at {frame.width}x{frame.height} (outage {self.connections}).")
        self.connections += 1


def _arrivals(packets: Iterator[Any]) -> Iterator[tuple[Any, float, float, bool]]:
    """Each packet, when the one before it came, when it came, and whether it is fresh.

    What piled up while the stream was opened comes in a burst, whose age is unknown. That is over once a
    packet has had to be waited for.
    """
    opened = before = asked = time.monotonic()
    fresh = False
    for packet in packets:
        arrival = time.monotonic()
        fresh = fresh or arrival - asked > _WAITED_S or arrival - opened > _PATIENCE_S
        yield packet, before, arrival, fresh
        before, asked = arrival, time.monotonic()


class Cameras:
    def __init__(self, places: Mapping[str, str], settings: VideoOptions) -> None:
        self._settings = settings
        self._sync = Synchroniser(places, settings.tolerance_s, _PATIENCE_S + abs(settings.offset_s))
        self._arrived = threading.Condition()
        self._cameras = [_Camera(port, place, settings, self._deliver) for port, place in places.items()]
        self._epoch = time.time() - time.monotonic()

    def _deliver(self, port: str, taken: float, frame: Any) -> None:
        with self._arrived:
            moment = max(taken + self._settings.offset(port), self._sync.latest[port] + 1e-3)
            self._sync.add(port, moment, TimedImage(0, moment, frame))
            self._arrived.notify()

    def framesets(self) -> Iterator[FrameSet | None]:
        """Without end. None stands for "not yet"."""
        for camera in self._cameras:
            camera.start()
        ready: deque[dict[str, TimedImage]] = deque()
        try:
            while True:
                silent = self._silent()
                self._collect(ready, silent if self._settings.carry_on else [])
                while ready and self._time(ready[-1]) - self._time(ready[0]) > _STALE_S:
                    ready.popleft()
                    tally("overrun")
                if not ready:
                    yield None
                    continue
                match = ready.popleft()
                taken = self._time(match) + self._epoch
                name = time.strftime("%Y%m%dT%H%M%S", time.gmtime(taken)) + f".{int(taken % 1 * 1000):03d}Z"
                yield FrameSet(name, round(taken, 6), {port: timed.image for port, timed in match.items()})
        finally:
            for camera in self._cameras:
                camera.stopping.set()
            for camera in self._cameras:
                camera.join(0.3)  # one that is waiting inside libav ends when that wait does

    def _time(self, match: Mapping[str, TimedImage]) -> float:
        return (match.get(self._settings.lead) or next(iter(match.values()))).time

    def _collect(self, ready: deque[dict[str, TimedImage]], without: list[str]) -> None:
        deadline = time.monotonic() + POLL_S
        with self._arrived:
            while True:
                now = time.monotonic()
                while match := self._sync.take(now - _JITTER_S + min(0, self._settings.offset_s), without):
                    ready.append(match)
                if ready or now > deadline:
                    break
                self._arrived.wait(_JITTER_S / 2)
            unmatched = dict(self._sync.unmatched)
            self._sync.unmatched.clear()
        for port, count in unmatched.items():
            tally(f"unmatched {port}", count)

    def _silent(self) -> list[str]:
        settings, now, silent = self._settings, time.monotonic(), []
        alone = settings.carry_on and any(camera.connections for camera in self._cameras)
        for camera in self._cameras:
            if camera.bug:
                raise camera.bug
            quiet = now - camera.heard
            limit = settings.give_up_s if camera.connections or alone else settings.connect_s
            if limit is not None and quiet > limit:
                option = "give_up_s" if camera.connections or alone else "connect_s"
                raise FlowdetError(
                    f"{camera.title} gave no frame for {limit:g} s: {camera.trouble}. Check its address, or"
                    f" raise the reader's option {option}."
                )
            if quiet > settings.silence_s:
                silent.append(camera)
        for camera in silent if len(silent) < len(self._cameras) or len(silent) == 1 else ():
            if len(self._cameras) == 1:
                note(f"{camera.title} is silent.")
            elif settings.carry_on:
                note(f"{camera.title} is silent. Carrying on, with black in its place until it is back.")
            else:
                note(
                    f"{camera.title} is silent, so no pairs are made. To carry on with the other camera"
                    " at such times, set the reader's option carry_on (read.carry_on=true)."
                )
        return [camera.port for camera in silent]
