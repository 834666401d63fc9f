"""The DOD network: a YOLOv5 backbone per camera, fused at three strides, then a neck and heads.

Size t is the fast one. Its first layer takes 4x4 patches, and its cameras share a trunk after stride 8.

ReLU throughout, because it trains faster on a CPU than SiLU and fuses into int8 convolutions.
The heads give raw logits, as an NPU does; decoding belongs to the nodes after it.
"""

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from flowdet.workshop.training.settings import Architecture
from flowdet.workshop.training.transformer import TransformerFusion

STEM_WIDTHS = {"t": 16, "n": 16, "s": 32}


class ConvBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__()
        padding = (kernel - stride + 1) // 2
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs, eps=1e-3, momentum=0.03)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.norm(self.conv(x)), inplace=True)


class CrossStage(nn.Module):
    """YOLOv5's C3: half the channels pass through bottlenecks, and half go round them."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        half = outputs // 2
        self.residual = residual
        self.enter = ConvBlock(inputs, half)
        self.bypass = ConvBlock(inputs, half)
        self.blocks = nn.ModuleList(
            nn.Sequential(ConvBlock(half, half), ConvBlock(half, half, 3)) for _ in range(depth)
        )
        self.merge = ConvBlock(outputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        y = self.enter(x)
        for block in self.blocks:
            y = y + block(y) if self.residual else block(y)
        merged: Tensor = self.merge(torch.cat([y, self.bypass(x)], 1))
        return merged


class PoolPyramid(nn.Module):
    """YOLOv5's SPPF: three poolings in a row widen what the last stage sees."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.enter = ConvBlock(channels, channels // 2)
        self.merge = ConvBlock(channels * 2, channels)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.enter(x)]
        for _ in range(3):
            levels.append(functional.max_pool2d(levels[-1], 5, 1, 2))
        merged: Tensor = self.merge(torch.cat(levels, 1))
        return merged


def _halving(inputs: int, depth: int) -> list[nn.Module]:
    outputs = 2 * inputs
    return [ConvBlock(inputs, outputs, 3, 2), CrossStage(outputs, outputs, depth, True)]


def _deep_stages(width: int) -> list[nn.Module]:
    """From stride 8 to 16, and on to 32."""
    return [
        nn.Sequential(*_halving(4 * width, 3)),
        nn.Sequential(*_halving(8 * width, 1), PoolPyramid(16 * width)),
    ]


class Backbone(nn.Module):
    """The stages that one camera has to itself. The first ends at stride 8."""

    def __init__(self, width: int, shallow: bool) -> None:
        super().__init__()
        stem = (
            [ConvBlock(3, 2 * width, 4, 4)] if shallow else [ConvBlock(3, width, 6, 2), *_halving(width, 1)]
        )
        first = nn.Sequential(*stem, *_halving(2 * width, 2))
        self.stages = nn.ModuleList([first] if shallow else [first, *_deep_stages(width)])


class Neck(nn.Module):
    """Top-down, then bottom-up, so that each stride sees the other two."""

    def __init__(self, fine: int, middle: int, coarse: int) -> None:
        super().__init__()
        self.narrow32 = ConvBlock(coarse, middle)
        self.down16 = CrossStage(2 * middle, middle)
        self.narrow16 = ConvBlock(middle, fine)
        self.out8 = CrossStage(2 * fine, fine)
        self.halve8 = ConvBlock(fine, fine, 3, 2)
        self.out16 = CrossStage(2 * fine, middle)
        self.halve16 = ConvBlock(middle, middle, 3, 2)
        self.out32 = CrossStage(2 * middle, coarse)

    def forward(self, fine: Tensor, middle: Tensor, coarse: Tensor) -> list[Tensor]:
        top = self.narrow32(coarse)
        between = self.narrow16(self.down16(torch.cat([_doubled(top), middle], 1)))
        out8 = self.out8(torch.cat([_doubled(between), fine], 1))
        out16 = self.out16(torch.cat([self.halve8(out8), between], 1))
        return [out8, out16, self.out32(torch.cat([self.halve16(out16), top], 1))]


class Dod(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        width = STEM_WIDTHS[architecture.size]
        channels = [4 * width, 8 * width, 16 * width]
        shares_a_trunk = architecture.size == "t"
        self.rgb = Backbone(width, shares_a_trunk)
        self.ir = Backbone(width, shares_a_trunk)
        self.trunk = nn.ModuleList(_deep_stages(width) if shares_a_trunk else [])
        self.uses_transformer = architecture.fusion == "transformer"
        self.fuse = nn.ModuleList(
            TransformerFusion(count) if self.uses_transformer else ConvBlock(count, count)
            for count in channels
        )
        self.neck = Neck(*channels)
        self.heads = nn.ModuleList(_head(count, len(architecture.names)) for count in channels)

    def forward(self, rgb: Tensor, ir: Tensor, rows: tuple[Tensor, Tensor] | None = None) -> list[Tensor]:
        """Logits [N, 3(5+nc), H, W] at each stride.

        `rows` says which RGB and which IR image make each of the N pairs. Training uses it to run
        a backbone once over the blank image that many pairs of a batch share.
        """
        return [head(x) for head, x in zip(self.heads, self.neck(*self.fused(rgb, ir, rows)), strict=True)]

    def fused(self, rgb: Tensor, ir: Tensor, rows: tuple[Tensor, Tensor] | None = None) -> list[Tensor]:
        """Both cameras' features at each stride, as the neck takes them."""
        if self.uses_transformer:
            return self._attended(rgb, ir) if rows is None else self._attended(rgb[rows[0]], ir[rows[1]])
        sums = []
        for rgb_stage, ir_stage in zip(self.rgb.stages, self.ir.stages, strict=True):
            rgb, ir = rgb_stage(rgb), ir_stage(ir)
            sums.append(rgb + ir if rows is None else _pick(rgb, rows[0]) + _pick(ir, rows[1]))
        for stage in self.trunk:
            sums.append(stage(sums[-1]))
        return [fuse(x) for fuse, x in zip(self.fuse, sums, strict=True)]

    def _attended(self, rgb: Tensor, ir: Tensor) -> list[Tensor]:
        fused = []
        for rgb_stage, ir_stage, fuse in zip(self.rgb.stages, self.ir.stages, self.fuse, strict=True):
            rgb, ir = fuse(rgb_stage(rgb), ir_stage(ir))
            fused.append(rgb + ir)
        return fused

    def folded(self) -> "Dod":
        """A copy for inference on the CPU, with every BatchNorm folded into its convolution."""
        network = copy.deepcopy(self).cpu().eval()
        for block in network.modules():
            if isinstance(block, ConvBlock) and isinstance(block.norm, nn.BatchNorm2d):
                block.conv, block.norm = fuse_conv_bn_eval(block.conv, block.norm), nn.Identity()
        return network


def _doubled(x: Tensor) -> Tensor:
    doubled: Tensor = functional.interpolate(x, scale_factor=2.0, mode="nearest")
    return doubled


def _pick(features: Tensor, rows: Tensor) -> Tensor:
    """features[rows], staying channels-last in both directions."""
    return features.permute(0, 2, 3, 1).index_select(0, rows).permute(0, 3, 1, 2)


def _head(channels: int, classes: int) -> nn.Conv2d:
    head = nn.Conv2d(channels, 3 * (5 + classes), 1)
    assert head.bias is not None
    # Starting from "almost every cell is empty" spares the first steps a huge objectness loss.
    bias = head.bias.detach().view(3, -1)
    bias[:, 4] = -5.0
    bias[:, 5:] = -math.log(classes)
    return head
