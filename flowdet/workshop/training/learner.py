"""One step of learning: the optimisers, the precision and the running average of the weights.

Hidden convolutions learn by Muon, whose orthogonalised updates suit a budget of few steps. Heads,
stems and norms learn by AdamW.
"""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from flowdet.errors import FlowdetError
from flowdet.workshop.training.batches import Batch
from flowdet.workshop.training.loss import detection_loss
from flowdet.workshop.training.muon import Muon
from flowdet.workshop.training.network import Dod
from flowdet.workshop.training.samples import Image

AVERAGE_STEPS = 500


@contextmanager
def _without_denormals() -> Iterator[None]:
    """Vanishing gradients otherwise take a CPU's slow path."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


class Learner:
    def __init__(self, network: Dod, device: torch.device) -> None:
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average: Dod = copy.deepcopy(self.network).eval().requires_grad_(False)
        self.device = device
        self._bfloat16 = _has_bfloat16(device)
        hidden: list[Tensor] = []
        rest: list[Tensor] = []
        for name, weight in self.network.named_parameters():
            is_hidden = weight.ndim in (2, 4) and weight.shape[1] > 3 and not name.startswith("heads")
            if weight.requires_grad:
                (hidden if is_hidden else rest).append(weight)
        self._optimisers = [
            Muon(hidden, torch.bfloat16 if self._bfloat16 else torch.float32),
            torch.optim.AdamW(rest, betas=(0.9, 0.99), weight_decay=0, fused=True),
        ]
        self._averaged = [
            (mean, value)
            for mean, value in zip(
                self.average.state_dict().values(), self.network.state_dict().values(), strict=True
            )
            if mean.is_floating_point()
        ]

    @_without_denormals()
    def learn(self, batch: Batch, step: int, rate: float) -> float:
        """Take one step, and give its loss."""
        rgb_rows, ir_rows = (torch.from_numpy(rows).to(self.device) for rows in batch.rows)
        rgb, ir = as_input(batch.rgb, self.device), as_input(batch.ir, self.device)
        loss = self.loss(rgb, ir, (rgb_rows, ir_rows), torch.from_numpy(batch.targets).to(self.device))
        self.network.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
        for mean, value in self._averaged:
            mean.lerp_(value, max(10 / (step + 10), 1 / AVERAGE_STEPS))
        return loss.item()

    def loss(self, rgb: Tensor, ir: Tensor, rows: tuple[Tensor, Tensor], targets: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._bfloat16):
            heads = self.network(rgb, ir, rows)
        return detection_loss(heads, targets).sum()

    def state(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "average": self.average.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.average.load_state_dict(state["average"])
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)


def choose_device(name: str) -> torch.device:
    """A GPU that was asked for and is missing is an error, never a quiet fall back to the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
        raise FlowdetError(f'--device: there is no "{name}". Give auto, cpu, cuda or cuda:N.')
    device, found = torch.device(name), torch.cuda.device_count()
    if device.type == "cuda" and (device.index or 0) >= found:
        raise FlowdetError(f"--device {name}: this PyTorch sees {found} CUDA devices. Give --device cpu.")
    return device


def as_input(images: Image, device: torch.device) -> Tensor:
    """uint8 [N,H,W,3] as the network takes it."""
    return torch.from_numpy(images).to(device).permute(0, 3, 1, 2) / 255


def _has_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32, so it is used only where the hardware has it."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())
