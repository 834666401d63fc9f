"""A video file as segments that can be decoded apart, each from a key frame up to the next.

The packets' stamps tell which frames a decoder will give, without decoding any. That holds only for a regular
file, so any doubt raises NotSeekable, and the file is then read from its start by one reader.

In an open group of pictures, some frames are stored after a key frame but shown before it. Those *leading*
frames refer to the group before, so they belong to its segment, which is decoded a little past the key frame.
"""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from flowdet.errors import FlowdetError, NotSeekable
from flowdet.media.video.clip_reader import ClipReader
from flowdet.media.video.convert import may_hold_counts
from flowdet.media.video.frames import DecodedFrame
from flowdet.media.video.key_frames import KeyFrames
from flowdet.media.video.reader import VideoInput, VideoOptions, reason

LEAST_PACKETS = 24  # in a segment, so that seeking costs little where every frame is a key frame
_MOST_B_FRAMES, _MOST_REORDERING_S = 16, 2
_FORMATS = ("mp4", "matroska", "mpegts", "avi")


class Segment(NamedTuple):
    """Stamps are in the ticks of the stream's own clock."""

    file: Path
    key_stamp: int  # when its first packet is shown
    seek_to: int | None  # when that packet is decoded. None at the start of the file
    packets: int


class Place(NamedTuple):
    segment: Segment
    stamp: int


class ClipIndex(ClipReader):
    """Gives each frame's place where a ClipReader gives its image."""

    def __init__(self, port: str, place: str, options: VideoOptions) -> None:
        if not os.path.isfile(place):
            raise NotSeekable("it reads from an address, not from files")
        super().__init__(port, place, options)
        self._file = Path(place)
        self._wanted = options.formats.get(port)

    def _in_display_order(self) -> Iterator[tuple[float, Any]]:
        import av

        try:
            for segment, stamps in self._segments():
                yield from ((stamp * self._tick_s, Place(segment, stamp)) for stamp in sorted(stamps))
        except (av.FFmpegError, OSError, ValueError):
            raise self._refusal("is damaged") from None

    def _segments(self) -> Iterator[tuple[Segment, list[int]]]:
        """Each with the stamps of the frames that it shows."""
        packets = self._packets()
        first, can_begin = next(packets, (None, False))
        if first is None or not can_begin:
            raise self._refusal("does not begin with a key frame")
        key, key_number, seek_to = first.pts, 0, None
        shown = [] if first.is_discard else [key]
        next_key, next_key_number = None, 0  # a key frame whose leading frames may be still to come
        latest, number, reordered = key, 0, False
        last_leap = None  # the number of the last packet that was stamped far ahead of the others
        for number, (packet, can_begin) in enumerate(packets, 1):
            stamp = packet.pts
            reordered |= stamp < latest
            if abs(stamp - latest) * self._tick_s > self._most_reordering_s():
                if stamp < latest:
                    raise self._refusal("has timestamps that go back")
                last_leap = number
            if next_key is not None and stamp > next_key.pts:
                has_leading_frames = number > next_key_number + 1
                end = number if has_leading_frames else next_key_number
                yield Segment(self._file, key, seek_to, end - key_number), self._checked(shown, reordered)
                key, key_number, shown = next_key.pts, next_key_number, [next_key.pts]
                seek_to, next_key = key if next_key.dts is None else next_key.dts, None
            if (packet.is_keyframe and stamp <= latest) or (stamp <= key and not packet.is_discard):
                raise self._refusal("has timestamps that go back")
            latest = max(latest, stamp)
            if packet.is_discard:
                continue
            if can_begin and number - key_number >= LEAST_PACKETS:
                next_key, next_key_number = packet, number
            else:
                shown.append(stamp)
        if next_key is not None:
            shown.append(next_key.pts)
        # If such a stamp is wild, its frame may be shown before the others, and none follows to tell.
        if self._most_reordering_s() and last_leap and number - last_leap < _MOST_B_FRAMES:
            raise self._refusal("ends with a leap of its timestamps")
        if "mp4" in self._format and number + 1 < len(self._video.stream.index_entries):
            raise self._refusal("is cut short")
        yield Segment(self._file, key, seek_to, number + 1 - key_number), self._checked(shown, reordered)

    def _most_reordering_s(self) -> float:
        """How far B-frames can set a stamp back. A stamp that goes back further follows a wild one."""
        if not self._video.stream.codec_context.has_b_frames:
            return 0
        return max(_MOST_REORDERING_S, _MOST_B_FRAMES * self._period)

    def _packets(self) -> Iterator[tuple[Any, bool]]:
        """Each with whether decoding can begin there."""
        container, stream = self._video.container, self._video.stream
        decoder = stream.codec_context
        key_frames = KeyFrames(decoder)
        if not any(name in self._format for name in _FORMATS):
            raise self._refusal("is not an MP4, MOV, Matroska, WebM, MPEG-TS or AVI file")
        if self._wanted and self._wanted.has_default_mapping and may_hold_counts(decoder, self._wanted):
            raise self._refusal('is deep grey, whose mapping follows earlier frames unless "levels" is set')
        if not key_frames.codec_is_known:
            raise self._refusal(f"is in {decoder.name}, whose packets do not tell its frames")
        for number, packet in enumerate(container.demux(stream)):
            if not packet.size and packet.dts is None:  # PyAV's mark of the end
                return
            if packet.is_corrupt or not packet.size:
                raise self._refusal("is damaged")
            if not key_frames.is_one_frame(packet):
                raise self._refusal(f"is in {decoder.name} with B-frames, empty frames or global motion")
            if packet.pts is None or self._stamp(packet) != packet.pts * self._tick_s:
                raise self._refusal("does not state when each frame is shown")
            if number == 0 and packet.is_keyframe and decoder.name == "h264" and self._is_interlaced(packet):
                raise self._refusal("is interlaced")
            yield packet, packet.is_keyframe and key_frames.can_begin_at(packet)

    def _is_interlaced(self, key_packet: Any) -> bool:
        """H.264 may then have a packet for each field. The copy is decoded even if an edit list hides it."""
        import av

        frames = [*self._video.decode(av.Packet(bytes(key_packet))), *self._video.decode(None)]
        return len(frames) != 1 or bool(frames[0].frame.interlaced_frame)

    def _checked(self, shown: list[int], reordered: bool) -> list[int]:
        if len(set(shown)) < len(shown):
            raise self._refusal("has frames that share a timestamp")
        # A raw stream that was copied into a container has B-frames, but stamps in the order of decoding.
        if len(shown) >= LEAST_PACKETS and self._video.stream.codec_context.has_b_frames and not reordered:
            raise self._refusal("does not state when each frame is shown")
        return shown

    def _refusal(self, why: str) -> NotSeekable:
        return NotSeekable(f"{self.place} {why}")


class SegmentDecoder:
    """Gives one port's frames by their places. It is quick where each follows the last in its segment."""

    def __init__(self, port: str, options: VideoOptions) -> None:
        self._port, self._options = port, options
        self._video: VideoInput | None = None
        self._last: Place | None = None
        self._frames: Iterator[DecodedFrame] = iter(())
        self._ahead: DecodedFrame | None = None  # the next to be shown
        self._failures: dict[int, str] = {}  # by stamp

    def image_at(self, place: Place) -> DecodedFrame | str:
        """Text says why there is none."""
        import av

        (segment, stamp), last = place, self._last
        try:
            if last is None or last.segment != segment or stamp <= last.stamp:
                same_file = last is not None and last.segment.file == segment.file
                self._frames, self._ahead = self._decoded(segment, same_file), None
            self._last = place
            while self._ahead is None or self._ahead.frame.pts < stamp:
                if (decoded := next(self._frames, None)) is None:
                    break
                self._ahead = decoded
        except (av.FFmpegError, OSError, ValueError) as error:
            self._last = None
            raise FlowdetError(f"{segment.file} can no longer be read: {reason(error)}.") from None
        if self._ahead and self._ahead.frame.pts == stamp and not self._ahead.frame.is_corrupt:
            decoded, self._ahead = self._ahead, None
            return decoded
        return f"{segment.file} is damaged here{self._failures.get(stamp, '')}."

    def _decoded(self, segment: Segment, same_file: bool) -> Iterator[DecodedFrame]:
        import av

        self._failures.clear()
        video, packets = self._begin_at(segment, same_file)
        for packet in itertools.chain(itertools.islice(packets, segment.packets), [None]):
            try:
                yield from (one for one in video.decode(packet) if one.frame.pts is not None)
            except (av.FFmpegError, ValueError) as error:
                if packet is not None:
                    self._failures[packet.pts] = f": {reason(error)}"

    def _begin_at(self, segment: Segment, same_file: bool) -> tuple[VideoInput, Iterator[Any]]:
        """A seek lands only near its target in some containers, so the key packet is found by its stamp."""
        import av

        video = self._video if self._video and same_file and segment.seek_to is not None else None
        video = video or self._open(segment.file)
        packets = None
        if segment.seek_to is not None:
            try:
                video.container.seek(segment.seek_to, stream=video.stream)
                packets = _from_key(video, segment)
            except av.FFmpegError:
                packets = None
            if packets is None:
                video = self._open(segment.file)
        if (packets := packets or _from_key(video, segment)) is None:
            raise ValueError("it has changed since the run began")
        return video, packets

    def _open(self, file: Path) -> VideoInput:
        self.close()
        self._video = VideoInput(self._port, str(file), self._options)
        return self._video

    def close(self) -> None:
        if self._video:
            self._video.close()
            self._video = None


def _from_key(video: VideoInput, segment: Segment) -> Iterator[Any] | None:
    """The packets from the segment's first on, or None if the file is past that one."""
    packets = video.container.demux(video.stream)
    for packet in packets:
        if packet.pts is not None and packet.pts >= segment.key_stamp:
            return itertools.chain([packet], packets) if packet.pts == segment.key_stamp else None
    return None
