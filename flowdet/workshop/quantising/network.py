"""A float detector seen as the quantiser needs it: its layers, and the tensors that become integers.

Decoding tails and attention stay in float. A quantised tail holds pixels and probabilities in one tensor,
and so rounds every score to zero.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.errors import FlowdetError
from flowdet.model import proto
from flowdet.model.backends import Arrays
from flowdet.model.backends.onnxruntime import OnnxRuntime
from flowdet.model.detector import Detector
from flowdet.model.prepare import surgery
from flowdet.model.proto import Model, Op
from flowdet.workshop.exporting.preparation import declare_outputs, store_facts

_ARITHMETIC_OPS = {"Conv", "Add", "Mul", "Sigmoid", "Relu", "LeakyRelu", "HardSwish", "Clip", "AveragePool"}
# These only move values about, so what goes in and what comes out share one scale.
_COPYING_OPS = {"Concat", "MaxPool", "Resize", "Slice", "Split"}
_RESHAPING_OPS = {"Transpose", "Reshape", "Identity", "Cast"}
_ACTIVATIONS = {"Relu", "LeakyRelu", "HardSwish", "Clip"}


@dataclass(frozen=True)
class Layer:
    """A convolution with its activation."""

    name: str
    input: str
    tensors: tuple[str, ...]  # from the convolution's own output to the activation's
    weights: NDArray[Any]
    bias: NDArray[Any]
    groups: int
    multiply_adds: int

    @property
    def output(self) -> str:
        return self.tensors[-1]


def layer_name(conv: Op) -> str:
    weights = conv.input[1]
    return weights.removesuffix(".weight") if weights.endswith(".weight") else conv.name or conv.output[0]


class InnerTensors:
    """Runs a model for some of its inner tensors."""

    def __init__(self, model: Model, names: Iterable[str], threads: int = 1) -> None:
        self._names, opened = list(names), proto.copied(model)
        proto.replace(opened.graph.output, [proto.Port(name=name) for name in self._names])
        proto.tidy(opened)
        self._runtime = OnnxRuntime(opened.SerializeToString(), threads=threads)

    def __call__(self, inputs: Arrays) -> dict[str, NDArray[Any]]:
        return dict(zip(self._names, self._runtime.run(inputs), strict=True))


class Network:
    def __init__(self, detector: Detector, example: Arrays, opset: int) -> None:
        self.facts = facts = detector.facts
        if facts.precision not in ("float32", "float16"):
            raise FlowdetError(f"{facts.name} is {facts.precision} already. Give the float model.")
        model = detector.load()
        surgery.widen(model)
        surgery.set_outputs(model, facts.decoder.heads)
        proto.tidy(model)
        self.model = model = surgery.with_opset(model, opset, facts.name)
        store_facts(model, facts)
        declare_outputs(model, facts, facts.size_of(example[0]))
        self._made_by, self._read_by = proto.producers(model), proto.readers(model)
        self._stored = proto.constants(model)

        heads = facts.decoder.heads
        self.heads = set(heads) if facts.decoder.integer_heads else set()
        body = proto.ancestors(model, heads if self.heads else surgery.last_convolutions(model, heads))
        values = (
            InnerTensors(model, [name for op in body for name in op.output if name])(example) if body else {}
        )
        values |= {port.name: tensor for port, tensor in zip(model.graph.input, example, strict=True)}
        self._shapes = {
            name: value.shape
            for name, value in values.items()
            if np.ndim(value) >= 4 and value.dtype == np.float32 and self._constant(name) is None
        }
        self.pictures = {name for name in self._shapes if self._is_picture(name)}
        self.layers = [layer for op in body if op.op_type == "Conv" and (layer := self._layer(op))]
        if not self.layers:
            raise FlowdetError(
                f"{facts.name} has no convolution with constant weights, so nothing to quantise."
            )

        folded = {layer.tensors[0] for layer in self.layers if self._only_reader(layer.tensors[0]) == "Relu"}
        quantised = [op for op in body if op.op_type in _ARITHMETIC_OPS | _COPYING_OPS]
        ports = [name for op in quantised for name in (*op.input, *op.output)] + sorted(self.heads)
        self.tensors = [name for name in dict.fromkeys(ports) if name in self._shapes and name not in folded]
        self.groups = self._share_scales(body)
        silus = [layer.tensors for layer in self.layers if len(layer.tensors) == 3]
        self.silu_inputs, self.silu_gates = {one[0] for one in silus}, {one[1] for one in silus}

    def _is_picture(self, name: str) -> bool:
        """Whether the tensor holds the 256 steps of a pixel, from 0."""
        if name in self._made_by:
            return self._made_by[name].op_type == "DequantizeLinear"
        return not (self.facts.feed.mean or self.facts.feed.std)

    def _constant(self, name: str) -> NDArray[Any] | None:
        while name in self._made_by and self._made_by[name].op_type in ("Identity", "Cast"):
            name = self._made_by[name].input[0]
        return proto.array(self._stored[name]) if name in self._stored else None

    def _only_reader(self, name: str) -> str | None:
        readers = self._read_by.get(name, [])
        return readers[0].op_type if len(readers) == 1 and readers[0].output[0] in self._shapes else None

    def _layer(self, conv: Op) -> Layer | None:
        weights, first = self._constant(conv.input[1]), conv.output[0]
        if weights is None or first not in self._shapes or conv.input[0] not in self._shapes:
            return None
        bias = self._constant(conv.input[2]) if any(conv.input[2:]) else np.zeros(len(weights), np.float32)
        if bias is None:
            return None
        readers, tensors = {op.op_type: op for op in self._read_by.get(first, [])}, [first]
        if only := self._only_reader(first):
            tensors += readers[only].output[:1] if only in _ACTIVATIONS else []
        elif len(self._read_by.get(first, [])) == 2 and readers.keys() == {"Sigmoid", "Mul"}:
            gate, product = readers["Sigmoid"].output[0], readers["Mul"]
            tensors += [gate, product.output[0]] if gate in product.input else []
        name, group = layer_name(conv), proto.attribute(conv, "group")
        work = weights.size * math.prod(self._shapes[first][2:])
        return Layer(name, conv.input[0], tuple(tensors), weights, bias, group.i if group else 1, work)

    def _share_scales(self, body: Sequence[Op]) -> list[frozenset[str]]:
        group = {name: frozenset([name]) for name in self._shapes}
        for op in body:
            joined = [name for name in (*op.input, *op.output) if name in group]
            mixes_pictures = (
                len({bool(group[name] & self.pictures) for name in op.input if name in group}) > 1
            )
            if op.op_type in _COPYING_OPS | _RESHAPING_OPS and not mixes_pictures:
                members = frozenset().union(*(group[name] for name in joined))
                group.update(dict.fromkeys(members, members))
        return list(dict.fromkeys(group[name] & frozenset(self.tensors) for name in self.tensors))

    def feeding(self, layer: Layer) -> set[str]:
        """The tensors between a layer and the convolutions before it, whose outputs are among them."""
        found, pending = set(), [layer.input]
        while pending:
            name = pending.pop()
            if name in self._shapes and name not in found:
                found.add(name)
                if name in self._made_by and self._made_by[name].op_type != "Conv":
                    pending.extend(self._made_by[name].input)
        return found
