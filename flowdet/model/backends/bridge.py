"""A backend that runs in another interpreter, for a runtime that is tied to its own Python.

An array in the run's shared memory is passed by its address, and the other side maps the same pages. Any
other array is copied through the pipe.
"""

import contextlib
import json
import os
import shutil
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.errors import BadFrame, FlowdetError, OptionError
from flowdet.model.backends import Arrays, InputForm, guest
from flowdet.model.backends.guest import Described, Shared
from flowdet.node import note, process_listener, tally
from flowdet.platform.interpreter import TOO_OLD, Interpreter, exit_as
from flowdet.platform.shared_memory import Segment
from flowdet.platform.signals import describe_exit

CHECK_S = 60
_RAISED_AGAIN = {error.__name__: error for error in (BadFrame, FlowdetError, MemoryError)}


class GuestError(Exception):
    """What a backend raised in the other interpreter."""


class Bridge:
    def __init__(
        self,
        python: str,
        backend: str,
        model: bytes,
        *,
        threads: int,
        provider: str,
        settings: Mapping[str, Any],
    ) -> None:
        # A worker dies with it, and is replaced as after any crash. Elsewhere the process is the caller's.
        self._guest = _Connection(python, exit_as if process_listener else None)
        self.close = weakref.finalize(self, self._guest.close)
        try:
            self._guest.greet()
            self._guest.ask("load", backend, model, threads, provider, _as_json(settings))
        except BaseException:
            self.close()
            raise

    def run(self, inputs: Arrays, outputs: Arrays | None = None) -> Arrays:
        given = [_shared(tensor) or Described.copy_of(tensor) for tensor in inputs]
        places = [_shared(tensor) for tensor in outputs or ()]
        if outputs and all(places):
            self._guest.ask("run", given, places)
            return outputs
        return [result.array() for result in self._guest.ask("run", given, None)]


def input_form_in(python: str, backend: str, provider: str, settings: Mapping[str, Any]) -> InputForm:
    """Refuses an interpreter that is missing, or that lacks a module which the backend needs."""
    with contextlib.closing(_Connection(python)) as connection:
        patience = threading.Timer(CHECK_S, connection.kill)
        patience.start()
        try:
            connection.greet()
            return InputForm(*connection.ask("check", backend, provider, _as_json(settings)))
        except GuestError as error:
            raise OptionError(
                "python", f"{error}. Install numpy and the runtime of {backend} there."
            ) from None
        except OptionError as error:
            where = f"in {python}, " if error.option in ("backend", "provider") else ""
            raise OptionError(error.option, where + error.message) from None
        finally:
            patience.cancel()


def _as_json(settings: Mapping[str, Any]) -> str:
    return json.dumps(dict(settings), default=str)


def _shared(array: NDArray[Any]) -> Described | None:
    segment: Any = array
    while isinstance(segment, np.ndarray):
        segment = segment.base
    if not isinstance(segment, Segment) or not array.size or not array.flags.c_contiguous:
        return None
    if not (address := segment.memory.address(segment.start)):
        return None
    offset = array.ctypes.data - np.frombuffer(segment, np.uint8).ctypes.data
    return Described(
        array.dtype.str, array.shape, Shared(address, len(segment), array.flags.writeable, offset)
    )


class _Connection(Interpreter):
    def __init__(self, python: str, on_death: Callable[[int], None] | None = None) -> None:
        self._python = python
        advice = "Give the path of the python that has the runtime."
        if not (program := shutil.which(os.path.expanduser(python))):
            raise OptionError("python", f"there is no program {python}. {advice}")
        try:
            super().__init__(program, guest.__name__, on_death)
        except OSError as error:
            raise OptionError("python", f"{python} cannot be started: {error.strerror}. {advice}") from None

    def greet(self) -> None:
        if not self.greets():
            status = self.status()
            what = "is too old" if status == TOO_OLD else f"{describe_exit(status)} before it answered"
            raise OptionError("python", f"{self._python} {what}. Give a Python 3.8 or later.")

    def ask(self, *request: Any) -> Any:
        try:
            self.channel.send(request)
            while (reply := self.channel.receive())[0] in ("note", "tally"):
                note(reply[1]) if reply[0] == "note" else tally(*reply[1:])
        except (EOFError, OSError):
            ended = f"{self._python} {describe_exit(self.status())}"
            raise FlowdetError(f"{ended}. See what it printed, and check the runtime there.") from None
        except BaseException:
            self.kill()  # or its late reply would be taken for that to the next request
            raise
        match reply:
            case ("refused", option, message):
                raise OptionError(option, message)
            case ("raised", kind, text) if kind in _RAISED_AGAIN:
                raise _RAISED_AGAIN[kind](text)
            case ("raised", kind, text):
                raise GuestError(f"{self._python} raised {kind}: {text}")
        return reply[1]
