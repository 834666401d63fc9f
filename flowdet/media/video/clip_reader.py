"""One video file: every frame that it shows, with its time, and a reason in place of each that is damaged."""

import heapq
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from flowdet.errors import FlowdetError
from flowdet.media.video.file_times import timed
from flowdet.media.video.frames import DecodedFrame, TimedImage
from flowdet.media.video.reader import VideoInput, VideoOptions, reason
from flowdet.redaction import hide_url

_DEFAULT_RATE = 25  # FFmpeg's
_CLOCK_RATE = 1000  # from here on, an encoder has stated its clock's rate and not its frames'
_WITHOUT_DISPLAY_TIMES = ("avi", "asf")  # libav's guesses at them are out of order where there are B-frames
_MULTIPART_TAIL_BYTES = 100  # room for a last boundary


class ClipReader:
    def __init__(self, port: str, place: str, options: VideoOptions) -> None:
        import av

        self.place = hide_url(place)
        try:
            self._video = VideoInput(port, place, options)
        except (av.FFmpegError, OSError, ValueError) as error:
            raise FlowdetError(f"{self.place} cannot be read as video: {reason(error)}.") from None
        container, stream = self._video.container, self._video.stream
        self._format: str = container.format.name
        has_no_stamps = bool(container.format.flags & av.format.Flags.no_timestamps.value)
        self._bare = has_no_stamps or "_pipe" in self._format or self._video.has_bare_frames
        given = self._video.given_rate
        if not self._bare:
            rate = stream.average_rate or stream.guessed_rate
        elif given:  # which the reader of multipart JPEG does not take
            rate = stream.average_rate or Fraction(given)
        else:  # such a stream's average_rate is only FFmpeg's default
            rate = stream.codec_context.framerate
            rate = rate if rate and rate < _CLOCK_RATE else None
        self.rate_known = bool(rate)
        self.rate = float(rate or _DEFAULT_RATE)
        # Gaps lower the average, but not the rate at which the camera films.
        self.nominal_rate = self.rate if self._bare else float(stream.guessed_rate or self.rate)
        self._period = 1 / (self.nominal_rate if self.rate < self.nominal_rate < _CLOCK_RATE else self.rate)
        self._tick_s = float(stream.time_base)
        self.start: float = 0 if self._bare else (stream.start_time or 0) * self._tick_s
        self.end = math.nan
        if "matroska" in self._format and container.duration:  # which it measures from 0
            self.end = container.duration / av.time_base
        elif stream.duration:
            self.end = self.start + stream.duration * self._tick_s
        self.other_videos = sum(
            other is not stream and av.stream.Disposition.attached_pic not in other.disposition
            for other in container.streams.video
        )
        self.frames_read = 0

    def length(self) -> int:
        """0 where the container does not say."""
        stream = self._video.stream
        if "mp4" in self._format and stream.frames:  # an edit list hides some of them
            return sum(not entry.is_discard for entry in stream.index_entries)
        return len(self._video.recording or ()) or int(stream.frames)

    def images(self) -> Iterator[TimedImage]:
        for time, image in timed(self._in_display_order(), self._period):
            self.frames_read += 1
            yield TimedImage(self.frames_read - 1, round(time, 6) + 0.0, image)

    def _in_display_order(self) -> Iterator[tuple[float | None, DecodedFrame | str]]:
        """A packet fails at once, while the decoder still holds frames that are shown before it."""
        failures: list[tuple[float, str]] = []
        for stamp, image in self._decoded():
            if isinstance(image, str) and stamp is not None:
                heapq.heappush(failures, (stamp, image))
                continue
            while failures and failures[0][0] <= (math.inf if stamp is None else stamp):
                yield heapq.heappop(failures)
            yield stamp, image
        yield from sorted(failures)

    def _decoded(self) -> Iterator[tuple[float | None, DecodedFrame | str]]:
        import av

        container, stream = self._video.container, self._video.stream
        packets, reached, empty = 0, 0, True
        try:
            for packet in container.demux(stream):
                packets += packet.size > 0 or packet.dts is not None
                reached = max(reached, (packet.pos or 0) + packet.size)
                try:
                    frames = self._video.decode(packet)
                except (av.FFmpegError, ValueError) as error:
                    if not packet.is_discard:
                        empty = False
                        yield self._stamp(packet), f"{self.place} is damaged here: {reason(error)}."
                    continue
                for decoded in frames:
                    empty, damaged = False, decoded.frame.is_corrupt
                    yield self._stamp(decoded.frame), f"{self.place} is damaged here." if damaged else decoded
        except (av.FFmpegError, OSError) as error:
            if not (
                self._format == "mpjpeg" and 0 <= (container.size or 0) - reached < _MULTIPART_TAIL_BYTES
            ):
                yield None, f"{self.place} cannot be read past here: {reason(error)}."
            return
        # Only an MP4's index is complete. Unlike its count of frames, it allows for an edit list.
        if "mp4" in self._format and packets < (listed := len(stream.index_entries)):
            yield None, f"{self.place} is cut short: it holds {packets} of its {listed} frames."
        elif empty:
            yield None, f"{self.place} holds no frames."

    def _stamp(self, packet_or_frame: Any) -> float | None:
        ticks = packet_or_frame.dts if self._format in _WITHOUT_DISPLAY_TIMES else packet_or_frame.pts
        return None if self._bare or ticks is None else ticks * self._tick_s

    def close(self) -> None:
        self._video.close()
