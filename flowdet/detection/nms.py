from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any

from numpy.typing import NDArray
from pydantic import Field

from flowdet.detection.decode import Thresholds, finish, passing
from flowdet.detection.detections import Detections
from flowdet.detection.letterbox import Geometry, padded_size
from flowdet.detection.masks import from_maps
from flowdet.detection.suppression import MAX_CANDIDATES, MOST_CANDIDATES
from flowdet.detection.with_model import NMS_CONF, OWN_CONF, Count, Share, WithHeads
from flowdet.errors import FlowdetError, OptionError, did_you_mean
from flowdet.model.facts import Facts
from flowdet.model.families.base import OtherModel
from flowdet.model.names import expand_names
from flowdet.node import MIN_SCORE, Frame, Traits, note, tally


class Nms(WithHeads):
    """Decodes records, removes duplicates within each class, and maps boxes back to the picture.

    `detections` has the columns `box` (xyxy, original pixels), `score`, `class` and `label`, best first.
    A pose model adds `keypoints`: x, y and, if the model gives it, visibility.
    A segmentation model adds `mask`: for each box, a boolean array of the box's size.
    For a stack of pictures, such as tiles, it is a list of those.

    nms:
      type: nms
      inputs: {records: detpost.records, geometry: pre.geometry}
      options: {conf: 0.25, iou: 0.45}
    """

    inputs = ("records", "geometry")
    outputs = ("detections",)
    accepts = {"records": "records", "geometry": "geometry"}
    gives = {"detections": "detections"}
    _model_input = "records"

    conf: Share = 0.25
    """A box is kept if its score is strictly above this, or above its `camera`'s own `conf`."""

    iou: Share = 0.45
    """A box goes if it overlaps a better one by strictly more than this."""

    agnostic: bool = False
    """Let a box of one class remove a box of another. This costs accuracy wherever objects overlap."""

    multi_label: bool = False
    """Give a box for every class that passes, rather than for the best one."""

    classes: list[str | int] | None = None
    """Keep only these classes, by name or number."""

    max_boxes: Count = 300
    """The most boxes in a picture."""

    max_candidates: Annotated[int, Field(ge=1, le=MOST_CANDIDATES)] = MAX_CANDIDATES
    """Only this many of the best candidates are compared. The report counts the pictures that had more."""

    fpga: bool = False
    """Emulate the board's NMS block: int16 corners, `iou` in 32768ths, and 3,000 candidates at most."""

    masks: bool = True
    """Make a segmentation model's masks. Without them it gives only boxes, for less work."""

    names: list[str] | None = None
    """Class names, in the model's order, in place of its own; or `coco`, or a file of them."""

    @property
    def traits(self) -> Traits:
        scored: dict[str, Any] = {"conf": 0.001, "iou": 0.6, "multi_label": True, "max_boxes": 300}
        classes = []
        if self._knows_model:  # The traits are read again once the input's facts are known.
            scored |= self.model_facts.nms_inside or {}
            scored |= {"masks": False} if self.model_facts.decoder.mask_heads else {}  # only boxes are scored
            kept = self._thresholds.classes
            classes = [name for number, name in enumerate(self.labels) if kept is None or number in kept]
        traits = Traits(
            role="nms",
            accuracy_options=scored | {"fpga": True} if self.fpga else scored,
            classes=classes,
            pinned_options={"names": expand_names(self.names)},
        )
        return self._model_traits(traits)

    def input_needs(self) -> dict[str, Any]:
        lowest = min([self.conf, *self._own_conf.values()])
        return {"records": {MIN_SCORE: lowest, NMS_CONF: lowest}}

    @cached_property
    def _own_conf(self) -> dict[str, float]:
        stated = self.facts_at("records", OWN_CONF)
        return {source: conf for source, conf in stated.items() if conf is not None}

    @cached_property
    def labels(self) -> list[str]:
        return self.model_facts.labels(self.decoder.classes, expand_names(self.names))

    @cached_property
    def _thresholds(self) -> Thresholds:
        classes = None if self.classes is None else [self._number(wanted) for wanted in self.classes]
        limits = self.max_boxes, self.max_candidates
        return Thresholds(self.conf, self.iou, self.multi_label, self.agnostic, classes, *limits, self.fpga)

    def _number(self, wanted: str | int) -> int:
        if wanted in self.labels:
            return self.labels.index(str(wanted))
        if str(wanted).isdecimal() and (int(wanted) < len(self.labels) or not self.labels):
            return int(wanted)
        raise OptionError(
            "classes", f'the model has no class "{wanted}". {did_you_mean(str(wanted), self.labels)}'
        )

    def _prepare(self) -> None:
        _ = self.labels, self._thresholds
        facts = self.model_facts
        if facts.nms_inside is not None:
            fixed = "".join(f", {name} {value:g}" for name, value in facts.nms_inside.items())
            note(
                f"{facts.name} has NMS inside, and its thresholds were baked in at export{fixed}. A lower "
                "conf or another iou has no effect, so mAP comes out lower than for an export without NMS."
            )
        if facts.lookalikes:
            note(
                f"{facts.name} does not state how its pictures were normalised. It looks like "
                f"family={facts.family}, so it gets {facts.feed}. Set that family if it is right, and "
                f"else {' or '.join(facts.lookalikes)}."
            )

    def _differences_from(self, origin: Facts) -> list[str]:
        own = self.model_facts.names
        mislabels = not self.names and origin.names and own and origin.names != own
        differences = super()._differences_from(origin)
        if mislabels:
            differences.append("class names")
        return differences

    def process(
        self, frame: Frame, records: Sequence[NDArray[Any]], geometry: Geometry | Sequence[Geometry]
    ) -> dict[str, Any]:
        rule = self._thresholds
        if frame.source in self._own_conf:
            rule = replace(rule, conf=self._own_conf[frame.source])
        if isinstance(geometry, dict):
            return {"detections": self._detections(records, geometry, rule)}
        step = len(records) // max(len(geometry), 1)
        found = [
            self._detections(records[n * step : (n + 1) * step], own, rule) for n, own in enumerate(geometry)
        ]
        return {"detections": found}

    def _detections(
        self, records: Sequence[NDArray[Any]], geometry: Geometry, rule: Thresholds
    ) -> Detections:
        decoder, labels = self.decoder, self.labels
        try:
            candidates = decoder.decode(records, padded_size(geometry))
        except OtherModel:
            raise FlowdetError(
                f"these are not records of {self.model_facts.name}. Give this node the npu's model."
            ) from None
        found = passing(candidates, rule)
        if len(found.score) > rule.most_compared:
            tally("pictures over max_candidates")
        found = finish(found, geometry, rule, needs_nms=decoder.needs_nms)
        if found.masks is not None:
            maps = candidates.mask_maps if self.masks else None
            found = found.with_masks(
                None if maps is None else from_maps(found.masks, maps, found.box, geometry)
            )
        return found.columns([labels[n] if 0 <= n < len(labels) else str(n) for n in found.kind.tolist()])
