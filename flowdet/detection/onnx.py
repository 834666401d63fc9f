import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.detection.on_runtime import OnRuntime
from flowdet.detection.with_model import ARE_LOGITS, Count, with_auto_model, with_model_files
from flowdet.errors import FlowdetError, OptionError
from flowdet.model.backends import Backend
from flowdet.model.backends.batching import run_items
from flowdet.model.backends.loading import COMPILED_DETECTORS
from flowdet.model.backends.per_shape import PerShape
from flowdet.model.files import check_not_compiled, find
from flowdet.model.signature import ModelPort, Signature, signature_of
from flowdet.node import Frame, InputPath, Tensor, Traits


class Onnx(OnRuntime):
    """Runs any ONNX model on arrays that are ready for it.

    A model's only input is called `input` and its only output `output`; where it has several, ports take
    the model's own names, with `_` for any sign. The first axis holds the frame's items, such as crops:
    any number, none too, whatever the model's batch size. An output's length may vary from run to run; where
    it differs among the items of one frame, the output is a list with an array for each.

    An array without that first axis is one item, as `map` gives them, and its outputs have none either.
    `batch` then runs the items of several frames together.

    classifier:
      type: onnx
      inputs: {input: crop.crops}
      options: {model: classifier.onnx}
      map: input
    """

    model: InputPath
    """The ONNX file, as a path or `hf://OWNER/REPO/FILE`."""

    stacked: bool = True
    """False passes the arrays to the model as they are, for one whose first axis is not a batch."""

    at_once: Count = 16
    """How many items go through a model of dynamic batch size together."""

    _last_shapes: tuple[tuple[int, ...], ...] = ()  # of one frame's inputs, for `time_parts`

    @cached_property
    def traits(self) -> Traits:
        traits = replace(self._runtime_traits, identity=find(self.model).identity)
        return with_auto_model(with_model_files(traits, self.model), self.model, self._prefers_int8)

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
    def accepts(self) -> dict[str, list[Tensor]]:
        return {
            name: self._wanted(port) for name, port in zip(self.inputs, self._signature.inputs, strict=True)
        }

    def _wanted(self, port: ModelPort) -> list[Tensor]:
        dtype = None if port.dtype.startswith("float") else port.dtype
        if not port.shape or not self.stacked:
            return [Tensor(dtype, tuple(port.shape) or None)]
        return [Tensor(dtype, (None, *port.shape[1:])), Tensor(dtype, tuple(port.shape[1:]))]

    def preflight(self) -> None:
        if self.backend in COMPILED_DETECTORS:
            raise OptionError(
                "backend",
                f"{self.backend} runs only a detector, in an `npu` node. Choose it for that node alone, "
                f"as in npu.backend={self.backend}.",
            )
        check_not_compiled(self.model)
        _ = self._signature, self._input_form

    def preflight_inputs(self, connected: Mapping[str, Any]) -> dict[str, Tensor]:
        """Not under `gives`, as a file may state its outputs loosely, and one may come as a list."""
        shapes = [one.shape for one in connected.get(self.inputs[0], ()) if isinstance(one, Tensor)]
        rank = len(self._signature.inputs[0].shape)
        items = () if shapes and all(shape and len(shape) < rank for shape in shapes) else (None,)
        ports = zip(self.outputs, self._signature.outputs, strict=True)
        return {name: Tensor(None, (*items, *port.shape[1:])) for name, port in ports if port.shape}

    def output_facts(self, source: str) -> dict[str, Any]:
        known = zip(self.outputs, self._signature.are_logits, strict=True)
        return {name: {ARE_LOGITS: logits} for name, logits in known if logits is not None}

    @cached_property
    def _backend(self) -> Backend:
        file = find(self.model)
        return self._load(file.load().SerializeToString(), file.name)

    def setup(self) -> None:
        backend = self._backend
        shapes = [port.shape for port in self._signature.inputs]
        if self.stacked:
            shapes = [[self._batch_size, *shape[1:]] if shape else shape for shape in shapes]
        if isinstance(backend, PerShape) and all(shape and all(shape) for shape in shapes):
            # A model that cannot be compiled then stops the run now.
            backend.prepare([tuple(filter(None, shape)) for shape in shapes])

    @cached_property
    def _batch_size(self) -> int | None:
        return self._fixed_batch(next(iter(self._signature.inputs[0].shape), None))

    def process(self, frame: Frame, **inputs: Any) -> dict[str, Any]:
        tensors = self._tensors(inputs)
        if self._is_item(tensors):
            return self._run_together([tensors])[0]
        return dict(zip(self.outputs, self._run_session(self._backend, tensors), strict=True))

    def _run_session(self, backend: Backend, tensors: list[NDArray[Any]]) -> list[Any]:
        if not self.stacked:
            return list(backend.run(tensors))
        return run_items(backend, tensors, self._batch_size, self.at_once)

    def time_parts(self) -> dict[str, float]:
        if not self._can_time_operators or not self._last_shapes:
            return {}
        ports = zip(self._last_shapes, self._signature.inputs, strict=True)
        tensors = [np.zeros(shape, port.dtype) for shape, port in ports]
        if self._is_item(tensors):
            tensors = [tensor[None] for tensor in tensors]
        model = find(self.model).load().SerializeToString()
        return self._time_operators(model, lambda backend: self._run_session(backend, tensors))

    def process_batch(self, frames: Sequence[Frame], **inputs: list[Any]) -> list[dict[str, Any]]:
        each = [dict(zip(inputs, row, strict=True)) for row in zip(*inputs.values(), strict=True)]
        items = [self._tensors(one) for one in each]
        if self._is_item(items[0]) and len({tuple(tensor.shape for tensor in item) for item in items}) == 1:
            return self._run_together(items)
        return [self.process(frame, **one) for frame, one in zip(frames, each, strict=True)]

    def _is_item(self, tensors: list[NDArray[Any]]) -> bool:
        ports = zip(tensors, self._signature.inputs, strict=True)
        lacking = [tensor.ndim < len(port.shape) for tensor, port in ports]
        if any(lacking) and not all(lacking):
            raise FlowdetError('some inputs are one item, and some a stack. Put all or none in "map".')
        return all(lacking)

    def _run_together(self, items: list[list[NDArray[Any]]]) -> list[dict[str, Any]]:
        stacks = [np.stack(own) if own[1:] else own[0][None] for own in zip(*items, strict=True)]
        results = run_items(self._backend, stacks, self._batch_size, self.at_once)
        if any(isinstance(one, np.ndarray) and one.shape[:1] != (len(items),) for one in results):
            raise FlowdetError('the model does not give a row for each item. Take "map" off this node.')
        return [dict(zip(self.outputs, rows, strict=True)) for rows in zip(*results, strict=True)]

    def _tensors(self, inputs: Mapping[str, Any]) -> list[NDArray[Any]]:
        ports = zip(self.inputs, self._signature.inputs, strict=True)
        tensors = [self._checked(name, np.asarray(inputs[name]), port) for name, port in ports]
        if tensors[0].size:
            self._last_shapes = tuple(tensor.shape for tensor in tensors)
        return tensors

    def _checked(self, name: str, tensor: NDArray[Any], port: ModelPort) -> NDArray[Any]:
        given = Tensor(tensor.dtype, tensor.shape)
        if not any(wanted.fits(given) for wanted in self.accepts[name]):
            raise FlowdetError(
                f'the model takes {self.accepts[name][0]} on "{name}", not {given}. Convert it first.'
            )
        return np.asarray(tensor, port.dtype, order="C")


def _port_names(ports: list[ModelPort], only: str) -> tuple[str, ...]:
    return (only,) if len(ports) == 1 else tuple(re.sub(r"\W", "_", port.name) for port in ports)
