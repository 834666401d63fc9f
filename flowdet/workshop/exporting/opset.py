"""Lowers a convolutional network to an older opset, which onnx's own converter cannot do for Resize or Split.

It rewrites only the operators' spelling. Where one also changed its meaning, the outputs differ, so the
caller compares them.
"""

from typing import Any

import numpy as np
import onnx
from onnx import helper

from flowdet.errors import FlowdetError
from flowdet.model import proto
from flowdet.model.proto import Model, Op


def lower(model: Model, version: int, name: str) -> None:
    source = proto.opset(model)
    for op in [op for op in model.graph.node if op.op_type == "HardSwish" and version < 14]:
        gate = helper.make_node("HardSigmoid", op.input, [f"{op.output[0]}/gate"], alpha=1 / 6)
        model.graph.node.append(gate)
        op.op_type = "Mul"
        op.input.extend(gate.output)
    for op in model.graph.node:
        try:
            _respell(op, model, source, version)
        except (onnx.defs.SchemaError, ValueError):
            raise FlowdetError(
                f'{name} has a {op.op_type} ("{op.name or op.output[0]}") that cannot be written at opset '
                f"{version}. Export the model at that opset."
            ) from None
    proto.replace(model.opset_import, [helper.make_opsetid("", version)])
    proto.tidy(model)
    model.ir_version = helper.find_min_ir_version_for(model.opset_import)
    graph = model.graph
    for part in (graph, *graph.node, *graph.initializer, *graph.input, *graph.output):
        if hasattr(part, "metadata_props"):  # from IR version 10
            part.ClearField("metadata_props")


def _respell(op: Op, model: Model, source: int, version: int) -> None:
    new, old = (onnx.defs.get_schema(op.op_type, number, op.domain) for number in (source, version))
    stored = proto.constants(model)
    for place in reversed(range(len(old.inputs), min(len(op.input), len(new.inputs)))):
        formal, given = new.inputs[place].name, op.input.pop(place)
        if given and (formal not in old.attributes or given not in stored):
            raise ValueError(formal)
        if given:  # such as Split's sizes, which were an attribute
            op.attribute.append(helper.make_attribute(formal, proto.array(stored[given]).tolist()))
    for setting in [one for one in op.attribute if one.name not in old.attributes]:
        # Without `num_outputs` Split's parts are equal too, and `allowzero` concerns only empty tensors.
        if setting.name not in ("num_outputs", "allowzero") and _value(setting) != _value(
            new.attributes[setting.name].default_value
        ):
            raise ValueError(setting.name)
        op.attribute.remove(setting)
    if op.op_type == "Resize":  # `roi` and `scales` had to be there, if only as empty tensors
        for place in (place for place in (1, 2) if not op.input[place]):
            op.input[place] = f"{op.output[0]}/{old.inputs[place].name}"
            model.graph.initializer.append(proto.tensor(op.input[place], np.empty(0, np.float32)))


def _value(setting: onnx.AttributeProto) -> Any:
    return helper.get_attribute_value(setting) if setting.type else None
