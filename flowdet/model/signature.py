"""The inputs and outputs of any ONNX model, read once and then from the cache."""

import json
from typing import NamedTuple

from flowdet.model.backends.loading import explained
from flowdet.model.backends.onnxruntime import OnnxRuntime
from flowdet.model.cache import cached
from flowdet.model.files import ModelFile
from flowdet.node import Tensor


class ModelPort(NamedTuple):
    name: str
    dtype: str
    shape: list[int | None]

    def __str__(self) -> str:
        return f"{self.name} {Tensor(self.dtype, tuple(self.shape))}"


class Signature(NamedTuple):
    inputs: list[ModelPort]
    outputs: list[ModelPort]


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
        return json.dumps(ports).encode()

    inputs, outputs = json.loads(cached(f"{file.key}-signature", make))
    return Signature([ModelPort(*port) for port in inputs], [ModelPort(*port) for port in outputs])
