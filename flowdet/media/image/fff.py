"""FLIR's FFF container, which holds one frame of sensor counts among other records.

It is a whole .fff file, a part of a radiometric JPEG, and each frame of a .seq or .csq recording. The layout
is the one that ExifTool documents. No library is used: flirpy caps numpy's version and bundles ExifTool, and
flyr is under a copyleft licence and reads only JPEGs.
"""

import struct
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.media.image import jpeg, png
from flowdet.media.image.pixels import PortFormat, damage_reported

SIGNATURE = b"FFF\0"

_HEADER_BYTES, _ENTRY_BYTES, _COUNTS_HEADER_BYTES = 64, 32, 32
_VERSION_AT, _VERSIONS = 20, range(100, 200)
_MOST_RECORDS = 1000
_COUNTS, _CAMERA = 1, 32  # kinds of record
_TIME_AT, _RATE_AT = 0x384, 0x464  # in the camera's record


class _Record(NamedTuple):
    start: int
    end: int


class Container:
    """The one that begins at `start` in `data`, which may be a mapped file. Raises ValueError."""

    def __init__(self, data: Any, start: int = 0) -> None:
        self._data = data
        self._records: dict[int, _Record] = {}
        with damage_reported():
            order = ">" if struct.unpack_from(">I", data, start + _VERSION_AT)[0] in _VERSIONS else "<"
            version, index_at, count = struct.unpack_from(f"{order}3I", data, start + _VERSION_AT)
            if data[start : start + 4] != SIGNATURE or version not in _VERSIONS or count > _MOST_RECORDS:
                raise ValueError("FLIR's header is wrong")
            self.end: int = start + max(_HEADER_BYTES, index_at + count * _ENTRY_BYTES)
            for number in range(count):
                entry_at = start + index_at + number * _ENTRY_BYTES
                kind, offset, length = struct.unpack_from(f"{order}H10x2I", data, entry_at)
                if kind:
                    self._records.setdefault(kind, _Record(start + offset, start + offset + length))
                    self.end = max(self.end, start + offset + length)

    @property
    def has_counts(self) -> bool:
        return _COUNTS in self._records

    def size(self) -> tuple[int, int]:
        """Width and height."""
        if not (size := self._fields(_COUNTS, 2, "2H")):
            raise ValueError("it holds none of the sensor's counts")
        return size[0], size[1]

    def time(self) -> float | None:
        """Seconds since 1970."""
        stated = self._fields(_CAMERA, _TIME_AT, "2I")
        return stated[0] + (stated[1] & 0xFFFF) / 1000 if stated else None

    def rate(self) -> int | None:
        """The frames a second that the camera was set to."""
        stated = self._fields(_CAMERA, _RATE_AT, "H")
        return stated[0] if stated else None

    def counts(self, limit: PortFormat) -> NDArray[np.uint16]:
        width, height = self.size()
        limit.check_size(width, height)
        record = self._records[_COUNTS]
        if record.end > len(self._data):
            raise ValueError("its counts are cut short")
        stored = self._data[record.start + _COUNTS_HEADER_BYTES : record.end]
        with damage_reported():
            if stored.startswith(png.SIGNATURE):
                return _from_png(stored, width, height)
            if stored.startswith(jpeg.SIGNATURE) and len(stored) != 2 * width * height:
                import imagecodecs

                return np.asarray(imagecodecs.jpegls_decode(stored, out=np.empty((height, width), np.uint16)))
            counts = np.frombuffer(stored, f"{self._order(record)}u2", width * height)
            return counts.reshape(height, width).astype(np.uint16)

    def _fields(self, kind: int, at: int, layout: str) -> tuple[int, ...]:
        """Empty where there is no such record, or it ends before them."""
        record = self._records.get(kind)
        if not record or record.start + at + struct.calcsize(layout) > min(record.end, len(self._data)):
            return ()
        return struct.unpack_from(self._order(record) + layout, self._data, record.start + at)

    def _order(self, record: _Record) -> str:
        """Each record has a byte order of its own, which shows in the small number that it begins with."""
        return "<" if self._data[record.start] else ">"


def _from_png(data: bytes, width: int, height: int) -> NDArray[np.uint16]:
    """Most cameras write the PNG's two bytes the wrong way round, but not all. The right way is smoother."""
    if png.size(data) != (width, height):
        raise ValueError("its counts are not of the stated size")
    counts = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH)
    if counts is None:
        raise ValueError("its counts cannot be decoded")
    both_ways = (counts.astype(np.uint16), counts.byteswap().astype(np.uint16))
    return min(both_ways, key=lambda one: int(np.abs(np.diff(one.astype(np.int32).ravel())).sum()))
