"""MMDetection's and MMYOLO's detectors as MMDeploy exports them: `dets` of xyxy and score, and `labels`.

All give the same outputs, and leave their normalisation in a file beside the model. So there is a family for
each usual one, and the network itself tells which is likely.
"""

from collections.abc import Iterator
from itertools import permutations

from typing_extensions import Self

from flowdet.model.families.base import IMAGENET_MEAN, IMAGENET_STD, InputFormat, TrialRun
from flowdet.model.families.grids import STRIDES
from flowdet.model.families.tables import LabelledTable, is_whole

_FAMILIES = ("mmdet", "mmdet-rtmdet", "mmdet-yolox", "mmyolo")


class MmDet(LabelledTable):
    description = "MMDetection with NMS inside: dets and labels"
    needs_nms = False
    feed = InputFormat(mean=IMAGENET_MEAN, std=IMAGENET_STD, pad="corner")

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterator[Self]:
        names = [name for name, output in trial.outputs.items() if output.ndim < 3]  # not Mask R-CNN's masks
        for heads in permutations(names) if len(names) == 2 else ():
            dets, labels = (trial.outputs[name] for name in heads)
            fits = labels.ndim == 1 and dets.shape == (len(labels), 5) and is_whole(labels)
            if fits and (trial.named or cls in _likely(trial)):
                yield cls(heads=heads, depth=6, strides=STRIDES)

    def lookalikes(self, trial: TrialRun) -> tuple[str, ...]:
        return _FAMILIES


class MmDetRtmDet(MmDet):
    description = "MMDetection's RTMDet: dets and labels"
    feed = InputFormat(bgr=True, mean=IMAGENET_MEAN[::-1], std=IMAGENET_STD[::-1], pad="corner")


class MmDetYoloX(MmDet):
    description = "MMDetection's YOLOX: dets and labels"
    feed = InputFormat(bgr=True, white=255, pad="corner")


class MmYolo(MmDet):
    description = "MMYOLO's YOLOv5 to v8: dets and labels"
    feed = InputFormat()


def _likely(trial: TrialRun) -> tuple[type[MmDet], ...]:
    layer = trial.first_layer()
    if "HardSigmoid" in trial.operators and not layer.after_scaling:  # in CSPNeXt's channel attention
        return (MmDetRtmDet,)
    by_values = {"centred": (MmDet,), "0 to 255": (MmDetYoloX,), "0 to 1": (MmYolo,)}
    return by_values[layer.values] if layer.values else (MmDet, MmDetRtmDet, MmDetYoloX, MmYolo)
