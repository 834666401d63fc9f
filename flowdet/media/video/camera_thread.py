"""One live camera, read by a thread that reconnects until it is stopped."""

import contextlib
import contextvars
import itertools
import math
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from flowdet.media.video.frames import DecodedFrame
from flowdet.media.video.logins import is_refusal, refusals_of
from flowdet.media.video.reader import VideoInput, VideoOptions, is_web_address, reason
from flowdet.media.video.shedding import Shedder
from flowdet.media.video.timing import Playout, StreamClock
from flowdet.node import note, tally
from flowdet.redaction import hide_url

BACK_OFF_S = (0.25, 0.5, 1, 2, 4, 5)
_WAITED_S = 0.008  # a read that took this long found no packet waiting
_LONGEST_BURST_S = 1.0
_DEVICE_POLL_S = 0.003
_PACKETS_REMEMBERED = 4096
_UNSTAMPED = ("mjpeg", "mpjpeg", "h264", "hevc", "jpeg_pipe", "image2")  # libav makes their stamps up
_NEED_NO_KEY_FRAME = ("h264", "hevc")  # they may send none, and their decoders wait for a whole picture
_SNAPSHOTS_PER_S = 5  # unless `fps` is given
_OUTAGES_TOLD = 20  # later ones are only counted, so that the report stays bounded


class CameraThread(threading.Thread):
    _may_shed = True

    def __init__(
        self,
        port: str,
        place: str,
        options: VideoOptions,
        deliver: Callable[[str, float, Any], None],
    ):
        """`deliver` is given the port, the time on the monotonic clock, and the frame."""
        super().__init__(name=f"camera {port}", daemon=True)
        self.port, self._place, self._options, self._deliver = port, place, options, deliver
        self.title = f'The camera "{port}" of "{options.source}" ({hide_url(place)})'
        self._footage = options.footage.get(port)
        self._last_frame_at = time.monotonic()
        self.silence_s = options.silence_s
        self.connections = 0  # that gave a frame
        self.is_shedding = False
        self._has_frames = False  # since the last outage
        self._played: deque[tuple[int, int]] = deque(maxlen=_PACKETS_REMEMBERED)
        self._frames_given = 0  # by this connection
        self._bare_jpeg = False
        self._refusals = refusals_of((place, options.libav_for(port).get("headers")))
        self.trouble = self._refusals.reason if self._refusals.wait_s() else "it sends no frames"
        self.crash: Exception | None = None
        self.stopping = threading.Event()
        self._context = contextvars.copy_context()  # so that its notes reach the run

    def quiet_s(self) -> float:
        return time.monotonic() - self._last_frame_at

    def run(self) -> None:
        try:
            self._context.run(self._keep_reading)
        except Exception as error:
            self.crash = error

    def _keep_reading(self) -> None:
        import av

        failures = 0
        while not self.stopping.wait(self._refusals.wait_s()):
            before = self.connections
            try:
                self._read()
                self.trouble = "its stream ended"
            except (av.FFmpegError, OSError, ValueError) as error:
                self.trouble = reason(error)
                if is_refusal(error):
                    self._refusals.add(self.trouble)
                    self.trouble = self._refusals.reason
            if self.stopping.is_set():
                return
            if self.connections > before:
                failures = 0
                self._note_outage(f"was lost: {self.trouble}. Reconnecting (outage {self.connections}).")
            elif self._refusals.wait_s():
                note(f"{self.title} cannot be opened: {self.trouble}.")
            elif not self.connections:
                note(f"{self.title} cannot be opened: {self.trouble}. Trying again.")
            self.stopping.wait(BACK_OFF_S[min(failures, len(BACK_OFF_S) - 1)])
            failures += 1

    def _note_outage(self, text: str) -> None:
        if self.connections <= _OUTAGES_TOLD:
            note(f"{self.title} {text}")

    def _read(self) -> None:
        """Reads until an outage. A camera that answers with one picture is asked again and again."""
        self._has_frames = False
        # Slower requests would pass for silence. `fps` then drops the pictures that are too many.
        period_s = min(1 / (self._options.fps or _SNAPSHOTS_PER_S), self._options.silence_s / 2)
        while self._read_leniently():
            # All cameras keep to one beat, so that their pictures pair.
            if self.stopping.wait(period_s - time.monotonic() % period_s):
                return

    def _read_leniently(self) -> bool:
        """As `_read_connection`. Browsers show MJPEG that lacks a boundary or a header, so this does too."""
        import av

        if not self._bare_jpeg:
            try:
                return self._read_connection()
            except av.InvalidDataError:
                if self._has_frames or not is_web_address(self._place):
                    raise
        self._bare_jpeg = True
        try:
            return self._read_connection()
        finally:
            self._bare_jpeg = self._has_frames

    def _read_connection(self) -> bool:
        """Returns whether the answer was a snapshot."""
        video = VideoInput(self.port, self._place, self._options, live=True, bare_jpeg=self._bare_jpeg)
        with contextlib.closing(video):
            self.silence_s, self._frames_given = video.read_limit_s, 0
            if self._footage and not self._has_frames:
                self._footage.reconnected()
            try:
                self._read_video(video)
            except OSError:  # also how libav ends an answer whose length was not stated
                if not video.may_be_snapshot or self._frames_given != 1:
                    raise
            return video.may_be_snapshot and self._frames_given == 1

    def _read_video(self, video: VideoInput) -> None:
        if video.segmented:
            self._read_segments(video)
        else:
            self._read_stream(video)

    def _read_stream(self, video: VideoInput) -> None:
        clock, container = StreamClock(), video.container.format.name
        # libav hands over such a frame only when the next one begins, so it counts as having come with the
        # packet before. Otherwise a 9 Hz camera would seem 78 ms behind a 30 Hz one.
        held = container == "rtsp" and video.stream.codec_context.name in ("h264", "hevc")
        shedder = Shedder(time.monotonic())
        for packet, before, arrival, fresh in _arrivals(self._packets(video)):
            sent = steady = None if container in _UNSTAMPED else stamp_of(packet)
            if sent is not None:
                steady = clock.observe(
                    sent, before if held else arrival, video.stream.codec_context.has_b_frames
                )
                if self._may_shed and shedder.skips(arrival, clock.last_lag, packet.is_keyframe):
                    self._shed(video)
                    self._keep(packet, clock.place(sent), steady)
                    continue
                if clock.lag > shedder.most_lag(arrival):  # a new connection sheds the backlog
                    raise ValueError("its frames come ever later; the network or the camera is too slow")
            self.is_shedding = False
            frames = self._decode(video, packet)
            self._keep(packet, arrival if sent is None else clock.place(sent), steady)
            for decoded in frames:
                if fresh or video.may_be_snapshot:
                    stamp = decoded.frame.time
                    taken = arrival if sent is None or stamp is None else clock.place(stamp)
                    self._deliver(self.port, min(taken, arrival), decoded)
            shedder.worked(time.monotonic() - arrival)

    def _shed(self, video: VideoInput) -> None:
        """Counts a packet that goes undecoded. The camera is not silent meanwhile."""
        if not self.is_shedding:
            video.stream.codec_context.flush_buffers()  # or it would give its old frames after the gap
            note(f"{self.title} sends more than can be decoded at present, so some frames are skipped.")
        self.is_shedding, self._last_frame_at = True, time.monotonic()
        tally(f"undecoded {self.port}")

    def _unplayed_packets(self, video: VideoInput) -> Iterator[Any]:
        from av.stream import Discard

        for other in video.container.streams:
            if other is not video.stream:  # or every rendition would be downloaded
                other.discard = Discard.all
        # A new connection starts a few segments back, which may have been played already.
        played = set(self._played)
        for packet in self._packets(video):
            if packet.size:
                if (identity := (packet.pts, zlib.crc32(packet))) in played:
                    continue
                self._played.append(identity)
            yield packet

    def _read_segments(self, video: VideoInput) -> None:
        playout, released, taken = Playout(), -math.inf, time.monotonic()
        for packet in self._unplayed_packets(video):
            frames = self._decode(video, packet)
            self._keep(packet, max(taken, time.monotonic() - 1), stamp_of(packet))
            for decoded in frames:
                taken, release = playout.schedule(decoded.frame.time or 0, time.monotonic(), released)
                if self.stopping.wait(release - time.monotonic()):
                    return
                released = time.monotonic()
                self._deliver(self.port, taken, decoded)

    def _keep(self, packet: Any, taken: float, stamp: float | None) -> None:
        if self._footage:
            self._footage.add_packet(packet, taken + self._options.offset(self.port), stamp)

    def _packets(self, video: VideoInput) -> Iterator[Any]:
        """The video's, within a time limit. libav's own is reset by audio, and does not apply to devices."""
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
        if not self._has_frames and video.stream.codec_context.name not in _NEED_NO_KEY_FRAME:
            # Joined between key frames, a decoder paints the changes on grey.
            frames = list(itertools.dropwhile(lambda decoded: not decoded.frame.key_frame, frames))
        if frames:
            self._frames_given += len(frames)
            self._heard(frames[0].frame)
        return frames

    def _heard(self, picture: Any) -> None:
        """`picture` is whatever has its width and height."""
        self._last_frame_at = time.monotonic()
        if self._has_frames:
            return
        if self.connections:
            tally("reconnects")
            self._note_outage(f"is back, at {picture.width}x{picture.height} (outage {self.connections}).")
        self.connections += 1
        self._has_frames = True
        self._refusals.count = 0


def stamp_of(packet: Any) -> float | None:
    return None if packet.pts is None else float(packet.pts * packet.stream.time_base)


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

    Packets that piled up while the stream was being opened come in a burst, and their age is unknown. The
    first packet that has to be waited for ends the burst.
    """
    opened = before = asked = time.monotonic()
    fresh = False
    for packet in packets:
        arrival = time.monotonic()
        fresh = fresh or arrival - asked > _WAITED_S or arrival - opened > _LONGEST_BURST_S
        yield packet, before, arrival, fresh
        before, asked = arrival, time.monotonic()
