"""A short cut for the PNG files that OpenCV writes, as many data sets' are.

Such a file stores each pixel as the difference from its left neighbour. libdeflate inflates it in half
of zlib's time, and the differences add up at vector speed. Any other PNG is left to OpenCV.
"""

import struct
import zlib
from typing import Any

import cv2
import deflate
import numpy as np
from numpy.typing import NDArray

SIGNATURE = b"\x89PNG\r\n\x1a\n"

Chunks = dict[bytes, list[memoryview]]

_CHANNELS = {0: 1, 2: 3}  # by colour type: grey and RGB
_SUB_FILTER = 1
_STRIP_BYTES = 200_000  # two strips stay in the CPU's cache


def size(data: bytes) -> tuple[int, int]:
    if len(data) < 33 or data[8:16] != b"\0\0\0\x0dIHDR":
        raise ValueError("its header is damaged or cut short")
    width, height = struct.unpack_from(">II", data, 16)
    return width, height


def filtered_rows(chunks: Chunks) -> NDArray[np.uint8] | None:
    """The differences, [H,W,C], or None where the short cut does not apply.

    Raises ValueError for a damaged file, before libpng can print about it.
    """
    width, height, depth, colour, _, _, interlaced = struct.unpack(">IIBBBBB", chunks[b"IHDR"][0])
    if depth != 8 or colour not in _CHANNELS or interlaced or b"eXIf" in chunks:
        return None
    packed = b"".join(chunks.get(b"IDAT", []))
    stride = 1 + width * _CHANNELS[colour]
    if not _starts_with_sub(packed, stride):
        return None
    try:
        raw = np.frombuffer(deflate.zlib_decompress(packed, height * stride), np.uint8)
    except deflate.DeflateError:
        return None  # libpng forgives some of what libdeflate does not
    if raw.size != height * stride or (raw[::stride] != _SUB_FILTER).any():
        return None
    return raw.reshape(height, stride)[:, 1:].reshape(height, width, -1)


def chunks_of(data: bytes) -> Chunks:
    chunks: Chunks = {}
    view, at = memoryview(data), len(SIGNATURE)
    while b"IEND" not in chunks:
        length = int.from_bytes(view[at : at + 4], "big")
        if at + 12 + length > len(data):
            raise ValueError("it is cut short")
        chunks.setdefault(data[at + 4 : at + 8], []).append(view[at + 8 : at + 8 + length])
        at += 12 + length
    return chunks


def _starts_with_sub(packed: bytes, stride: int) -> bool:
    """Encoders that choose a filter for each row show it early, so little is inflated in vain."""
    try:
        head = zlib.decompressobj().decompress(packed[: 16 * stride + 1024], 16 * stride)
    except zlib.error:
        raise ValueError("its compressed data is damaged") from None
    return set(head[::stride]) == {_SUB_FILTER}


def unfilter(rows: NDArray[np.uint8], out: NDArray[Any]) -> None:
    """Writes the picture into `out`, which is BGR [H,W,3] or grey [H,W]."""
    height, width, channels = rows.shape
    conversion = {(1, 3): cv2.COLOR_GRAY2BGR, (3, 2): cv2.COLOR_RGB2GRAY, (3, 3): cv2.COLOR_RGB2BGR}.get(
        (channels, out.ndim)
    )
    step = max(1, _STRIP_BYTES // (width * channels))
    strips = np.empty((2, min(step, height), width, channels), np.uint8)
    for top in range(0, height, step):
        sums, spare = strips[:, : min(step, height - top)]
        sums[:] = rows[top : top + step]
        # A running sum by doubling: after each pass a pixel holds twice as many of its left neighbours.
        span = 1
        while span < width:
            flat, shift = sums.reshape(-1), span * channels
            np.add(flat[shift:], flat[:-shift], out=spare.reshape(-1)[shift:])
            spare[:, :span] = sums[:, :span]  # these took from the row above
            sums, spare, span = spare, sums, span * 2
        if conversion is None:
            out[top : top + step] = sums[..., 0]
        else:
            cv2.cvtColor(sums, conversion, dst=out[top : top + step])
