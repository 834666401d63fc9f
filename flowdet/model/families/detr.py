"""DETR and its heirs (RT-DETR, D-FINE, DEIM): a box for each of a few hundred queries, and no NMS.

Exports come in four forms: labels, boxes and scores; logits and boxes; and, from Ultralytics, one table of a
box and either every class or a score and a label. A size input is given ones (see `recognition.inputs`), so
its boxes come as shares of the picture, whether it wanted the width or the height first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from flowdet.errors import OptionError
from flowdet.model.families.base import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Arrays,
    Family,
    InputFormat,
    OtherModel,
    Size,
    TrialRun,
)
from flowdet.model.families.candidates import (
    Candidates,
    are_probabilities,
    are_shares,
    corners,
    sigmoid,
    softmax,
)
from flowdet.model.families.coco_ids import COCO_IDS
from flowdet.model.families.tables import are_queries, has_corners, is_whole, split_tables, tables
from flowdet.model.families.tensorflow import usual_heads
from flowdet.model.records import table_records
from flowdet.node import note

_CLEARLY_FAINTER = 1  # in logits
_USUAL_NAMES = ("logits", "pred_logits", "pred_boxes")


@dataclass(frozen=True, kw_only=True)
class Detr(Family):
    description = "DETR, RT-DETR, D-FINE or DEIM: a box for each query"
    needs_nms = False
    imagenet: ClassVar[bool] = False

    strides: tuple[int, ...] = (32,)
    scores: Literal["labelled", "probabilities", "sigmoid", "softmax"]
    corners: bool = False
    normalised: bool = True
    spare: int | None = None  # the first or the last class, if it looks as if it was never trained

    @property
    def feed(self) -> InputFormat:
        if self.scores == "softmax":  # the first DETR
            return InputFormat(mean=IMAGENET_MEAN, std=IMAGENET_STD, pad="none", size=(800, 1333))
        return InputFormat(pad="stretch")

    @property
    def has_one_feed(self) -> bool:
        """Only the first DETR has a softmax, and only Ultralytics a single table."""
        return self.scores == "softmax" or len(self.heads) == 1

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterator[Self]:
        if trial.has_nms or usual_heads(trial):
            return
        for decoder in (*cls._of_labels(trial), *cls._of_logits(trial), *cls._of_table(trial)):
            if trial.named or cls.imagenet in _may_want_imagenet(trial, decoder):
                yield decoder

    @classmethod
    def _of_labels(cls, trial: TrialRun) -> Iterator[Self]:
        def boxes_then_scores_then_labels(name: str) -> tuple[int, bool, bool]:
            output = trial.outputs[name]
            return -output.ndim, output.dtype.kind != "f", is_whole(output)

        heads = tuple(sorted(trial.outputs, key=boxes_then_scores_then_labels))
        boxes, *others = (trial.outputs[name] for name in heads)
        if boxes.shape[1:] != (4,) or [other.shape for other in others] != [(len(boxes),)] * 2:
            return
        if are_shares(boxes):
            yield cls(heads=heads, scores="labelled", corners=_are_corners(boxes) or not boxes.any())
        elif has_corners(boxes) and (trial.named or not any(split_tables(trial))):
            yield cls(heads=heads, scores="labelled", corners=True, normalised=False)

    @classmethod
    def _of_logits(cls, trial: TrialRun) -> Iterator[Self]:
        # Hugging Face's models can give their hidden states too, and RF-DETR a mask for each query.
        names = [name for name in trial.outputs if name in _USUAL_NAMES]
        if len(names) != 2:
            names = [name for name, output in trial.outputs.items() if output.ndim != 3]
        for heads in permutations(names) if len(names) == 2 else ():
            boxes, logits = (trial.outputs[name] for name in heads)
            if logits.ndim != 2 or boxes.shape != (len(logits), 4) or not _are_query_boxes(trial, boxes):
                continue
            classes = logits.shape[1]
            ports = _with_masks(trial, heads)
            if are_probabilities(logits):
                yield cls(**ports, classes=classes, scores="probabilities", corners=_are_corners(boxes))
            elif np.median(logits[:, -1] - logits[:, :-1].max(axis=1, initial=0)) > 0:  # "no object" wins
                yield cls(**ports, classes=classes - 1, strides=(), scores="softmax")
            else:
                yield cls(**ports, classes=classes, scores="sigmoid", spare=_spare_class(logits))

    @classmethod
    def _of_table(cls, trial: TrialRun) -> Iterator[Self]:
        for table in tables(trial, 5):
            heads, boxes, rest = table.heads, table.rows[:, :4], table.rows[:, 4:]
            if table.transposed or not boxes.any() or not _are_query_boxes(trial, boxes):
                continue
            if rest.shape[1] == 2 and is_whole(rest[:, 1]):
                yield cls(heads=heads, scores="labelled", corners=_are_corners(boxes))
            else:
                yield cls(heads=heads, classes=rest.shape[1], scores="probabilities")

    def select(self, heads: Arrays, conf: float) -> list[NDArray[Any]]:
        heads, masks = self.parted(heads)
        if len({len(head) for head in heads}) > 1 or any(head.ndim > 2 for head in heads):
            raise OtherModel
        box, scores = np.split(np.column_stack(heads).astype(np.float64), [4], axis=1)
        if self.scores == "softmax":
            scores = softmax(scores)[:, :-1]
        elif self.scores == "sigmoid":
            scores = sigmoid(scores)
        if scores.shape[1] != (self.classes or 2):
            raise OtherModel
        best = scores[:, 0] if self.scores == "labelled" else scores.max(axis=1)
        return [table_records(np.hstack([box, scores]), best, conf), *masks]

    def decode(self, records: Arrays, size: Size) -> Candidates:
        if len(records) not in (1, 1 + self.mask_heads) or records[0].shape[-1] != 5 + (self.classes or 2):
            raise OtherModel
        rows = records[0][0, 0, :, :-1].astype(np.float64)
        box = rows[:, :4] if self.corners else corners(rows[:, :4])
        box = box * (size[::-1] * 2) if self.normalised else box
        if self.scores == "labelled":
            return Candidates(box, rows[:, 4], rows[:, 5])
        if len(records) > 1:
            queries = records[0][0, 0, :, -1].astype(np.intp)
            return Candidates(box, rows[:, 4:], masks=queries, mask_maps=records[1])
        return Candidates(box, rows[:, 4:])

    def details(self) -> dict[str, str]:
        return {"masks": "a map for each query, in the column mask"} if self.mask_heads else {}

    def lookalikes(self, trial: TrialRun) -> tuple[str, ...]:
        is_known = self.has_one_feed or _built_for_imagenet(trial) is not None
        return () if is_known else ("detr", "detr-imagenet")

    def placed_names(self, names: Sequence[str], model: str) -> Sequence[str]:
        """RF-DETR has one logit more than it has classes, which some versions put first and others last."""
        if self.scores != "sigmoid" or self.classes != len(names) + 1:
            return names
        if self.spare is None:
            raise OptionError(
                "names",
                f"{model} has {self.classes} classes, but {len(names)} names. One is probably a spare "
                'that was never trained. Add the name "background" for it: first if the class numbers '
                "of your dataset start at 1, and else last.",
            )
        note(
            f"{model} has one class more than names. Class {self.spare} looks untrained, so it is the spare."
        )
        return [*names[: self.spare], "background", *names[self.spare :]]


class DetrImageNet(Detr):
    description = "RF-DETR, LW-DETR, Deformable DETR or DEIMv2 on DINOv3: as detr, but with ImageNet's mean"
    feed = InputFormat(mean=IMAGENET_MEAN, std=IMAGENET_STD, pad="stretch")
    imagenet = True


def _with_masks(trial: TrialRun, heads: tuple[str, ...]) -> dict[str, Any]:
    """A decoder's heads, followed by the output that has a map for each query, if there is one."""
    queries = len(trial.outputs[heads[0]])
    maps = [name for name, output in trial.outputs.items() if output.ndim == 3 and len(output) == queries]
    return {"heads": (*heads, *maps), "mask_heads": 1} if len(maps) == 1 else {"heads": heads}


def _built_for_imagenet(trial: TrialRun) -> bool | None:
    """Whether it wants ImageNet's mean and deviation, where the way that it is built settles that.

    RT-DETR's line alone does without them. It picks its queries and samples its maps, as a Deformable DETR
    can, but has neither that one's group normalisation nor a vision transformer as its backbone.
    """
    layer = trial.first_layer()
    if layer.after_scaling:
        return None
    if layer.patches or trial.operators & {"InstanceNormalization", "GroupNormalization"}:
        return True
    return False if trial.operators >= {"GridSample", "TopK"} else None


def _may_want_imagenet(trial: TrialRun, decoder: Detr) -> set[bool]:
    """The answers that are likely. With both, the user is asked."""
    if decoder.has_one_feed:
        return {False}
    if (built := _built_for_imagenet(trial)) is not None:
        return {built}
    hinted = decoder.scores == "sigmoid" and (decoder.classes == COCO_IDS or "dets" in decoder.heads)
    layer = trial.first_layer()
    if layer.values == "centred":
        # An RT-DETR of an old opset samples its maps otherwise, and may keep ImageNet's first layer frozen.
        return {False, True} if "TopK" in trial.operators and not layer.after_scaling else {True}
    return {False, True} if hinted else {False}


def _spare_class(logits: NDArray[Any]) -> int | None:
    """Training only ever lowers the logit of a class without objects, so it is fainter than all others."""
    best = logits.max(axis=0)
    faintest, *others = np.argsort(best).tolist()
    is_clear = bool(others) and best[others[0]] - best[faintest] > _CLEARLY_FAINTER
    return faintest if is_clear and faintest in (0, len(others)) else None


def _are_query_boxes(trial: TrialRun, boxes: NDArray[Any]) -> bool:
    return are_shares(boxes) and (trial.named or are_queries(trial, boxes))


def _are_corners(shares: NDArray[Any]) -> bool:
    """A DETR sees large boxes in noise. As cxcywh they are ordered like corners, but fit the picture."""
    as_centred = corners(shares[shares.any(axis=1)])
    return has_corners(shares) and (np.abs(as_centred - 0.5) < 0.55).all(axis=1).mean() < 0.9
