"""What the nodes that run a model share: the choice of runtime."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

from flowdet.model.backends import Backend
from flowdet.model.backends.bridge import Bridge, check_in
from flowdet.model.backends.loading import backend_class, explained
from flowdet.model.operator_times import time_calls
from flowdet.node import Node

TIMED_RUNS = 5


class OnRuntime(Node):
    stateless = True
    multithreaded = True

    backend: str = "onnxruntime"
    """`onnxruntime`, `openvino`, `icraft` (never run on a board), or your own package.module:Class."""

    provider: str = "cpu"
    """An onnxruntime execution provider, such as `cuda`, or an OpenVINO device, such as `gpu` or `auto`."""

    settings: dict[str, Any] = {}
    """Passed to that provider, such as `{device_id: 1}`."""

    python: str | None = None
    """Another interpreter, 3.8 or later, to run the backend in. It needs only numpy and the runtime."""

    @cached_property
    def _held(self) -> ExitStack:
        """What `close` lets go of."""
        return ExitStack()

    @property
    def _runtime_modules(self) -> tuple[str, ...]:
        """The modules for `Traits.preload`. Other runtimes may start threads when they are imported."""
        return ("onnxruntime",) if self.backend == "onnxruntime" and not self.python else ()

    def _check_backend(self) -> None:
        if self.python:
            check_in(self.python, self.backend, self.provider)
        else:
            backend_class(self.backend, self.provider)

    def _load(self, model: bytes, name: str, settings: dict[str, Any] | None = None) -> Backend:
        runtime: Callable[..., Backend]
        if self.python:
            runtime = partial(Bridge, self.python, self.backend)
        else:
            runtime = backend_class(self.backend, self.provider)
        with explained(name):
            loaded = runtime(
                model, threads=self.threads, provider=self.provider, settings=settings or self.settings
            )
        if close := getattr(loaded, "close", None):
            self._held.callback(close)
        return loaded

    @property
    def _can_time_operators(self) -> bool:
        return self.backend == "onnxruntime" and not self.python

    def _time_operators(self, model: bytes, call: Callable[[Backend], object]) -> dict[str, float]:
        """A second session is timed, as onnxruntime's profiler would slow the one that does the work."""
        operators = time_calls(
            model, call, TIMED_RUNS, threads=self.threads, provider=self.provider, settings=self.settings
        )
        parts: defaultdict[str, float] = defaultdict(float)
        for operator in operators:
            parts[f"{operator.kind} {operator.name}"] += operator.ms
        return dict(parts)

    def close(self) -> None:
        self._held.close()
