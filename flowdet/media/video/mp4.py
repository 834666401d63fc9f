"""H.264 in a fragmented MP4 that is playable after every frame, and can be cut back to any of them.

libav encodes, and writes the header. Its muxer holds a frame back and cannot add to an existing file, so
each frame's fragment is laid out by `mp4_boxes.py`. A frame's length is not known until the next
one comes: it is first guessed, then corrected in place.
"""

import io
import struct
from dataclasses import asdict, dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
from numpy.typing import NDArray

from flowdet.errors import FlowdetError
from flowdet.files.rotation import Rotation, Series
from flowdet.files.storage import GrowingFile
from flowdet.media.video.mp4_boxes import FIRST_DURATION_AT, FRAGMENTED, TICKS, Sample, fragment, with_lengths
from flowdet.platform.disk import remove_if_free


def even_sized(picture: NDArray[Any]) -> NDArray[Any]:
    """In colour, and of the even size that browsers want."""
    if picture.ndim == 2:
        picture = cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR)
    below, beside = picture.shape[0] % 2, picture.shape[1] % 2
    return (
        cv2.copyMakeBorder(picture, 0, below, 0, beside, cv2.BORDER_REPLICATE) if below or beside else picture
    )


class H264Encoder:
    def __init__(
        self, width: int, height: int, crf: int, threads: int, key_every: int = 60, preset: str = "ultrafast"
    ) -> None:
        """`superfast` takes 1.7 times as long as `ultrafast`, for a quarter fewer bytes."""
        import av

        if "libx264" not in av.codecs_available:
            raise FlowdetError("This build of PyAV has no H.264 encoder. Install its wheel: pip install av")
        sink = io.BytesIO()
        self._container = av.open(sink, "w", format="mp4", container_options=dict(FRAGMENTED))
        # zerolatency: each frame comes out as it goes in, so a snapshot never leaves one behind.
        coding = {"preset": preset, "tune": "zerolatency", "crf": str(crf), "g": str(key_every)}
        # Without these three tools `superfast` is faster, for up to a fifth more bytes and a sharper picture.
        coding["x264-params"] = "aq-mode=0:scenecut=0:partitions=none"
        stream: Any = self._container.add_stream("libx264", 30, coding | {"colorspace": "smpte170m"})
        self._codec = stream.codec_context
        self._codec.width, self._codec.height, self._codec.pix_fmt = width, height, "yuv420p"
        self._codec.thread_count = threads
        self._container.start_encoding()
        self.header, self.parameters = sink.getvalue(), bytes(self._codec.extradata)
        self._count = 0

    def encode(self, picture: NDArray[Any], key: bool = False) -> tuple[bytes, bool]:
        """Its bytes, and whether it is a key frame. With `key` it is sure to be one."""
        import av

        planes: Any = cv2.cvtColor(picture, cv2.COLOR_BGR2YUV_I420)
        frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        frame.pts, frame.time_base = self._count, Fraction(1, 30)
        if key:
            frame.pict_type = av.video.frame.PictureType.I
        self._count += 1
        (packet,) = self._codec.encode(frame)
        return bytes(packet), packet.is_keyframe

    def close(self) -> None:
        self._container.close()


@dataclass
class _PartState:
    part: int = 0
    size: int = 0
    frames: int = 0
    width: int = 0
    height: int = 0
    origin: float = 0  # the time of the part's first frame
    tick: int = 0  # of its last frame
    fragment: int = 0  # where that one starts


class Mp4Writer:
    """One source's pictures. A new part starts when the size changes, time goes back, or rotation is due."""

    def __init__(self, stem: Path, rotation: Rotation, crf: int, threads: int, state: Any = None) -> None:
        self._series = Series(stem, ".mp4")
        self._rotation, self._crf, self._threads = rotation, crf, threads
        self._state = _PartState(**state or {})
        self._encoder: H264Encoder | None = None
        self._header_is_own = False
        stem.parent.mkdir(parents=True, exist_ok=True)
        rotation.remove_after(self._series, self._state.part)
        self._file = GrowingFile(rotation.path(self._series, self._state.part))
        if self._file.stored() < self._state.size:  # deleted or shortened since the snapshot, so leave it
            self._next_part()
        self._file.rewind(self._state.size)

    def state(self) -> dict[str, Any]:
        return asdict(self._state)

    def add(self, picture: NDArray[Any], time: float) -> None:
        picture = even_sized(picture)
        height, width = picture.shape[:2]
        state = self._state
        follows = (width, height) == (state.width, state.height) and 0 < self._tick(time) - state.tick < 2**31
        if state.frames and (not follows or self._rotation.due(state.size, time - state.origin)):
            self._next_part()
        state = self._state
        if not state.frames:
            state.width, state.height, state.origin = width, height, time
        if not self._encoder:
            self._encoder = H264Encoder(width, height, self._crf, self._threads)
            self._header_is_own = not state.frames

        coded, key = self._encoder.encode(picture)
        if key and not self._header_is_own:  # an earlier run may have had other settings, or another x264
            coded = self._encoder.parameters + coded
        tick = self._tick(time)
        gap = tick - state.tick if state.frames else TICKS // 30
        header = b"" if state.frames else self._encoder.header
        try:
            self._file.add(header + fragment(state.frames + 1, tick, [Sample(with_lengths(coded), key, gap)]))
            if state.frames:
                self._file.put(state.fragment + FIRST_DURATION_AT, struct.pack(">I", gap))
        except OSError:
            self._file.rewind(state.size)
            raise
        state.fragment, state.size = state.size + len(header), self._file.size
        state.frames, state.tick = state.frames + 1, tick

    def _tick(self, time: float) -> int:
        return round((time - self._state.origin) * TICKS)

    def _next_part(self) -> None:
        self.close()
        self._state = _PartState(self._state.part + 1)
        self._file = GrowingFile(self._rotation.path(self._series, self._state.part))
        self._rotation.prune(self._series, self._state.part)

    def close(self) -> None:
        if self._encoder:
            self._encoder.close()
            self._encoder = None
        is_empty = not self._file.stored()
        self._file.close()  # first, since Windows deletes no file that is open
        if is_empty:
            remove_if_free(self._file.path)
