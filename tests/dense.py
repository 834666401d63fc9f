"""A plain, slow detector to compare flowdet with. It imports nothing of flowdet.

It runs the model file as it is on float input, decodes every cell, and suppresses with nested loops.
"""

import cv2
import numpy as np
import onnxruntime

ANCHORS = [
    [(10, 13), (16, 30), (33, 23)],
    [(30, 61), (62, 45), (59, 119)],
    [(116, 90), (156, 198), (373, 326)],
]
STRIDES = (8, 16, 32)


def sigmoid(x):
    return 1 / (1 + np.exp(-np.asarray(x, np.float64)))


def decode_maps(maps, anchors=ANCHORS, activated=False):
    """NCHW maps to rows of cx, cy, w, h, objectness, classes."""
    tables = []
    for head, stride, sizes in zip(maps, STRIDES, anchors, strict=True):
        height, width = head.shape[2:]
        cells = head.astype(np.float64).reshape(len(sizes), -1, height, width)
        cells = cells if activated else sigmoid(cells)
        x, y = np.meshgrid(np.arange(width), np.arange(height))
        for cell, (anchor_width, anchor_height) in zip(cells, sizes, strict=True):
            columns = [
                (cell[0] * 2 - 0.5 + x) * stride,
                (cell[1] * 2 - 0.5 + y) * stride,
                (cell[2] * 2) ** 2 * anchor_width,
                (cell[3] * 2) ** 2 * anchor_height,
                *cell[4:],
            ]
            tables.append(np.stack([column.ravel() for column in columns], axis=1))
    return np.concatenate(tables)


def rows_of(outputs, layout, shape, anchors=ANCHORS):
    table = outputs[0][0].astype(np.float64)
    if layout == "v8":
        return np.insert(table.T, 4, 1, axis=1)
    if layout == "yolox":
        cells = [(x, y, s) for s in STRIDES for y in range(shape[0] // s) for x in range(shape[1] // s)]
        grid, stride = np.array(cells)[:, :2], np.array(cells)[:, 2:]
        return np.hstack([(table[:, :2] + grid) * stride, np.exp(table[:, 2:4]) * stride, table[:, 4:]])
    if layout in ("v5", "yolox-decoded"):
        return table
    if layout == "nhwc":
        outputs = [head.transpose(0, 3, 1, 2) for head in outputs]
    if layout == "5d":
        outputs = [head.transpose(0, 1, 4, 2, 3).reshape(1, -1, *head.shape[2:4]) for head in outputs]
    return decode_maps(outputs, anchors, activated=layout == "sigmoid")


def candidates(rows, conf, multi_label=False):
    """(xyxy, score, class) of everything above conf."""
    found = []
    scores = rows[:, 5:] * rows[:, 4:5]
    for row in np.flatnonzero(scores.max(axis=1) > conf):
        x, y, w, h = rows[row, :4]
        kinds = range(scores.shape[1]) if multi_label else [int(scores[row].argmax())]
        box = (x - w / 2, y - h / 2, x + w / 2, y + h / 2)
        found += [(box, scores[row, kind], kind) for kind in kinds if scores[row, kind] > conf]
    return found


def iou_of(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return shared / union if union else 0


def nms(found, iou, max_boxes=300, agnostic=False):
    kept = []
    for box, score, kind in sorted(found, key=lambda one: -one[1]):
        rivals = [other for other, _, its_kind in kept if agnostic or its_kind == kind]
        if len(kept) < max_boxes and all(iou_of(box, other) <= iou for other in rivals):
            kept.append((box, score, kind))
    return kept


class Dense:
    def __init__(self, model, layout="raw", size=640, anchors=ANCHORS, centre=None):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.add_session_config_entry("session.x64quantprecision", "1")  # or int8 overflows without VNNI
        self.session = onnxruntime.InferenceSession(str(model), options)
        self.layout, self.size, self.anchors = layout, size, anchors
        two_cameras = (
            len(self.session.get_inputs()) == 2
            or "fusion" in self.session.get_modelmeta().custom_metadata_map
        )
        corner = layout.startswith("yolox") or (two_cameras and layout not in ("v8", "v10"))
        self.centre = not corner if centre is None else centre

    def heads(self, *images):
        """The model's outputs for BGR or grey pictures, the input's shape, and the way back."""
        ports, yolox = self.session.get_inputs(), self.layout.startswith("yolox")
        height, width = images[0].shape[:2]
        fixed = isinstance(ports[0].shape[2], int)
        full = ports[0].shape[2:] if fixed else [self.size, self.size]
        ratio = min(full[0] / height, full[1] / width)
        new = round(height * ratio), round(width * ratio)
        full = full if fixed else [int(np.ceil(side / 32)) * 32 for side in new]
        top, left = ((full[0] - new[0]) // 2, (full[1] - new[1]) // 2) if self.centre else (0, 0)
        planes = []
        for image in images:
            colour = np.dstack([image] * 3) if image.ndim == 2 else image
            canvas = np.full((*full, 3), 114, np.float32)
            canvas[top : top + new[0], left : left + new[1]] = cv2.resize(colour, new[::-1])
            planes.append((canvas if yolox else canvas[..., ::-1] / 255).transpose(2, 0, 1))
        if len(ports) < len(planes):
            planes = [np.concatenate(planes)]
        feed = {}
        for port, plane in zip(ports, planes, strict=True):
            batch = port.shape[0] if isinstance(port.shape[0], int) else 1
            feed[port.name] = np.array([plane[: port.shape[1]]] * batch, "f2" if "16" in port.type else "f4")

        def back(box):
            moved = (np.array(box) - [left, top] * 2) * ([width / new[1], height / new[0]] * 2)
            return np.clip(moved, 0, [width, height] * 2)

        return self.session.run(None, feed), full, back

    def __call__(self, *images, conf=0.25, iou=0.45, multi_label=False):
        outputs, shape, back = self.heads(*images)
        if self.layout == "v10":
            kept = [(row[:4], row[4], int(row[5])) for row in outputs[0][0] if row[4] > conf]
        else:
            kept = nms(candidates(rows_of(outputs, self.layout, shape, self.anchors), conf, multi_label), iou)
        return [{"box": back(box), "score": score, "class": kind} for box, score, kind in kept]


def as_rows(detections):
    if isinstance(detections, list):
        return detections
    return [dict(zip(detections, row, strict=True)) for row in zip(*detections.values(), strict=True)]


def assert_same_boxes(found, expected, pixels=0.05, score=1e-3, spare=0):
    """Each box has its own partner. `spare` may lack one, where rounding decides near a threshold."""
    left, missed = list(as_rows(found)), []
    for wanted in as_rows(expected):
        for place, one in enumerate(left):
            close = np.abs(np.subtract(one["box"], wanted["box"])).max() <= pixels
            if close and one["class"] == wanted["class"] and abs(one["score"] - wanted["score"]) <= score:
                del left[place]
                break
        else:
            missed.append(wanted)
    assert max(len(left), len(missed)) <= spare, f"not expected: {left}\nnot found: {missed}"
