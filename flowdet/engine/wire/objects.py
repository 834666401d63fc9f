"""Pickles what is not a plain value, for the other processes of the same run. No stored file is pickled.

An object's arrays are taken out of its pickle, so that they travel as any other array does.

A class from a script or a notebook is one that no import could find, so it travels by its definition. Each
such class has a token. A process reads a definition once, and from then on takes the token to mean that
class. So `is` and `isinstance` hold in every process, and the caller's own class is never touched.
"""

import copyreg
import importlib
import inspect
import io
import linecache
import marshal
import pickle
import sys
import types
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import cloudpickle
import numpy as np

from flowdet.errors import FlowdetError

_tokens: WeakKeyDictionary[type, str] = WeakKeyDictionary()
_definitions: WeakKeyDictionary[type, bytes] = WeakKeyDictionary()
_classes: WeakValueDictionary[str, type] = WeakValueDictionary()
_received: list[type] = []  # nothing else may refer to these between two frames


def _is_importable(cls: type) -> bool:
    try:
        found: Any = importlib.import_module(cls.__module__)
    except ImportError:
        return False
    for name in cls.__qualname__.split("."):
        found = getattr(found, name, None)
    return cls.__module__ == "builtins" or (found is cls and cls.__module__ != "__main__")


def _token_of(cls: type) -> str:
    token = _tokens.setdefault(cls, uuid.uuid4().hex)
    _classes[token] = cls
    return token


# Code


class _CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.tokens: dict[str, type] = {}  # of the classes that it has pickled by their definitions

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, types.CodeType):  # cloudpickle would drop its file's name
            return marshal.loads, (marshal.dumps(thing),)
        if isinstance(thing, type) and not _is_importable(thing):
            self.tokens[_token_of(thing)] = thing
        return super().reducer_override(thing)


def _pack_code(thing: Any) -> bytes:
    packed = io.BytesIO()
    pickler = _CodePickler(packed)
    pickler.dump(thing)
    pickler.dump(dict(pickler.tokens))
    return packed.getvalue()


def _unpack_code(packed: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(packed))
    thing, tokens = unpickler.load(), unpickler.load()
    for token, cls in tokens.items():
        _tokens[cls], _classes[token] = token, cls
        _received.append(cls)
    return thing


def pack_class(target: Any) -> bytes:
    """A node's class or callable, with all that it refers to in its script or notebook."""
    # A notebook's cells are in no file, so a worker needs their text to show it in a traceback.
    cells = {name: entry for name, entry in linecache.cache.copy().items() if entry[1:2] == (None,)}
    try:
        return _pack_code((target, cells))
    except Exception as error:
        name = _unsendable_variable(target)
        cause = f'it uses the variable "{name}" ({error})' if name else error
        raise FlowdetError(
            f"{cause}. Make such an object in the setup() of a class, or move the node and the object to a "
            "file, and name the node as FILE.py:NAME."
        ) from None


def _unsendable_variable(target: Any) -> str | None:
    """A variable of the script that the node's own functions use, and that cannot be pickled."""
    members = vars(target if isinstance(target, type) else type(target)).values()
    for function in filter(inspect.isfunction, (target, *members)):
        variables = inspect.getclosurevars(function)
        for name, value in {**variables.globals, **variables.nonlocals}.items():
            try:
                _pack_code(value)
            except Exception:
                if value is not target:
                    return name
    return None


def unpack_class(packed: bytes) -> Any:
    target, cells = _unpack_code(packed)
    linecache.cache.update(cells)
    return target


def _class_for(token: str, definition: bytes) -> type:
    cls: type | None = _classes.get(token)
    return _unpack_code(definition) if cls is None else cls


# Values


class _ValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, is_plain_array: Callable[[Any], bool]) -> None:
        self.arrays: list[np.ndarray] = []
        self.buffers: list[pickle.PickleBuffer] = []  # what other libraries hand out, as Arrow does
        self._is_plain_array = is_plain_array
        super().__init__(file, protocol=5, buffer_callback=self.buffers.append)

    def reducer_override(self, thing: Any) -> Any:
        if self._is_plain_array(thing):  # protocol 5 would hand out only the contiguous ones
            self.arrays.append(thing)
            return _array_at, (len(self.arrays) - 1,)
        if isinstance(thing, type) and not _is_importable(thing):
            if thing not in _definitions:
                _definitions[thing] = _pack_code(thing)
            return _class_for, (_token_of(thing), _definitions[thing])
        return _special_reduction(thing) or super().reducer_override(thing)


class _ValueUnpickler(pickle.Unpickler):
    arrays: list[np.ndarray]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _array_at.__name__):
            return partial(_array_at, arrays=self.arrays)
        return super().find_class(module, name)


def _array_at(position: int, arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[position]


def take_apart(thing: Any, is_plain_array: Callable[[Any], bool]) -> list[Any]:
    """The arguments of `put_together`, which are all arrays or lists of arrays."""
    packed = io.BytesIO()
    pickler = _ValuePickler(packed, is_plain_array)
    pickler.dump(thing)
    buffers = [np.frombuffer(buffer.raw(), np.uint8) for buffer in pickler.buffers]
    return [np.frombuffer(packed.getvalue(), np.uint8), pickler.arrays, buffers]


def put_together(packed: np.ndarray, arrays: list[np.ndarray], buffers: list[np.ndarray]) -> Any:
    unpickler = _ValueUnpickler(io.BytesIO(packed.data), buffers=buffers)
    unpickler.arrays = arrays
    try:
        return unpickler.load()
    except Exception as error:
        raise FlowdetError(
            f"an object that it was sent cannot be rebuilt: {type(error).__name__}: {error}. "
            "Its class must survive pickle.dumps() and pickle.loads()."
        ) from None


def _special_reduction(thing: Any) -> tuple[Any, ...] | None:
    """A reduction for the types whose own would copy their numbers into the pickle, or leave them read-only.

    Neither torch nor Pillow has a read-only form, and a write to a shared buffer would crash the worker. So
    the reader of a tensor or of a Pillow image gets a copy of its own.
    """
    kind: Any = type(thing)
    torch, pillow = sys.modules.get("torch"), sys.modules.get("PIL.Image")
    if torch and kind is torch.Tensor and thing.is_cpu and thing.layout == torch.strided and not vars(thing):
        if thing.is_quantized or thing.is_nested:
            return None
        numbers = thing.detach().resolve_conj().resolve_neg()
        if thing.dtype == torch.bfloat16:  # which numpy lacks
            numbers = numbers.view(torch.int16)
        return _tensor, (numbers.numpy(), thing.dtype, thing.requires_grad)
    if pillow and isinstance(thing, pillow.Image):
        state = [np.frombuffer(one, np.uint8) if type(one) is bytes else one for one in thing.__getstate__()]
        return copyreg.__newobj__, (kind,), state  # type: ignore[attr-defined]
    if (pandas := sys.modules.get("pandas")) and kind in (pandas.DataFrame, pandas.Series):
        return _table, (kind, thing.__getstate__())
    if kind is np.ma.MaskedArray:
        return partial(kind, fill_value=thing.fill_value, hard_mask=thing.hardmask), (thing.data, thing.mask)
    if isinstance(thing, np.ndarray) and kind is not np.ndarray and kind.__reduce__ is np.ndarray.__reduce__:
        return np.ndarray.view, (np.asarray(thing), kind)
    return None


def _table(kind: Any, state: Any) -> Any:
    """A pandas table that can be edited, as pandas copies a column that is shared before it writes."""
    original = kind.__new__(kind)
    original.__setstate__(state)
    table = original.copy(deep=False)
    vars(table)["_shares_columns_with"] = original
    return table


def _tensor(numbers: np.ndarray, dtype: Any, requires_grad: bool) -> Any:
    import torch

    return torch.from_numpy(numbers.copy()).view(dtype).requires_grad_(requires_grad)
