"""Makes an array read-only in the generator that yielded it, so that it can be sent without a copy.

A generator's variables outlive each `yield`. A numpy array among them can be made read-only, but a
memoryview or a torch tensor cannot, and they are not even visible from the array. They do hold a reference to
it. So if the variables account for every reference, there is no other way to write to the memory.
"""

import gc
import sys
import weakref
from types import CellType, FrameType, GeneratorType
from typing import Any

import numpy as np

_SCOPES = (GeneratorType, CellType, FrameType)  # in Python 3.10, the variables lie in a frame object
_HOLDERS = frozenset({*_SCOPES, dict, list, tuple})
_MOST_HOLDERS, _MOST_ITEMS = 16, 32  # a longer search would cost more than the copy that it might save


def freeze(root: weakref.ref[np.ndarray], generator: Any) -> bool:
    """Whether the array, and every view of it, is now read-only."""
    holders, arrays = [generator], []
    for position, holder in enumerate(holders):
        arrays += _references(holder, root, holders)
        if _are_all(arrays, root):
            for array in arrays:
                array.flags.writeable = False
            return True
        if position == _MOST_HOLDERS:
            break
    return False


def _references(holder: Any, root: weakref.ref[np.ndarray], holders: list[Any]) -> list[np.ndarray]:
    """The holder's references to the array and its views. Holders inside it are added to `holders`, once."""
    found = []
    for value in gc.get_referents(holder):
        if type(value) is np.ndarray:
            if value is root() or value.base is root():
                found.append(value)
        elif type(value) in _HOLDERS and _is_small(value) and id(value) not in map(id, holders):
            holders.append(value)
    return found


def _is_small(holder: Any) -> bool:
    return type(holder) in _SCOPES or len(holder) <= _MOST_ITEMS


def _are_all(arrays: list[np.ndarray], root: weakref.ref[np.ndarray]) -> bool:
    distinct = {id(array): array for array in (root(), *arrays)}
    in_holders, as_base_of_views = len(arrays), len(distinct) - 1
    our_own = len(arrays) + 2 * len(distinct)  # in `arrays`, in `distinct`, and getrefcount's argument
    return sum(map(sys.getrefcount, distinct.values())) == in_holders + as_base_of_views + our_own
