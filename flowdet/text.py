"""Text files as people save them: any line ending, a byte order mark, UTF-16, or a Windows code page."""

import codecs
import os
from pathlib import Path

from flowdet.errors import FlowdetError

MAX_BYTES = 2**31


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise FlowdetError(f"{path} is larger than {limit:,} bytes, the most for a file of its kind.")
        return path.read_bytes()
    except OSError as error:
        raise FlowdetError(f"{path} cannot be read: {error.strerror}.") from None


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    text = decoded(read_bytes(path, limit))
    if "\0" in text:
        raise FlowdetError(f"{path} is not a text file.")
    return text


def decoded(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        text = data.decode("utf-32", "replace")
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    elif len(data) % 2 == 0 and b"\0" in data[:2] and any(data[:2]):
        text = data.decode("utf-16-le" if data[0] else "utf-16-be", "replace")
    else:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that say something, stripped, with their numbers. Comments start with # or %."""
    lines = (line.strip() for line in read_text(path).split("\n"))
    return [(number, line) for number, line in enumerate(lines, 1) if line and line[0] not in "#%"]


def as_path(text: str) -> str:
    """A path from a text file, perhaps written on Windows, as this system spells it in any locale."""
    return os.path.expanduser(os.fsdecode(text.replace("\\", "/").encode(errors="replace")))


def some(names: list[str], most: int = 20) -> str:
    """A list for a message, cut to a length that can be read."""
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
