"""PaddleDetection's PicoDet without its post-processing: classes and distances for each of four strides."""

from collections.abc import Iterator

from typing_extensions import Self

from flowdet.model.families.base import IMAGENET_MEAN, IMAGENET_STD, InputFormat, TrialRun
from flowdet.model.families.distances import DistanceFamily, paired_tables


def is_picodet(trial: TrialRun) -> bool:
    """NanoDet gives the same tables, but from three strides, and is not made with Paddle."""
    if any(name.startswith("cls_pred") for name in trial.outputs):
        return False
    return "paddle" in trial.producer.lower() or len(trial.outputs) == 8


class PicoDet(DistanceFamily):
    description = "PicoDet: classes and distances for each stride"
    feed = InputFormat(mean=IMAGENET_MEAN, std=IMAGENET_STD, pad="stretch")

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterator[Self]:
        if (fields := paired_tables(trial)) and (trial.named or is_picodet(trial)):
            yield cls(**fields)
