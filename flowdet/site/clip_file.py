"""The file of a clip: an MP4 that events which overlap can share, and that knows which frames are whose.

It starts as a plain MP4 of one event. To take the frames of a later event it is written once more, as a
fragmented MP4, which from then on only grows. What an event adds ends in an `Entry`, as MessagePack in a
`free` box, which players pass over. So the file needs no index beside it, and can be cut back to any entry.
"""

import contextlib
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgpack

from flowdet.media.video import mp4_boxes
from flowdet.media.video.mp4_boxes import HEAD, TICKS, Sample
from flowdet.site.excerpt import Excerpt, display_ticks, durations_of, indexes_between
from flowdet.site.footage import Coding, Packet

VERSION = 1
_MARK = b"flowdet clip"
_UNFINISHED = HEAD.pack(0, b"free")  # a box that players pass over, and that runs to the file's end
_ROUNDING_S = 1e-5  # a file that is read again gives its frames the same times, but for rounding


class Span(NamedTuple):
    """An event's part of the footage, on the footage's clock."""

    start: float
    at: float
    end: float


class Entry(NamedTuple):
    name: str  # of the event's link to the file
    port: str
    span: Span
    frames: Sequence[tuple[float, float | None, bool, int]] = ()  # those it adds: time, stamp, key and size
    decoded_until: int = 0  # the tick at which the last of those is decoded
    coding: Coding | None = None  # only the first entry has it

    def box(self) -> bytes:
        return mp4_boxes.box(b"free", _MARK, msgpack.packb([VERSION, *self], unicode_errors="surrogatepass"))


class ClipFile:
    """Reads the entries of an open file. One of an earlier release has none."""

    def __init__(self, file: BinaryIO) -> None:
        self.entries: list[Entry] = []
        self.frames: list[Packet] = []  # without their data
        self.is_plain = True
        self._ends: list[int] = []  # of each entry
        self._places: list[tuple[int, int]] = []  # of each frame's data in a fragmented file: start and size
        self._decoded_until = -1
        for kind, start, end in mp4_boxes.boxes_in(file):
            self.is_plain &= kind != b"moof"
            if kind == b"free" and (entry := _entry_in(file.read(end - start))):
                self._take(entry, start - HEAD.size, end)

    @classmethod
    def at(cls, path: Path) -> "ClipFile":
        with path.open("rb") as file:
            return cls(file)

    def _take(self, entry: Entry, start: int, end: int) -> None:
        self.entries.append(entry)
        self._ends.append(end)
        place = start - sum(size for *_, size in entry.frames)
        for time, stamp, key, size in entry.frames:
            self.frames.append(Packet(time, stamp, key, b""))
            self._places.append((place, size))
            place += size
        if entry.frames:
            self._decoded_until = entry.decoded_until

    @property
    def size(self) -> int:
        return self._ends[-1] if self._ends else 0

    @property
    def coding(self) -> Coding:
        assert self.entries[0].coding
        return self.entries[0].coding

    def entry_of(self, name: str) -> Entry | None:
        return next((entry for entry in reversed(self.entries) if entry.name == name), None)

    def lacks_of(self, excerpt: Excerpt) -> list[Packet] | None:
        """The frames that it needs to hold all of the excerpt. None if the excerpt does not begin in it."""
        first, last = excerpt.packets[0], excerpt.packets[-1]
        if excerpt.coding != self.coding or _index_of(first, self.frames) is None:
            return None
        if _index_of(last, self.frames) is not None:
            return []
        joint = _index_of(self.frames[-1], excerpt.packets)
        return None if joint is None else excerpt.packets[joint + 1 :]

    def is_all_of(self, excerpt: Excerpt) -> bool:
        return len(self.frames) == len(excerpt.packets) and self.lacks_of(excerpt) == []

    def add(self, file: BinaryIO, entry: Entry, packets: Sequence[Packet]) -> None:
        """A reader finds all of the addition or none, also after a kill. A plain file takes no packets."""
        frames = b""
        if packets:
            frames, entry = self._fragment(entry, packets)
        addition, start = frames + entry.box(), self.size if self.entries else file.seek(0, os.SEEK_END)
        file.truncate(start)
        file.seek(start)
        file.write(_UNFINISHED + addition[HEAD.size :])
        file.seek(start)
        file.write(addition[: HEAD.size])
        file.flush()
        self._take(entry, start + len(frames), start + len(addition))

    def _fragment(self, entry: Entry, packets: Sequence[Packet]) -> tuple[bytes, Entry]:
        all_shown = display_ticks([*self.frames, *packets])
        shown, decoded = all_shown[len(self.frames) :], sorted(all_shown)[len(self.frames) :]
        # Where the last fragment ended between B-frames, it has used a tick that is due only now.
        decoded = [max(tick, self._decoded_until + number) for number, tick in enumerate(decoded, 1)]
        rows = zip(packets, durations_of(decoded), shown, decoded, strict=True)
        samples = [
            Sample(mp4_boxes.with_lengths(packet.data), packet.key, duration, shown_at - decoded_at)
            for packet, duration, shown_at, decoded_at in rows
        ]
        frames = [(*packet[:3], len(sample.data)) for packet, sample in zip(packets, samples, strict=True)]
        fragment = mp4_boxes.fragment(len(self.entries) + 1, decoded[0], samples)
        return fragment, entry._replace(frames=frames, decoded_until=decoded[-1])

    def fragmented(self, file: BinaryIO) -> bytes:
        """A plain file in the form that can grow."""
        packets = self._packets(file, range(len(self.frames)))
        sink = io.BytesIO(Excerpt(self.coding, packets).fragmented_header())
        grown = ClipFile(sink)
        for entry in self.entries:
            grown.add(sink, entry, packets if entry.frames else ())
        return sink.getvalue()

    def cut_back(self, file: BinaryIO, name: str) -> None:
        """To what it was before that event, unless it began with it. Read it anew afterwards."""
        names = [entry.name for entry in self.entries]
        if name in names[1:]:
            file.truncate(self._ends[names.index(name, 1) - 1])

    def moment_of(self, entry: Entry) -> float:
        """The seconds from the start of that event's own clip to the event."""
        own = [self.frames[index] for index in self._indexes_of(entry)]
        nearest = min(range(len(own)), key=lambda index: abs(own[index].time - entry.span.at))
        return display_ticks(own)[nearest] / TICKS

    def own_mp4(self, file: BinaryIO, entry: Entry) -> bytes:
        """The clip that the event would have had alone. Its bytes stay the same when the file grows."""
        return Excerpt(self.coding, self._packets(file, self._indexes_of(entry))).mp4()

    def _indexes_of(self, entry: Entry) -> list[int]:
        return indexes_between(self.frames, entry.span.start, entry.span.end)

    def _packets(self, file: BinaryIO, indexes: Sequence[int]) -> list[Packet]:
        if self.is_plain:
            samples = dict(enumerate(_samples_of_plain(file)))
        else:
            samples = {index: _read(file, *self._places[index]) for index in indexes}
        return [
            self.frames[index]._replace(data=mp4_boxes.with_start_codes(samples[index])) for index in indexes
        ]


def plain_clip(excerpt: Excerpt, entry: Entry) -> bytes:
    frames = [(packet.time, packet.stamp, packet.key, 0) for packet in excerpt.packets]
    return excerpt.mp4() + entry._replace(frames=frames, coding=excerpt.coding).box()


def _entry_in(content: bytes) -> Entry | None:
    if content.startswith(_MARK):
        with contextlib.suppress(ValueError, TypeError, msgpack.UnpackException):  # a power cut has torn it
            stored = msgpack.unpackb(content[len(_MARK) :], unicode_errors="surrogatepass")
            version, name, port, span, frames, decoded_until, coding = stored
            if version == VERSION:
                return Entry(name, port, Span(*span), frames, decoded_until, coding and Coding(*coding))
    return None


def _read(file: BinaryIO, start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)


def _samples_of_plain(file: BinaryIO) -> list[bytes]:
    import av

    with av.open(io.BytesIO(_read(file, 0, -1)), "r") as container:
        return [bytes(packet) for packet in container.demux(video=0) if packet.size]


def _index_of(wanted: Packet, packets: Sequence[Packet]) -> int | None:
    """Frames that arrive together may have one time, so their stamps are compared too."""
    for index in reversed(range(len(packets))):
        apart = packets[index].time - wanted.time, (packets[index].stamp or 0) - (wanted.stamp or 0)
        if max(map(abs, apart)) < _ROUNDING_S:
            return index
    return None
