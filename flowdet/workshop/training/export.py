"""DOD to ONNX and back.

The export has no Detect head and no BatchNorm. Its weights keep their module's names, so the one
file serves for running and for fine-tuning, and the wheel needs no checkpoint beside it.
"""

import logging
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch

from flowdet.files import write_whole, writing
from flowdet.model import proto
from flowdet.model.families.grids import STRIDES
from flowdet.model.families.yolov5_raw import ANCHORS
from flowdet.workshop.training.network import Dod

FORMAT = 1
OPSET = 18
OUTPUTS = tuple(f"head{stride}" for stride in STRIDES)


def export(network: Dod, path: Path, image_size: int = 640) -> None:
    """Write the network, replacing `path` in one step."""
    architecture = network.architecture
    model = _exported(network.folded().float().to(memory_format=torch.contiguous_format))  # type: ignore[call-overload]
    _tidy(model)
    _name_after_modules(model.graph)
    facts = {
        "names": list(architecture.names),
        "stride": STRIDES[-1],
        "anchors": np.array(ANCHORS, int).reshape(3, 3, 2).tolist(),
        "imgsz": [image_size, image_size],
        "flowdet_format": FORMAT,
        "size": architecture.size,
        "fusion": architecture.fusion,
    }
    proto.set_metadata(model, **facts)
    onnx.checker.check_model(model)
    with writing(path):
        write_whole(path, model.SerializeToString())


def _exported(network: Dod) -> proto.Model:
    # Symbolic sizes make the export three times as slow, and only the transformer's operators hold a size.
    free = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC) if network.uses_transformer else None
    example = torch.zeros(2, 3, 128, 192), torch.zeros(2, 3, 128, 192)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns that torchvision is absent
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # from one part of torch about another
        program = torch.onnx.export(
            network,
            example,
            input_names=["rgb", "ir"],
            output_names=list(OUTPUTS),
            dynamic_shapes=(free, free),
            opset_version=OPSET,
            dynamo=True,
            optimize=False,  # it would merge equal weights, and transpose and rename the transformer's
            verbose=False,
        )
    assert program is not None
    return program.model_proto


def _tidy(model: proto.Model) -> None:
    """Leaves only operators that compute, without the exporter's notes of source files."""
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
    graph.ClearField("value_info")
    for op in [op for op in graph.node if op.op_type == "Constant" and op.attribute[0].floats]:
        graph.initializer.append(proto.tensor(op.output[0], np.array(op.attribute[0].floats, np.float32)))
        graph.node.remove(op)
    for port in (*graph.input, *graph.output):
        prefix = f"{port.name}_" * (port.name in OUTPUTS)
        for axis, name in ((0, "batch"), (2, f"{prefix}height"), (3, f"{prefix}width")):
            port.type.tensor_type.shape.dim[axis].dim_param = name
    proto.tidy(model)


def _name_after_modules(graph: onnx.GraphProto) -> None:
    """Per-layer tables then read `ir.stages.0.0.conv`, where the tracer's names omit the camera."""
    renamed: dict[str, str] = {}
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        if node.op_type == "Conv":
            node.name = node.input[1].removesuffix(".weight")
        elif node.op_type == "Relu":
            node.name = node.input[0].removesuffix("conv.out") + "relu"
        else:
            continue
        if node.output[0] not in OUTPUTS:
            renamed[node.output[0]] = f"{node.name}.out"
            node.output[0] = f"{node.name}.out"
