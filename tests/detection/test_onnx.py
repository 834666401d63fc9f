"""The onnx node on outputs whose length depends on the data, and on OpenVINO's virtual devices."""

import numpy as np
import onnx.parser
import pytest

from flowdet import FlowdetError, OptionError
from flowdet.testing import run_node
from tests.support import need

BACKENDS = ["onnxruntime", "openvino"]
ITEMS = np.array([[0, 7, 0, 0], [1, 2, 0, 3], [0, 0, 0, 0], [0, 5, 6, 0]], np.float32)
# The values that are not 0, as [1,k] and as [k,1].
KEPT = "flat = Reshape(x, all) at = NonZero(flat) row = Gather(flat, at)"
ROW, COLUMN = f"{KEPT} y = Identity(row)", f"{KEPT} y = Transpose(row)"


def outputs(tmp_path, body, frames, batch=1, backend="onnxruntime", **options):
    need(backend)
    header = '<ir_version: 8, opset_import: ["": 13]>'
    text = f"{header} g (float[{batch},4] x) => (float[?,?] y) <int64[1] all = {{-1}}> {{{body}}}"
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    options |= {"model": str(tmp_path / "m.onnx"), "backend": backend}
    return [one["output"] for one in run_node("onnx", [{"input": one} for one in frames], options=options)]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("stacked", [True, False])
@pytest.mark.parametrize("batch", [1, "n"])
@pytest.mark.parametrize("body", [ROW, COLUMN], ids=["second axis", "first axis"])
def test_each_frame_gets_an_output_of_its_own_length(tmp_path, body, batch, stacked, backend):
    found = outputs(tmp_path, body, ITEMS[[0, 1, 2, 3, 0], None], batch, backend, stacked=stacked)
    assert [one.ravel().tolist() for one in found] == [[7], [1, 2, 3], [], [5, 6], [7]]
    assert found[1].shape == ((1, 3) if body == ROW else (3, 1))


@pytest.mark.parametrize("backend", BACKENDS)
def test_items_of_different_lengths_come_as_a_list(tmp_path, backend):
    unlike, alike, none = outputs(tmp_path, ROW, [ITEMS, ITEMS[[3, 3]], ITEMS[:0]], backend=backend)
    assert [row.tolist() for row in unlike] == [[7], [1, 2, 3], [], [5, 6]]
    assert alike.tolist() == [[5, 6], [5, 6]]
    assert len(none) == 0


def test_runs_without_a_row_for_each_item_are_not_joined(tmp_path):
    assert outputs(tmp_path, COLUMN, [ITEMS[:0]])[0].shape == (0, 1)
    with pytest.raises(FlowdetError, match=r"gave \[3, 1\], not a row for each"):
        outputs(tmp_path, COLUMN, [ITEMS])
    with pytest.raises(FlowdetError, match="not give a row for each item"):
        outputs(tmp_path, COLUMN, [ITEMS[1]])


@pytest.mark.parametrize(
    "device", ["auto", "AUTO:CPU", "AUTO:NPU,CPU", "AUTO:-GPU", "HETERO:CPU", "MULTI:CPU"]
)
def test_openvinos_virtual_devices_compute_in_float32(tmp_path, device):
    items = ITEMS[1:2] + np.float32(1e-4)  # which bfloat16 would round away
    body = "w = Constant<value = float[4,2] {1,0,0,1,1,0,0,1}>() y = MatMul(x, w)"
    (found,) = outputs(tmp_path, body, [items], backend="openvino", provider=device)
    np.testing.assert_allclose(found, [[1.0002, 5.0002]], rtol=1e-6)


@pytest.mark.parametrize("device", ["TPU", "AUTO:TPU", "HETERO:TPU,CPU"])
def test_a_missing_openvino_device_is_named(tmp_path, device):
    with pytest.raises(OptionError, match='no device "TPU"'):
        outputs(tmp_path, ROW, [], backend="openvino", provider=device)
