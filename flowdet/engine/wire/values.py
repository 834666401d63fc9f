"""Plain values and arrays as bytes. It is msgpack with a few extension types; nothing is pickled."""

from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any

import msgpack
import numpy as np

from flowdet.errors import FlowdetError

# Up to this size, a copy of an array inside the signal is cheaper than a buffer's bookkeeping.
INLINE_BYTES = 1024

_PLAIN_TYPES: tuple[Any, ...] = (dict, list, int, float, bytes)  # a subclass is sent as its base


class Extension(IntEnum):
    SHARED_ARRAY = 1
    INLINE_ARRAY = 2
    SCALAR = 3
    TUPLE = 4
    PATH = 5
    BIG_INTEGER = 6
    SET = 7
    FROZEN_SET = 8  # only it can be a key, or in another set


@lru_cache(256)
def describe_dtype(dtype: np.dtype[Any]) -> Any:
    if dtype.hasobject:
        raise FlowdetError("an array of Python objects cannot be sent. Use a list, or an array of numbers.")
    return dtype.str if dtype.names is None else pack_value(np.lib.format.dtype_to_descr(dtype))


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


def inline_array(dtype: Any, shape: list[int], raw: bytes) -> np.ndarray:
    return np.ndarray(shape, read_dtype(dtype), raw)


def pack_value(value: Any, share: Callable[[np.ndarray], list[Any] | None] | None = None) -> bytes:
    """A plain value as bytes. `share` may answer an array with where it lies, to keep it out of them."""

    def extend(odd: Any) -> Any:
        if isinstance(odd, np.ndarray) and type(odd).__name__ != "MaskedArray":
            if share and (place := share(odd)):
                return msgpack.ExtType(Extension.SHARED_ARRAY, msgpack.packb(place))
            inline = [describe_dtype(odd.dtype), odd.shape, odd.tobytes()]
            return msgpack.ExtType(Extension.INLINE_ARRAY, msgpack.packb(inline))
        if isinstance(odd, np.generic) and not isinstance(odd, str | bytes):
            return msgpack.ExtType(
                Extension.SCALAR, msgpack.packb([describe_dtype(odd.dtype), odd.tobytes()])
            )
        if isinstance(odd, tuple):
            return msgpack.ExtType(Extension.TUPLE, pack_value(list(odd), share))
        if isinstance(odd, set | frozenset):
            kind = Extension.SET if isinstance(odd, set) else Extension.FROZEN_SET
            return msgpack.ExtType(kind, pack_value(list(odd), share))
        if isinstance(odd, PurePath):
            return msgpack.ExtType(Extension.PATH, pack_value(str(odd)))
        if type(odd) is int:
            return msgpack.ExtType(Extension.BIG_INTEGER, hex(odd).encode())
        if isinstance(odd, str):
            return "".join(odd)
        for plain in _PLAIN_TYPES:
            if isinstance(odd, plain):
                return plain(odd)
        raise FlowdetError(
            f"a {type(odd).__name__} cannot be sent. Use numpy arrays, numbers, "
            "strings, bytes, lists and dicts."
        )

    try:
        packed: bytes = msgpack.packb(
            value, default=extend, strict_types=True, unicode_errors="surrogatepass"
        )
    except (ValueError, RecursionError) as error:
        raise FlowdetError(f"a value cannot be sent ({error}). Does it contain itself?") from None
    return packed


def unpack_value(data: Any, view: Callable[[list[Any]], np.ndarray] | None = None) -> Any:
    def extension(code: int, body: bytes) -> Any:
        if code == Extension.SHARED_ARRAY and view:
            return view(msgpack.unpackb(body))
        if code == Extension.INLINE_ARRAY:
            return inline_array(*msgpack.unpackb(body))
        if code == Extension.SCALAR:
            dtype, raw = msgpack.unpackb(body)
            return np.frombuffer(raw, read_dtype(dtype))[0]
        if code == Extension.TUPLE:
            return tuple(unpack_value(body, view))
        if code == Extension.SET:
            return set(unpack_value(body, view))
        if code == Extension.FROZEN_SET:
            return frozenset(unpack_value(body, view))
        if code == Extension.PATH:
            return Path(unpack_value(body))
        if code == Extension.BIG_INTEGER:
            return int(body, 16)
        raise ValueError(f"unknown extension {code}")

    try:
        return msgpack.unpackb(data, ext_hook=extension, strict_map_key=False, unicode_errors="surrogatepass")
    except (ValueError, TypeError, LookupError, SyntaxError, OverflowError, RecursionError) as error:
        raise FlowdetError(f"a packed value is malformed: {error!r:.200}") from None
