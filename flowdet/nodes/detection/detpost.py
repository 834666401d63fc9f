import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from flowdet.errors import FlowdetError
from flowdet.node import Frame, Tensor, Traits
from flowdet.nodes.detection.with_model import Share, WithHeads, pinned_model
from flowdet.vision.records import select


class DetPost(WithHeads):
    """Drops the cells that cannot reach `conf`, before any sigmoid, as the board's DetPost does.

    `records` is a list with a tensor [1,1,n,L] for each head: the board's int8 or int16 rows for a
    quantised model, and float rows otherwise. No box that passes `conf` is ever lost here.

    detpost:
      type: detpost
      inputs: {heads: npu.heads}
      options: {model: dod-n, conf: 0.25}
    """

    inputs = ("heads",)
    outputs = ("records",)
    accepts = {"heads": "heads"}  # noqa: RUF012
    gives = {"records": "records"}  # noqa: RUF012

    conf: Share = 0.25
    """The score to beat. Keep it no higher than the nms node's."""

    @cached_property
    def traits(self) -> Traits:
        return Traits(accuracy_options={"conf": 0.001}, pinned_options=pinned_model(self.model))

    def process(self, frame: Frame, heads: Sequence[NDArray[Any]]) -> dict[str, Any]:
        self._check(heads)
        pictures = zip(*heads, strict=True)
        return {"records": [part for own in pictures for part in select(own, self.form, self.conf)]}

    def _check(self, heads: Sequence[NDArray[Any]]) -> None:
        facts, shape = self.detector.facts, heads[0].shape
        if not facts.is_maps:
            depth = shape[1:2] if facts.family == "yolov8" else shape[2:]
        else:
            depth = {"nchw": shape[1:2], "nhwc": shape[3:], "nahwf": shape[1:2] + shape[4:]}[facts.axes]
        unscaled = heads[0].dtype.kind != "f" and not facts.scales
        if len(heads) != len(facts.heads) or math.prod(depth) != facts.depth or unscaled:
            found = ", ".join(str(Tensor(head.dtype, head.shape)) for head in heads)
            raise FlowdetError(f"{found} are not the heads of {facts.name}. Give this node the npu's model.")
