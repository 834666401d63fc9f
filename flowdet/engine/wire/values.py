"""Values as bytes: msgpack, with extension types for arrays and a few containers.

There are two forms. `pack_value` takes only *plain* values, which come back as themselves with no code being
run, so it serves for what is stored. `pack_any` is for what a run's own processes send each other. It packs
plain values the same way, and pickles whatever else it meets inside them. `unpack_value` never unpickles.
"""

import collections
from collections.abc import Callable, Iterator, Mapping
from enum import IntEnum
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from flowdet.engine.wire.objects import put_together, take_apart
from flowdet.errors import FlowdetError

# Up to this size, a copy of an array inside the signal is cheaper than a buffer's bookkeeping.
INLINE_BYTES = 1024

Share = Callable[[np.ndarray], list[Any] | None]  # says where an array lies, or None to pack it inline
View = Callable[[list[Any]], np.ndarray]  # gives the array that lies there

_PATH = type(Path())
_FACTORIES = {kind.__name__: kind for kind in (int, float, str, list, dict, set)}  # of a defaultdict
_MOST_DEPTH = 50  # that a search for the culprit in a value goes to


class Extension(IntEnum):
    SHARED_ARRAY = 1
    INLINE_ARRAY = 2
    SCALAR = 3
    TUPLE = 4
    PATH = 5
    BIG_INTEGER = 6
    SET = 7
    FROZEN_SET = 8  # unlike a set, it can be a key or lie in another set
    COUNTER = 9
    ORDERED_DICT = 10
    DEFAULT_DICT = 11
    DEQUE = 12
    PICKLED = 13


# For each container: its extension, the plain value that stands for it, and the way back.
_CONTAINERS: dict[type, tuple[Extension, Callable[[Any], Any], Callable[[Any], Any]]] = {
    tuple: (Extension.TUPLE, list, tuple),
    set: (Extension.SET, list, set),
    frozenset: (Extension.FROZEN_SET, list, frozenset),
    collections.Counter: (Extension.COUNTER, dict, collections.Counter),
    collections.OrderedDict: (Extension.ORDERED_DICT, dict, collections.OrderedDict),
    collections.defaultdict: (
        Extension.DEFAULT_DICT,
        lambda own: [own.default_factory.__name__, dict(own)],
        lambda parts: collections.defaultdict(_FACTORIES[parts[0]], parts[1]),
    ),
    collections.deque: (
        Extension.DEQUE,
        lambda own: [list(own), own.maxlen],
        lambda parts: collections.deque(*parts),
    ),
}
_REBUILD = {code: rebuild for code, _, rebuild in _CONTAINERS.values()}


class _NotPlain(Exception):
    pass


@lru_cache(256)
def describe_dtype(dtype: np.dtype[Any]) -> Any:
    """None for a dtype whose arrays are more than their bytes, or whose fields are out of order."""
    if dtype.hasobject:
        return None
    try:
        return dtype.str if dtype.names is None else pack_value(np.lib.format.dtype_to_descr(dtype))
    except ValueError:
        return None


@lru_cache(256)
def read_dtype(description: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = (
        np.dtype(description)
        if isinstance(description, str)
        else np.lib.format.descr_to_dtype(unpack_value(description))
    )
    if dtype.hasobject:
        raise ValueError("an array of objects")
    return dtype


def is_plain_array(value: Any) -> bool:
    return type(value) is np.ndarray and describe_dtype(value.dtype) is not None


def inline_array(dtype: Any, shape: list[int], raw: bytes) -> np.ndarray:
    return np.ndarray(shape, read_dtype(dtype), raw)


def pack_value(value: Any) -> bytes:
    """For a stored file. Anything that is not plain is refused by its type and its place in the value."""
    try:
        return _pack(value, None, _stored_form)
    except (_NotPlain, ValueError, RecursionError):
        place, culprit = _culprit(value, lambda part: _pack(part, None, _stored_form), into_objects=False)
        raise FlowdetError(
            f"{place} has the type {type(culprit).__name__}, which cannot be stored as itself. "
            "Use arrays, numbers, strings, bytes, paths, and lists, tuples, sets and dicts of those."
        ) from None


def pack_any(value: Any, share: Share | None = None) -> bytes:
    """For another process of the same run. `share` may keep any array in the value out of the bytes."""

    pickled = partial(_pickled, share)
    try:
        try:
            return _pack(pickled(value) if type(value) is bytearray else value, share, pickled)
        except (ValueError, RecursionError):  # it contains itself, which only pickle can follow
            return _pack(pickled(value), None, pickled)
    except (FlowdetError, MemoryError):
        raise
    except Exception as error:
        place, culprit = _culprit(value, lambda part: take_apart(part, is_plain_array), into_objects=True)
        raise FlowdetError(
            f"{place} has the type {type(culprit).__name__}, which cannot be sent to another process "
            f"({error}). Leave it out, or send what is needed to make it again."
        ) from None


def _pickled(share: Share | None, other: Any) -> msgpack.ExtType:
    return msgpack.ExtType(Extension.PICKLED, _pack(take_apart(other, is_plain_array), share, _stored_form))


def _stored_form(other: Any) -> Any:
    if isinstance(other, np.str_ | np.bytes_):
        return other.item()
    raise _NotPlain


def _pack(value: Any, share: Share | None, pack_other: Callable[[Any], Any]) -> bytes:
    def extend(odd: Any) -> Any:
        kind = type(odd)
        if kind is np.ndarray and (dtype := describe_dtype(odd.dtype)):
            if share and (place := share(odd)):
                return msgpack.ExtType(Extension.SHARED_ARRAY, msgpack.packb(place))
            return msgpack.ExtType(Extension.INLINE_ARRAY, msgpack.packb([dtype, odd.shape, odd.tobytes()]))
        if kind in _CONTAINERS and getattr(odd, "default_factory", int) in _FACTORIES.values():
            code, as_plain, _ = _CONTAINERS[kind]
            return msgpack.ExtType(code, _pack(as_plain(odd), share, pack_other))
        is_scalar = isinstance(odd, np.generic) and not isinstance(odd, str | bytes)
        if is_scalar and (dtype := describe_dtype(odd.dtype)):
            return msgpack.ExtType(Extension.SCALAR, msgpack.packb([dtype, odd.tobytes()]))
        if kind is _PATH:
            return msgpack.ExtType(Extension.PATH, _pack(str(odd), None, pack_other))
        if kind is int:
            return msgpack.ExtType(Extension.BIG_INTEGER, hex(odd).encode())
        return pack_other(odd)

    packed: bytes = msgpack.packb(value, default=extend, strict_types=True, unicode_errors="surrogatepass")
    return packed


def _culprit(value: Any, pack: Callable[[Any], Any], into_objects: bool) -> tuple[str, Any]:
    """The innermost part of a value that `pack` fails on, and the way to it as Python would spell it."""
    place, seen = "value", {id(value)}
    for _ in range(_MOST_DEPTH):
        for step, part in _parts(value, into_objects):
            if id(part) not in seen and _fails(pack, part):
                place, value = place + step, part
                seen.add(id(part))
                break
        else:
            break
    return "the value" if place == "value" else place, value


def _parts(value: Any, into_objects: bool) -> Iterator[tuple[str, Any]]:
    if not into_objects and type(value) not in (dict, list, *_CONTAINERS):
        return
    if isinstance(value, Mapping):
        yield from ((f"[{key!r:.40}]", part) for key, part in value.items())
    elif isinstance(value, list | tuple | collections.deque | set | frozenset):
        yield from ((f"[{position}]", part) for position, part in enumerate(value))
    names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
    yield from ((f".{name}", getattr(value, name)) for name in names if hasattr(value, name))


def _fails(pack: Callable[[Any], Any], part: Any) -> bool:
    try:
        pack(part)
    except Exception:
        return True
    return False


def unpack_value(data: Any) -> Any:
    """For what `pack_value` made. A pickle among the bytes is refused as malformed."""
    return _unpack(data, None, may_unpickle=False)


def unpack_any(data: Any, view: View | None = None) -> Any:
    """Only for what `pack_any` made in a process of this run, as unpickling can run any code."""
    return _unpack(data, view, may_unpickle=True)


def _unpack(data: Any, view: View | None, may_unpickle: bool) -> Any:
    def extension(code: int, body: bytes) -> Any:
        if code == Extension.SHARED_ARRAY and view:
            return view(msgpack.unpackb(body))
        if code == Extension.INLINE_ARRAY:
            return inline_array(*msgpack.unpackb(body))
        if code == Extension.SCALAR:
            dtype, raw = msgpack.unpackb(body)
            return np.frombuffer(raw, read_dtype(dtype))[0]
        if code in _REBUILD:
            return _REBUILD[Extension(code)](_unpack(body, view, may_unpickle))
        if code == Extension.PATH:
            return Path(unpack_value(body))
        if code == Extension.BIG_INTEGER:
            return int(body, 16)
        if code == Extension.PICKLED and may_unpickle:
            return put_together(*_unpack(body, view, may_unpickle))
        raise ValueError(f"unknown extension {code}")

    try:
        return msgpack.unpackb(data, ext_hook=extension, strict_map_key=False, unicode_errors="surrogatepass")
    except (ValueError, TypeError, LookupError, SyntaxError, OverflowError, RecursionError) as error:
        raise FlowdetError(f"a packed value is malformed: {error!r:.200}") from None
