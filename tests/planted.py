"""Models in each layout that find three known boxes, but only in a picture fed as their makers feed it.

On any other picture they give what a trained model gives for an empty scene. Nothing here imports flowdet.
"""

import numpy as np
import onnx
from onnx import helper

from tests.zoo import Builder

BGR = (40, 120, 220)
PICTURE = np.full((150, 300, 3), BGR, np.uint8)
SHARES = np.array([[0.1, 0.35, 0.35, 0.65], [0.55, 0.45, 0.9, 0.68], [0.5, 0.3, 0.72, 0.55]])  # of the input
SCORES = (0.9, 0.75, 0.6)
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
RGB = np.array(BGR[::-1]) / 255
# The colour as the network must see it, and whether the picture is stretched or else centred.
YOLO, STRETCHED = (RGB, False), (RGB, True)
IMAGENET, IMAGENET_BGR = ((RGB - MEAN) / STD, True), (((RGB - MEAN) / STD)[::-1], True)


def logit(p):
    return np.log(p / (1 - p))


def centred(boxes):
    return np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])


class Scene:
    """A candidate for each cell and anchor. If `found`, each of the three boxes is seen by two cells."""

    def __init__(self, size, classes, found, strides=(8, 16, 32), anchors=1):
        random, (height, width) = np.random.default_rng(0), size
        self.size, self.strides, self.classes = size, strides, classes
        self.grids = [(-(-height // s), -(-width // s)) for s in strides]
        cells = [
            (x, y, s)
            for s, (down, across) in zip(strides, self.grids, strict=True)
            for _, y, x in np.ndindex(anchors, down, across)
        ]
        self.cell, self.stride = np.array(cells, float)[:, :2], np.array(cells, float)[:, 2:]
        middle, reach = (self.cell + 0.5) * self.stride, random.uniform(0.6, 3, (len(cells), 4)) * self.stride
        self.box = np.hstack([middle - reach[:, :2], middle + reach[:, 2:]])
        self.scores = random.uniform(1e-6, 1e-3, (len(cells), classes))
        self.best = []
        for number, box in enumerate(SHARES * (width, height, width, height) if found else []):
            distance = np.abs(middle - centred(box[None])[0, :2]).sum(axis=1) + 1e6 * (
                self.stride[:, 0] != 16
            )
            first, second = np.argsort(distance, kind="stable")[:2]
            self.box[[first, second]] = box
            self.scores[[first, second], number % classes] = SCORES[number], SCORES[number] - 0.2
            self.best.append(first)

    def points(self):
        """Each box's two corners, with a visibility."""
        return np.insert(self.box, [2, 4], 0.8, axis=1)

    def labelled(self):
        return np.column_stack([self.box, self.scores.max(axis=1), self.scores.argmax(axis=1)])

    def shortlist(self, count):
        """The rows that a model without duplicates would give, best first."""
        faint = np.flatnonzero(self.scores.max(axis=1) < 0.01)
        faint = faint[np.argsort(-self.scores[faint].max(axis=1))]
        return np.r_[self.best, faint][:count].astype(int)

    def sides(self, centre=0.5):
        """The distance to each side, in cells."""
        return (self.box - np.tile((self.cell + centre) * self.stride, 2)) * (-1, -1, 1, 1) / self.stride

    def distances(self, bins, centre=0.5):
        """Logits whose softmax has the distance to each side as its mean."""
        sides = self.sides(centre).clip(0, bins - 1)
        weights = np.maximum(1 - np.abs(sides[..., None] - np.arange(bins)), 1e-5)
        return (np.log(weights) + 6).reshape(len(sides), -1)

    def levels(self, table):
        return np.split(table, np.cumsum([down * across for down, across in self.grids])[:-1])

    def maps(self, table):
        return [rows.T.reshape(-1, *grid) for rows, grid in zip(self.levels(table), self.grids, strict=True)]

    def shares(self):
        return self.box / np.tile(self.size[::-1], 2)


def v8(s, *extra):
    return np.hstack([centred(s.box), s.scores, *extra])


def v5(s, *extra):
    best = s.scores.max(axis=1, keepdims=True)
    return np.hstack([centred(s.box), best, s.scores / best, *extra])


def weights(s):
    """Each of the three boxes has a prototype of its own."""
    return (
        np.random.default_rng(1).normal(0, 0.01, (len(s.box), 32))
        + 3 * np.eye(32)[s.scores.argmax(axis=1) % 32]
    )


def prototypes(s):
    """The first three are positive in an ellipse that fills one of the boxes."""
    maps = np.zeros((32, s.size[0] // 4, s.size[1] // 4))
    y, x = (np.indices(maps.shape[1:]) + 0.5) / np.reshape(maps.shape[1:], (2, 1, 1))
    for one, (cx, cy, width, height) in zip(maps, centred(SHARES), strict=False):
        one[:] = np.maximum(1 - np.hypot(2 * (x - cx) / width, 2 * (y - cy) / height), -1)
    return maps


def untrained_class(s):
    half = np.random.default_rng(1).uniform(0.49, 0.51, (len(s.box), 1))
    return np.hstack([centred(s.box), s.scores.max(axis=1, keepdims=True), half])


def in_turn(*lists):
    return [one for group in zip(*lists, strict=True) for one in group]


def queries(s, *tables):
    return [table[s.shortlist(100)] for table in tables]


def with_no_object(s):
    return np.log(np.column_stack([s.scores, 1 - s.scores.sum(axis=1)])) + 7


def three_outputs(s, boxes):
    return queries(s, s.scores.argmax(axis=1), boxes, s.scores.max(axis=1))


def padded(s, *extra):
    return np.pad(np.hstack([s.labelled(), *extra])[s.best], [(0, 300 - len(s.best)), (0, 0)])


def counted(s, fill=-1):
    """A count, then boxes, scores and classes, filled up to 20 rows."""
    rows = np.pad(s.labelled()[s.best], [(0, 20 - len(s.best)), (0, 0)], constant_values=fill)
    return [np.array([len(s.best)]), rows[:, :4], rows[:, 4], rows[:, 5].astype(int)]


ANCHORED, FOUR = {"anchors": 3}, {"strides": (8, 16, 32, 64)}
# name: the family, the feed, the scene's options, and the outputs
EXPORTS = {
    "v5": ("yolov5", YOLO, ANCHORED, lambda s: [v5(s)]),
    "v5-transposed": ("yolov5", YOLO, ANCHORED, lambda s: [v5(s).T]),
    "v5-seg": ("yolov5", YOLO, ANCHORED, lambda s: [v5(s, weights(s)), prototypes(s)]),
    "v6": ("yolov5", YOLO, {}, lambda s: [np.insert(v8(s), 4, 1, axis=1)]),
    "v7-one-class": ("yolov5", YOLO, ANCHORED, lambda s: [untrained_class(s)]),
    "v7-pose": ("yolov5", YOLO, ANCHORED | FOUR, lambda s: [v5(s, s.points())]),
    "v8": ("yolov8", YOLO, {}, lambda s: [v8(s).T]),
    "v8-transposed": ("yolov8", YOLO, {}, lambda s: [v8(s)]),
    "v8-normalised": ("yolov8", YOLO, {}, lambda s: [np.hstack([centred(s.shares()), s.scores]).T]),
    "v8-pose": ("yolov8", YOLO, {}, lambda s: [v8(s, s.points()).T]),
    "v8-seg": ("yolov8", YOLO, {}, lambda s: [v8(s, weights(s)).T, prototypes(s)]),
    "v8-raw": ("yolov8-raw", YOLO, {}, lambda s: s.maps(np.hstack([s.distances(16), logit(s.scores)]))),
    "v8-raw-hailo": (
        "yolov8-raw",
        YOLO,
        {},
        lambda s: [m.transpose(1, 2, 0) for m in in_turn(s.maps(s.distances(16)), s.maps(logit(s.scores)))],
    ),
    "v8-raw-rknn": (
        "yolov8-raw",
        YOLO,
        {},
        lambda s: in_turn(*map(s.maps, (s.distances(16), s.scores, s.scores.sum(axis=1, keepdims=True)))),
    ),
    "v9-two-tables": ("yolov8", YOLO, {}, lambda s: [v8(s).T, v8(s).T]),
    "yolo-nas-batch": ("yolo-nas-batch", YOLO, {}, counted),
    "v10": ("yolov10", YOLO, {}, lambda s: [s.labelled()[s.shortlist(300)]]),
    "v26-pose": ("yolov10", YOLO, {}, lambda s: [np.hstack([s.labelled(), s.points()])[s.shortlist(300)]]),
    "v26-seg": (
        "yolov10",
        YOLO,
        {},
        lambda s: [np.hstack([s.labelled(), weights(s)])[s.shortlist(300)], prototypes(s)],
    ),
    "nms-inside": ("yolov10", YOLO, {}, lambda s: [padded(s)]),
    "deepstream": ("deepstream", YOLO, ANCHORED, lambda s: [s.labelled()]),
    "deepstream-v8": ("deepstream", YOLO, {}, lambda s: [s.labelled()]),
    "d-fine": ("detr", STRETCHED, {}, lambda s: three_outputs(s, s.shares())),
    "d-fine-no-size": ("detr", STRETCHED, {}, lambda s: three_outputs(s, s.box)),
    "rt-detr": ("detr", STRETCHED, {}, lambda s: queries(s, logit(s.scores), centred(s.shares()))),
    "rt-detr-table": (
        "detr",
        STRETCHED,
        {},
        lambda s: queries(s, np.hstack([centred(s.shares()), s.scores])),
    ),
    "rt-detr-labelled": (
        "detr",
        STRETCHED,
        {},
        lambda s: queries(s, np.hstack([centred(s.shares()), s.labelled()[:, 4:]])),
    ),
    "detr": ("detr", IMAGENET, {}, lambda s: queries(s, with_no_object(s), centred(s.shares()))),
    "picodet": ("picodet", IMAGENET, FOUR, lambda s: s.levels(s.scores) + s.levels(s.distances(8))),
    "nanodet": ("nanodet", IMAGENET_BGR, {}, lambda s: s.levels(s.scores) + s.levels(s.distances(8))),
    "nanodet-plus": ("nanodet", IMAGENET_BGR, FOUR, lambda s: [np.hstack([s.scores, s.distances(8, 0)])]),
    "v7-end2end": ("yolov7-end2end", YOLO, ANCHORED, lambda s: [s.box, s.scores.T]),
}

# More ways to cut an anchor-free YOLO. Name: the outputs
CUTS = {
    "classes-first": lambda s: s.maps(np.hstack([logit(s.scores), s.distances(16)])),
    "17-bins": lambda s: s.maps(np.hstack([s.distances(17), s.scores])),
    "after-dfl": lambda s: s.maps(s.sides()) + s.maps(logit(s.scores)),
    "after-dfl-joined": lambda s: s.maps(np.hstack([s.sides(), s.scores])),
    "flat": lambda s: [np.hstack([s.distances(16), logit(s.scores)])],
    "flat-apart": lambda s: [logit(s.scores).T, s.distances(16).T],
    "raw-seg": lambda s: [*in_turn(*map(s.maps, (s.distances(16), weights(s), s.scores))), prototypes(s)],
    "scores-apart": lambda s: [s.scores.T, centred(s.box).T],
    "corners": lambda s: [np.hstack([s.box, s.scores]).T],
    "v6-transposed": lambda s: [np.insert(v8(s), 4, 1, axis=1).T],
    "labels-apart": lambda s: [s.scores.argmax(axis=1), s.box, s.scores.max(axis=1)],
    "labels-apart-centred": lambda s: [centred(s.box), *np.hsplit(s.labelled()[:, 4:], 2)],
    "labelled-centred": lambda s: [np.hstack([centred(s.box), s.labelled()[:, 4:]])],
}


def planted(
    path,
    export,
    *,
    classes=3,
    size=(160, 160),
    batch=1,
    nhwc=False,
    uint8=False,
    flip=False,
    network=None,
    ports=(),
    **metadata,
):
    """`flip` reverses the outputs' order, and `ports` names them. `network` adds layers to no effect."""
    _, (colour, _), options, make = EXPORTS[export]
    b, inputs = Builder(), {"pixels": [batch, *size, 3] if nhwc else [batch, 3, *size]}
    x = b.op("Cast", "pixels", to=onnx.TensorProto.FLOAT)
    x = b.op("Transpose", x, perm=[0, 3, 1, 2]) if nhwc else x
    middle = b.op("Gather", b.op("Gather", x, size[0] // 2, axis=2), size[1] // 2, axis=2)
    off = b.op("Abs", b.op("Sub", b.op("Div", middle, 255.0) if uint8 else middle, colour.copy()))
    seen = b.op("Less", b.op("ReduceMax", off, axes=[1], keepdims=0), 0.01)
    if network:
        seen = b.op("And", seen, b.op("Less", b.op("ReduceMin", network(b, x), keepdims=0), np.inf))
    outputs, dtypes = [], []
    for found, idle in zip(*(make(Scene(size, classes, on, **options)) for on in (True, False)), strict=True):
        outputs.append(b.op("Where", b.op("Reshape", seen, [-1] + [1] * idle.ndim), found[None], idle[None]))
        dtypes.append(onnx.TensorProto.INT64 if idle.dtype.kind == "i" else onnx.TensorProto.FLOAT)
    if export == "v7-end2end":
        outputs = [_suppressed(b, *outputs)]
    elif export == "d-fine":
        inputs["sizes"] = [batch, 2]
        sides = b.op("Reshape", b.op("Tile", b.op("Cast", "sizes", to=1), [1, 2]), [-1, 1, 4])
        outputs[1] = b.op("Mul", outputs[1], sides)
    elif export == "detr":
        inputs["pixel_mask"] = [batch, "h", "w"]
        outputs[1] = b.op("Mul", outputs[1], b.op("ReduceMin", b.op("Cast", "pixel_mask", to=1)))
    elif export == "nms-inside":
        metadata["args"] = {"nms": True, "batch": 1}
        if not isinstance(batch, int):  # the loop over the batch was unrolled for one picture
            first_only = b.op("Cast", b.op("CumSum", b.op("Cast", b.op("Equal", seen, seen), to=1), 0), to=7)
            outputs[0] = b.op(
                "Where", b.op("Reshape", b.op("Equal", first_only, 1), [-1, 1, 1]), outputs[0], 0.0
            )

    for number, name in enumerate(ports):
        b.nodes.append(helper.make_node("Identity", [outputs[number]], [name]))
        outputs[number] = name
    kinds = {"pixels": onnx.TensorProto.UINT8 if uint8 else onnx.TensorProto.FLOAT}
    declared = [
        helper.make_tensor_value_info(n, kind, None) for n, kind in zip(outputs, dtypes, strict=False)
    ]
    graph = helper.make_graph(
        b.nodes,
        "planted",
        [
            helper.make_tensor_value_info(n, kinds.get(n, onnx.TensorProto.INT64), s)
            for n, s in inputs.items()
        ],
        declared[:: -1 if flip else 1],
        b.constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, {key: repr(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return path


def _suppressed(b, boxes, scores):
    """Rows of picture, xyxy, class and score."""
    kept = b.op("NonMaxSuppression", boxes, scores, [100], [0.45], [0.25])
    numbers = b.op("Cast", kept, to=onnx.TensorProto.FLOAT)
    box = b.op("GatherND", boxes, b.op("Gather", kept, [0, 2], axis=1))
    score = b.op("Unsqueeze", b.op("GatherND", scores, kept), [1])
    return b.op("Concat", b.part(numbers, 0, 1, 1), box, b.part(numbers, 1, 2, 1), score, axis=1)


def expected(export, classes=3, size=(160, 160)):
    """The three boxes in PICTURE's pixels."""
    (height, width), boxes = PICTURE.shape[:2], SHARES * np.tile(size[::-1], 2)
    if EXPORTS[export][1][1]:
        boxes = SHARES * (width, height, width, height)
    else:  # PICTURE is wider than any input here
        ratio = size[1] / width
        boxes = (boxes - np.tile([0, (size[0] - round(height * ratio)) // 2], 2)) / ratio
    return [{"box": box, "score": SCORES[n], "class": n % classes} for n, box in enumerate(boxes)]
