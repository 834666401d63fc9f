"""The backend for Intel's CPUs, GPUs and NPUs."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from flowdet.errors import OptionError, did_you_mean
from flowdet.model.backends import Arrays
from flowdet.model.backends.cpu import is_cpu
from flowdet.node import note


class OpenVino:
    def __init__(self, model: bytes, *, threads: int, provider: str, settings: Mapping[str, Any]) -> None:
        core, device = _import_openvino().Core(), "CPU" if is_cpu(provider) else provider.upper()
        # Left alone it would pin every replica to the same cores, and round to bfloat16 where it can.
        # Set on the core, this also holds when AUTO or HETERO chooses the CPU.
        core.set_property("CPU", {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False})
        core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        if device != "CPU":
            _check_devices(device, core.available_devices)
        config = {"PERFORMANCE_HINT": "LATENCY", **settings}
        compiled = core.compile_model(core.read_model(model), device, config)
        if device.startswith("AUTO"):
            note(f"OpenVINO's {device} chose {', '.join(compiled.get_property('EXECUTION_DEVICES'))}.")
        self._request = compiled.create_infer_request()

    @staticmethod
    def check(provider: str) -> None:
        if not importlib.util.find_spec("openvino"):
            raise OptionError("backend", 'OpenVINO is not installed. Install flowdet\'s extra "openvino".')

    def run(self, inputs: Arrays, outputs: Arrays | None = None) -> Arrays:
        # The results are views of the request's own memory, which the next run overwrites.
        results = self._request.infer(list(inputs), share_inputs=True, share_outputs=True).to_tuple()
        if outputs is None:
            return [result.copy() for result in results]
        for output, result in zip(outputs, results):
            np.copyto(output, result)
        return outputs


def _check_devices(device: str, present: list[str]) -> None:
    """`device` is a real one, such as GPU.1, or a virtual one with its list, such as AUTO:GPU,CPU."""
    kind, _, listed = device.partition(":")
    # "-GPU" rules a device out, and "GPU(4)" gives it a batch size.
    named = listed.split(",") if kind in ("AUTO", "MULTI", "HETERO", "BATCH") else [device]
    wanted = [name.partition("(")[0] for name in named if name and not name.startswith("-")]
    kinds = {name.partition(".")[0] for name in present}
    missing = [name for name in wanted if name.partition(".")[0] not in kinds]
    if missing and (kind != "AUTO" or missing == wanted):  # AUTO needs only one of its list
        raise OptionError(
            "provider",
            f'OpenVINO has no device "{missing[0]}". {did_you_mean(missing[0], [*present, "AUTO"])}',
        )


def _import_openvino() -> Any:
    """Without its model converter, which reports usage as it is imported. The runtime does not need it."""
    converter = "openvino.tools.ovc"
    if "openvino" in sys.modules:
        return sys.modules["openvino"]
    sys.modules[converter] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("openvino")
    finally:
        del sys.modules[converter]
