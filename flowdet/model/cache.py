"""What was worked out about a model, kept between runs under XDG_CACHE_HOME.

The cache only saves time. An entry is written whole or not at all and carries a checksum, and where it
cannot be read or written the work is simply done again.
"""

import contextlib
import os
import zlib
from collections.abc import Callable
from pathlib import Path

from flowdet.files import write_whole
from flowdet.version import __version__

FORMAT = 14  # raise it when recognition or adaptation changes
MAX_ENTRIES = 64


def folder() -> Path:
    root = os.environ.get("XDG_CACHE_HOME", "")
    return Path(root if os.path.isabs(root) else os.path.expanduser("~/.cache"), "flowdet", "models")


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    file = folder() / f"{key}.{__version__}.v{FORMAT}"
    with contextlib.suppress(OSError), file.open("rb", buffering=0) as entry:
        checksum, data = entry.read(4), entry.readall()
        if data and checksum == _checksum(data):
            return data
    data = make()
    with contextlib.suppress(OSError):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(file, _checksum(data) + data, tag=os.urandom(4).hex())
        for old in sorted(file.parent.iterdir(), key=os.path.getmtime)[:-MAX_ENTRIES]:
            old.unlink()
    return data


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")
