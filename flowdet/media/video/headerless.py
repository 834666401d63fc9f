"""Files of bare frames, such as a Y16 capture. Only the reader's option libav can say what they hold."""

import os
from collections.abc import Mapping
from typing import Any

from flowdet.media.image.suffixes import IMAGES
from flowdet.media.video.suffixes import HEADERLESS, VIDEOS
from flowdet.node import note

_PIXEL_FORMATS = {".y16": "gray16le", ".yuv": "yuv420p"}


def libav_options(path: str, given: Mapping[str, str], prefix: str) -> dict[str, str] | None:
    """None for a file that FFmpeg is left to recognise. `prefix` begins this port's option names."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in HEADERLESS and (suffix in IMAGES | VIDEOS or "video_size" not in given):
        return None
    pixel_format = given.get("pixel_format", _PIXEL_FORMATS.get(suffix))
    if pixel_format and "video_size" in given:
        return {"pixel_format": pixel_format}
    if _is_coded_video(path):
        return None
    raise ValueError(
        "it has no header, so give its size and pixel format, as in"
        f" {prefix}.video_size=640x512 {prefix}.pixel_format=gray16le"
    )


def _is_coded_video(path: str) -> bool:
    """Bare H.264 and JPEGs go by such names too, and begin with a start code."""
    with open(path, "rb") as file:
        return file.read(4).startswith((b"\0\0\0\1", b"\0\0\1", b"\xff\xd8\xff"))


def note_leftover(path: str, packet: Any) -> None:
    """`packet` is the first. A wrong size gives frames with no error, but seldom a whole number of them."""
    if packet.size and os.path.getsize(path) % packet.size:
        note(f"{path} ends within a frame: it is cut short, or video_size or pixel_format is wrong.")
