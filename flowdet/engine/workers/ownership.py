"""Who owns an array: the one rule, and how it is checked.

An array that a node returns goes on without a copy only if the node has no way left to write to it.
Otherwise its readers get a copy. So a node may fill an array of its own again for each frame, a reader may
keep what it was given, and neither can tell whether the other is in the same process.

A numpy array can be made read-only, but a memoryview or a torch tensor over it cannot, and those are not even
visible from the array. Each of them does hold a reference to the array. So the check counts references: if
the engine can account for all of them, there is no other way to write to the memory.

A generator's variables outlive each `yield`. They count as accounted for, and are made read-only, so that a
source can fill an array from `frame.empty` in a variable and still send it without a copy.
"""

import gc
import sys
import weakref
from types import CellType, FrameType, GeneratorType
from typing import TYPE_CHECKING, Any

import numpy as np

from flowdet.engine.wire.values import INLINE_BYTES, describe_dtype, pack_any, unpack_any

if TYPE_CHECKING:
    from flowdet.engine.workers.views import Views

_IMMUTABLE = frozenset({bool, int, float, str, bytes})
_SCOPES = (GeneratorType, CellType, FrameType)  # in Python 3.10, the variables lie in a frame object
_HOLDERS = frozenset({*_SCOPES, dict, list, tuple})
_MOST_HOLDERS, _MOST_ITEMS = 16, 32  # a longer search would cost more than the copy that it might save


class LocalValue:
    """An output that only nodes of the same process read. Its large arrays stay where they are."""

    __slots__ = ("_packed", "_value", "large_arrays")

    def __init__(self, value: Any) -> None:
        self.large_arrays: list[np.ndarray] = []  # `secure` must look at these before they are read
        self._packed: bytes | None = None
        self._value: Any = None
        if type(value) is np.ndarray and describe_dtype(value.dtype):
            if value.nbytes > INLINE_BYTES:
                self.large_arrays.append(value)
            else:  # a copy costs less than finding out who holds the array, and bytes are read-only
                self._value = np.ndarray(value.shape, value.dtype, value.tobytes())
        elif type(value) in _IMMUTABLE:
            self._value = value
        else:
            self._packed = pack_any(value, self._set_aside)

    def _set_aside(self, array: np.ndarray) -> list[int] | None:
        if array.nbytes <= INLINE_BYTES:
            return None
        self.large_arrays.append(array)
        return [len(self.large_arrays) - 1]

    def secure(self, views: "Views", generator: Any) -> None:
        """Applies the rule. Call it once the node's outputs have been dropped."""
        arrays = self.large_arrays
        for position in range(len(arrays)):
            if not views.take_over(_owner_of(arrays[position]), arrays, generator):
                arrays[position] = views.frozen_copy(arrays[position])

    def read(self) -> Any:
        """The value as another process would get it: read-only arrays, in containers of the reader's own."""
        if self._packed is not None:
            return unpack_any(self._packed, lambda place: self.large_arrays[place[0]].view())
        value = self.large_arrays[0] if self.large_arrays else self._value
        return value.view() if type(value) is np.ndarray else value


def _owner_of(array: np.ndarray) -> weakref.ref[np.ndarray]:
    """The array to which numpy makes every view of that memory refer. It is weak, so as not to be counted."""
    return weakref.ref(array.base if type(array.base) is np.ndarray else array)


def freeze(owner: weakref.ref[np.ndarray], *holders: Any) -> bool:
    """Makes an array and all its views read-only, if the holders have every reference to them."""
    to_search, arrays = list(holders), []
    for position, holder in enumerate(to_search):
        arrays += _references(holder, owner, to_search)
        if _are_all_references(arrays, owner):
            for array in (*arrays, owner()):
                array.setflags(write=False)  # type: ignore[union-attr]
            return True
        if position == _MOST_HOLDERS:
            break
    return False


def _references(holder: Any, owner: weakref.ref[np.ndarray], holders: list[Any]) -> list[np.ndarray]:
    """The holder's references to the array and its views. Holders inside it are added to `holders`, once."""
    found = []
    for value in gc.get_referents(holder):
        if type(value) is np.ndarray:
            if value is owner() or value.base is owner():
                found.append(value)
        elif type(value) in _HOLDERS and _is_small(value) and id(value) not in map(id, holders):
            holders.append(value)
    return found


def _is_small(holder: Any) -> bool:
    return type(holder) in _SCOPES or len(holder) <= _MOST_ITEMS


def _are_all_references(arrays: list[np.ndarray], owner: weakref.ref[np.ndarray]) -> bool:
    distinct = {id(array): array for array in (owner(), *arrays)}
    in_holders, as_base_of_views = len(arrays), len(distinct) - 1
    our_own = len(arrays) + 2 * len(distinct)  # in `arrays`, in `distinct`, and getrefcount's argument
    return sum(map(sys.getrefcount, distinct.values())) == in_holders + as_base_of_views + our_own
