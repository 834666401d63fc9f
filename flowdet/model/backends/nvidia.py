"""What onnxruntime's CUDA and TensorRT providers need. From their documentation: untested on a GPU."""

from __future__ import annotations

import contextlib
import importlib
import sys

CUDA, TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"


def is_tensorrt(provider: str) -> bool:
    return provider.lower() in ("tensorrt", TENSORRT.lower())


def load_libraries(provider: str) -> None:
    """Those from pip wheels, which lie where the system's loader does not look."""
    import onnxruntime

    if hasattr(onnxruntime, "preload_dlls"):  # from 1.21
        with contextlib.redirect_stdout(sys.stderr):  # it prints what is missing
            onnxruntime.preload_dlls()
    if provider == TENSORRT:
        with contextlib.suppress(ImportError):  # TensorRT may be the system's, as on a Jetson
            importlib.import_module("tensorrt_libs")


def tensorrt_then_cuda(model: bytes, settings: dict[str, str]) -> list[tuple[str, dict[str, str]]]:
    """Operators that TensorRT does not take then stay on the same GPU."""
    int8 = {"trt_int8_enable": "True"} if b"DequantizeLinear" in model else {}
    same_gpu = {"device_id": settings["device_id"]} if "device_id" in settings else {}
    return [(TENSORRT, {**int8, **settings}), (CUDA, same_gpu)]
