"""Muon (Jordan et al. 2024): momentum, with each layer's update made orthogonal.

torch's own takes no convolution kernels and handles one matrix at a time, which on a CPU cost a
quarter of a training step. This one multiplies all the kernels of one shape together.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.95
WEIGHT_DECAY = 0.1
ADAM_UPDATE_SIZE = 0.2  # scaled to this RMS, updates can share AdamW's learning rate


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor], dtype: torch.dtype) -> None:
        super().__init__(weights, {"lr": 0.0})
        self._dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        rate = self.param_groups[0]["lr"]
        alike = defaultdict(list)
        for weight in self.param_groups[0]["params"]:
            alike[weight.shape].append(weight)
        for weights in alike.values():
            updates = orthogonalised(torch.stack([self._direction(weight) for weight in weights]))
            size = ADAM_UPDATE_SIZE * max(updates.shape[1:]) ** 0.5
            for weight, update in zip(weights, updates, strict=True):
                stored = _as_stored(weight).mul_(1 - rate * WEIGHT_DECAY)
                stored.add_(update.reshape(stored.shape), alpha=-rate * size)

    def _direction(self, weight: Tensor) -> Tensor:
        assert weight.grad is not None
        gradient, state = _as_stored(weight.grad).flatten(1), self.state[weight]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(gradient)
        momentum = state["momentum_buffer"].lerp_(gradient, 1 - MOMENTUM)
        return gradient.lerp(momentum, MOMENTUM).to(self._dtype)


def orthogonalised(matrices: Tensor) -> Tensor:
    """[n,rows,columns] with every singular value pushed near 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT.contiguous()).mT
    x: Tensor = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        polynomial.diagonal(dim1=1, dim2=2).add_(3.4445)
        x = polynomial @ x
    return x


def _as_stored(weight: Tensor) -> Tensor:
    """A view in channels-last order, which flattens without a copy."""
    return weight.permute(0, 2, 3, 1) if weight.ndim == 4 else weight
