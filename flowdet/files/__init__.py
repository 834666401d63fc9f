"""Writing files so that a kill or a full disk leaves them whole, and says so clearly."""

import contextlib
import errno
from collections.abc import Callable, Iterator
from pathlib import Path

from flowdet.errors import FlowdetError
from flowdet.platform.disk import replace


@contextlib.contextmanager
def writing(place: Path) -> Iterator[None]:
    """Turns an OSError into a FlowdetError that names the file and says what to do."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = "Free some space, then continue with --resume." if full else "Choose another --out."
        raise FlowdetError(f"Cannot write {error.filename or place}: {error.strerror}. {advice}") from None


def write_whole(
    path: Path, data: bytes | memoryview, tag: str = "", before_rename: Callable[[Path], None] | None = None
) -> None:
    """The file appears complete or not at all. The next call overwrites the partial file of a kill.

    Processes that may write one path at once each give their own `tag`.
    """
    partial = path.with_name(f".{path.name}{tag}.part")
    try:
        partial.write_bytes(data)
        if before_rename:
            before_rename(partial)
        replace(partial, path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None
