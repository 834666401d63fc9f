"""The range of every tensor, from frames seen one at a time.

Only extremes, means and a histogram are kept, so memory does not grow with the number of frames.

onnxruntime's calibrators stream too (`CalibStridedMinMax`), but keep no channel means, which bias correction
needs. And their histograms take their bin width from the first frame, so the frames' order changes the
ranges, and a dark first frame can make a million bins. Here one pass finds the bounds, and a second counts.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.errors import FlowdetError
from flowdet.model.backends import Arrays
from flowdet.workshop.quantising.network import InnerTensors, Network

Method = Literal["minmax", "percentile", "kl"]
BINS = 2048


@dataclass
class Statistics:
    low: float = 0.0
    high: float = 0.0
    limit: float = np.inf  # in 8 bits, magnitudes beyond this are clipped
    means: Any = 0.0  # of each channel

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)


def calibrate(
    network: Network,
    passes: Callable[[str], Iterable[Arrays]],
    method: Method,
    percentile: float,
    threads: int,
) -> dict[str, Statistics]:
    """`passes` gives the model's inputs for each frame, afresh for each call."""
    names = [port.name for port in network.model.graph.input]
    gates = {name: Statistics(high=1) for name in network.silu_gates}
    found = {name: Statistics() for name in network.tensors if name not in gates}
    inner = InnerTensors(network.model, [name for name in found if name not in names], threads)
    convolved = {layer.input for layer in network.layers}

    def tensors(inputs: Arrays) -> Iterable[tuple[str, NDArray[Any]]]:
        values = inner(inputs) | dict(zip(names, inputs, strict=True))
        return ((name, values[name]) for name in found)

    for count, inputs in enumerate(passes("Finding ranges"), 1):
        for name, tensor in tensors(inputs):
            low, high, seen = float(tensor.min()), float(tensor.max()), found[name]
            if not np.isfinite([low, high]).all():
                raise FlowdetError(
                    f'{network.facts.name} gives NaN or infinity at "{name}". Check its weights.'
                )
            seen.low, seen.high = min(seen.low, low), max(seen.high, high)
            if name in convolved:
                seen.means += (tensor[0].reshape(tensor.shape[1], -1).mean(axis=1) - seen.means) / count
    if method == "minmax":
        return found | gates

    counts = {name: np.zeros(BINS) for name in found}
    for inputs in passes("Counting values"):
        for name, tensor in tensors(inputs):
            counts[name] += magnitudes(tensor, found[name].peak)
    for name, seen in found.items():
        levels = 128 if -seen.low > seen.high / 2 else 256
        bins = kl_bins(counts[name], levels) if method == "kl" else percentile_bins(counts[name], percentile)
        seen.limit = seen.peak * bins / BINS
    return found | gates


def magnitudes(tensor: NDArray[Any], peak: float) -> NDArray[Any]:
    rows, bound = tensor.reshape(-1, tensor.shape[-1]), peak * (1 + 1e-6) + 1e-30
    signed = np.ravel(cv2.calcHist([rows], [0], None, [2 * BINS], [-bound, bound]))
    return np.asarray(signed[BINS:] + signed[BINS - 1 :: -1])


def percentile_bins(counts: NDArray[Any], percentile: float) -> int:
    """How many bins hold that share of the values."""
    running = np.cumsum(counts)
    return int(np.searchsorted(running, running[-1] * percentile / 100)) + 1


def kl_bins(counts: NDArray[Any], levels: int) -> int:
    """How many bins to keep, so that `levels` steps lose least of the distribution (Migacz, 2017)."""
    # The spike of zeros after a ReLU is exact at any scale, so it is left out.
    counts = np.concatenate([counts[1:2], counts[1:]])
    best, least = BINS, np.inf
    for bins in range(BINS, levels, -8):
        kept, wanted = counts[:bins], counts[:bins].copy()
        wanted[-1] += counts[bins:].sum()
        level, used = np.arange(bins) * levels // bins, wanted > 0
        if not kept.any():
            break
        spread = np.bincount(level, kept) / np.maximum(np.bincount(level, used), 1)
        p, q = wanted[used], np.maximum(spread[level][used], 1e-3)
        divergence = np.sum(p * np.log(p / q * q.sum() / p.sum())) / p.sum()
        if divergence < least:
            best, least = bins, divergence
    return best
