"""What the nodes that run a model share: the choice of runtime."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

from flowdet.model.backends import Backend, InputForm
from flowdet.model.backends.bridge import Bridge, input_form_in
from flowdet.model.backends.cpu import is_cpu
from flowdet.model.backends.loading import EXPORT_AGAIN, backend_class, explained, input_form
from flowdet.model.backends.onnxruntime import QNN, OnnxRuntime, is_named
from flowdet.model.backends.per_shape import PerShape
from flowdet.model.backends.replicas import for_replica
from flowdet.model.operator_times import time_calls
from flowdet.node import Node, Traits

TIMED_RUNS = 5
_REPLICAS_ON_A_DEVICE = 2  # one computes while the other copies, and each takes some of the device's memory
_CHECK_THE_RUNTIME = "Check the node's settings, and that its runtime can take such a model."


class OnRuntime(Node):
    stateless = True
    multithreaded = True

    backend: str = "onnxruntime"
    """`onnxruntime`, `openvino`, or your own package.module:Class. An `npu` also has `rknn` and `icraft`,
    neither of which has run on a board."""

    provider: str = "cpu"
    """An onnxruntime provider, such as `cuda` or `qnn`, or an OpenVINO device, such as `gpu` or `auto`."""

    settings: dict[str, Any] = {}
    """Passed to that provider, such as `{device_id: 1}`. `{replica}` stands for the replica's number."""

    python: str | None = None
    """Another interpreter, 3.8 or later, to run the backend in. It needs only numpy and the runtime."""

    @cached_property
    def _held(self) -> ExitStack:
        """What `close` lets go of."""
        return ExitStack()

    @property
    def _runtime_traits(self) -> Traits:
        chosen = [self.provider, self.settings]
        return Traits(
            # Other runtimes may start threads when they are imported.
            preload=("onnxruntime",) if self.backend == "onnxruntime" and not self.python else (),
            replicas_differ=for_replica(chosen, 0) != for_replica(chosen, 1),
            most_auto_replicas=None if is_cpu(self.provider) else _REPLICAS_ON_A_DEVICE,
        )

    @property
    def _prefers_int8(self) -> bool | None:
        """For the model `auto`. None leaves it to the CPU. Other devices' own tools quantise for them."""
        if self.backend != "rknn" and is_cpu(self.provider):
            return None
        return is_named(QNN, self.provider)

    @cached_property
    def _input_form(self) -> InputForm:
        """Refuses a backend that cannot run."""
        ask = partial(input_form_in, self.python) if self.python else input_form
        return ask(self.backend, *for_replica([self.provider, self._backend_settings], self.replica))

    @property
    def _backend_settings(self) -> Mapping[str, Any]:
        return self.settings

    def _fixed_batch(self, stated: int | None) -> int | None:
        """A backend of fixed shapes would compile the model again for each number of items."""
        return stated or (1 if self._input_form.fixed_shapes else None)

    def _load(self, model: bytes, name: str) -> Backend:
        provider, settings = for_replica([self.provider, self._backend_settings], self.replica)
        runtime: Callable[..., Backend]
        if self.python:
            runtime = partial(Bridge, self.python, self.backend)
        else:
            runtime = backend_class(self.backend, provider)

        is_usual = self.backend == "onnxruntime" and is_cpu(provider) and not settings
        advice = EXPORT_AGAIN if is_usual else _CHECK_THE_RUNTIME

        def load(model: bytes) -> Backend:
            with explained(name, advice):
                return runtime(model, threads=self.threads, provider=provider, settings=settings)

        def load_for(shapes: Sequence[tuple[int, ...]]) -> Backend:
            from flowdet.model.prepare.surgery import with_fixed_inputs

            return load(with_fixed_inputs(model, shapes))

        loaded = PerShape(load_for) if self._input_form.fixed_shapes else load(model)
        if close := getattr(loaded, "close", None):
            self._held.callback(close)
        return loaded

    @property
    def _can_time_operators(self) -> bool:
        """A plug-in provider runs the whole model as one operator."""
        is_here = self.backend == "onnxruntime" and not self.python
        return is_here and backend_class(self.backend, self.provider) is OnnxRuntime

    def _time_operators(self, model: bytes, call: Callable[[Backend], object]) -> dict[str, float]:
        """A second session is timed, as onnxruntime's profiler would slow the one that does the work."""
        settings = for_replica(self.settings, self.replica)
        operators = time_calls(
            model, call, TIMED_RUNS, threads=self.threads, provider=self.provider, settings=settings
        )
        parts: defaultdict[str, float] = defaultdict(float)
        for operator in operators:
            parts[f"{operator.kind} {operator.name}"] += operator.ms
        return dict(parts)

    def close(self) -> None:
        self._held.close()
