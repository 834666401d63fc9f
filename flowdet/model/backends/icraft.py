"""The backend for the 100TAI's NPU. It has NEVER RUN ON A BOARD: its calls follow the vendor's model zoo, and
are checked only against the vendor's type stubs. It runs in Icraft's Python 3.8.

It loads a network that Icraft has compiled, not the ONNX model. `icraft_host` is its other half.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import numpy as np

from flowdet.errors import FlowdetError, OptionError
from flowdet.model.backends import Arrays

if TYPE_CHECKING:
    from icraft import xir, xrt
    from numpy.typing import NDArray

DEFAULTS: dict[str, Any] = {
    "network": None,
    "url": "axi://ql100aiu?npu=0x40000000&dma=0x80000000",
    "imagemake": [0x1000C0000],  # the registers of each input's DMA
    "timeout_s": 10,
}
_CHANNELS = 3


class Icraft:
    def __init__(self, model: bytes, *, threads: int, provider: str, settings: Mapping[str, Any]) -> None:
        from icraft import buyibackend, host_backend, xir, xrt

        settings = {**DEFAULTS, **settings}
        if not (path := settings["network"]):
            raise OptionError("backend", "icraft runs only in an npu node.")
        self._network = network = xir.Network.CreateFromJsonFile(path)
        network.lazyLoadParamsFromFile(f"{os.path.splitext(path)[0]}.raw")
        self._shapes = [list(value.tensorType().shape) for value in network.ops[0].outputs]
        self._scales = _detpost_scales(network, path)
        self._dma = _dma_registers(network, len(self._shapes), settings["imagemake"])
        self._timeout = timedelta(seconds=settings["timeout_s"])

        self._device = xrt.Device.Open(settings["url"])
        xrt.BuyiDevice(self._device).mmuModeSwitch(True)
        self._session = xrt.Session.Create(
            [buyibackend.BuyiBackend, host_backend.HostBackend],
            network.view(0),
            [self._device, xrt.HostDevice.Default()],
        )
        self._session.apply()

    @staticmethod
    def check(provider: str) -> None:
        try:
            for module in ("xir", "xrt", "host_backend", "buyibackend"):
                importlib.import_module(f"icraft.{module}")
        except ImportError as error:
            raise OptionError(
                "backend", f"Icraft cannot be imported: {error}. Set python= to the Python 3.8 that has it."
            ) from None

    def run(self, inputs: Arrays, outputs: Arrays | None = None) -> Arrays:
        """From a packed picture for each input, to DetPost's records for each head and their scales."""
        from icraft import xir, xrt

        pictures = [packed[:, 0, ..., :_CHANNELS].view(np.uint8) ^ np.uint8(0x80) for packed in inputs]
        if (shapes := [list(picture.shape) for picture in pictures]) != self._shapes:
            raise FlowdetError(
                f"the compiled network takes {self._shapes}, not {shapes}. Give the model that it came from."
            )
        pictures = [np.ascontiguousarray(one, np.uint8 if self._dma else np.float32) for one in pictures]
        # The stubs have this form of the constructor only in a docstring.
        tensors = [xrt.Tensor(one, xir.Layout("NHWC")) for one in pictures]  # type: ignore[call-overload, unused-ignore]
        try:
            in_flight = [self._start_dma(*each) for each in zip(self._dma, tensors, pictures)]
            records = [self._fetch(tensor) for tensor in self._session.forward(tensors)]
            del in_flight  # the DMA has read them by now
        finally:
            self._device.reset(1)
        return [*records, self._scales]

    def _start_dma(self, base: int, tensor: xrt.Tensor, picture: NDArray[Any]) -> xrt.Tensor:
        """ImageMake is fed in groups of three 8-byte words."""
        source = tensor.to(self._device.getMemRegion("udma"))
        pixels, per_group = picture.size // _CHANNELS, 24 // _CHANNELS
        groups = -(-pixels // per_group)
        for register, value in (
            (0x04, source.data().addr()),
            (0x08, 3 * groups),  # words
            (0x0C, pixels - (groups - 1) * per_group),  # pixels in the last group
            (0x10, _CHANNELS),
            (0x1C, 1),
            (0x20, 0),  # 8-bit pixels
            (0x00, 1),  # start
        ):
            self._device.defaultRegRegion().write(base + register, value, True)
        return source

    def _fetch(self, tensor: xrt.Tensor) -> NDArray[Any]:
        from icraft import xrt

        if not tensor.waitForReady(self._timeout):
            raise FlowdetError(
                f"the NPU gave no result in {self._timeout.total_seconds():g} s. Check that the bitstream "
                "has the network's ImageMake and DetPost."
            )
        return np.array(tensor.to(xrt.HostDevice.MemRegion()))

    def close(self) -> None:
        from icraft import xrt

        xrt.Device.Close(self._device)


def _detpost_scales(network: xir.Network, path: str) -> NDArray[Any]:
    heads = [value for op in network.ops if "DetPost" in op.typeKey() for value in op.inputs]
    ratios = [head.tensorType().element_dtype.getNormratio() for head in heads]
    scales = [ratio.data[0] for ratio in ratios if ratio is not None]
    if not scales or len(scales) < len(heads):
        raise OptionError(
            "settings", f"{path} has no quantised DetPost. Compile it with customop.DetPostPass."
        )
    return np.array(scales, np.float32)


def _dma_registers(network: xir.Network, inputs: int, bases: list[int]) -> list[int]:
    """None for a network without ImageMake, whose input the ARM cores convert."""
    count = sum("ImageMake" in op.typeKey() for op in network.ops)
    if count and not count == inputs <= len(bases):
        raise OptionError(
            "settings",
            f"the network has {inputs} input(s) and {count} ImageMake, and `imagemake` has {len(bases)} "
            "address(es). Give each input's DMA registers as your bitstream has them, or compile without "
            "customop.ImageMakePass.",
        )
    return bases[:count]
