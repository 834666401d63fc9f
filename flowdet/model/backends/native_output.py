"""Vendors' libraries print from C, where they would spoil a command's own output, such as its JSON."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from typing import IO


@contextlib.contextmanager
def captured_output() -> Iterator[IO[bytes]]:
    """Gives a file that takes all that the process prints meanwhile."""
    streams = dict(enumerate((sys.stdout, sys.stderr), 1))
    originals = {descriptor: os.dup(descriptor) for descriptor in streams}
    with tempfile.TemporaryFile() as log:
        try:
            for descriptor, stream in streams.items():
                stream.flush()
                os.dup2(log.fileno(), descriptor)
            yield log
        finally:
            for descriptor, stream in streams.items():
                stream.flush()
                os.dup2(originals[descriptor], descriptor)
                os.close(originals[descriptor])
