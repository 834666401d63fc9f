"""A video file that is read only for its footage, in step with a smaller one that is decoded."""

import contextlib
import math
from collections.abc import Generator
from typing import Any

from flowdet.errors import FlowdetError
from flowdet.media.video.camera_thread import stamp_of
from flowdet.media.video.footage_thread import fault_in_codec
from flowdet.media.video.reader import FootageSink, VideoInput, VideoOptions, reason
from flowdet.node import note
from flowdet.redaction import hide_url

_AHEAD_S = 1  # B-frames lie in the file after a frame that is shown later, and the last must be reached too


def fault_in_file(port: str, place: str, options: VideoOptions) -> str | None:
    try:
        _opened(port, place, options).close()
    except FlowdetError as error:
        return str(error)
    return None


def _opened(port: str, place: str, options: VideoOptions) -> VideoInput:
    import av

    try:
        video = VideoInput(port, place, options)
    except (av.FFmpegError, OSError, ValueError) as error:
        raise FlowdetError(f"{hide_url(place)} cannot be read: {reason(error)}.") from None
    fault = fault_in_codec(video)
    if not fault and video.stream.start_time is None:
        fault = "its frames have no times. Put them in an MP4"
    if fault:
        video.close()
        raise FlowdetError(f"{hide_url(place)} cannot be used: {fault}.")
    return video


class FootageFile:
    def __init__(self, port: str, place: str, options: VideoOptions, sink: FootageSink) -> None:
        self._port, self._place, self._options, self._sink = port, place, options, sink
        self._packets: Generator[tuple[Any, float]] | None = None
        self._start: float | None = None
        self._reached = -math.inf

    def keep_until(self, start: float, time: float) -> None:
        """`time` is in the file. `start` is where the file begins in the footage, anew at each repeat."""
        if self._packets is None or start != self._start:
            self.close()
            self._sink.reconnected()
            self._packets, self._start, self._reached = self._from_key_frame(time), start, -math.inf
        while self._reached < time + _AHEAD_S and (found := next(self._packets, None)):
            packet, self._reached = found
            self._sink.add_packet(packet, start + self._reached, start + self._reached)

    def _from_key_frame(self, first: float) -> Generator[tuple[Any, float]]:
        """Packets and their times, from the last key frame that is no later than `first`."""
        import av

        waiting: list[tuple[Any, float]] = []
        with contextlib.closing(_opened(self._port, self._place, self._options)) as video:
            origin = float(video.stream.start_time * video.stream.time_base)
            origin -= self._options.offset(self._port)
            has_begun = False
            try:
                for packet in video.container.demux(video.stream):
                    if (stamp := stamp_of(packet)) is None:
                        continue
                    if packet.is_keyframe and stamp - origin <= first:
                        waiting.clear()
                    waiting.append((packet, stamp - origin))
                    if has_begun := has_begun or stamp - origin >= first:
                        yield from waiting
                        waiting.clear()
            except av.FFmpegError as error:
                note(f"{hide_url(self._place)} is damaged, so its footage ends early: {reason(error)}.")

    def close(self) -> None:
        if self._packets:
            self._packets.close()
