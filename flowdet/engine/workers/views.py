"""A worker's arrays in shared memory: making them, sending them without a copy, and noticing which are kept.

Every array that a node gets in shared memory is a *base*, and numpy makes each view of it refer to that base.
So a weak reference to the base tells whether the node still holds any part of the buffer. An output that the
node still holds is sent as a copy, by the rule in `ownership`.
"""

import gc
import math
import operator
import weakref
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flowdet.engine.memory.arena import Arena, Buffer, size_of
from flowdet.engine.wire.messages import Payload, make_payload
from flowdet.engine.wire.values import (
    INLINE_BYTES,
    describe_dtype,
    inline_array,
    pack_any,
    read_dtype,
    unpack_any,
)
from flowdet.engine.workers.ownership import freeze

# Above this, a value without arrays, such as an encoded image, goes through shared memory as well.
SIGNAL_BYTES = 32 << 10


def items_of(value: Any) -> Sequence[Any] | np.ndarray | None:
    """What `map` can take: a list, a tuple, or an array's first axis."""
    return (
        value if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim) else None
    )


class _Base(weakref.ref[np.ndarray]):
    __slots__ = ("buffer", "key", "offset", "writable")
    buffer: Buffer
    offset: int
    key: int
    writable: bool


class Views:
    def __init__(self, arena: Arena, borrow: Callable[[int], Buffer]) -> None:
        self.arena = arena
        self.borrow = borrow
        self.loans: list[Buffer] = []  # lent for the call in hand, and not used yet
        self.sizes: list[int] = []  # what the call in hand has needed
        self._new: dict[int, _Base] = {}  # the bases of the call in hand, by id. Most die with the call
        self._old: dict[int, _Base] = {}  # those that have outlived theirs
        self._dead: deque[_Base] = deque()  # an old base may die on any thread, or inside the collector
        self._kept: Counter[Buffer] = Counter()  # old bases in each buffer
        self.sent_writable: list[_Base] = []  # the writable bases in which the call's outputs lie
        self._still_writable: set[Buffer] = set()  # those of their buffers that the node can still write to
        self._frozen: dict[int, Any] = {}  # by id: private arrays that have passed between the call's nodes
        self._collect_at = 16

    def empty(self, shape: Any, dtype: Any) -> np.ndarray:
        dtype = np.dtype(dtype)
        shape = [*map(operator.index, shape)] if hasattr(shape, "__iter__") else [operator.index(shape)]
        nbytes = math.prod(shape) * dtype.itemsize
        if nbytes <= 0 or dtype.hasobject:
            return np.empty(shape, dtype)
        self.sizes.append(nbytes)
        return self._new_base(self._buffer(nbytes), 0, dtype, shape, None, True)

    def _buffer(self, nbytes: int) -> Buffer:
        for position, loan in enumerate(self.loans):
            if nbytes <= size_of(loan) <= 2 * nbytes + (64 << 10):
                return self.loans.pop(position)
        return self.borrow(nbytes)

    def _new_base(
        self, buffer: Buffer, offset: int, dtype: Any, shape: Any, strides: Any, writable: bool
    ) -> np.ndarray:
        mapping, start = self.arena.locate(buffer, writable)
        array = np.ndarray(shape, dtype, mapping, start + offset, strides)
        base = self._new[id(array)] = _Base(array)
        base.buffer, base.offset, base.writable = buffer, offset, writable
        return array

    def _view(self, place: list[Any]) -> np.ndarray:
        buffer, offset, dtype, shape, strides = place
        return self._new_base(buffer, offset, read_dtype(dtype), shape, strides, False)

    def _place(self, array: np.ndarray) -> list[Any] | None:
        """Where an array lies in shared memory, after one copy if need be; None if it should go inline."""
        if not array.size or (array.nbytes <= INLINE_BYTES and not self._new and not self._old):
            return None
        ancestor: Any = array
        while ancestor is not None:
            base = self._new.get(id(ancestor)) or self._old.get(id(ancestor))
            if base is not None and id(base()) == id(ancestor):
                if base.buffer in self._still_writable:
                    break
                if base.writable:
                    self.sent_writable.append(base)
                offset = base.offset
                if ancestor is not array:
                    offset += array.__array_interface__["data"][0] - ancestor.__array_interface__["data"][0]
                return [base.buffer, offset, describe_dtype(array.dtype), array.shape, array.strides]
            ancestor = getattr(ancestor, "base", None)
        if array.nbytes <= INLINE_BYTES:
            return None
        description = describe_dtype(array.dtype)
        copy = self.empty(array.shape, array.dtype)
        np.copyto(copy, array)
        return [self._new[id(copy)].buffer, 0, description, copy.shape, copy.strides]

    def encode(self, value: Any) -> Payload:
        """The body is an array's place, a small array as [dtype, shape, bytes], any other value as packed
        bytes, or {"packed": place} where those are long."""
        if type(value) is np.ndarray and (dtype := describe_dtype(value.dtype)):
            if place := self._place(value):
                return make_payload((place, [place[0]], value.nbytes))
            return make_payload(([dtype, value.shape, value.tobytes()], [], value.nbytes))
        buffers: list[Buffer] = []
        # By id. The array is held too, or a short-lived one could leave its id to the next.
        placed: dict[int, tuple[np.ndarray, list[Any] | None]] = {}
        nbytes = 0

        def share(array: np.ndarray) -> list[Any] | None:
            nonlocal nbytes
            if id(array) not in placed:
                placed[id(array)] = (array, place := self._place(array))
                if place:
                    buffers.append(place[0])
                    nbytes += array.nbytes
            return placed[id(array)][1]

        packed = pack_any(value, share)
        nbytes += len(packed)
        if len(packed) > SIGNAL_BYTES and (place := self._place(np.frombuffer(packed, np.uint8))):
            return make_payload(({"packed": place}, [*buffers, place[0]], nbytes))
        return make_payload((packed, buffers, nbytes))

    def with_items(self, payload: Payload) -> Payload:
        """Adds a payload for each item, so that the scheduler can hand them out. Nothing is copied again."""
        if (items := items_of(self.decode(payload.body))) is None:
            return payload
        parts = [None if item is None else self.encode(item) for item in items]
        buffers = {*payload.buffers, *(buffer for part in parts if part for buffer in part.buffers)}
        return Payload({"whole": payload.body, "items": parts}, list(buffers), payload.nbytes)

    def decode(self, body: Any) -> Any:
        if type(body) is list:
            return inline_array(*body) if len(body) == 3 else self._view(body)
        if type(body) is not dict:
            return unpack_any(body, self._view)
        if "packed" in body:
            return unpack_any(self._view(body["packed"]), self._view)
        if "whole" in body:
            return self.decode(body["whole"])
        return [part and self.decode(make_payload(part).body) for part in body["items"]]

    def find_still_writable(self, generator: Any) -> bool:
        """After a node's call, with its outputs encoded and dropped: whether it can still write to any."""
        for base in self.sent_writable:
            if base() is not None and not (generator and freeze(base, generator)):
                self._still_writable.add(base.buffer)
        self.sent_writable.clear()
        return bool(self._still_writable)

    def copy_if_still_writable(self, payload: Payload) -> Payload:
        if self._still_writable.isdisjoint(payload.buffers):
            return payload
        return self.encode(self.decode(payload.body))

    def take_over(self, owner: weakref.ref[np.ndarray], arrays: list[np.ndarray], generator: Any) -> bool:
        """Whether no node can write to that array any more. `arrays` has the engine's own views of it."""
        key, memory = id(owner()), getattr(owner(), "base", None)
        base = self._new.get(key) or self._old.get(key)
        if base is not None and base() is owner():
            if base.writable and freeze(owner, arrays, *filter(None, [generator])):
                base.writable = False
            return not base.writable
        if key in self._frozen or type(memory) is bytes:
            return True
        # Memory that numpy did not allocate, such as a bytearray's, can be written to without any array.
        if not getattr(owner(), "flags").owndata or not freeze(owner, arrays):  # noqa: B009
            return False
        self._frozen[key] = owner()
        return True

    def frozen_copy(self, array: np.ndarray) -> np.ndarray:
        """A read-only copy, which the nodes of this call can pass on without another."""
        copy = array.copy()
        copy.setflags(write=False)
        self._frozen[id(copy)] = copy
        return copy

    def settle(self) -> tuple[Sequence[Buffer], Sequence[Buffer]]:
        """After a call: the buffers that the nodes have begun to keep, and those that they have let go."""
        if self._frozen:
            self._frozen.clear()
        if not self._new and not self._dead:
            return (), ()
        self._still_writable.clear()
        full = len(self._kept) >= self._collect_at
        if full:
            gc.collect()  # a view caught in a reference cycle looks kept until the collector runs
        kept, released = [], []
        for base in self._new.values():
            if (array := base()) is not None:
                if base.buffer not in self._kept:
                    kept.append(base.buffer)
                self._keep(base, array)
        self._new.clear()
        while self._dead:
            base = self._dead.popleft()
            if self._old.get(base.key) is base:
                del self._old[base.key]
            self._kept[base.buffer] -= 1
            if not self._kept[base.buffer]:
                del self._kept[base.buffer]
                released.append(base.buffer)
        if full:
            self._collect_at = 2 * len(self._kept) + 16
        return kept, released

    def _keep(self, base: _Base, array: np.ndarray) -> None:
        array.flags.writeable = False  # it may have been sent, and then others are reading it
        old = self._old[id(array)] = _Base(array, self._dead.append)
        old.buffer, old.offset, old.writable, old.key = base.buffer, base.offset, base.writable, id(array)
        self._kept[base.buffer] += 1
