"""Carries a class from the user's own notebook or script, which no import could find, to its workers.

The class is pickled once, for the worker's config.
"""

import io
import linecache
import marshal
import types
from typing import Any

import cloudpickle

from flowdet.errors import FlowdetError


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, types.CodeType):  # cloudpickle would drop its file's name
            return marshal.loads, (marshal.dumps(thing),)
        return super().reducer_override(thing)


def pack_class(target: Any) -> bytes:
    # A notebook's cells are in no file, so a worker needs their text to show it in a traceback.
    cells = {name: entry for name, entry in linecache.cache.copy().items() if entry[1:2] == (None,)}
    packed = io.BytesIO()
    try:
        _Pickler(packed).dump((target, cells))
    except Exception as error:
        raise FlowdetError(
            f"{error}. Make such objects in setup(), or move the class to a file and name it as FILE.py:NAME."
        ) from None
    return packed.getvalue()


def unpack_class(packed: bytes) -> Any:
    target, cells = cloudpickle.loads(packed)
    linecache.cache.update(cells)
    return target
