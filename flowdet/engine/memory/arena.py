"""A run's shared memory, from which every buffer is cut.

It is mapped in chunks, so a thousand buffers cost a worker one or two file descriptors.
"""

import bisect
import mmap

from flowdet.errors import FlowdetError
from flowdet.platform.shared_memory import SharedMemory

PAGE = mmap.PAGESIZE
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


def whole_chunks(nbytes: int) -> int:
    return -(-nbytes // CHUNK) * CHUNK


class Arena:
    """One process's window on the memory."""

    def __init__(self, memory: SharedMemory) -> None:
        self.memory = memory
        self._maps: dict[tuple[int, bool], mmap.mmap] = {}

    def locate(self, buffer: Buffer, writable: bool) -> tuple[mmap.mmap, int]:
        """The mapping that holds a buffer, and where in it. Inputs are mapped read-only, so that not even
        native code can change a tensor under its other readers."""
        within = buffer % CHUNK
        key = (buffer - within, writable)
        mapping = self._maps.get(key)
        if mapping is None:
            length = max(CHUNK, size_of(buffer))
            try:
                mapping = self._maps[key] = self.memory.map(key[0], length, writable)
            except OSError as error:
                raise FlowdetError(
                    f"cannot map {length:,} bytes of shared memory: {error.strerror}. Raise this process's "
                    "limits (ulimit -v, ulimit -n), or use fewer or smaller frames."
                ) from None
        return mapping, within - within % PAGE

    def reserve(self, buffer: Buffer) -> None:
        """Puts pages behind a buffer before it is lent."""
        size, offset = size_of(buffer), offset_of(buffer)
        try:
            self.memory.add_segment(offset - offset % CHUNK, whole_chunks(size))
            self.memory.take_pages(offset, size)
        except OSError as error:
            raise FlowdetError(
                f"cannot get {size:,} bytes of shared memory: {error.strerror}. Free some memory, check "
                "ulimit -f, or lower the graph's window."
            ) from None

    def discard(self, buffer: Buffer) -> None:
        self.memory.release_pages(offset_of(buffer), size_of(buffer))

    def unmap(self) -> None:
        """A mapping keeps its memory alive. Each goes now, or with the last array that lies in it."""
        self._maps.clear()
