"""Whether decoding can begin at a packet, and give the pixels that decoding from the start would.

A container's key flag does not promise that. H.264 also sets it where a picture only begins to refresh
itself, and some muxers set it on every packet. So the packet's own headers are read.
"""

from collections.abc import Iterator
from typing import Any

_TRUSTED_FLAGS = ("vp9", "av1", "ffv1")
_START_CODE = b"\0\0\1"
_LENGTH_SIZE_AT = {"h264": 4, "hevc": 21}  # the byte of an MP4's decoder configuration that has it

_H264_IDR, _H264_SEI, _H264_SPS = 5, 6, 7
_RECOVERY_POINT = 6  # a kind of SEI message
_AT_ONCE_AND_EXACT = 0b11  # its first two bits: recovery takes no frames, and gives an exact match
_HEVC_RANDOM_ACCESS, _HEVC_SPS = range(16, 22), 33


class KeyFrames:
    """Judges one stream's key packets, in their order."""

    def __init__(self, decoder: Any) -> None:
        self._codec: str = decoder.codec.canonical_name
        self.codec_is_known = bool(
            self._codec in (*_TRUSTED_FLAGS, *_LENGTH_SIZE_AT) or decoder.codec.intra_only
        )
        header = decoder.extradata or b""
        at = _LENGTH_SIZE_AT.get(self._codec, len(header))
        self._length_size = (header[at] & 3) + 1 if len(header) > at and header[0] == 1 else 0
        # Once parameter sets have come among the packets, those in the header may be out of date.
        self._needs_parameters = not self._length_size

    def can_begin_at(self, packet: Any) -> bool:
        if self._codec not in _LENGTH_SIZE_AT:
            return True
        units = [unit for unit in self._nal_units(bytes(packet)) if unit]
        if self._codec == "hevc":
            kinds = {unit[0] >> 1 & 63 for unit in units}
            exact, has_parameters = not kinds.isdisjoint(_HEVC_RANDOM_ACCESS), _HEVC_SPS in kinds
        else:
            kinds = {unit[0] & 31 for unit in units}
            exact = _H264_IDR in kinds or any(map(_is_exact_recovery_point, units))
            has_parameters = _H264_SPS in kinds
        self._needs_parameters |= has_parameters
        return exact and (has_parameters or not self._needs_parameters)

    def _nal_units(self, data: bytes) -> Iterator[bytes]:
        if not self._length_size:
            yield from data.split(_START_CODE)[1:]
            return
        end = 0
        while (start := end + self._length_size) < len(data):
            end = start + int.from_bytes(data[end:start], "big")
            yield data[start:end]


def _is_exact_recovery_point(unit: bytes) -> bool:
    """An open group of pictures begins with one of these in place of an IDR picture."""
    if unit[0] & 31 != _H264_SEI or len(unit) < 4:
        return False
    return unit[1] == _RECOVERY_POINT and unit[3] >> 6 == _AT_ONCE_AND_EXACT
