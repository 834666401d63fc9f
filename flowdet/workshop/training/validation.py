"""Scoring a network during training, with the graph's own resizing, decoding and NMS."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.detection.decode import ACCURACY, Thresholds, finish, passing
from flowdet.detection.letterbox import Geometry, fit, letterbox, padded_size
from flowdet.errors import BadFrame
from flowdet.model.families.grids import STRIDES
from flowdet.model.families.yolov5_raw import YoloV5Raw
from flowdet.node import note
from flowdet.workshop.evaluation.limits import raised_limits
from flowdet.workshop.evaluation.scoring import score
from flowdet.workshop.training.dataset import LabelledSet
from flowdet.workshop.training.samples import Image, Sample

Heads = Callable[[NDArray[np.float32], NDArray[np.float32]], list[NDArray[np.float32]]]
"""From float32 NCHW RGB and IR images to the three heads."""


def validate(held_out: LabelledSet, image_size: int, heads: Heads) -> dict[str, Any]:
    limits: dict[str, Any] = raised_limits(held_out.labels, asdict(ACCURACY))
    frames = detections(heads, held_out.samples, len(held_out.names), image_size, replace(ACCURACY, **limits))
    scores = score(frames, held_out.labels, held_out.names)
    return {"map50": scores.map50, "map": scores.map, "classes": scores.classes}


def detections(
    heads: Heads, samples: Sequence[Sample], classes: int, image_size: int, rule: Thresholds = ACCURACY
) -> Iterator[dict[str, Any]]:
    """A frame for each sample, as `score` takes them. One that cannot be read counts as missed."""
    decoder = YoloV5Raw.dod(classes)
    for sample in samples:
        try:
            pair = sample.read()
        except BadFrame as error:
            note(f"{error} Its objects count as missed.")
            yield {"name": sample.name, "detections": None}
            continue
        height, width = pair.ir.shape
        geometry = fit(height, width, image_size, stride=STRIDES[-1])
        ir = _tensor(pair.ir, geometry)
        rgb = np.zeros_like(ir) if pair.rgb is None else _tensor(pair.rgb, geometry)
        records = decoder.select([head[0] for head in heads(rgb, ir)], rule.conf)
        found = finish(passing(decoder.decode(records, padded_size(geometry)), rule), geometry, rule)
        yield {"name": sample.name, "width": width, "height": height, "detections": found.columns()}


def _tensor(image: Image, geometry: Geometry) -> NDArray[np.float32]:
    return np.asarray(letterbox(image, geometry).transpose(2, 0, 1)[None] / np.float32(255))
