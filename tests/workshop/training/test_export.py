import ast

import numpy as np
import onnx
import onnxruntime
import pytest

from flowdet.errors import FlowdetError
from tests.support import ROOT, need

need("torch")

import torch  # noqa: E402

from flowdet.workshop.training.checkpoint import heads_of  # noqa: E402
from flowdet.workshop.training.export import export  # noqa: E402
from flowdet.workshop.training.network import Dod  # noqa: E402
from flowdet.workshop.training.pretrained import adopt, load_folded  # noqa: E402
from flowdet.workshop.training.settings import Architecture  # noqa: E402

BUNDLED = ROOT / "flowdet/model/weights/dod-n.onnx"
torch.set_num_threads(1)


def pictures(*shape):
    return list(np.random.default_rng(0).random((2, *shape), np.float32))


def run_onnx(path, rgb, ir):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options).run(None, {"rgb": rgb, "ir": ir})


def lively(architecture):
    """Fresh norms let the signal die out, and then any two networks agree."""
    torch.manual_seed(0)
    network = Dod(architecture)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        network(*map(torch.tensor, pictures(2, 3, 128, 128)))
    return network.eval()


@pytest.mark.parametrize(("size", "fusion"), [("t", "add"), ("s", "add"), ("n", "transformer")])
def test_an_export_gives_pytorchs_heads_at_another_size_and_loads_back(tmp_path, monkeypatch, size, fusion):
    monkeypatch.setattr("flowdet.workshop.training.transformer.LAYERS", 1)  # each takes seconds to export
    network = lively(Architecture(("a", "b"), size, fusion))
    export(network, tmp_path / "model.onnx")
    rgb, ir = pictures(2, 3, 96, 160)
    wanted = heads_of(network)(rgb, ir)
    assert [head.shape for head in wanted] == [(2, 21, 12, 20), (2, 21, 6, 10), (2, 21, 3, 5)]
    assert not np.allclose(wanted[0], heads_of(network)(ir, rgb)[0], atol=0.1)
    loaded = heads_of(load_folded(tmp_path / "model.onnx"))
    for heads in (run_onnx(tmp_path / "model.onnx", rgb, ir), loaded(rgb, ir)):
        for head, want in zip(heads, wanted, strict=True):
            np.testing.assert_allclose(head, want, atol=5e-3)


@pytest.mark.parametrize("size", ["t", "n"])
def test_sharing_one_blank_image_changes_no_head(size):
    network = lively(Architecture(("a",), size))
    rgb, ir = map(torch.tensor, pictures(2, 3, 64, 64))
    rows = torch.tensor([0, 1, 1]), torch.tensor([1, 1, 0])
    torch.testing.assert_close(network(rgb, ir, rows), network(rgb[rows[0]], ir[rows[1]]), atol=1e-3, rtol=0)


def test_the_bundled_model_keeps_its_contract():
    model = onnx.load(BUNDLED)
    facts = {entry.key: ast.literal_eval(entry.value) for entry in model.metadata_props}
    assert facts["names"] == ["person", "bicycle", "car"]
    assert (facts["stride"], facts["imgsz"], facts["flowdet_format"]) == (32, [640, 640], 1)
    assert facts["anchors"][2] == [[116, 90], [156, 198], [373, 326]]
    assert [port.name for port in model.graph.input] == ["rgb", "ir"]
    assert {node.op_type for node in model.graph.node} == {
        "Conv",
        "Relu",
        "Add",
        "Concat",
        "MaxPool",
        "Resize",
    }
    assert not any(node.doc_string or node.metadata_props for node in model.graph.node)
    assert BUNDLED.stat().st_size < 12e6


def test_fine_tuning_starts_from_the_exports_heads_with_classes_matched_by_name():
    network = Dod(Architecture(("Car", "dog", "person", "cat")))
    adopt(network, load_folded(BUNDLED), *map(torch.tensor, pictures(2, 3, 64, 64)))
    rgb, ir = (picture / 2 for picture in pictures(1, 3, 96, 96))
    for new, old in zip(heads_of(network.eval())(rgb, ir), run_onnx(BUNDLED, rgb, ir), strict=True):
        new, old = new.reshape(3, 9, -1), old.reshape(3, 8, -1)
        np.testing.assert_allclose(new[:, [0, 1, 2, 3, 4, 5, 7]], old[:, [0, 1, 2, 3, 4, 7, 5]], atol=2e-3)


def test_a_model_that_cannot_be_trained_further_is_refused(tmp_path):
    model = onnx.load(BUNDLED)
    model.graph.initializer[0].name += "_quantized"
    onnx.save(model, tmp_path / "int8.onnx")
    model.ClearField("metadata_props")
    onnx.save(model, tmp_path / "other.onnx")
    (tmp_path / "text.onnx").write_text("not a model")
    for name, reason in (("int8", "quantising"), ("other", "not a DOD"), ("text", "ONNX"), ("gone", "ONNX")):
        with pytest.raises(FlowdetError, match=reason):
            load_folded(tmp_path / f"{name}.onnx")
