"""One nameless file of shared memory, from which every buffer is cut.

Having no name, it cannot outlive the processes that hold it open, and the size of /dev/shm does not limit it.
It is mapped in chunks, so a thousand buffers cost a worker one or two file descriptors.
"""

import bisect
import contextlib
import mmap
import os
import tempfile

from flowdet.errors import FlowdetError

PAGE = mmap.ALLOCATIONGRANULARITY
CHUNK = 32 << 20

# Four sizes to a doubling: frames of changing shape still reuse buffers, and waste a quarter at most.
SIZES = sorted({PAGE * (quarters << doublings) for doublings in range(34) for quarters in (1, 2, 3, 5, 7)})

# A buffer is one integer on the wire: its offset, a whole number of pages, plus its index in SIZES.
Buffer = int


def size_class(nbytes: int) -> int:
    return bisect.bisect_left(SIZES, nbytes)


def size_of(buffer: Buffer) -> int:
    return SIZES[buffer % PAGE]


def offset_of(buffer: Buffer) -> int:
    return buffer - buffer % PAGE


def nameless_file() -> int:
    try:
        descriptor = os.memfd_create("flowdet")
    except (AttributeError, OSError):  # no memfd: POSIX shared memory, unlinked from the start
        with tempfile.TemporaryFile(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as file:
            descriptor = os.dup(file.fileno())
    os.fchmod(descriptor, 0o600)
    return descriptor


class Arena:
    """One process's window on the file."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._maps: dict[tuple[int, bool], mmap.mmap] = {}

    def locate(self, buffer: Buffer, writable: bool) -> tuple[mmap.mmap, int]:
        """The mapping that holds a buffer, and where in it. Inputs are mapped read-only, so that not even
        native code can change a tensor under its other readers."""
        within = buffer % CHUNK
        key = (buffer - within, writable)
        mapping = self._maps.get(key)
        if mapping is None:
            length = max(CHUNK, size_of(buffer))
            access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
            try:
                mapping = self._maps[key] = mmap.mmap(self.descriptor, length, access=access, offset=key[0])
            except OSError as error:
                raise FlowdetError(
                    f"cannot map {length:,} bytes of shared memory: {error.strerror}. Raise this process's "
                    "limits (ulimit -v, ulimit -n), or use fewer or smaller frames."
                ) from None
        return mapping, within - within % PAGE

    def reserve(self, end: int, offset: int, size: int) -> None:
        """Takes the pages now: found missing at the first write, they would be a SIGBUS."""
        try:
            if os.fstat(self.descriptor).st_size < end:
                os.ftruncate(self.descriptor, end)
            os.posix_fallocate(self.descriptor, offset, size)
        except OSError as error:
            raise FlowdetError(
                f"cannot get {size:,} bytes of shared memory: {error.strerror}. Free some memory, check "
                "ulimit -f, or lower the graph's window."
            ) from None

    def discard(self, buffer: Buffer) -> None:
        """Gives a free buffer's pages back to the system. Where the kernel cannot take them, they stay."""
        size, offset = size_of(buffer), offset_of(buffer)
        with contextlib.suppress(OSError), mmap.mmap(self.descriptor, size, offset=offset) as mapping:
            mapping.madvise(mmap.MADV_REMOVE)

    def unmap(self) -> None:
        """A mapping keeps the whole file alive. Each goes now, or with the last array that lies in it."""
        self._maps.clear()
