"""What onnxruntime's CUDA and TensorRT providers need. TensorRT's part is untested on a GPU."""

from __future__ import annotations

import contextlib
import importlib
import re
import sys

from flowdet.errors import OptionError

CUDA, TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"

# cuDNN plans anew for each shape and size of batch. Its default search takes five times as long, for no gain.
_CUDA_DEFAULTS = {"cudnn_conv_algo_search": "HEURISTIC"}
_ERRORS_ONLY = 3


def is_tensorrt(provider: str) -> bool:
    return provider.lower() in ("tensorrt", TENSORRT.lower())


def load_libraries(provider: str) -> None:
    """Those from pip wheels, which lie where the system's loader does not look."""
    import onnxruntime

    # With a `device_id` it would warn that it has no plug-in for the GPU, though it needs none.
    onnxruntime.set_default_logger_severity(_ERRORS_ONLY)
    if hasattr(onnxruntime, "preload_dlls"):  # from 1.21
        with contextlib.redirect_stdout(sys.stderr):  # it prints what is missing
            onnxruntime.preload_dlls()
    if provider == TENSORRT:
        with contextlib.suppress(ImportError):  # TensorRT may be the system's, as on a Jetson
            importlib.import_module("tensorrt_libs")


def providers_for(provider: str, model: bytes, settings: dict[str, str]) -> list[tuple[str, dict[str, str]]]:
    """CUDA stands behind TensorRT, so that operators which TensorRT does not take stay on the same GPU."""
    if provider == CUDA:
        return [(CUDA, {**_CUDA_DEFAULTS, **settings})]
    int8 = {"trt_int8_enable": "True"} if b"DequantizeLinear" in model else {}
    same_gpu = {"device_id": settings["device_id"]} if "device_id" in settings else {}
    return [(TENSORRT, {**int8, **settings}), (CUDA, {**_CUDA_DEFAULTS, **same_gpu})]


def refusal_in(error: Exception) -> OptionError | None:
    """The user's mistake that onnxruntime tells of, deep within the names of its own source files."""
    text = str(error)
    if "install TensorRT" in text:
        return OptionError(
            "provider",
            "TensorRT's libraries cannot be loaded. Install the version that this onnxruntime was built "
            "for, or set provider=cuda.",
        )
    if found := re.search(r"Invalid device ID: (-?\d+), must be between 0 \(inclusive\) and (\d+)", text):
        return OptionError(
            "settings",
            f"there is no GPU {found[1]}: CUDA sees {found[2]}, numbered from 0. Give another device_id, or "
            "with {replica} no more replicas than GPUs.",
        )
    if found := re.search(r'Unknown provider option: (".*")', text):
        return OptionError(
            "settings", f"the provider has no setting {found[1]}. Correct it, or leave it out."
        )
    return None
