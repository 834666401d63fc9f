import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

from flowdet import BadFrame, FlowdetError, Frame, OptionError
from flowdet.detection.detpost import DetPost
from flowdet.detection.letterbox import fit, letterbox
from flowdet.detection.npu import Npu
from flowdet.model.backends.onnxruntime import OnnxRuntime
from flowdet.model.detector import open_detector
from flowdet.model.files import WEIGHTS
from flowdet.model.packing import pack
from tests import zoo
from tests.support import ROOT, need

RGB, IR = zoo.picture(0, 64, 96), zoo.picture(1, 64, 96)


def packed(*images):
    return np.stack([pack(image) for image in images])


def plain_heads(*images):
    feed = [image.transpose(2, 0, 1)[None].astype(np.float32) / 255 for image in images]
    return onnxruntime.InferenceSession(WEIGHTS / "dod-n.onnx").run(
        None, dict(zip(["rgb", "ir"], feed, strict=True))
    )


def assert_close(heads, expected):
    for head, plain in zip(heads, expected, strict=True):
        np.testing.assert_allclose(head, plain, atol=1e-3)


@pytest.mark.parametrize("lacking", ["rgb", "ir"])
def test_a_picture_that_is_filled_in_gives_the_heads_of_a_prepared_black_one(lacking):
    geometry, node = fit(48, 96, 96, stride=32), Npu(model="dod-n", fill_in=True)
    seen, black = (packed(letterbox(image, geometry)) for image in (RGB[:48], 0 * RGB[:48]))
    given = {"rgb": seen, "ir": seen, "geometry": geometry}
    expected = node.process(Frame(), **given | {lacking: black})["heads"]
    assert_close(node.process(Frame(), **given | {lacking: None})["heads"], expected)
    batch = {port: [value, None if port == lacking else value] for port, value in given.items()}
    assert_close(node.process_batch([Frame(), Frame()], **batch)[1]["heads"], expected)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_packed_input_gives_the_float_models_heads_borders_included(backend):
    need(backend)
    node = Npu(model="dod-n", backend=backend)
    # The second run of a shape is bound to the frame's memory; no later one may touch an earlier result.
    pairs = [(RGB, IR), (IR, RGB), (RGB[:32], IR[:32]), (RGB, RGB)]
    results = [node.process(Frame(), rgb=packed(rgb), ir=packed(ir))["heads"] for rgb, ir in pairs]
    for heads, pair in zip(results, pairs, strict=True):
        assert_close(heads, plain_heads(*pair))


def test_the_runtime_writes_straight_into_the_frames_memory():
    model = open_detector("dod-n").adapted()
    places = [np.zeros((1, 24, 64 // stride, 96 // stride), np.float32) for stride in (8, 16, 32)]
    OnnxRuntime(model).run([packed(RGB), packed(IR)], places)
    assert_close(places, plain_heads(RGB, IR))


@pytest.mark.parametrize(("name", "pair"), [("dod-n-rgb", (RGB, RGB * 0)), ("dod-n-ir", (RGB * 0, RGB))])
def test_one_camera_forms_of_dod_n_see_black_on_the_other(name, pair):
    assert_close(Npu(model=name).process(Frame(), image=packed(RGB))["heads"], plain_heads(*pair))


@pytest.mark.parametrize(("name", "pair"), [("dod-t-rgb", (RGB, RGB * 0)), ("dod-t-ir", (RGB * 0, RGB))])
def test_one_camera_forms_of_dod_t_do_too_and_say_what_they_know(name, pair, caplog):
    node = Npu(model=name)
    node.preflight()
    assert "three street classes" in caplog.text and "optimum-cli export" in caplog.text
    both = Npu(model="dod-t").process(Frame(), rgb=packed(pair[0]), ir=packed(pair[1]))
    assert_close(node.process(Frame(), image=packed(RGB))["heads"], both["heads"])


@pytest.mark.parametrize("batch", [1, 2, "n"])
def test_stacks_and_batches_give_each_picture_its_own_heads(tmp_path, batch):
    node = Npu(model=str(zoo.detector(tmp_path / "m.onnx", size=None, batch=batch)), at_once=2)
    images = [zoo.picture(seed, 64, 96) for seed in range(3)]
    alone = [node.process(Frame(), image=packed(image))["heads"] for image in images]
    stacked = node.process(Frame(), image=packed(*images))["heads"]
    batched = node.process_batch([Frame()] * 3, image=[packed(image) for image in images])
    for place, heads in enumerate(alone):
        assert_close([head[place : place + 1] for head in stacked], heads)
        assert_close(batched[place]["heads"], heads)
    unlike = node.process_batch([Frame()] * 2, image=[packed(images[0]), packed(images[1][:32])])
    assert [one["heads"][0].shape[2] for one in unlike] == [8, 4]


def test_float16_is_kept_for_providers_other_than_the_cpu(tmp_path):
    detector = open_detector(zoo.detector(tmp_path / "m.onnx", "v5", size=None, dtype="f2"))
    half, wide = (OnnxRuntime(detector.adapted(provider=name)).run([packed(RGB)]) for name in ("cuda", "cpu"))
    assert len(detector.adapted(provider="cuda")) < 0.8 * len(detector.adapted())
    assert half[0].dtype == np.float32
    np.testing.assert_allclose(half[0], wide[0], atol=0.05)


def test_a_provider_that_is_not_installed_is_refused_before_the_start():
    with pytest.raises(OptionError, match=r'no provider "tensorrt-9".*CPUExecutionProvider'):
        Npu(model="dod-n", provider="tensorrt-9").preflight()


def test_a_provider_that_loads_but_leaves_the_work_to_the_cpu_is_refused():
    idle = "AzureExecutionProvider"  # in the CPU wheel; it takes no operator of an ordinary model
    if idle not in onnxruntime.get_available_providers():
        pytest.skip("this onnxruntime has only the CPU provider")
    with pytest.raises(OptionError, match="would run this model on the CPU"):
        Npu(model="dod-n", provider=idle).setup()


def test_the_runtime_of_the_manual_plugs_in_by_import_path(tmp_path, monkeypatch):
    example = next(
        part for part in (ROOT / "docs/guides/models.md").read_text().split("```") if "class Vendor" in part
    )
    example = example.removeprefix("python")
    (tmp_path / "vendor_runtime.py").write_text(example)
    monkeypatch.syspath_prepend(tmp_path)
    node = Npu(model="dod-n", backend="vendor_runtime:Vendor")
    for pair in ((RGB, IR), (IR, RGB)):
        assert_close(
            node.process(Frame(), rgb=packed(pair[0]), ir=packed(pair[1]))["heads"], plain_heads(*pair)
        )
    with pytest.raises(OptionError, match='Did you mean "openvino"'):
        Npu(model="dod-n", backend="openvin").preflight()


def test_openvino_runs_without_loading_its_telemetry():
    need("openvino")
    script = (
        "import sys; from flowdet.detection.npu import Npu;"
        "Npu(model='dod-n', backend='openvino').setup();"
        "print('openvino' in sys.modules, [name for name in sys.modules if 'telemetry' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["True", "[]"]


def test_mismatches_say_what_to_do(tmp_path):
    node = Npu(model="dod-n")
    with pytest.raises(BadFrame, match="one size"):
        node.process(Frame(), rgb=packed(RGB), ir=packed(IR[:32]))
    with pytest.raises(FlowdetError, match="cannot take 96x50"):
        node.process(Frame(), rgb=packed(RGB[:50]), ir=packed(IR[:50]))
    with pytest.raises(OptionError, match="the graph dod"):
        Npu(model="dod-n", pictures=1).preflight()
    heads = node.process(Frame(), rgb=packed(RGB), ir=packed(IR))
    with pytest.raises(FlowdetError, match=r"not the heads of m\.onnx"):
        DetPost(model=str(zoo.detector(tmp_path / "m.onnx"))).process(Frame(), **heads)
