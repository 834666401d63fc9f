"""The operators that `npu` and `onnx` give a profile."""

import numpy as np
import pytest

from flowdet import Frame
from flowdet.detection.npu import Npu
from flowdet.detection.onnx import Onnx
from flowdet.model.files import WEIGHTS
from tests.support import need

PACKED = np.zeros((1, 1, 64, 96, 4), np.int8)


def assert_has_convolutions(parts):
    assert sum(ms > 0 for name, ms in parts.items() if "Conv" in name.split()[0]) > 10


@pytest.mark.parametrize("model", ["dod-n", "dod-n-int8"])
def test_npu_times_its_operators_once_it_has_had_a_frame(model):
    node = Npu(model=model)
    assert node.time_parts() == {}
    node.process(Frame(), rgb=PACKED, ir=PACKED)
    assert_has_convolutions(node.time_parts())


def test_npu_times_its_operators_after_a_batch():
    node = Npu(model="dod-n")
    node.process_batch([Frame(), Frame()], rgb=[PACKED, PACKED], ir=[PACKED, PACKED])
    assert_has_convolutions(node.time_parts())


def test_another_backend_gives_no_operators():
    need("openvino")
    node = Npu(model="dod-n", backend="openvino")
    node.process(Frame(), rgb=PACKED, ir=PACKED)
    assert node.time_parts() == {}


@pytest.mark.parametrize("shape", [(2, 3, 64, 96), (3, 64, 96)])
def test_onnx_times_its_operators_on_a_stack_or_an_item(shape):
    node = Onnx(model=WEIGHTS / "dod-n.onnx")
    node.process(Frame(), **dict.fromkeys(node.inputs, np.zeros(shape, np.float32)))
    assert_has_convolutions(node.time_parts())
