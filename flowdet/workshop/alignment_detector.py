"""The bundled detector on thermal pictures alone, which shows `flowdet align` where the objects are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.detection.decode import Thresholds, finish, passing
from flowdet.detection.letterbox import fit, letterbox, padded_size
from flowdet.model.backends.onnxruntime import OnnxRuntime
from flowdet.model.detector import open_detector
from flowdet.model.families.grids import STRIDES
from flowdet.model.packing import pack

# A doubtful box does no harm, since its edges have to match as well.
_RULE = Thresholds(conf=0.2, iou=0.4, agnostic=True)


class ThermalDetector:
    """The colour input stays blank, as a picture that is not lined up yet would pull the boxes aside."""

    def __init__(self) -> None:
        detector = open_detector("dod-t")
        self._decoder = detector.facts.with_anchors()
        self._run = detector.runner(OnnxRuntime(detector.adapted()))

    def __call__(self, thermal: NDArray[np.uint8]) -> NDArray[Any]:
        """A row of x1, y1, x2, y2 for each object."""
        height, width = thermal.shape
        geometry = fit(height, width, stride=STRIDES[-1])
        inputs = [pack(letterbox(picture, geometry))[None] for picture in (np.zeros_like(thermal), thermal)]
        records = self._decoder.select([head[0] for head in self._run(inputs)], _RULE.conf)
        candidates = self._decoder.decode(records, padded_size(geometry))
        return finish(passing(candidates, _RULE), geometry, _RULE).box
