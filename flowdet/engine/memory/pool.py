"""The supervisor's account of shared buffers: which are free, and how many holders the others have.

Only the supervisor lends, so a dead borrower loses nothing.
"""

from collections import defaultdict
from collections.abc import Iterable

from flowdet.engine.memory.arena import CHUNK, PAGE, SIZES, Arena, Buffer, offset_of, size_class, size_of


class Pool:
    def __init__(self, cap: int, arena: Arena | None = None) -> None:
        """Without an arena it keeps the account alone, for the simulator and for tests."""
        self.cap = cap
        self.arena = arena
        self.holders: dict[Buffer, int] = {}
        self.resident = 0  # bytes with pages behind them, lent or free
        self._free: defaultdict[int, list[Buffer]] = defaultdict(list)
        self._discarded: defaultdict[int, list[Buffer]] = defaultdict(list)
        self._next = 0

    def take(self, nbytes: int) -> Buffer | None:
        """A buffer with one holder, or None at the cap."""
        kind = size_class(nbytes)
        free = self._free[kind]
        buffer = free.pop() if free else self._grow(kind)  # the last one freed is the likeliest in cache
        if buffer is not None:
            self.holders[buffer] = 1
        return buffer

    def has_free(self, nbytes: int) -> bool:
        return bool(self._free[size_class(nbytes)])

    def hold(self, buffers: Iterable[Buffer]) -> None:
        holders = self.holders
        for buffer in buffers:
            holders[buffer] += 1

    def release(self, buffers: Iterable[Buffer]) -> None:
        holders = self.holders
        for buffer in buffers:
            if holders[buffer] > 1:
                holders[buffer] -= 1
            else:
                del holders[buffer]
                self._free[buffer % PAGE].append(buffer)

    def _grow(self, kind: int) -> Buffer | None:
        if kind >= len(SIZES) or SIZES[kind] > self.cap:
            return None
        size = SIZES[kind]
        for free in self._free.values():
            while free and self.resident + size > self.cap:
                self._discard(free.pop(0))
        if self.resident + size > self.cap:
            return None
        discarded = self._discarded[kind]
        buffer = discarded.pop() if discarded else self._place(size) + kind
        if self.arena:
            self.arena.reserve(_whole_chunks(self._next), offset_of(buffer), size)
        self.resident += size
        return buffer

    def _discard(self, buffer: Buffer) -> None:
        if self.arena:
            self.arena.discard(buffer)
        self.resident -= size_of(buffer)
        self._discarded[buffer % PAGE].append(buffer)

    def _place(self, size: int) -> int:
        """A buffer lies within one chunk, or else has its chunks to itself."""
        offset = self._next if self._next % CHUNK + size <= CHUNK else _whole_chunks(self._next)
        self._next = offset + size if size <= CHUNK else _whole_chunks(offset + size)
        return offset


def _whole_chunks(nbytes: int) -> int:
    return -(-nbytes // CHUNK) * CHUNK
