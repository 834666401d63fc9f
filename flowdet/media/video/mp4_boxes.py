"""The few boxes of an MP4 (ISO 14496-12) that are laid out here, as libav cannot add to an existing file."""

import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

TICKS = 90_000  # a second
FRAGMENTED = {"movflags": "empty_moov+default_base_moof", "video_track_timescale": str(TICKS)}
"""The options with which libav writes the header that `fragment`s follow."""
HEAD = struct.Struct(">I4s")  # of any box: its size and its kind
FIRST_DURATION_AT = 88  # within a fragment

_KEY_FRAME, _OTHER_FRAME = 0x02000000, 0x01010000
_START_CODE = b"\0\0\1"
_LENGTH_BYTES = 4


class Sample(NamedTuple):
    data: bytes  # as `with_lengths` gives it
    key: bool
    duration: int
    shown_after: int = 0  # the ticks from its decoding to its display, which B-frames need


def box(kind: bytes, *parts: bytes) -> bytes:
    return HEAD.pack(HEAD.size + sum(map(len, parts)), kind) + b"".join(parts)


def fragment(number: int, tick: int, samples: Sequence[Sample]) -> bytes:
    """Frames from that tick on. It ends with their data."""
    is_reordered = any(sample.shown_after for sample in samples)
    rows = b"".join(
        struct.pack(">III", sample.duration, len(sample.data), _KEY_FRAME if sample.key else _OTHER_FRAME)
        + (struct.pack(">i", sample.shown_after) if is_reordered else b"")
        for sample in samples
    )
    columns = 0x01000F01 if is_reordered else 0x00000701
    data_at = FIRST_DURATION_AT + len(rows) + HEAD.size
    track = (
        box(b"tfhd", struct.pack(">II", 0x020000, 1)),  # offsets count from this fragment; track 1
        box(b"tfdt", struct.pack(">IQ", 1 << 24, tick)),
        box(b"trun", struct.pack(">III", columns, len(samples), data_at), rows),
    )
    head = box(b"moof", box(b"mfhd", struct.pack(">II", 0, number)), box(b"traf", *track))
    return head + box(b"mdat", *(sample.data for sample in samples))


def boxes_in(file: BinaryIO) -> Iterator[tuple[bytes, int, int]]:
    """The kind of each outermost box, and where its content starts and ends. It stops at one that is torn."""
    start, file_size = 0, file.seek(0, 2)
    while start + HEAD.size <= file_size:
        file.seek(start)
        size, kind = HEAD.unpack(file.read(HEAD.size))
        if size < HEAD.size or start + size > file_size:
            return
        yield kind, start + HEAD.size, start + size
        start += size


def with_lengths(coded: bytes) -> bytes:
    """A frame of H.264 or H.265 as an MP4 holds it, from one with start codes (Annex B)."""
    units = [unit for part in coded.split(_START_CODE) if (unit := part.rstrip(b"\0"))]
    return b"".join(len(unit).to_bytes(_LENGTH_BYTES, "big") + unit for unit in units)


def with_start_codes(sample: bytes) -> bytes:
    """Undoes `with_lengths`."""
    units, start = [], 0
    while start < len(sample):
        end = start + _LENGTH_BYTES + int.from_bytes(sample[start : start + _LENGTH_BYTES], "big")
        units.append(b"\0" + _START_CODE + sample[start + _LENGTH_BYTES : end])
        start = end
    return b"".join(units)
