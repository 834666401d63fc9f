import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.detection.detections import Detections, checked
from flowdet.detection.with_model import ARE_LOGITS
from flowdet.errors import FlowdetError, OptionError
from flowdet.model.families.candidates import are_probabilities, sigmoid, softmax
from flowdet.model.names import expand_names
from flowdet.node import Frame, Node, Tensor, Traits


class Classify(Node):
    """Adds a classifier's answer for each crop to the detections, as two more columns.

    `scores` has a row for each box, as an array or as the list that `map` gives.
    Logits go through a softmax, and the probabilities of a softmax or a sigmoid are kept.
    A single number a row is the chance of class 1.

    classify:
      type: classify
      inputs: {detections: nms.detections, scores: classifier.output}
      options: {column: kind, names: [sedan, van]}
    """

    inputs = ("detections", "scores")
    outputs = ("detections",)
    accepts = {"detections": "detections", "scores": Tensor()}
    gives = {"detections": "detections"}
    stateless = True

    column: str = "kind"
    """The best class goes in this column, and its probability in COLUMN_score."""

    names: list[str] | None = None
    """The classifier's class names, or a file of them. Without them, classes are numbers."""

    logits: bool | None = None
    """Whether the scores are logits. By default the last operator of the `onnx` node's model tells;
    failing that, scores that all lie within 0 to 1 are probabilities."""

    @cached_property
    def _names(self) -> list[str] | None:
        return expand_names(self.names)

    @cached_property
    def traits(self) -> Traits:
        return Traits(pinned_options={"names": self._names})

    def preflight(self) -> None:
        _ = self._names

    def preflight_inputs(self, connected: Mapping[str, Any]) -> None:
        shapes: list[Any] = [one.shape for one in connected.get("scores", ()) if isinstance(one, Tensor)]
        if len(shapes) == 1 and shapes[0] and None not in shapes[0][1:]:
            self._check_names(max(2, math.prod(shapes[0][1:])))

    def _check_names(self, classes: int) -> None:
        if self._names and len(self._names) != classes:
            raise OptionError(
                "names", f"the classifier has {classes} classes, but {len(self._names)} names were given."
            )

    def process(
        self, frame: Frame, detections: Detections, scores: NDArray[Any] | list[Any]
    ) -> dict[str, Any]:
        if len(scores) != (count := len(checked(detections)["box"])):
            raise FlowdetError(
                f"there are {len(scores)} rows of scores for {count} boxes. "
                "Give this node the detections that were cropped."
            )
        if isinstance(scores, list):  # an empty one does not tell how many classes there are
            scores = np.stack(scores) if scores else np.empty((0, len(self._names or ()) or 2))
        rows = scores.reshape(len(scores), math.prod(scores.shape[1:]))
        probabilities = self._probabilities(rows.astype(np.float64))
        self._check_names(probabilities.shape[1])
        best = probabilities.argmax(axis=1)
        added = {
            self.column: [self._names[number] for number in best] if self._names else best,
            f"{self.column}_score": probabilities.max(axis=1).astype(np.float32),
        }
        return {"detections": {**detections, **added}}

    @cached_property
    def _model_gives_logits(self) -> bool | None:
        return next(iter(self.facts_at("scores", ARE_LOGITS).values()), None)

    def _are_logits(self, rows: NDArray[Any]) -> bool:
        if self.logits is not None:
            return self.logits
        if rows.shape[1] == 1 and self._model_gives_logits is None:
            raise FlowdetError("one score a box may be a logit or a probability. Set this node's logits.")
        # The values have a say too, as a node of the user's may stand between the model and this one.
        sum_to_one = rows.shape[1] > 1 and np.allclose(rows.sum(axis=1), 1, atol=0.01)
        return not are_probabilities(rows) or bool(self._model_gives_logits and not sum_to_one)

    def _probabilities(self, rows: NDArray[Any]) -> NDArray[Any]:
        if rows.shape[1] == 1:
            rows = sigmoid(rows) if self._are_logits(rows) else rows
            return np.hstack([1 - rows, rows])
        return softmax(rows) if self._are_logits(rows) else rows
