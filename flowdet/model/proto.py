"""Reading and editing ONNX files through their protobuf classes alone.

`import onnx` takes half a second or more, nearly all of it in a library of number types that detectors
do not use. That would be a quarter of a first run's start, so only the generated message classes are
loaded here. They are the very classes that `onnx` exports, so both can work on one model.
"""

import importlib.util
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from flowdet.errors import FlowdetError


def _message_classes() -> Any:
    package = importlib.util.find_spec("onnx")
    file = Path(package.origin).with_name("onnx_ml_pb2.py") if package and package.origin else None
    spec = file and file.exists() and importlib.util.spec_from_file_location("flowdet._onnx_messages", file)
    if not spec or not spec.loader:
        return importlib.import_module("onnx")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    import onnx as pb
else:
    pb = _message_classes()

Model = pb.ModelProto
Op = pb.NodeProto
Port = pb.ValueInfoProto

_CODES: dict[np.dtype[Any], int] = {
    np.dtype(name): getattr(pb.TensorProto, {"float32": "FLOAT", "float64": "DOUBLE"}.get(name, name.upper()))
    for name in "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool".split()  # noqa: SIM905
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


def type_code(dtype: DTypeLike) -> int:
    return _CODES[np.dtype(dtype)]


def parse(data: bytes, path: Path) -> Model:
    """The model without any weights that it keeps in other files."""
    from google.protobuf.message import DecodeError

    try:
        model = Model.FromString(data)
    except DecodeError:
        model = Model()
    if model.graph.node and model.graph.output and model.opset_import:
        return model
    if data.startswith(b"PK"):
        problem = "it is a zip file, perhaps a PyTorch checkpoint. Export it to ONNX first"
    elif data.startswith(b"version https://git-lfs"):
        problem = "it is a Git LFS pointer. Run `git lfs pull`"
    else:
        problem = f"it is {'damaged or cut short' if data else 'empty'}. Copy or export it again"
    raise FlowdetError(f"{path} is not an ONNX model: {problem}.")


def external_tensors(message: Any) -> Iterator[tuple["pb.TensorProto", dict[str, str]]]:
    """Each tensor whose values lie in another file, with its `location`, `offset` and `length`.

    They may be anywhere in a model: initializers, constants, the branches of an If, or functions.
    """
    if isinstance(message, pb.TensorProto):
        if message.data_location == pb.TensorProto.EXTERNAL:
            yield message, {"location": ""} | {entry.key: entry.value for entry in message.external_data}
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if isinstance(value, Sequence) else [value]:
                yield from external_tensors(inner)


def weight_files(model: Model) -> list[str]:
    return sorted({where["location"] for _, where in external_tensors(model)})


def array(tensor: "pb.TensorProto") -> NDArray[Any]:
    if tensor.raw_data and tensor.data_type in _DTYPES:
        little = _DTYPES[tensor.data_type].newbyteorder("<")
        return np.frombuffer(tensor.raw_data, little).reshape(tuple(tensor.dims))
    if tensor.data_type == pb.TensorProto.FLOAT:
        return np.array(tensor.float_data, np.float32).reshape(tuple(tensor.dims))
    if tensor.data_type == pb.TensorProto.FLOAT16:
        return np.array(tensor.int32_data, np.uint16).view(np.float16).reshape(tuple(tensor.dims))
    from onnx import numpy_helper

    return numpy_helper.to_array(tensor)


def tensor(name: str, value: NDArray[Any]) -> "pb.TensorProto":
    data = value.astype(value.dtype.newbyteorder("<")).tobytes()
    return pb.TensorProto(name=name, dims=value.shape, data_type=type_code(value.dtype), raw_data=data)


def port(name: str, dtype: DTypeLike, shape: Sequence[int | str] | None = None) -> Port:
    value = Port(name=name)
    value.type.tensor_type.elem_type = type_code(dtype)
    for size in shape or ():
        dimension = value.type.tensor_type.shape.dim.add()
        setattr(dimension, "dim_param" if isinstance(size, str) else "dim_value", size)
    return value


def dtype_of(value: Port) -> np.dtype[Any]:
    return _DTYPES.get(value.type.tensor_type.elem_type, np.dtype(object))


def shape_of(value: Port) -> tuple[int | None, ...]:
    return tuple(size.dim_value if size.dim_value > 0 else None for size in value.type.tensor_type.shape.dim)


def metadata(model: Model) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def set_metadata(model: Model, **values: Any) -> None:
    """As Python literals, the way YOLOv5 and Ultralytics store theirs."""
    entries = metadata(model) | {key: repr(value) for key, value in values.items()}
    replace(model.metadata_props, [pb.StringStringEntryProto(key=k, value=v) for k, v in entries.items()])


def opset(model: Model) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)


def copied(model: Model) -> Model:
    twin = Model()
    twin.CopyFrom(model)
    return twin


def replace(field: Any, items: Iterable[Any]) -> None:
    """Gives a repeated field new contents, which may be drawn from the old."""
    kept = list(items)
    del field[:]
    field.extend(kept)


def attribute(op: Op, name: str) -> "pb.AttributeProto | None":
    return next((found for found in op.attribute if found.name == name), None)


def producers(model: Model) -> dict[str, Op]:
    return {name: op for op in model.graph.node for name in op.output}


def readers(model: Model) -> dict[str, list[Op]]:
    found: dict[str, list[Op]] = {}
    for op in model.graph.node:
        for name in op.input:
            found.setdefault(name, []).append(op)
    return found


def constants(model: Model) -> dict[str, "pb.TensorProto"]:
    return {value.name: value for value in model.graph.initializer}


def add_op(model: Model, kind: str, inputs: Sequence[Any], output: str, **attributes: Any) -> str:
    """Appends an operator and returns its output's name. An input that is no name becomes a constant."""
    op = model.graph.node.add(op_type=kind, name=f"{output}/{kind}_{len(model.graph.node)}", output=[output])
    for place, value in enumerate(inputs):
        op.input.append(value if isinstance(value, str) else f"{output}/{place}")
        if not isinstance(value, str):
            model.graph.initializer.append(tensor(op.input[-1], np.asarray(value)))
    for name, value in attributes.items():
        if isinstance(value, int):
            op.attribute.add(name=name, type=pb.AttributeProto.INT, i=value)
        else:
            op.attribute.add(name=name, type=pb.AttributeProto.INTS, ints=value)
    return output


def rename_reads(model: Model, names: dict[str, str]) -> None:
    for op in model.graph.node:
        for place, name in enumerate(op.input):
            if name in names:
                op.input[place] = names[name]


def _reads(op: Op) -> Iterator[str]:
    yield from filter(None, op.input)
    for setting in op.attribute:  # the branches of If and Loop read the outer graph unannounced
        for inner in setting.g.node:
            yield from _reads(inner)


def ancestors(model: Model, names: Iterable[str]) -> list[Op]:
    """The operators that these tensors need, each after those that it reads."""
    made_by, seen = producers(model), set()
    found: list[Op] = []
    pending = [(made_by[name], False) for name in reversed(list(names)) if name in made_by]
    while pending:
        op, ready = pending.pop()
        if ready:
            found.append(op)
        elif tuple(op.output) not in seen:
            seen.add(tuple(op.output))
            pending.append((op, True))
            pending.extend((made_by[name], False) for name in reversed(list(_reads(op))) if name in made_by)
    return found


def tidy(model: Model) -> None:
    """Sorts the operators, drops what no output needs, and keeps every constant as an initializer."""
    graph, ops = model.graph, []
    outputs = [value.name for value in graph.output]
    for op in ancestors(model, outputs):
        if op.op_type == "Constant" and (value := attribute(op, "value")) and op.output[0] not in outputs:
            value.t.name = op.output[0]
            graph.initializer.append(value.t)
        else:
            ops.append(op)
    replace(graph.node, ops)
    stored = constants(model)
    replace(graph.input, [value for value in graph.input if value.name not in stored])
    needed = {name for op in graph.node for name in _reads(op)}.union(outputs)
    for place in reversed(range(len(graph.initializer))):
        if graph.initializer[place].name not in needed:
            del graph.initializer[place]
    del graph.value_info[:]  # edits leave them stale, and runtimes infer them
    model.ir_version = max(model.ir_version, 4)  # before 4, initializers had to be inputs too
