"""Live cameras: a thread each, which keeps reading and reconnecting, and their frames matched by time."""

import contextlib
import contextvars
import math
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from flowdet.errors import FlowdetError, hide_passwords
from flowdet.media.video.frames import POLL_S, DecodedFrame, FrameSet, TimedImage
from flowdet.media.video.reader import VideoInput, VideoOptions, reason
from flowdet.media.video.sync import Synchroniser
from flowdet.media.video.timing import Playout, StreamClock
from flowdet.node import note, tally

BACK_OFF_S = (0.25, 0.5, 1, 2, 4, 5)
_JITTER_S = 0.02  # how late a better partner may be and still be waited for
_PATIENCE_S = 1.0  # for a partner
_STALE_S = 0.25  # matches this much older than the newest are not worth converting
_MOST_LAG_S = 2.0
_WAITED_S = 0.008  # a read that took this long found no packet waiting
_DEVICE_POLL_S = 0.003
_PACKETS_REMEMBERED = 4096
_UNSTAMPED = ("mjpeg", "mpjpeg", "h264", "hevc", "jpeg_pipe", "image2")  # libav makes their stamps up
_OUTAGES_TOLD = 20  # later ones are only counted, so that the report stays bounded


class _CameraThread(threading.Thread):
    def __init__(
        self, port: str, place: str, options: VideoOptions, deliver: Callable[[str, float, Any], None]
    ):
        super().__init__(name=f"camera {port}", daemon=True)
        self.port, self._place, self._options, self._deliver = port, place, options, deliver
        self.title = f'The camera "{port}" ({hide_passwords(place)})'
        self.last_frame_at = time.monotonic()
        self.silence_s = options.silence_s
        self.connections = 0  # that gave a frame
        self._has_frames = False  # of this connection
        self._played: deque[tuple[int, int]] = deque(maxlen=_PACKETS_REMEMBERED)
        self.trouble = "it sends no frames"
        self.crash: Exception | None = None
        self.stopping = threading.Event()
        self._context = contextvars.copy_context()  # so that its notes reach the run

    def run(self) -> None:
        try:
            self._context.run(self._keep_reading)
        except Exception as error:
            self.crash = error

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
        with contextlib.closing(VideoInput(self.port, self._place, self._options, live=True)) as video:
            self.silence_s, self._has_frames = video.read_limit_s, False
            if video.segmented:
                self._read_segments(video)
            else:
                self._read_stream(video)

    def _read_stream(self, video: VideoInput) -> None:
        clock, container = StreamClock(), video.container.format.name
        # libav takes such a frame for ended only when the next begins. Left uncorrected, that would put
        # a 9 Hz camera 78 ms behind a 30 Hz one.
        held = container == "rtsp" and video.stream.codec_context.name in ("h264", "hevc")
        for packet, before, arrival, fresh in _arrivals(self._packets(video)):
            if timed := container not in _UNSTAMPED and packet.pts is not None:
                clock.observe(float(packet.pts * video.stream.time_base), before if held else arrival)
                if clock.lag > _MOST_LAG_S:  # a new connection sheds the backlog
                    raise ValueError("its frames come ever later; the network or the decoder is too slow")
            for decoded in self._decode(video, packet):
                if fresh:
                    stamp = decoded.frame.time
                    taken = clock.place(stamp) if timed and stamp is not None else arrival
                    self._deliver(self.port, min(taken, arrival), decoded)

    def _read_segments(self, video: VideoInput) -> None:
        from av.stream import Discard

        for other in video.container.streams:
            if other is not video.stream:  # or every rendition would be downloaded
                other.discard = Discard.all
        # A new connection starts a few segments back, which may have been played already.
        played, playout, released = set(self._played), Playout(), -math.inf
        for packet in self._packets(video):
            if packet.size:
                if (identity := (packet.pts, zlib.crc32(packet))) in played:
                    continue
                self._played.append(identity)
            for decoded in self._decode(video, packet):
                taken, release = playout.schedule(decoded.frame.time or 0, time.monotonic(), released)
                if self.stopping.wait(release - time.monotonic()):
                    return
                released = time.monotonic()
                self._deliver(self.port, taken, decoded)

    def _packets(self, video: VideoInput) -> Iterator[Any]:
        """Of the video. libav's own time limit starts anew with each packet of audio, and spares devices."""
        deadline = time.monotonic() + video.read_limit_s
        for packet in _demux(video.container):
            if self.stopping.is_set():
                return
            if packet is not None and packet.stream is video.stream:
                yield packet
                deadline = time.monotonic() + video.read_limit_s
            elif time.monotonic() > deadline:
                raise TimeoutError(f"it sent no video for {video.read_limit_s:g} s")

    def _decode(self, video: VideoInput, packet: Any) -> list[DecodedFrame]:
        import av

        try:
            frames = video.decode(packet)
        except av.FFmpegError:  # usual until the first key frame
            if self._has_frames:
                tally(f"damaged {self.port}")
            return []
        if frames:
            self.last_frame_at = time.monotonic()
            if not self._has_frames:
                self._connected(frames[0].frame)
        return frames

    def _connected(self, frame: Any) -> None:
        if self.connections:
            tally("reconnects")
            self._tell(f"is back, at {frame.width}x{frame.height} (outage {self.connections}).")
        self.connections += 1
        self._has_frames = True


def _demux(container: Any) -> Iterator[Any]:
    """The packets of all streams, and None each time that a device has nothing yet."""
    while True:
        try:
            yield from container.demux()
            return
        except BlockingIOError:
            time.sleep(_DEVICE_POLL_S)
            yield None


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
    def __init__(self, places: Mapping[str, str], options: VideoOptions) -> None:
        self._options = options
        self._sync = Synchroniser(places, options.tolerance_s, _PATIENCE_S + abs(options.offset_s))
        self._arrived = threading.Condition()
        self._cameras = [_CameraThread(port, place, options, self._deliver) for port, place in places.items()]
        self._epoch = time.time() - time.monotonic()

    def _deliver(self, port: str, taken: float, frame: Any) -> None:
        with self._arrived:
            taken = max(taken + self._options.offset(port), self._sync.latest[port] + 1e-3)
            self._sync.add(port, taken, TimedImage(0, taken, frame))
            self._arrived.notify()

    def framesets(self) -> Iterator[FrameSet | None]:
        """Without end. None stands for "not yet"."""
        for camera in self._cameras:
            camera.start()
        ready: deque[dict[str, TimedImage]] = deque()
        try:
            while True:
                silent = self._silent()
                self._collect(ready, silent if self._options.carry_on else [])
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
        return (match.get(self._options.lead) or next(iter(match.values()))).time

    def _collect(self, ready: deque[dict[str, TimedImage]], without: list[str]) -> None:
        deadline = time.monotonic() + POLL_S
        with self._arrived:
            while True:
                now = time.monotonic()
                while match := self._sync.take(now - _JITTER_S + min(0, self._options.offset_s), without):
                    ready.append(match)
                if ready or now > deadline:
                    break
                self._arrived.wait(_JITTER_S / 2)
            unmatched = dict(self._sync.unmatched)
            self._sync.unmatched.clear()
        for port, count in unmatched.items():
            tally(f"unmatched {port}", count)

    def _silent(self) -> list[str]:
        options, now, silent = self._options, time.monotonic(), []
        any_will_do = options.carry_on and any(camera.connections for camera in self._cameras)
        for camera in self._cameras:
            if camera.crash:
                raise camera.crash
            quiet = now - camera.last_frame_at
            option = "give_up_s" if camera.connections or any_will_do else "connect_s"
            if (limit := getattr(options, option)) is not None and quiet > limit:
                raise FlowdetError(
                    f"{camera.title} gave no frame for {limit:g} s: {camera.trouble}. Check its address, or"
                    f" raise the reader's option {option}."
                )
            if quiet > camera.silence_s:
                silent.append(camera)
        for camera in silent if len(silent) < len(self._cameras) or len(silent) == 1 else ():
            if len(self._cameras) == 1:
                note(f"{camera.title} is silent.")
            elif options.carry_on:
                note(f"{camera.title} is silent. Carrying on, with black in its place until it is back.")
            else:
                note(
                    f"{camera.title} is silent, so no pairs are made. To carry on with the other camera"
                    " at such times, set the reader's option carry_on (read.carry_on=true)."
                )
        return [camera.port for camera in silent]
