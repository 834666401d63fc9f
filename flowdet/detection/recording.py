"""The file that holds what an edge carried. docs/reference/outputs.md gives the layout.

It has an encoding of its own, with arrays as .npy, so that the engine's signals are free to change and a
program on a board can write one. Nothing in it is pickled.
"""

import io
import json
import os
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import msgpack
import numpy as np

from flowdet.errors import BadFrame, FlowdetError
from flowdet.node import Frame

VERSION = 1
HEADER = b"flowdet recording %d\n" % VERSION
_LENGTHS = struct.Struct("<IQI")  # of the head and of the body, then the body's CRC-32
_ARRAY, _SCALAR, _TUPLE, _PATH, _SET = range(1, 6)
_MOST_HEAD_BYTES = 2**16
_SIMPLE = frozenset({type(None), bool, int, float, str, bytes, type(Path())})

ADVICE = (
    "A recording holds arrays, numbers, strings, bytes, paths, tuples, lists, sets and dicts. "
    "Convert the value in a node before this one."
)


def entry(frame: Frame, value: Any) -> bytes:
    head = {"source": frame.source, "index": frame.index, "name": frame.name, "time": frame.time}
    try:
        _refuse_unless_plain(value, "value")
        return _entry(head, _packed(value))
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise FlowdetError(f"This value cannot be recorded: {error}. {ADVICE}") from None


def _refuse_unless_plain(value: Any, path: str) -> None:
    """Types must match exactly, since a named tuple or an IntEnum would be replayed as its base."""
    kind = type(value)
    if kind is np.ndarray or isinstance(value, np.generic):
        if value.dtype.hasobject:
            raise TypeError(f"{path} is an array of Python objects")
    elif kind is dict:
        for key, inner in value.items():
            _refuse_unless_plain(key, f"a key of {path}")
            _refuse_unless_plain(inner, f"{path}[{key!r}]")
    elif kind in (list, tuple, set):
        for index, inner in enumerate(value):
            if type(inner) not in _SIMPLE:
                _refuse_unless_plain(inner, f"an item of {path}" if kind is set else f"{path}[{index}]")
    elif kind not in _SIMPLE:
        raise TypeError(f"{path} is a {kind.__qualname__}")


def ending() -> bytes:
    return _entry({"end": True}, b"")


def _entry(head: Mapping[str, Any], body: bytes) -> bytes:
    text = json.dumps(head).encode()
    return b"".join((_LENGTHS.pack(len(text), len(body), zlib.crc32(body)), text, body))


def _packed(value: Any) -> bytes:
    return bytes(msgpack.packb(value, default=_extension, strict_types=True, unicode_errors="surrogatepass"))


def _extension(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        np.save(file := io.BytesIO(), value, allow_pickle=False)
        return msgpack.ExtType(_ARRAY if isinstance(value, np.ndarray) else _SCALAR, file.getvalue())
    if isinstance(value, tuple | set):
        return msgpack.ExtType(_TUPLE if isinstance(value, tuple) else _SET, _packed(list(value)))
    if isinstance(value, PurePath):
        return msgpack.ExtType(_PATH, os.fsencode(value))
    raise TypeError(f"it holds a {type(value).__name__}")


def _unpacked(data: bytes) -> Any:
    return msgpack.unpackb(data, ext_hook=_restored, strict_map_key=False, unicode_errors="surrogatepass")


def _restored(code: int, data: bytes) -> Any:
    if code in (_ARRAY, _SCALAR):
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
        return array if code == _ARRAY else array[()]
    if code == _PATH:
        return Path(os.fsdecode(data))
    return {_TUPLE: tuple, _SET: set}[code](_unpacked(data))


@dataclass
class Contents:
    frames: dict[tuple[str, int], dict[str, Any]] = field(default_factory=dict)  # name, time and offset
    complete: bool = False


def contents(path: str) -> Contents:
    """Reads only the heads, and stops at the first entry that is not whole."""
    found = Contents()
    try:
        with open(path, "rb") as file:
            _check_header(path, file.readline(64))
            size = os.fstat(file.fileno()).st_size
            while (offset := file.tell()) + _LENGTHS.size <= size:
                head_bytes, body_bytes, _ = _LENGTHS.unpack(file.read(_LENGTHS.size))
                if head_bytes > _MOST_HEAD_BYTES or file.tell() + head_bytes + body_bytes > size:
                    break
                try:
                    head = json.loads(file.read(head_bytes))
                    if head.get("end"):
                        found.complete = True
                        break
                    time = None if head.get("time") is None else float(head["time"])
                    key = str(head["source"]), int(head["index"])
                    found.frames[key] = {"name": str(head["name"]), "time": time, "offset": offset}
                except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
                    break
                file.seek(body_bytes, os.SEEK_CUR)
    except OSError as error:
        raise FlowdetError(f"{path} cannot be read: {error.strerror}.") from None
    return found


def _check_header(path: str, line: bytes) -> None:
    kind, _, version = line.strip().rpartition(b" ")
    if kind != HEADER.rpartition(b" ")[0]:
        raise FlowdetError(f"{path} is not a flowdet recording.")
    if line != HEADER:
        raise FlowdetError(
            f"{path} is a recording of version {version.decode(errors='replace')}, and this flowdet reads"
            f" version {VERSION}. Use a newer flowdet."
        )


def value_at(path: str, offset: int) -> Any:
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            head_bytes, body_bytes, checksum = _LENGTHS.unpack(file.read(_LENGTHS.size))
            file.seek(head_bytes, os.SEEK_CUR)
            body = file.read(body_bytes)
        if zlib.crc32(body) != checksum:
            raise ValueError("its checksum is wrong")
        return _unpacked(body)
    except Exception as error:  # numpy's and msgpack's parsers raise many kinds
        raise BadFrame(f"{path} is damaged at byte {offset}: {error}.") from None
