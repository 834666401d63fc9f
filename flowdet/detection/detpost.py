import contextlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from flowdet.detection.with_model import FromModel, Share, WithHeads, with_auto_model
from flowdet.errors import FlowdetError
from flowdet.model.families.base import OtherModel
from flowdet.node import Frame, Tensor, Traits


class DetPost(WithHeads):
    """Drops the cells that cannot reach `conf`, before any sigmoid, as the board's DetPost does.

    `records` is a list of tensors [1,1,n,L]: the board's int8 or int16 rows for each head of a quantised
    DOD or YOLOv5, and float rows otherwise. No box that passes `conf` is ever lost here.

    detpost:
      type: detpost
      inputs: {heads: npu.heads}
      options: {model: dod-n, conf: 0.25}
    """

    inputs = ("heads",)
    outputs = ("records",)
    accepts = {"heads": "heads"}
    gives = {"records": "records"}

    conf: Share = 0.25
    """The score to beat. Keep it no higher than the nms node's."""

    @cached_property
    def traits(self) -> Traits:
        return with_auto_model(Traits(accuracy_options={"conf": 0.001}), self.model)

    def preflight_inputs(self, connected: Mapping[str, Any]) -> dict[str, Any]:
        origin = self._origin_of(connected.get("heads", ()))
        return {"records": FromModel.of("records", origin or self.detector.facts)}

    def process(self, frame: Frame, heads: Sequence[Any]) -> dict[str, Any]:
        mapped = isinstance(heads, list) and all(isinstance(one, list | dict) for one in heads)
        return {"records": [part for own in (heads if mapped else [heads]) for part in self._records(own)]}

    def _records(self, heads: Sequence[NDArray[Any]] | dict[str, Any]) -> list[NDArray[Any]]:
        if isinstance(heads, dict):  # from the board's own DetPost
            return list(heads["records"])
        with contextlib.suppress(OtherModel):
            if len(heads) == len(self.reading.heads):
                pictures = zip(*heads, strict=True)
                return [part for own in pictures for part in self.reading.select(own, self.conf)]
        found = ", ".join(str(Tensor(head.dtype, head.shape)) for head in heads)
        raise FlowdetError(
            f"{found} are not the heads of {self.detector.facts.name}. Give this node the npu's model."
        )
