"""Tiny ONNX models with seeded weights, in each layout that users bring."""

import cv2
import numpy as np
import onnx
from onnx import helper, numpy_helper

from flowdet.detection.detpost import DetPost
from flowdet.detection.imgmake import ImgMake
from flowdet.detection.nms import Nms
from flowdet.detection.npu import Npu
from flowdet.detection.preprocess import Preprocess
from flowdet.node import Frame
from tests.dense import ANCHORS, STRIDES

NAMES = ["cat", "dog"]
RAW = ("raw", "nhwc", "5d", "sigmoid")
LAYOUTS = (*RAW, "v5", "v8", "v10", "yolox")


def picture(seed=0, height=90, width=140, grey=False):
    coarse = np.random.default_rng(seed).integers(0, 256, (9, 12) if grey else (9, 12, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def through_nodes(model, *images, family=None, size=None, anchors=None, conf=0.25, npu=None, **nms):
    """The five nodes in a row, called directly."""
    same = {"model": str(model), "family": family}
    prepared = [Preprocess(**same, size=size).process(Frame(), image=image) for image in images]
    tensors = [ImgMake().process(Frame(), image=one["image"])["tensor"] for one in prepared]
    node = Npu(**same, **(npu or {}))
    heads = node.process(Frame(), **dict(zip(node.inputs, tensors, strict=True)))
    records = DetPost(**same, anchors=anchors, conf=conf).process(Frame(), **heads)
    node = Nms(**same, anchors=anchors, conf=conf, **nms)
    return node.process(Frame(), **records, geometry=prepared[0]["geometry"])["detections"]


class Builder:
    def __init__(self, dtype=np.float32):
        self.dtype, self.nodes, self.constants = np.dtype(dtype), [], []
        self.random = np.random.default_rng(1)

    def constant(self, value):
        value = np.asarray(value)
        name = f"c{len(self.constants)}"
        typed = value.astype(self.dtype) if value.dtype.kind == "f" else value
        self.constants.append(numpy_helper.from_array(typed, name))
        return name

    def op(self, kind, *inputs, outputs=1, **attributes):
        names = [f"t{len(self.nodes)}_{n}" for n in range(outputs)]
        inputs = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, inputs, names, f"{kind}{len(self.nodes)}", **attributes))
        return names[0] if outputs == 1 else names

    def conv(self, x, before, after, kernel=1, stride=1, gain=1.0, bias=0.0):
        weights = self.random.normal(size=(after, before, kernel, kernel))
        weights = (weights - weights.mean(axis=(1, 2, 3), keepdims=True)) * gain / (kernel * before**0.5)
        bias = np.broadcast_to(bias, after) * 1.0
        return self.op("Conv", x, weights, bias, pads=[kernel // 2] * 4, strides=[stride] * 2)

    def part(self, x, start, end, axis):
        return self.op("Slice", x, [start], [end], [axis])

    def save(self, path, inputs, outputs, metadata=None, opset=13):
        code = helper.np_dtype_to_tensor_dtype(self.dtype)
        graph = helper.make_graph(
            self.nodes,
            "tiny",
            [helper.make_tensor_value_info(name, code, shape) for name, shape in inputs.items()],
            [helper.make_tensor_value_info(name, code, None) for name in outputs],
            self.constants,
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
        helper.set_model_props(model, {key: repr(value) for key, value in (metadata or {}).items()})
        onnx.save(onnx.shape_inference.infer_shapes(model), path)
        return path


def detector(
    path,
    layout="raw",
    *,
    channels=(3,),
    size=(96, 128),
    batch=1,
    dtype="f4",
    anchors=ANCHORS,
    opset=13,
    **metadata,
):
    """`size` None is dynamic. Two classes; some cells pass a conf of 0.25."""
    b = Builder(dtype)
    inputs = {name: [batch, c, *(size or "hw")] for name, c in zip(("x", "a"), channels, strict=False)}
    gain = 8 / 255 if layout.startswith("yolox") else 8
    stems = [b.op("Relu", b.conv(name, shape[1], 8, 3, 2, gain)) for name, shape in inputs.items()]
    x = stems[0] if len(stems) == 1 else b.op("Add", *stems)
    x = b.conv(x, 8, 8, 3, 2)
    x = b.op("Mul", x, b.op("Sigmoid", x))
    x = b.op("Concat", x, b.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4), axis=1)
    count = len(anchors[0]) if layout in (*RAW, "v5") else 1
    heads, before = [], 16
    for _ in STRIDES:
        x, before = b.op("Relu", b.conv(x, before, 8, 3, 2, 1.5)), 8
        heads.append(b.conv(x, 8, count * 7, gain=1.5, bias=[0, 0, 0, 0, -0.8, 0, 0] * count))
    outputs = [_tail(b, *level, layout) for level in zip(heads, STRIDES, anchors, strict=True)]
    if layout not in RAW:
        outputs = [_table(b, b.op("Concat", *outputs, axis=1), layout)]
    return b.save(path, inputs, outputs, metadata, opset)


def _tail(b, head, stride, sizes, layout):
    if layout in ("raw", "sigmoid"):
        return head if layout == "raw" else b.op("Sigmoid", head)
    if layout == "nhwc":
        return b.op("Transpose", head, perm=[0, 2, 3, 1])
    count = len(sizes) if layout in ("5d", "v5") else 1
    shape = b.op("Concat", [0, count, 7], b.part(b.op("Shape", head), 2, 4, 0), axis=0)
    cells = b.op("Transpose", b.op("Reshape", head, shape), perm=[0, 1, 3, 4, 2])
    if layout == "5d":
        return cells
    xy, wh, rest = b.part(cells, 0, 2, 4), b.part(cells, 2, 4, 4), b.op("Sigmoid", b.part(cells, 4, 7, 4))
    ones = b.op("Cast", b.op("Add", b.op("Mul", b.part(cells, 0, 1, 4), 0.0), 1.0), to=1)
    grid = b.op("Concat", *(b.op("CumSum", ones, axis, exclusive=1) for axis in (3, 2)), axis=4)
    grid = b.op("Cast", grid, to=helper.np_dtype_to_tensor_dtype(b.dtype))
    if layout == "v5":
        xy = b.op(
            "Mul", b.op("Add", b.op("Sub", b.op("Mul", b.op("Sigmoid", xy), 2.0), 0.5), grid), stride * 1.0
        )
        doubled = b.op("Mul", b.op("Sigmoid", wh), 2.0)
        wh = b.op("Mul", b.op("Mul", doubled, doubled), np.reshape(sizes, (1, -1, 1, 1, 2)) * 1.0)
    elif layout != "yolox":
        xy, wh = b.op("Mul", b.op("Add", xy, grid), stride * 1.0), b.op("Mul", b.op("Exp", wh), stride * 1.0)
    return b.op("Reshape", b.op("Concat", xy, wh, rest, axis=4), [0, -1, 7])


def _table(b, rows, layout):
    if layout not in ("v8", "v10"):
        return rows
    scores = b.op("Mul", b.part(rows, 5, 7, 2), b.part(rows, 4, 5, 2))
    if layout == "v8":
        return b.op("Transpose", b.op("Concat", b.part(rows, 0, 4, 2), scores, axis=2), perm=[0, 2, 1])
    centre, half = b.part(rows, 0, 2, 2), b.op("Mul", b.part(rows, 2, 4, 2), 0.5)
    box = b.op("Concat", b.op("Sub", centre, half), b.op("Add", centre, half), axis=2)
    best = b.op("ReduceMax", scores, axes=[2])
    kind = b.op("Cast", b.op("ArgMax", scores, axis=2), to=helper.np_dtype_to_tensor_dtype(b.dtype))
    _, order = b.op("TopK", best, [50], axis=1, outputs=2)
    return b.op("GatherND", b.op("Concat", box, best, kind, axis=2), order, batch_dims=1)


def classifier(path, batch="n", size=(16, 16), channels_last=False, dtype="f4"):
    """Three logits: the crop's mean red, green and blue, times ten."""
    b = Builder(dtype)
    mean = b.op("ReduceMean", "pixels", axes=[1, 2] if channels_last else [2, 3], keepdims=0)
    shape = [batch, *size, 3] if channels_last else [batch, 3, *size]
    return b.save(path, {"pixels": shape}, [b.op("Mul", mean, 10.0)])
