"""Cuts a stretch of footage into an MP4, without encoding it again."""

import contextlib
import io
import itertools
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from numpy.typing import NDArray

from flowdet.media.image.pixels import PortFormat
from flowdet.media.video.convert import FrameConverter
from flowdet.media.video.frames import DecodedFrame
from flowdet.media.video.mp4_boxes import FRAGMENTED, TICKS
from flowdet.site.footage import Coding, Packet, Segment
from flowdet.site.resumed_decoding import last_frame

SAME_MOMENT_S = 0.02
NEAR_S = 1.0  # a frame that is further from an event does not show it
_CLOCKS_AGREE_S = 1.0


class Excerpt(NamedTuple):
    coding: Coding
    packets: list[Packet]  # in the order of decoding, from a key frame

    def mp4(self) -> bytes:
        import av

        shown = display_ticks(self.packets)
        in_order = sorted(shown)
        delay = max(decoded - own for decoded, own in zip(in_order, shown, strict=True))  # that B-frames need
        durations, sink = durations_of(in_order), io.BytesIO()
        with self._muxer(sink, {}) as container:
            stream = container.streams.video[0]
            for number, packet in enumerate(self.packets):
                coded = av.Packet(packet.data if number else self.coding.parameters + packet.data)
                coded.stream, coded.time_base, coded.is_keyframe = stream, Fraction(1, TICKS), packet.key
                coded.pts, coded.dts = shown[number], in_order[number] - delay
                coded.duration = durations[number]
                container.mux(coded)
        return sink.getvalue()

    def fragmented_header(self) -> bytes:
        """The start of a fragmented MP4 of such frames."""
        sink = io.BytesIO()
        with self._muxer(sink, FRAGMENTED) as container:
            container.start_encoding()
            return sink.getvalue()

    @contextlib.contextmanager
    def _muxer(self, sink: io.BytesIO, options: Mapping[str, str]) -> Iterator[Any]:
        import av

        with (
            self._opened(self.packets[:1]) as first,
            av.open(sink, "w", format="mp4", container_options=dict(options)) as container,
        ):
            stream = container.add_stream_from_template(first.streams.video[0], opaque=True)
            stream.time_base = Fraction(1, TICKS)
            if self.coding.codec == "hevc":
                stream.codec_context.codec_tag = "hvc1"  # Safari plays no other
            yield container

    def distance_to(self, time: float) -> float:
        """The seconds from that time to the nearest frame."""
        return min(abs(packet.time - time) for packet in self.packets)

    def covers(self, time: float) -> bool:
        times = [packet.time for packet in self.packets]
        is_within = min(times) - SAME_MOMENT_S <= time <= max(times) + SAME_MOMENT_S
        return is_within and self.distance_to(time) < NEAR_S

    def picture(self, time: float) -> NDArray[Any] | None:
        """The one of about that time."""
        nearest = min((packet.time for packet in self.packets), key=lambda own: abs(own - time))
        needed = _between(self.packets, nearest, nearest)
        if needed and all(one.time < later.time for one, later in itertools.pairwise(self.packets)):
            coded = [self.coding.parameters + needed[0].data, *(packet.data for packet in needed[1:])]
            if (frame := last_frame(self.coding.codec, coded)) is not None:
                return FrameConverter(PortFormat())(DecodedFrame(frame, 1))
        shown_before = sum(packet.time < nearest for packet in needed)  # with B-frames, not all the others
        with self._opened(needed) as container:
            last = deque(itertools.islice(container.decode(video=0), shown_before + 1), maxlen=1)
        return FrameConverter(PortFormat())(DecodedFrame(last[0], 1)) if last else None

    def _opened(self, packets: Sequence[Packet]) -> Any:
        import av

        coded = self.coding.parameters + b"".join(packet.data for packet in packets)
        return av.open(io.BytesIO(coded), format=self.coding.codec)


def find_excerpt(segments: Sequence[Segment], start: float, time: float, end: float) -> Excerpt | None:
    """From the key frame before `start` to `end`. Where the coding changes, the part with `time` in it."""
    first = max((number for number, one in enumerate(segments) if one.start <= start), default=0)
    parts = [part for one in segments[first:] if one.start <= end and (part := one.read())]
    found = None
    for coding, alike in itertools.groupby(parts, key=lambda part: part[0]):
        packets = _between(list(_joined([own for _, own in alike])), start, end)
        if packets and (found is None or packets[0].time <= time):
            found = Excerpt(coding, packets)
    return found


def _joined(parts: Sequence[list[Packet]]) -> Iterator[Packet]:
    """A file that was resumed has given its last frames twice. Their stamp is their time."""
    for packets, following in itertools.zip_longest(parts, parts[1:]):
        for packet in packets:
            if not (following and packet.stamp == packet.time >= following[0].time):
                yield packet


def _between(packets: list[Packet], start: float, end: float) -> list[Packet]:
    return [packets[index] for index in indexes_between(packets, start, end)]


def indexes_between(packets: Sequence[Packet], start: float, end: float) -> list[int]:
    """Of the frames from the key frame before `start` to `end`."""
    inside = [number for number, packet in enumerate(packets) if start <= packet.time <= end]
    if not inside:
        return []
    first = max(number for number in range(inside[0] + 1) if packets[number].key or not number)
    # Frames that follow the key frame yet are shown before it need those that were cut off.
    following = range(first + 1, inside[-1] + 1)
    return [first, *itertools.dropwhile(lambda index: _leads(packets[index], packets[first]), following)]


def _leads(packet: Packet, key_frame: Packet) -> bool:
    if packet.key or packet.stamp is None or key_frame.stamp is None:
        return False
    return 0 < key_frame.stamp - packet.stamp < _CLOCKS_AGREE_S


def durations_of(ticks: Sequence[int]) -> list[int]:
    """Of frames at those rising ticks. The last is taken to be as long as the one before it."""
    steps = [later - earlier for earlier, later in itertools.pairwise(ticks)]
    return [*steps, steps[-1] if steps else TICKS // 30]


def display_ticks(packets: Sequence[Packet]) -> list[int]:
    """Spaced by the camera's stamps, and by this machine's clock across a reconnection. No two are equal."""
    seconds = [0.0]
    for before, packet in itertools.pairwise(packets):
        step = packet.time - before.time
        if packet.stamp is None or before.stamp is None:
            step = max(step, 0)
        elif abs(packet.stamp - before.stamp - step) < _CLOCKS_AGREE_S:
            step = packet.stamp - before.stamp
        seconds.append(seconds[-1] + step)
    ticks, last, origin = [0] * len(packets), -TICKS, min(seconds)
    for number in sorted(range(len(packets)), key=seconds.__getitem__):
        ticks[number] = last = max(round((seconds[number] - origin) * TICKS), last + TICKS // 1000)
    return ticks
