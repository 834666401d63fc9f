import shutil
from unittest import mock

import numpy as np
import onnxruntime
import pytest

from flowdet import Frame, OptionError
from flowdet.detection.npu import Npu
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
        (CUDA, {"device_id": "1"}),
    ]
    assert [call[0] for call in mocked.mock_calls[:2]] == ["preload_dlls", "InferenceSession"]


def test_tensorrt_that_takes_nothing_is_refused_though_cuda_would_run_it(tensorrt, mocked):
    with pytest.raises(OptionError, match="would run this model on CUDA alone"):
        load(mocked, tensorrt, CUDA)


@pytest.mark.timeout(1200)  # TensorRT builds an engine for each batch size
@pytest.mark.parametrize("model", ["dod-n", "dod-n-int8"])
@pytest.mark.parametrize("provider", [CUDA, TENSORRT])
def test_on_a_gpu_a_frame_and_a_batch_give_the_cpus_heads(provider, model):
    if provider not in onnxruntime.get_available_providers() or not shutil.which("nvidia-smi"):
        pytest.skip("needs an NVIDIA GPU and onnxruntime-gpu")
    pictures = [pack(zoo.picture(seed, 256, 320))[None] for seed in range(3)]

    def logits(node):
        results = [node.process(Frame(), rgb=one, ir=one) for one in pictures]
        results += node.process_batch([Frame()] * 3, rgb=pictures, ir=pictures)
        scales = node.detector.facts.decoder.scales
        levels = [level for result in results for level in enumerate(result["heads"])]
        return np.concatenate([(h * scales[n] if h.dtype.kind == "i" else h).ravel() for n, h in levels])

    errors = logits(Npu(model=model, provider=provider)) - logits(Npu(model=model))
    assert np.abs(errors).mean() < (0.1 if "int8" in model else 0.01)
