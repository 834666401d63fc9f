"""The supervisor's record of shared buffers: which are free, and how many holders the others have.

Only the supervisor lends, so a dead borrower loses nothing.

A fresh page costs many times more than writing to it, so free buffers are reused. They go back to the system
when they have been idle for a while, or at once when frames move on to other sizes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

from flowdet.engine.memory.arena import CHUNK, PAGE, SIZES, Arena, Buffer, size_class, size_of, whole_chunks

IDLE_S = 1.0
MOST_IDLE_S = 16.0  # the wait doubles, up to this, whenever a buffer turns out to have gone too soon
SMALL_POOL = 32 << 20  # up to this size, a pool grows without giving anything back first
RECURRING = 8  # a size that had to be taken from the system again this often is part of a steady mix


class Pool:
    def __init__(self, cap: int, arena: Arena | None = None) -> None:
        """Without an arena it only keeps the record, for the simulator and for tests."""
        self.cap = cap
        self.arena = arena
        self.holders: dict[Buffer, int] = {}
        self.resident = 0  # bytes with pages behind them, lent or free
        self.peak = 0  # the most that has been resident
        self._free: defaultdict[int, list[Buffer]] = defaultdict(list)
        self._discarded: defaultdict[int, list[Buffer]] = defaultdict(list)
        self._idle: set[Buffer] = set()  # free ever since the last trim
        self._regrown: Counter[int] = Counter()
        self._idle_s = IDLE_S
        self._trim_at = 0.0
        self._next = 0

    def take(self, nbytes: int) -> Buffer | None:
        """A buffer with one holder, or None at the cap."""
        kind = size_class(nbytes)
        free = self._free[kind]
        buffer = free.pop() if free else self._grow(kind)  # the last one freed is the likeliest in cache
        if buffer is not None:
            self.holders[buffer] = 1
            self._idle.discard(buffer)
        return buffer

    @property
    def lent(self) -> int:
        """The bytes of the buffers that have a holder."""
        return self.resident - sum(SIZES[kind] * len(free) for kind, free in self._free.items())

    def has_free(self, nbytes: int) -> bool:
        return bool(self._free[size_class(nbytes)])

    def retain(self, buffers: Iterable[Buffer]) -> None:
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

    def trim(self, now: float) -> None:
        """Discards the buffers that have not been lent for a while. Call it more often than IDLE_S."""
        if now < self._trim_at:
            return
        self._trim_at = now + self._idle_s
        for free in self._free.values():
            while free and free[0] in self._idle:  # the longest idle come first
                self._discard(free.pop(0))
        self._idle = {buffer for free in self._free.values() for buffer in free}

    def _grow(self, kind: int) -> Buffer | None:
        if kind >= len(SIZES) or SIZES[kind] > self.cap:
            return None
        size = SIZES[kind]
        if not self._make_room(size):
            return None
        if discarded := self._discarded[kind]:
            self._regrown[kind] += 1
            self._idle_s = min(2 * self._idle_s, MOST_IDLE_S)
        buffer = discarded.pop() if discarded else self._place(size) + kind
        if self.arena:
            self.arena.reserve(buffer)
        self.resident += size
        self.peak = max(self.peak, self.resident)
        return buffer

    def _make_room(self, size: int) -> bool:
        """Shrinks the pool towards twice what is lent. Sizes that recur give way only to the cap."""
        ample = min(self.cap, max(SMALL_POOL, 2 * (self.lent + size)))
        for kind, free in self._free.items():
            limit = self.cap if self._regrown[kind] >= RECURRING else ample
            while free and self.resident + size > limit:
                self._discard(free.pop(0))
        return self.resident + size <= self.cap

    def _discard(self, buffer: Buffer) -> None:
        if self.arena:
            self.arena.discard(buffer)
        self.resident -= size_of(buffer)
        self._discarded[buffer % PAGE].append(buffer)

    def _place(self, size: int) -> int:
        """A buffer lies within one chunk, or else has its chunks to itself."""
        offset = self._next if self._next % CHUNK + size <= CHUNK else whole_chunks(self._next)
        self._next = offset + size if size <= CHUNK else whole_chunks(offset + size)
        return offset
