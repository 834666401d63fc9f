"""The far side of `bridge`: answers its requests in the other interpreter. It must run on Python 3.8.

A request is a method of `_Guest` and its arguments. The reply is ("ok", value), ("refused", option, text) or
("raised", class name, text), after any number of ("note", text) and ("tally", name, amount).
"""

from __future__ import annotations

import contextlib
import json
import mmap
import sys
from functools import lru_cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from flowdet.errors import OptionError
from flowdet.model.backends import Backend, InputForm
from flowdet.model.backends.loading import backend_class, input_form
from flowdet.platform.interpreter import Channel, SegmentAddress, map_segment

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Shared(NamedTuple):
    """Where an array's values lie."""

    segment: SegmentAddress
    segment_bytes: int
    writable: bool
    offset: int


class Described(NamedTuple):
    """An array in C order, in a form that does not depend on numpy's version."""

    dtype: str
    shape: tuple[int, ...]
    values: Shared | bytes

    @classmethod
    def copy_of(cls, array: NDArray[Any]) -> Described:
        if array.dtype.hasobject:
            raise TypeError("a tensor of strings or objects cannot pass to another interpreter")
        return cls(array.dtype.str, array.shape, array.tobytes())

    def array(self) -> NDArray[Any]:
        import numpy as np  # late, so that its absence is reported as a runtime's is

        if isinstance(self.values, bytes):
            return np.frombuffer(self.values, self.dtype).reshape(self.shape)
        return np.ndarray(self.shape, self.dtype, _mapped(*self.values[:3]), self.values.offset)


@lru_cache(maxsize=256)
def _mapped(segment: SegmentAddress, length: int, writable: bool) -> mmap.mmap:
    return map_segment(segment, length, writable)


class _Guest:
    backend: Backend | None = None

    def check(self, name: str, provider: str, settings: str) -> InputForm:
        form = input_form(name, provider, json.loads(settings))
        import numpy  # noqa: F401  Last, as the command that installs a missing runtime brings numpy too.

        return form

    def load(self, name: str, model: bytes, threads: int, provider: str, settings: str) -> None:
        runtime = backend_class(name, provider)
        self.backend = runtime(model, threads=threads, provider=provider, settings=json.loads(settings))

    def run(self, inputs: list[Described], outputs: list[Described] | None) -> list[Described] | None:
        """None once `outputs` are filled."""
        import numpy as np

        assert self.backend
        tensors = [one.array() for one in inputs]
        if outputs is None:
            return [Described.copy_of(np.asarray(result)) for result in self.backend.run(tensors)]
        places = [one.array() for one in outputs]
        results = self.backend.run(tensors, places)
        if len(results) != len(places):
            raise ValueError(f"the backend gave {len(results)} outputs, and {len(places)} before")
        for place, result in zip(places, results):
            if result is not place:
                place[...] = result
        return None


def serve(channel: Channel) -> None:
    # The real module needs pydantic. These two are all that a backend has use for.
    sys.modules["flowdet.node"] = SimpleNamespace(  # type: ignore[assignment]
        note=lambda text: channel.send(("note", str(text))),
        tally=lambda name, amount=1: channel.send(("tally", str(name), int(amount))),
    )
    guest = _Guest()
    with contextlib.suppress(EOFError, OSError):
        while True:
            channel.send(_answer(guest, *channel.receive()))
    if close := getattr(guest.backend, "close", None):
        close()


def _answer(guest: _Guest, method: str, *arguments: Any) -> tuple[Any, ...]:
    try:
        return "ok", getattr(guest, method)(*arguments)
    except OptionError as error:
        return "refused", error.option, error.message
    except Exception as error:
        return "raised", type(error).__name__, str(error)
