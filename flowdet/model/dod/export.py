"""DOD to ONNX and back.

The export has no Detect head and no BatchNorm. Its weights keep their module's names, so the one
file serves for running and for fine-tuning, and the wheel needs no checkpoint beside it.
"""

import io
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch

from flowdet.files import write_whole, writing
from flowdet.model import proto
from flowdet.model.dod.network import Dod
from flowdet.model.families.grids import STRIDES
from flowdet.model.families.yolov5_raw import ANCHORS

FORMAT = 1
OPSET = 17
OUTPUTS = tuple(f"head{stride}" for stride in STRIDES)


def export(network: Dod, path: Path, image_size: int = 640) -> None:
    """Write the network, replacing `path` in one step."""
    architecture = network.architecture
    axes = {name: {0: "batch", 2: "height", 3: "width"} for name in ("rgb", "ir")}
    axes |= {name: {0: "batch", 2: f"{name}_height", 3: f"{name}_width"} for name in OUTPUTS}
    example = torch.zeros(1, 3, 64, 96), torch.zeros(1, 3, 64, 96)
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but needs no further package and keeps weights' names.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network.folded().float().to(memory_format=torch.contiguous_format),  # type: ignore[call-overload]
            example,
            buffer,  # type: ignore[arg-type]
            input_names=["rgb", "ir"],
            output_names=list(OUTPUTS),
            dynamic_axes=axes,
            opset_version=OPSET,
            do_constant_folding=False,  # it would transpose and rename the transformer's weights
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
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


def _tidy(model: proto.Model) -> None:
    """Leaves only operators that compute. The exporter stores equal weights once, behind an Identity."""
    stored = proto.constants(model)
    for op in list(model.graph.node):
        op.doc_string = ""
        if op.op_type == "Identity" and op.input[0] in stored:
            model.graph.initializer.append(proto.tensor(op.output[0], proto.array(stored[op.input[0]])))
            model.graph.node.remove(op)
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
