"""A stream that is read only for its footage, such as a camera's main stream beside its substream."""

import contextlib
import re
import time
from typing import Any

from flowdet.media.video.camera_thread import CameraThread, stamp_of
from flowdet.media.video.frames import DecodedFrame
from flowdet.media.video.reader import VideoInput, VideoOptions
from flowdet.media.video.timing import Playout
from flowdet.redaction import hide_url

# The codecs that can be copied, each with the unit of a key frame that states the picture's size.
_SEQUENCE_PARAMETERS = {
    "h264": re.compile(rb"\0\0\x01[\x27\x47\x67].*?\0\0\x01", re.DOTALL),
    "hevc": re.compile(rb"\0\0\x01\x42\x01.*?\0\0\x01", re.DOTALL),
}
_HEAD_BYTES = 4096  # of a key frame, within which that unit lies


def fault_in_codec(video: VideoInput) -> str | None:
    codec = video.stream.codec_context.name
    if codec in _SEQUENCE_PARAMETERS:
        return None
    return f"it is {codec}, and only H.264 and H.265 can be kept without decoding"


class FootageThread(CameraThread):
    """It connects, and times its packets, as a camera does. So both are on one clock."""

    _may_shed = False  # it has no decoding to skip

    def __init__(self, port: str, options: VideoOptions) -> None:
        place, sink = options.footage_streams[port]
        super().__init__(port, place, options, deliver=lambda *_: None)
        self.title = f'The footage_from stream "{port}" of "{options.source}" ({hide_url(place)})'
        self._footage = sink
        self._parameters: list[bytes] | None = None

    def _read_video(self, video: VideoInput) -> None:
        if fault := fault_in_codec(video):
            raise ValueError(fault)
        self._parameters = None
        super()._read_video(video)

    def _read_segments(self, video: VideoInput) -> None:
        playout, released = Playout(), time.monotonic()
        for packet in self._unplayed_packets(video):
            if (stamp := stamp_of(packet)) is None:
                continue
            in_order = stamp if packet.dts is None else float(packet.dts * packet.stream.time_base)
            due, release = playout.schedule(in_order, time.monotonic(), released)
            if self.stopping.wait(release - time.monotonic()):
                return
            released = time.monotonic()
            self._decode(video, packet)
            self._keep(packet, due + stamp - in_order, stamp)

    def _decode(self, video: VideoInput, packet: Any) -> list[DecodedFrame]:
        """Gives no frames. One key frame is decoded where nothing else tells the picture's size."""
        import av

        decoder = video.stream.codec_context
        if packet.is_keyframe:
            parameters = _SEQUENCE_PARAMETERS[decoder.name].findall(memoryview(packet)[:_HEAD_BYTES])
            if not decoder.width or (parameters and self._parameters not in (None, parameters)):
                with contextlib.suppress(av.FFmpegError):
                    video.decode(packet)
            self._parameters = parameters or self._parameters or []
        if packet.size and decoder.width:
            self._heard(decoder)
        return []
