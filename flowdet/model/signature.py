"""The inputs and outputs of any ONNX model, read once and then from the cache."""

import json
from typing import TYPE_CHECKING, NamedTuple

from flowdet.model.backends.loading import explained
from flowdet.model.backends.onnxruntime import OnnxRuntime
from flowdet.model.cache import cached
from flowdet.model.files import ModelFile
from flowdet.node import Tensor

if TYPE_CHECKING:
    from flowdet.model.proto import Model

_GIVES_LOGITS = dict.fromkeys(("Sigmoid", "HardSigmoid", "Softmax"), False)
_GIVES_LOGITS |= dict.fromkeys(("Gemm", "MatMul", "Conv", "LogSoftmax"), True)
_PASSING_ON = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "QuantizeLinear", "DequantizeLinear")
_ARITHMETIC = ("Add", "Sub", "Mul", "Concat", "ReduceMean", "GlobalAveragePool", "BatchNormalization")


class ModelPort(NamedTuple):
    name: str
    dtype: str
    shape: list[int | None]

    def __str__(self) -> str:
        return f"{self.name} {Tensor(self.dtype, tuple(self.shape))}"


class Signature(NamedTuple):
    inputs: list[ModelPort]
    outputs: list[ModelPort]
    are_logits: list[bool | None]  # for each output. False for probabilities, and None if it does not show


def signature_of(file: ModelFile) -> Signature:
    def make() -> bytes:
        from flowdet.model import proto

        model = file.load()
        with explained(file.name):  # a model that cannot load is refused before the start
            OnnxRuntime(model.SerializeToString(), optimise=False)
        sides = (model.graph.input, model.graph.output)
        ports = [
            [(port.name, proto.dtype_of(port).name, proto.shape_of(port)) for port in side] for side in sides
        ]
        return json.dumps([*ports, [_are_logits(model, port.name) for port in model.graph.output]]).encode()

    inputs, outputs, logits = json.loads(cached(f"{file.key}-signature", make))
    return Signature([ModelPort(*port) for port in inputs], [ModelPort(*port) for port in outputs], logits)


def _are_logits(model: "Model", output: str) -> bool | None:
    from flowdet.model import proto

    made_by = proto.producers(model)

    def traced(value: str) -> bool | None:
        node = made_by.get(value)
        if node is None or node.op_type == "Constant":  # nothing has squashed an input or a weight
            return True
        if node.op_type in _PASSING_ON:
            return traced(node.input[0])
        if node.op_type in _ARITHMETIC:  # It keeps logits logits, but may or may not keep probabilities.
            return all(map(traced, node.input)) or None
        return _GIVES_LOGITS.get(node.op_type)

    return traced(output)
