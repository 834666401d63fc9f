"""Which layers get 16 bits: by the board team's rule, or by their effect on the detections."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from flowdet.detection.decode import ACCURACY, passing
from flowdet.detection.detections import Boxes
from flowdet.detection.suppression import overlaps
from flowdet.model.backends import Arrays
from flowdet.model.backends.onnxruntime import OnnxRuntime
from flowdet.model.proto import Model
from flowdet.workshop.comparing.agreement import Similarity
from flowdet.workshop.quantising.network import InnerTensors, Network
from flowdet.workshop.quantising.qdq import LOGIT_LIMIT, QdqWriter

Rule = Literal["effect", "board"]
_CANDIDATES = 200


def layer_similarities(
    network: Network, int8: Model, frames: Iterable[Arrays], threads: int
) -> list[Similarity]:
    """Each layer's output in the float model against the same in the int8 model."""
    names = [layer.output for layer in network.layers]
    exact, rounded = InnerTensors(network.model, names, threads), InnerTensors(int8, names, threads)
    logits = {name for group in network.groups if group & network.heads for name in group}
    found = [Similarity() for _ in names]
    for inputs in frames:
        first, second = exact(inputs), rounded(inputs)
        for name, similarity in zip(names, found, strict=True):
            similarity.add(first[name], second[name], LOGIT_LIMIT[8] if name in logits else None)
    return found


def local_losses(cosines: Sequence[float], errors: Sequence[float]) -> NDArray[Any]:
    """1 - cosine similarity plus MSE, each divided by its mean over the layers so that they count alike."""
    terms = np.array([1 - np.asarray(cosines, float), errors])
    return np.asarray((terms / np.maximum(terms.mean(axis=1, keepdims=True), 1e-30)).sum(axis=0))


def by_board_rule(losses: NDArray[Any]) -> set[int]:
    return {int(number) for number in np.flatnonzero(losses > losses.mean())}


def by_effect(effects: Sequence[float], multiply_adds: Sequence[int], budget: float) -> set[int]:
    """The most effect for each multiply-add first, while they fit in that share of the model's."""
    chosen, left = set(), budget * sum(multiply_adds)
    for number in np.argsort(-np.divide(effects, multiply_adds), kind="stable").tolist():
        if effects[number] > 0 and multiply_adds[number] <= left:
            chosen.add(number)
            left -= multiply_adds[number]
    return chosen


class LayerTrials:
    """Measures how far the boxes move when one layer alone is int8.

    Candidates are compared before NMS, where a small change cannot flip which of them wins.
    """

    def __init__(self, writer: QdqWriter, frames: Sequence[Arrays], threads: int) -> None:
        self._writer, self._frames, self._threads = writer, frames, threads
        self._facts, self._decoder = writer.network.facts, writer.network.facts.with_anchors()
        self._exact = self._candidates(writer.network.model, _CANDIDATES)

    def effect(self, number: int) -> float:
        trial = self._writer.trial(self._writer.network.layers[number])
        pairs = zip(self._exact, self._candidates(trial, 3 * _CANDIDATES), strict=True)
        return sum(_displacement(exact, moved) for exact, moved in pairs) / len(self._frames)

    def _candidates(self, model: Model, most: int) -> list[Boxes]:
        runtime, found = OnnxRuntime(model.SerializeToString(), threads=self._threads), []
        for inputs in self._frames:
            records = self._decoder.select(self._facts.first_picture(runtime.run(inputs)), ACCURACY.conf)
            boxes = passing(self._decoder.decode(records, self._facts.size_of(inputs[0])), ACCURACY)
            found.append(boxes.take(np.argsort(-boxes.score)[:most]))
        return found


def _displacement(exact: Boxes, moved: Boxes) -> float:
    """Squared, so that the effects of independent roundings add up."""
    score = exact.score[:, None]
    apart = np.where(exact.kind[:, None] == moved.kind, 1 - overlaps(exact.box, moved.box), 1)
    costs = np.hstack([(score * apart) ** 2 + (score - moved.score) ** 2, score**2])  # the last: no partner
    return float(costs.min(axis=1).sum())
