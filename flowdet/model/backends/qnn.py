"""Qualcomm's Hexagon NPU, through the HTP library of the plug-in `onnxruntime-qnn`. Never run on one.

On x86 that library is a simulator, which has the NPU's arithmetic and none of its speed.
"""

from __future__ import annotations

import platform
from typing import Any

from flowdet.errors import OptionError
from flowdet.model.backends.native_output import captured_output
from flowdet.model.backends.plug_ins import QNN_PACKAGE, PlugIn, devices_of, registered
from flowdet.node import note

# The simulator's own default is a chip without float16. The library then tries float32, and fails with error
# 1002 at the first large convolution that follows a Resize.
_FLOAT16_SOC = "43"  # the Snapdragon 8 Gen 2
_NO_FLOAT16 = ("Code: 1002", "was not selected by that EP")  # how it fails for such chips


class Qnn(PlugIn):
    def _open(self, model: bytes, options: Any, provider: str, settings: dict[str, str]) -> Any:
        is_quantised = b"QuantizeLinear" in model  # a float model has only the pixels' DequantizeLinear
        defaults = {"offload_graph_io_quantization": "0"}  # or the CPU would be left the first and last steps
        if not settings.keys() & {"backend_path", "backend_type"}:
            defaults["backend_path"] = registered(QNN_PACKAGE).get_qnn_htp_path()
        if _is_simulated():
            note(
                "This is no Snapdragon, so Qualcomm's simulator runs the model. It shows results, not speed."
            )
            defaults["soc_model"] = _FLOAT16_SOC
        try:
            with captured_output():
                return super()._open(model, options, provider, {**defaults, **settings})
        except Exception as error:
            if is_quantised or not any(words in str(error) for words in _NO_FLOAT16):
                raise
            raise OptionError(
                "model",
                "Qualcomm's library cannot compile this float model, as on a chip without float16. Give the "
                "int8 model that `flowdet model quantize` makes of it.",
            ) from None

    def _device(self, provider: str, settings: dict[str, str]) -> Any:
        """The library finds the NPU itself, and takes `device_id` as a setting."""
        return devices_of(QNN_PACKAGE)[0]


def _is_simulated() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")
