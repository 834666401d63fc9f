"""Writes a network with QuantizeLinear and DequantizeLinear pairs, given its ranges and its 16-bit layers.

onnxruntime's quantiser is not used, as it cannot correct a bias for the rounding of its weights. Activations
are unsigned, as that is what onnxruntime's integer kernels fuse.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.model import proto
from flowdet.model.proto import Model, add_op
from flowdet.workshop.quantising.calibration import Statistics
from flowdet.workshop.quantising.network import Layer, Network

# Logits are clipped here, where a sigmoid is flat. sigmoid(-7) is just under the lowest useful conf, 0.001.
LOGIT_LIMIT = {8: 7.0, 16: 16.0}
_HEADROOM = 2  # 16-bit ranges are doubled, for values that calibration did not see


@dataclass(frozen=True)
class QdqWriter:
    network: Network
    statistics: Mapping[str, Statistics]
    per_channel: bool = True
    reduce_range: bool = False

    def model(self, wide: Collection[int] = (), *, int16_heads: bool = False) -> Model:
        """int8, with 16 bits for the layers whose numbers are in `wide`."""
        network = self.network
        touched = {
            name for n in wide for name in (*network.feeding(network.layers[n]), *network.layers[n].tensors)
        }
        if int16_heads or any(group & touched and group & network.heads for group in network.groups):
            touched |= network.heads  # DetPost has one width for all heads
        bits = {
            name: 16 if group & touched and not group & network.pictures else 8
            for group in network.groups
            for name in group
        }
        return self._write(bits, [(layer, 16 if n in wide else 8) for n, layer in enumerate(network.layers)])

    def trial(self, layer: Layer) -> Model:
        """The float model with this layer alone in int8."""
        return self._write({name: 8 for name in layer.tensors[:-1] if name in self.statistics}, [(layer, 8)])

    def _write(self, bits: Mapping[str, int], layers: list[tuple[Layer, int]]) -> Model:
        model = proto.copied(self.network.model)
        made_by = proto.producers(model)
        narrowed: dict[str, str] = {}
        for layer, width in layers:
            conv = made_by[layer.tensors[0]]
            if width == 8 and bits.get(layer.input) != 8:  # else its multiply-adds would not be 8-bit
                if layer.input not in narrowed:
                    narrowed[layer.input] = self._round(
                        model, layer.input, 8, layer.input, f"{layer.input}/8"
                    )
                conv.input[0] = narrowed[layer.input]
            proto.replace(conv.input, [conv.input[0], *self._constants(model, layer, width)])
        for name in filter(bits.__contains__, self.network.tensors):
            if name in made_by:
                outputs = made_by[name].output
                outputs[list(outputs).index(name)] = f"{name}/float"
                self._round(model, name, bits[name], f"{name}/float", name)
            else:
                proto.rename_reads(model, {name: f"{name}/rounded"})
                self._round(model, name, bits[name], name, f"{name}/rounded")
        proto.tidy(model)
        return model

    def _round(self, model: Model, name: str, bits: int, source: str, target: str) -> str:
        steps = add_op(
            model, "QuantizeLinear", [source, *self._scale_and_zero(name, bits)], f"{target}/steps"
        )
        return add_op(model, "DequantizeLinear", [steps, *model.graph.node[-1].input[1:]], target)

    def _scale_and_zero(self, name: str, bits: int) -> tuple[np.float32, Any]:
        network, unsigned, top = self.network, np.dtype(f"uint{bits}").type, 2**bits - 1
        group = next(group for group in network.groups if name in group)
        if group & network.pictures:
            return np.float32(network.facts.feed.white / 255), unsigned(0)
        if group & network.heads:
            peak = min(max(self.statistics[head].peak for head in group) * _HEADROOM, LOGIT_LIMIT[bits])
            return np.float32(max(peak, 1) / (top // 2)), unsigned(top // 2 + 1)
        lows, highs = zip(*(self._range(member, bits) for member in group), strict=True)
        scale = (max(highs) - min(lows)) / top or 1.0
        return np.float32(scale), unsigned(round(-min(lows) / scale))

    def _range(self, name: str, bits: int) -> tuple[float, float]:
        seen = self.statistics[name]
        if bits == 8:
            low, high = max(seen.low, -seen.limit), min(seen.high, seen.limit)
        else:
            low, high = seen.low * _HEADROOM, seen.high * _HEADROOM
        return (max(low, -LOGIT_LIMIT[bits]) if name in self.network.silu_inputs else low), high

    def _constants(self, model: Model, layer: Layer, bits: int) -> list[str]:
        top = 2**15 - 1 if bits == 16 else 64 if self.reduce_range else 127
        weights = layer.weights.reshape(len(layer.weights), -1).astype(np.float64)
        input_scale = float(self._scale_and_zero(layer.input, bits)[0])
        # An int8 bias is added in the 32-bit accumulator, so the scales must leave room for it there.
        least = np.abs(layer.bias) / (input_scale * 2**30) if bits == 8 else 0
        scales = np.maximum(np.maximum(np.abs(weights).max(axis=1) / top, least), 1e-12).astype(np.float32)
        if not self.per_channel:
            scales[:] = scales.max()
        integers = np.rint(weights / scales[:, None])
        bias = layer.bias - self._mean_shift(layer, integers * scales[:, None] - weights)
        bias_scales = scales * np.float32(input_scale)
        if bits == 16:
            bias_scales[:] = max(np.abs(bias).max(), 1e-12) / 2**30
        bias_integers = np.rint(bias / bias_scales).clip(-(2**31), 2**31 - 1).astype(np.int32)
        stored = integers.astype(f"int{bits}").reshape(layer.weights.shape)
        return [
            self._dequantised(model, stored, scales, f"{layer.tensors[0]}/weights"),
            self._dequantised(model, bias_integers, bias_scales, f"{layer.tensors[0]}/bias"),
        ]

    def _mean_shift(self, layer: Layer, errors: NDArray[Any]) -> NDArray[Any]:
        """How far the weights' rounding moves each output's mean (Nagel et al., 2019)."""
        means = np.reshape(self.statistics[layer.input].means, (layer.groups, 1, -1))
        summed = errors.reshape(layer.groups, -1, means.shape[2], layer.weights[0, 0].size).sum(axis=3)
        return np.ravel((summed * means).sum(axis=2))

    def _dequantised(self, model: Model, integers: NDArray[Any], scales: NDArray[Any], name: str) -> str:
        if not self.per_channel:
            return add_op(model, "DequantizeLinear", [integers, scales[0], integers.dtype.type(0)], name)
        zeros = np.zeros_like(scales, integers.dtype)
        return add_op(model, "DequantizeLinear", [integers, scales, zeros], name, axis=0)
