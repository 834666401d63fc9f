import ctypes.util
import importlib.util
import shutil
from unittest import mock

import numpy as np
import onnxruntime
import pytest

from flowdet import Frame, OptionError
from flowdet.detection.npu import Npu
from flowdet.engine.layout import most_replicas
from flowdet.graph.load import load_plan
from flowdet.model.backends.nvidia import CUDA, TENSORRT
from flowdet.model.packing import pack
from tests import zoo


@pytest.fixture
def mocked(monkeypatch):
    """Records what onnxruntime-gpu would be asked."""
    calls = mock.MagicMock()
    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: [TENSORRT, CUDA, "CPUExecutionProvider"]
    )
    for name in ("preload_dlls", "InferenceSession"):
        monkeypatch.setattr(onnxruntime, name, getattr(calls, name), raising=False)
    return calls


def load(mocked, node, at_work):
    parts = mocked.InferenceSession.return_value.get_provider_graph_assignment_info
    parts.return_value = [mock.Mock(ep_name=at_work)]
    node.setup()
    return mocked.InferenceSession.call_args.kwargs["providers"]


@pytest.fixture
def tensorrt(tmp_path):
    node = Npu(model=str(zoo.detector(tmp_path / "m.onnx")), provider="tensorrt", settings={"device_id": 1})
    _ = node.detector  # recognised by the real runtime
    return node


def test_tensorrt_has_cuda_behind_it_on_the_same_gpu_and_the_libraries_are_loaded_first(tensorrt, mocked):
    assert load(mocked, tensorrt, TENSORRT) == [
        (TENSORRT, {"trt_int8_enable": "True", "device_id": "1"}),
        (CUDA, {"cudnn_conv_algo_search": "HEURISTIC", "device_id": "1"}),
    ]
    assert [call[0] for call in mocked.mock_calls[:2]] == ["preload_dlls", "InferenceSession"]


def test_tensorrt_that_takes_nothing_is_refused_though_cuda_would_run_it(tensorrt, mocked):
    with pytest.raises(OptionError, match="would run this model on CUDA alone"):
        load(mocked, tensorrt, CUDA)


@pytest.mark.parametrize("search", [None, "EXHAUSTIVE"])
def test_cudnn_plans_quickly_unless_told_otherwise(tmp_path, request, search):
    settings = {"cudnn_conv_algo_search": search} if search else {}
    node = Npu(model=str(zoo.detector(tmp_path / "m.onnx")), provider="cuda", settings=settings)
    _ = node.detector
    asked = load(request.getfixturevalue("mocked"), node, CUDA)
    assert asked == [(CUDA, {"cudnn_conv_algo_search": search or "HEURISTIC"})]


MISTAKES = [
    (
        {"device_id": 99},
        "operator() Invalid device ID: 99, must be between 0 (inclusive) and 1 (exclusive).",
        r"there is no GPU 99: CUDA sees \d+,",
    ),
    ({"nonsense": 1}, 'Parse Unknown provider option: "nonsense".', 'has no setting "nonsense"'),
]


@pytest.mark.parametrize(("raised", "message"), [mistake[1:] for mistake in MISTAKES])
def test_a_wrong_setting_is_named(tensorrt, mocked, raised, message):
    mocked.InferenceSession.side_effect = RuntimeError(f"{'/a/long/source/path' * 30} {raised}")
    with pytest.raises(OptionError, match=message):
        tensorrt.setup()


@pytest.mark.parametrize(
    ("settings", "replicas"),
    [
        ([], 16),
        (["npu.provider=cuda"], 2),
        (["npu.provider=cuda", "npu.replicas=5"], 5),
        (["npu.provider=cuda", "devices.npu.slots=3"], 3),
        (["npu.provider=cuda", "*.device=null", "npu.process=all", "detpost.process=all"], 2),
    ],
)
def test_few_automatic_replicas_share_a_gpu(monkeypatch, settings, replicas):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, "CPUExecutionProvider"])
    plan = load_plan("dod", settings)
    assert most_replicas(plan, plan.nodes["npu"], cores=16) == replicas


def need_a_gpu(provider):
    if provider not in onnxruntime.get_available_providers() or not shutil.which("nvidia-smi"):
        pytest.skip("needs an NVIDIA GPU and onnxruntime-gpu")
    has_tensorrt = importlib.util.find_spec("tensorrt_libs") or ctypes.util.find_library("nvinfer")
    if provider == TENSORRT and not has_tensorrt:
        pytest.skip("needs TensorRT's libraries")


def test_on_a_gpu_a_wrong_setting_is_named():
    need_a_gpu(CUDA)
    for settings, _, message in MISTAKES:
        with pytest.raises(OptionError, match=message):
            Npu(model="dod-t", provider=CUDA, settings=settings).setup()


@pytest.mark.timeout(1200)  # TensorRT builds an engine for each batch size
@pytest.mark.parametrize("model", ["dod-n", "dod-n-int8"])
@pytest.mark.parametrize("provider", [CUDA, TENSORRT])
def test_on_a_gpu_a_frame_and_a_batch_give_the_cpus_heads(provider, model):
    need_a_gpu(provider)
    pictures = [pack(zoo.picture(seed, 256, 320))[None] for seed in range(3)]

    def logits(node):
        results = [node.process(Frame(), rgb=one, ir=one) for one in pictures]
        results += node.process_batch([Frame()] * 3, rgb=pictures, ir=pictures)
        scales = node.detector.facts.decoder.scales
        levels = [level for result in results for level in enumerate(result["heads"])]
        return np.concatenate([(h * scales[n] if h.dtype.kind == "i" else h).ravel() for n, h in levels])

    errors = logits(Npu(model=model, provider=provider)) - logits(Npu(model=model))
    assert np.abs(errors).mean() < (0.1 if "int8" in model else 0.01)
