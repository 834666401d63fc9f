"""The small pictures, clip, labels and models that a release is given."""

import json
import os
from pathlib import Path

import av
import cv2
import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from tests.released.observe import INPUT_DATE

ANCHORS = np.array([[8, 10, 12, 9, 11, 14], [14, 20, 22, 15, 19, 21], [24, 28, 30, 22, 33, 26]])
SIDE = 64


def inputs_and_models():
    random = np.random.default_rng(0)
    for folder in ("inputs/photos", "inputs/photos-ir", "models"):
        Path(folder).mkdir(parents=True)
    for number in range(4):  # centred, these would move by 12 pixels, which is no whole cell
        picture = random.integers(0, 256, (5, 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
        cv2.imwrite(f"inputs/photos/{number}.png", picture)
        cv2.imwrite(f"inputs/photos-ir/{number}.png", 255 - picture[..., 0])
    _clip("inputs/clip.mkv")
    _misaligned_pair("inputs/rig-rgb", "inputs/rig-ir")
    for path in Path("inputs").rglob("*"):
        os.utime(path, (INPUT_DATE, INPUT_DATE))
    _yolov5("models/yolov5.onnx", 3, random)
    _yolov5("models/fused.onnx", 4, random)
    mean = "(float[n,3,8,8] x) => (float[n,3] y) {y = ReduceMean<axes=[2,3], keepdims=0>(x)}"
    onnx.save(_model(mean), "models/classifier.onnx")


def _clip(path):
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", 10, width=64, height=48, pix_fmt="yuv420p")
        for number in range(6):
            picture = np.full((48, 64, 3), 20 + 40 * number, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())


def _misaligned_pair(rgb_folder, ir_folder):
    """Grey rectangles, which the thermal camera sees smaller, turned and shifted."""
    random = np.random.default_rng(1)
    picture = np.full((240, 320), 128, np.uint8)
    for _ in range(150):
        left, top, width, height = random.integers((0, 0, 8, 8), (320, 240, 50, 50))
        picture[top : top + height, left : left + width] = random.integers(256)
    to_thermal = cv2.getRotationMatrix2D((20, 10), 3, 0.6)
    thermal = cv2.warpAffine(255 - picture, to_thermal, (160, 120), borderMode=cv2.BORDER_REPLICATE)
    for folder, image in ((rgb_folder, cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR)), (ir_folder, thermal)):
        Path(folder).mkdir()
        cv2.imwrite(f"{folder}/0.png", image)


def labels(path, results):
    """Some of a run's own boxes in whole pixels, so that its score is far from both 0 and 1."""
    boxes = [
        (result["index"], found["class"], [round(n) for n in (left, top, right - left, bottom - top)])
        for result in results
        for found in result["detections"][:4:2]
        for left, top, right, bottom in [found["box"]]
    ]
    coco = {
        "images": [{"id": n, "file_name": f"{n}.png", "width": 64, "height": 40} for n in range(4)],
        "categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}],
        "annotations": [
            {"id": number + 1, "image_id": image, "category_id": kind, "bbox": box}
            for number, (image, kind, box) in enumerate(boxes)
        ],
    }
    Path(path).write_text(json.dumps(coco))


def _model(graph):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 13]> tiny {graph}')


def _yolov5(path, channels, random):
    """Three convolutions and YOLOv5's Detect tail, as its export has it: one table of decoded boxes."""
    values = {"two": np.float32(2), "half": np.float32(0.5), "parts": [2, 2, 3], "table": [1, -1, 7]}
    lines, before, width = [], "images", channels
    for n, (stride, step) in enumerate([(8, 8), (16, 2), (32, 2)]):
        cells = SIDE // stride
        weights = random.normal(size=(4, width, step, step)) * 3 / step / width**0.5
        grid = np.stack(np.meshgrid(range(cells), range(cells)), -1)
        floats = {
            f"w{n}": weights - weights.mean(axis=(1, 2, 3), keepdims=True),
            f"v{n}": random.normal(size=(21, 4, 1, 1)) * (0.6, 0.2, 0.1)[n],
            f"b{n}": [0, 0, 0, 0, -0.9, 0, 0] * 3,
            f"grid{n}": grid.reshape(1, 1, cells, cells, 2),
            f"stride{n}": stride,
            f"anchors{n}": ANCHORS[n].reshape(1, 3, 1, 1, 2),
        }
        values |= {name: np.asarray(value, np.float32) for name, value in floats.items()}
        values[f"shape{n}"] = [1, 3, 7, cells, cells]
        lines.append(f"""
            c{n} = Conv<strides=[{step},{step}]>({before}, w{n})
            r{n} = Relu(c{n})
            head{n} = Conv(r{n}, v{n}, b{n})
            s{n} = Reshape(head{n}, shape{n})
            t{n} = Transpose<perm=[0,1,3,4,2]>(s{n})
            y{n} = Sigmoid(t{n})
            xy{n}, wh{n}, rest{n} = Split<axis=4>(y{n}, parts)
            xa{n} = Mul(xy{n}, two)
            xb{n} = Sub(xa{n}, half)
            xc{n} = Add(xb{n}, grid{n})
            centre{n} = Mul(xc{n}, stride{n})
            wa{n} = Mul(wh{n}, two)
            wb{n} = Pow(wa{n}, two)
            size{n} = Mul(wb{n}, anchors{n})
            cells{n} = Concat<axis=4>(centre{n}, size{n}, rest{n})
            rows{n} = Reshape(cells{n}, table)
        """)
        before, width = f"r{n}", 4
    ports = f"(float[1,{channels},{SIDE},{SIDE}] images) => (float[1,252,7] output0)"
    model = _model(f"{ports} {{{''.join(lines)} output0 = Concat<axis=1>(rows0, rows1, rows2)}}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in values.items())
    onnx.helper.set_model_props(model, {"names": repr({0: "cat", 1: "dog"}), "stride": "32"})
    onnx.save(model, path)


def sparse_dod(bundled, path):
    """DOD with one live channel in each layer. The rest get no gradient, so its checkpoint compresses."""
    model = onnx.load(bundled)
    for number, tensor in enumerate(model.graph.initializer):
        if tensor.name.endswith((".weight", ".bias")):
            values = np.zeros(tensor.dims, np.float32)
            if values.ndim == 4:
                live = slice(None) if tensor.name.startswith("heads") else 0
                values[live, 0, values.shape[2] // 2, values.shape[3] // 2] = 0.8 + number % 5 / 10
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    onnx.save(model, path)
