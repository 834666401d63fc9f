import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.errors import FlowdetError
from flowdet.model.backends import Backend
from flowdet.model.backends.batching import run_items
from flowdet.model.backends.cpu import is_cpu
from flowdet.model.backends.loading import backend_class
from flowdet.model.files import find
from flowdet.model.signature import ModelPort, Signature, signature_of
from flowdet.node import Frame, InputPath, Tensor, Traits
from flowdet.nodes.detection.on_runtime import OnRuntime
from flowdet.nodes.detection.with_model import Count, pinned_model


class Onnx(OnRuntime):
    """Runs any ONNX model on arrays that are ready for it.

    A model's only input is called `input` and its only output `output`; where it has several, ports take
    the model's own names, with `_` for any sign. The first axis holds the frame's items, such as crops:
    any number, none too, whatever the model's batch size. An output's length may vary from run to run; where
    it differs among the items of one frame, the output is a list with an array for each.

    classifier:
      type: onnx
      inputs: {input: crop.crops}
      options: {model: classifier.onnx}
    """

    model: InputPath
    """The ONNX file."""

    stacked: bool = True
    """False passes the arrays to the model as they are, for one whose first axis is not a batch."""

    at_once: Count = 16
    """How many items go through a model of dynamic batch size together."""

    @cached_property
    def traits(self) -> Traits:
        pinned = pinned_model(self.model) if is_cpu(self.provider) else {}
        return Traits(identity=find(self.model).identity, pinned_options=pinned)

    @cached_property
    def _signature(self) -> Signature:
        return signature_of(find(self.model))

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return _port_names(self._signature.inputs, "input")

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        return _port_names(self._signature.outputs, "output")

    @cached_property
    def accepts(self) -> dict[str, Tensor]:
        return {
            name: self._wanted(port) for name, port in zip(self.inputs, self._signature.inputs, strict=True)
        }

    def _wanted(self, port: ModelPort) -> Tensor:
        shape = (None, *port.shape[1:]) if self.stacked else tuple(port.shape)
        return Tensor(None if port.dtype.startswith("float") else port.dtype, shape if port.shape else None)

    def preflight(self) -> None:
        _ = self._signature
        backend_class(self.backend, self.provider)

    def preflight_inputs(self, connected: Mapping[str, Any]) -> dict[str, Tensor]:
        """Not under `gives`, as a file may state its outputs loosely, and one may come as a list."""
        ports = zip(self.outputs, self._signature.outputs, strict=True)
        return {name: Tensor(None, (None, *port.shape[1:])) for name, port in ports if port.shape}

    @cached_property
    def _backend(self) -> Backend:
        file = find(self.model)
        return self._load(file.load().SerializeToString(), file.name)

    def setup(self) -> None:
        _ = self._backend

    def process(self, frame: Frame, **inputs: Any) -> dict[str, Any]:
        ports = zip(self.inputs, self._signature.inputs, strict=True)
        tensors = [self._checked(name, np.asarray(inputs[name]), port) for name, port in ports]
        if self.stacked:
            fixed_batch = next(iter(self._signature.inputs[0].shape), None)
            results = run_items(self._backend, tensors, fixed_batch, self.at_once)
        else:
            results = list(self._backend.run(tensors))
        return dict(zip(self.outputs, results, strict=True))

    def _checked(self, name: str, tensor: NDArray[Any], port: ModelPort) -> NDArray[Any]:
        given = Tensor(tensor.dtype, tensor.shape)
        if not self.accepts[name].fits(given):
            raise FlowdetError(
                f'the model takes {self.accepts[name]} on "{name}", not {given}. Convert it first.'
            )
        return np.asarray(tensor, port.dtype, order="C")


def _port_names(ports: list[ModelPort], only: str) -> tuple[str, ...]:
    return (only,) if len(ports) == 1 else tuple(re.sub(r"\W", "_", port.name) for port in ports)
