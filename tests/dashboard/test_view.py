import cv2
import numpy as np
import pytest

import flowdet
from flowdet.dashboard.view import Viewer, with_view
from flowdet.graph.load import load_plan
from flowdet.node import Frame
from flowdet.testing import run_node


class Finds(flowdet.Node):
    inputs, outputs, stateless = ("image",), ("detections",), True

    def input_needs(self):
        return {"image": {flowdet.LONG_SIDE: 640}}

    def process(self, frame, image):
        box = np.array([[400.0, 400, 1200, 1200]])
        return {"detections": {"box": box, "score": np.ones(1), "class": np.zeros(1, int), "label": ["a"]}}


@pytest.mark.parametrize("drawn", [False, True])
def test_the_view_leaves_pictures_reduced_and_puts_the_boxes_in_their_place(tmp_path, drawn):
    paths = {port: str(tmp_path / f"{port}.jpg") for port in ("left", "right")}
    for path in paths.values():
        cv2.imwrite(path, np.zeros((1920, 2560, 3), np.uint8))
    nodes = {
        "read": {"type": "reader", "options": {"paths": paths, "reduce_to": 640}},
        "find": {"type": Finds, "inputs": {"image": "read.left"}},
    }
    if drawn:
        nodes["draw"] = {"type": "draw", "inputs": {"detections": "find", "image": "read.left"}}
    viewer = Viewer()
    plan = with_view(load_plan({"nodes": nodes}), viewer, inline=True).agreed_again()  # as at a resume

    (read,) = run_node(plan.nodes["read"].build())
    assert read["left"].shape == (480, 640, 3)
    values = read | Finds().process(None, read["left"])
    inputs = {port: values[output.name] for port, (output,) in plan.nodes["dashboard"].inputs.items()}
    viewer.picture_after({"read": 0}, 0)
    viewer.offer(Frame(source="read", index=0, name="a"), inputs)
    jpeg = viewer.picture_after({"read": 0}, 0).jpeg
    view = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert view.shape == (480, 640 if drawn else 1280)
    assert view[298:302, 110:290].max(axis=0).min() > 40  # the box's lower edge
    assert view[310:].max() < 20
