"""SSD and the other detectors of TensorFlow's Object Detection API, as tf2onnx converts them."""

from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import NDArray
from typing_extensions import Self

from flowdet.model.families.base import InputFormat, Size, TrialRun
from flowdet.model.families.candidates import Candidates, are_shares
from flowdet.model.families.coco_ids import COCO_CLASSES, by_coco_id
from flowdet.model.families.shortlists import is_suppressed, shortlist_heads
from flowdet.model.families.tables import LabelledTable

_USUAL_NAMES = ("detection_boxes", "detection_scores", "detection_classes")
_OF_TFLITE = ("TFLite", "StatefulPartitionedCall")  # which counts its classes from 0 and wants -1 to 1
_NO_CLASS = ("0", "???", "background", "__background__")


class TensorFlow(LabelledTable):
    description = "TensorFlow's SSD: yxyx boxes from 0 to 1, scores, and classes from 1"
    needs_nms = False
    feed = InputFormat(white=255, pad="stretch")

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterator[Self]:
        usual = usual_heads(trial)
        if not (heads := usual or shortlist_heads(trial)):
            return
        boxes, scores, labels = (trial.outputs[name] for name in heads)
        if not are_shares(boxes) or any(name.startswith(_OF_TFLITE) for name in heads):
            return
        counts_from_one = (scores > 0).any() and labels[scores > 0].min() >= 1
        if usual or trial.named or (is_suppressed(trial) and labels.dtype.kind == "f" and counts_from_one):
            yield cls(heads=heads, depth=6, normalised=True)

    def decode_rows(self, rows: NDArray[Any], numbers: NDArray[Any], size: Size) -> Candidates:
        return Candidates(rows[:, [1, 0, 3, 2]], rows[:, 4], rows[:, 5])

    def placed_names(self, names: Sequence[str], model: str) -> Sequence[str]:
        if names[0].lower() in _NO_CLASS:
            return names
        is_coco = len(names) == COCO_CLASSES and (names[0], names[-1]) == ("person", "toothbrush")
        return by_coco_id(names) if is_coco else ["0", *names]


def usual_heads(trial: TrialRun) -> tuple[str, ...]:
    """The outputs to read, if they have the API's names. Its version 2 gives four more beside them."""
    by_name = {name.partition(":")[0]: name for name in trial.outputs}
    return tuple(by_name[name] for name in _USUAL_NAMES) if by_name.keys() >= set(_USUAL_NAMES) else ()
