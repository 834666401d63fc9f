"""Output files that can be cut back to an earlier length, and file names that cannot leave their folder."""

import hashlib
import mmap
import os
import re
import unicodedata
from pathlib import Path

from flowdet.errors import FlowdetError
from flowdet.platform.disk import allowed_name, open_locked

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff]|^\.')
_MAX_NAME_BYTES = 150
_MAX_WHOLE_NAME_BYTES = 235  # of the 255 that file systems allow, `write_whole` needs the rest


def safe_name(text: str, most_bytes: int = _MAX_NAME_BYTES) -> str:
    """A file name with no folder and no leading dot.

    A long name is cut, and ends in a digest of the whole. So two texts give the same name only if they differ
    in nothing but characters that a file name cannot hold.
    """
    name = allowed_name(_UNSAFE.sub("_", text) or "_")
    if len(encoded := name.encode()) > most_bytes:
        digest = hashlib.sha256(encoded).hexdigest()[:8]
        name = f"{encoded[: most_bytes - 9].decode(errors='ignore')}-{digest}"
    return os.fsdecode(name.encode())  # UTF-8 on disk, whatever the locale


def safe_name_between(start: str, text: str, end: str) -> str:
    """`start` and `end`, which are safe already, around as much of the text as a file name has room for."""
    room = _MAX_WHOLE_NAME_BYTES - len(os.fsencode(start + end))
    return start + safe_name(text, min(room, _MAX_NAME_BYTES)) + end


def caseless(name: str) -> str:
    """Names that are equal in this form are one file on some file systems."""
    return unicodedata.normalize("NFC", name.casefold())


class GrowingFile:
    """A file that only grows, so any earlier state of it can be recorded as a length.

    Nothing is buffered, and opening changes nothing. A `tail`, such as a closing bracket, is kept after
    the last addition and is not counted in `size`.
    """

    def __init__(self, path: Path, tail: bytes = b"") -> None:
        self.path, self.size, self._tail = path, 0, tail
        try:
            self._file = open_locked(path)
        except BlockingIOError:
            raise FlowdetError(f"Two nodes write {path}. Give one of them another folder.") from None

    def stored(self) -> int:
        """The length on the disk. After a kill it may differ from `size`."""
        return os.fstat(self._file).st_size

    def read(self, start: int) -> bytes:
        os.lseek(self._file, start, os.SEEK_SET)
        return os.read(self._file, max(0, self.stored() - start))

    def has(self, data: bytes) -> bool:
        """Searches from the end, since callers mostly ask about recent data."""
        if not self.size:
            return False
        with mmap.mmap(self._file, self.size, access=mmap.ACCESS_READ) as content:
            return content.rfind(data, 0) >= 0

    def add(self, data: bytes) -> None:
        self.put(self.size, data + self._tail)
        self.size += len(data)

    def put(self, offset: int, data: bytes) -> None:
        rest = memoryview(data)
        try:
            os.lseek(self._file, offset, os.SEEK_SET)
            while rest:
                rest = rest[os.write(self._file, rest) :]
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from None

    def rewind(self, size: int) -> None:
        if self.stored() < size:
            raise FlowdetError(
                f"{self.path} has lost results: it had {size:,} bytes and now has {self.stored():,}."
                " Start again without --resume."
            )
        tail = self._tail if size else b""
        self.put(size, tail)  # before truncating, so that this write needs no new disk space
        os.ftruncate(self._file, size + len(tail))
        self.size = size

    def close(self) -> None:
        os.close(self._file)
