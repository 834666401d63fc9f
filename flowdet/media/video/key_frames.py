"""Whether decoding can begin at a packet, and give the pixels that decoding from the start would.

A container's key flag does not promise that. H.264 also sets it where a picture only begins to refresh
itself, and some muxers set it on every packet. So the packet's own headers are read.
"""

import re
from collections.abc import Iterator
from typing import Any

_TRUSTED_FLAGS = ("vp9", "av1", "ffv1")
_START_CODE = b"\0\0\1"
_LENGTH_SIZE_AT = {"h264": 4, "hevc": 21}  # the byte of an MP4's decoder configuration that has it

_H264_IDR, _H264_SEI, _H264_SPS = 5, 6, 7
_RECOVERY_POINT = 6  # a kind of SEI message
_AT_ONCE_AND_EXACT = 0b11  # its first two bits: recovery takes no frames, and gives an exact match
_HEVC_RANDOM_ACCESS, _HEVC_SPS = range(16, 22), 33

_MPEG4_PICTURE = re.compile(_START_CODE + rb"\xb6(.)", re.DOTALL)  # its first two bits tell its kind
_MPEG4_PARAMETERS = re.compile(_START_CODE + rb"[\x20-\x2f]")
_MPEG4_INTRA, _MPEG4_PREDICTED = 0, 1
_MPEG4_LARGEST_PLACEHOLDER = 19  # bytes of a picture that is "not coded", for which FFmpeg gives no frame


class KeyFrames:
    """Judges one stream's packets, in their order."""

    def __init__(self, decoder: Any) -> None:
        self._codec: str = decoder.codec.canonical_name
        self.codec_is_known = bool(
            self._codec in (*_TRUSTED_FLAGS, *_LENGTH_SIZE_AT, "mpeg4") or decoder.codec.intra_only
        )
        header = decoder.extradata or b""
        at = _LENGTH_SIZE_AT.get(self._codec, len(header))
        self._length_size = (header[at] & 3) + 1 if len(header) > at and header[0] == 1 else 0
        # Once parameter sets have come among the packets, those in the header may be out of date.
        self._needs_parameters = not (header if self._codec == "mpeg4" else self._length_size)

    def is_one_frame(self, packet: Any) -> bool:
        """MPEG-4 may pack a B-frame in with another frame, and has placeholders that give none."""
        if self._codec != "mpeg4":
            return True
        is_coded = packet.size > _MPEG4_LARGEST_PLACEHOLDER
        return is_coded and _mpeg4_kind(packet) in (_MPEG4_INTRA, _MPEG4_PREDICTED)

    def can_begin_at(self, packet: Any) -> bool:
        if self._codec == "mpeg4":
            exact = _mpeg4_kind(packet) == _MPEG4_INTRA
            has_parameters = _MPEG4_PARAMETERS.search(packet) is not None
        elif self._codec in _LENGTH_SIZE_AT:
            exact, has_parameters = self._read_nal_units(packet)
        else:
            return True
        self._needs_parameters |= has_parameters
        return exact and (has_parameters or not self._needs_parameters)

    def _read_nal_units(self, packet: Any) -> tuple[bool, bool]:
        """Whether its picture is exact by itself, and whether it brings its parameter sets."""
        units = [unit for unit in self._nal_units(bytes(packet)) if unit]
        if self._codec == "hevc":
            kinds = {unit[0] >> 1 & 63 for unit in units}
            return not kinds.isdisjoint(_HEVC_RANDOM_ACCESS), _HEVC_SPS in kinds
        kinds = {unit[0] & 31 for unit in units}
        return _H264_IDR in kinds or any(map(_is_exact_recovery_point, units)), _H264_SPS in kinds

    def _nal_units(self, data: bytes) -> Iterator[bytes]:
        if not self._length_size:
            yield from data.split(_START_CODE)[1:]
            return
        end = 0
        while (start := end + self._length_size) < len(data):
            end = start + int.from_bytes(data[end:start], "big")
            yield data[start:end]


def _mpeg4_kind(packet: Any) -> int | None:
    picture = _MPEG4_PICTURE.search(packet)
    return picture[1][0] >> 6 if picture else None


def _is_exact_recovery_point(unit: bytes) -> bool:
    """An open group of pictures begins with one of these in place of an IDR picture."""
    if unit[0] & 31 != _H264_SEI or len(unit) < 4:
        return False
    return unit[1] == _RECOVERY_POINT and unit[3] >> 6 == _AT_ONCE_AND_EXACT
