"""CFT's fusion block (Fang et al. 2021), the heavier option that add + conv replaces.

Both feature maps shrink to 8x8 tokens, attend to each other, and the result is added back to each
backbone. They shrink by bilinear resizing where CFT averages, because adaptive pooling has no
ONNX form for a dynamic height and width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

GRID = 8
HEADS = 8
LAYERS = 8


class _EncoderLayer(nn.Module):
    """Written out, as torch's own encoder layer takes a fused path that does not export."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.head_width = channels // HEADS
        self.project = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, 3 * channels))
        self.mix = nn.Linear(channels, channels)
        self.feed = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, 4 * channels),
            nn.GELU(),
            nn.Linear(4 * channels, channels),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        projected = self.project(tokens).reshape(-1, 2 * GRID * GRID, 3, HEADS, self.head_width)
        query, key, value = projected.permute(2, 0, 3, 1, 4).unbind(0)
        attended = functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.mix(attended.transpose(1, 2).flatten(2))
        fed: Tensor = tokens + self.feed(tokens)
        return fed


class TransformerFusion(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.position = nn.Parameter(0.02 * torch.randn(1, 2 * GRID * GRID, channels))
        self.layers = nn.Sequential(*(_EncoderLayer(channels) for _ in range(LAYERS)), nn.LayerNorm(channels))

    def forward(self, rgb: Tensor, ir: Tensor) -> tuple[Tensor, Tensor]:
        grids = [functional.interpolate(x, (GRID, GRID), mode="bilinear") for x in (rgb, ir)]
        tokens = torch.cat(grids, 2).flatten(2).transpose(1, 2)
        attended = self.layers(tokens + self.position).transpose(1, 2)
        for_rgb, for_ir = attended.reshape(-1, self.channels, 2 * GRID, GRID).split(GRID, 2)
        return (
            rgb + functional.interpolate(for_rgb, rgb.shape[2:], mode="bilinear"),
            ir + functional.interpolate(for_ir, ir.shape[2:], mode="bilinear"),
        )
