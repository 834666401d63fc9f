"""A camera's last minutes, kept on disk as it sent them, for clips to be cut from.

It is written where the camera is read, so it has every frame whatever the graph drops, and outlives any kill.
Each picture of a source has a series of segments, .footage/SOURCE/PORT.MILLISECONDS.packets. A segment is
MessagePack: the version, a `Coding`, then a `Packet` for each frame, the first of them a key frame. Unlike a
container it takes any timestamps, and can be read at any length. `timeline.py` relates its times to
those of the source's frames.
"""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgpack
from numpy.typing import NDArray

from flowdet.files import writing
from flowdet.files.rotation import Series
from flowdet.files.storage import safe_name
from flowdet.media.video.mp4 import H264Encoder, even_sized
from flowdet.platform.disk import remove_if_free

FOLDER = ".footage"
SUFFIX = ".packets"
VERSION = 1
KEPT_S = 180
_SEGMENT_S = 2  # and on to the next key frame
_LONGEST_WITHOUT_KEY_S = 60  # the pictures of a camera that sends none for longer are encoded
_LEAST_AGE_S = 60  # a file is read faster than it was filmed, and its clips need time to be cut
_OUTAGE_S = 5  # pictures that are further apart are encoded apart, so that no clip spans the gap
_COPIED = ("h264", "hevc")
_CRF = 26
_KEY_EVERY, _NEVER = 20, 10_000  # frames
_PRESET = "superfast"  # Footage is kept, so its bytes count for more than those of a passing video.


class Coding(NamedTuple):
    codec: str
    width: int
    height: int
    parameters: bytes  # the parameter sets, which RTSP may send apart from the frames


class Packet(NamedTuple):
    time: float  # on the footage's clock
    stamp: float | None  # on the camera's, which spaces them more evenly
    key: bool
    data: bytes  # with start codes (Annex B)


class Segment(NamedTuple):
    start: float
    path: Path

    def read(self) -> tuple[Coding, list[Packet]] | None:
        """None if it is gone or has no whole packet. A power cut may leave its end torn, or zeros."""
        with contextlib.suppress(FileNotFoundError, ValueError, TypeError, msgpack.UnpackException):
            with self.path.open("rb") as file:
                version, coding, *rest = msgpack.Unpacker(file)
            packets = [Packet(*one) for one in itertools.takewhile(lambda one: isinstance(one, list), rest)]
            if version == VERSION and packets:
                return Coding(*coding), packets
        return None


def folder_of(run_folder: Path, source: str) -> Path:
    return run_folder / FOLDER / safe_name(source)


def stem_of(run_folder: Path, source: str, port: str) -> Path:
    return folder_of(run_folder, source) / port


def _series(stem: Path) -> Series:
    """A segment's number is the time of its start, in milliseconds."""
    return Series(stem, SUFFIX, digits=13)


def segments(stem: Path) -> list[Segment]:
    """Oldest first."""
    return [Segment(milliseconds / 1000, path) for milliseconds, path in _series(stem).files()]


def filmed_until(stem: Path) -> float:
    """The time of the last frame, or minus infinity if there is none."""
    for newest in segments(stem)[-1:]:
        content = newest.read()
        return max(packet.time for packet in content[1]) if content else newest.start
    return -math.inf


def written_at(segment: Segment) -> float:
    try:
        return segment.path.stat().st_mtime
    except FileNotFoundError:
        return 0


class FootageWriter:
    """Serves one picture of one source, from one thread at a time. It holds no file open."""

    def __init__(
        self, stem: Path, convert: Callable[[Any], NDArray[Any]], origin: float = 0, live: bool = True
    ) -> None:
        """`convert` makes an array of what `add_picture` is given. `origin` is added to every time."""
        self._stem, self._convert, self._origin, self._live = stem, convert, origin, live
        self._encoded_at = -math.inf
        self._segment: Segment | None = None
        self._coding: Coding | None = None
        self._encoder: H264Encoder | None = None
        self._stream: Any = None  # whose packets are being copied
        self._start_codes: Any = None

    @property
    def is_copying(self) -> bool:
        return self._stream is not None

    def add_packet(self, packet: Any, at: float, stamp: float | None) -> None:
        """One of PyAV's, once its decoder knows the picture's size."""
        at += self._origin
        stream, decoder = packet.stream, packet.stream.codec_context
        if not packet.size or decoder.name not in _COPIED or not decoder.width:
            return
        parameters = bytes(decoder.extradata or b"")
        has_lengths = parameters[:1] == b"\1"  # in place of start codes, as in RTMP and DASH
        if packet.is_keyframe and stream is not self._stream:
            import av

            self._stream, self._segment, self._encoder = stream, None, None
            name = f"{decoder.name}_mp4toannexb,dump_extra"  # the second puts parameters in each key frame
            self._start_codes = av.BitStreamFilterContext(name, stream) if has_lengths else None
        elif not packet.is_keyframe and self._segment and at - self._segment.start > _LONGEST_WITHOUT_KEY_S:
            self._stream = None
        if stream is self._stream:
            coding = Coding(decoder.name, decoder.width, decoder.height, b"" if has_lengths else parameters)
            key = packet.is_keyframe
            data = b"".join(map(bytes, self._start_codes.filter(packet) if self._start_codes else [packet]))
            self._add(coding, Packet(at, stamp, key, data))

    def add_picture(self, image: Any, at: float) -> None:
        """Encodes it, unless its packet was kept."""
        if self.is_copying:
            return
        picture = even_sized(self._convert(image))
        height, width = picture.shape[:2]
        at, before = at + self._origin, self._encoded_at
        self._encoded_at = at
        same_size = self._coding and (self._coding.width, self._coding.height) == (width, height)
        if not self._encoder or not same_size or abs(at - before) > _OUTAGE_S:
            key_every = _KEY_EVERY if self._live else _NEVER
            self._encoder, self._segment = H264Encoder(width, height, _CRF, 1, key_every, _PRESET), None
        # Clips start at whole seconds. With a key frame at each, a resume changes no clip of a file.
        data, key = self._encoder.encode(picture, key=not self._live and at // 1 != before // 1)
        self._add(Coding("h264", width, height, self._encoder.parameters), Packet(at, at, key, data))

    def reconnected(self) -> None:
        """A new connection may be of another codec."""
        self._stream = self._start_codes = self._encoder = None

    def _add(self, coding: Coding, packet: Packet) -> None:
        with writing(self._stem):
            segment = self._segment
            due = segment and (coding != self._coding or abs(packet.time - segment.start) >= _SEGMENT_S)
            if not segment or (packet.key and due):
                segment = self._begin(coding, packet.time)
            with segment.path.open("ab") as file:
                file.write(msgpack.packb(packet))

    def _begin(self, coding: Coding, at: float) -> Segment:
        self._stem.parent.mkdir(parents=True, exist_ok=True)
        milliseconds = max(0, int(at * 1000))
        segment = Segment(milliseconds / 1000, _series(self._stem).path(milliseconds))
        for spent in _spent(segments(self._stem), segment.start, self._live):
            remove_if_free(spent.path)
        segment.path.write_bytes(msgpack.packb(VERSION) + msgpack.packb(coding))
        self._segment, self._coding = segment, coding
        return segment


def _spent(stored: list[Segment], now: float, live: bool) -> Iterator[Segment]:
    """Those from `now` on, which a resumed file is about to give again, and those that are too old.

    A gap counts for little, so that what was filmed before an outage is still there after it.
    """
    later_s, following = 0.0, now
    for segment in reversed(stored):
        comes_again = segment.start >= now and not live
        if comes_again or (later_s > KEPT_S and _is_settled(segment)):
            yield segment
        elif segment.start < now:
            later_s += min(following - segment.start, 10)
            following = segment.start


def _is_settled(segment: Segment) -> bool:
    """A date in the future is from before the clock was set back."""
    return abs(time.time() - written_at(segment)) > _LEAST_AGE_S
