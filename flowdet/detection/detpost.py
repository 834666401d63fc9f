import contextlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from flowdet.detection.with_model import MODEL, NMS_CONF, Share, WithHeads, model_fact
from flowdet.errors import FlowdetError
from flowdet.model.families.base import OtherModel
from flowdet.node import MIN_SCORE, Frame, Tensor, Traits


class DetPost(WithHeads):
    """Drops the cells that cannot reach `conf`, before any sigmoid, as the board's DetPost does.

    `records` is a list of tensors [1,1,n,L]: the board's int8 or int16 rows for each head of a quantised
    DOD or YOLOv5, and float rows otherwise. No box that passes `conf` is ever lost here.
    The heads that a segmentation model has for its masks follow, untouched.

    detpost:
      type: detpost
      inputs: {heads: npu.heads}
    """

    inputs = ("heads",)
    outputs = ("records",)
    accepts = {"heads": "heads"}
    gives = {"records": "records"}

    _model_input = "heads"

    conf: Share = 0.25
    """The score to beat, unless a node after this one has a lower one. If only `nms` nodes read
    the records, their lowest `conf` is used."""

    @cached_property
    def traits(self) -> Traits:
        return self._model_traits(Traits(accuracy_options={"conf": 0.001}))

    def output_facts(self, source: str) -> dict[str, Any]:
        # The npu's model goes on, as it may differ from this node's own in the class names.
        model = self.facts_at("heads", MODEL).get(source) or model_fact(self.model_facts)
        return {"records": {MODEL: model | {"anchors": self.anchors}}}

    @cached_property
    def _threshold(self) -> float:
        if nms_conf := self.need_at("records", NMS_CONF):
            return nms_conf
        return min(self.conf, self.need_at("records", MIN_SCORE, unread=self.conf) or 0)

    def process(self, frame: Frame, heads: Sequence[Any]) -> dict[str, Any]:
        mapped = isinstance(heads, list) and all(isinstance(one, list | dict) for one in heads)
        return {"records": [part for own in (heads if mapped else [heads]) for part in self._records(own)]}

    def _records(self, heads: Sequence[NDArray[Any]] | dict[str, Any]) -> list[NDArray[Any]]:
        if isinstance(heads, dict):  # from the board's own DetPost
            return list(heads["records"])
        with contextlib.suppress(OtherModel):
            # A recording may hold a segmentation model's heads without those for its masks.
            if len(self.decoder.heads) - len(heads) in (0, self.decoder.mask_heads):
                pictures = zip(*heads, strict=True)
                return [part for own in pictures for part in self.decoder.select(own, self._threshold)]
        found = ", ".join(str(Tensor(head.dtype, head.shape)) for head in heads)
        raise FlowdetError(
            f"{found} are not the heads of {self.model_facts.name}. Give this node the npu's model."
        )
