"""The same frames through each form of a model on its way to the board, to find where accuracy goes.

Each stage is compared with the one before it. Only the stages that round may change the boxes; after any
other they should be the same, so a change there is a fault even where mAP barely shows it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowdet.detection.decode import ACCURACY, Thresholds, finish, passing
from flowdet.detection.detections import Boxes
from flowdet.detection.letterbox import Geometry, padded_size
from flowdet.errors import FlowdetError
from flowdet.media.labels import Labels
from flowdet.model import proto
from flowdet.model.backends import PACKED, Arrays
from flowdet.model.backends.loading import explained
from flowdet.model.backends.onnxruntime import OnnxRuntime
from flowdet.model.detector import Detector
from flowdet.model.facts import Facts
from flowdet.model.families import Family
from flowdet.model.packing import converted
from flowdet.model.recognition.inputs import as_inputs
from flowdet.workshop.comparing.agreement import Similarity, box_agreement
from flowdet.workshop.comparing.samples import PackedSample
from flowdet.workshop.evaluation.scoring import Scores, score
from flowdet.workshop.exporting.preparation import as_exported, comparable, exported_heads
from flowdet.workshop.quantising.qdq import LOGIT_LIMIT

QUANTISED, DEVICE, PL_NMS = "quantised", "device", "PL NMS"  # the stages that round
# The least share of boxes that an exact stage, and one that rounds, must have in common with the one before.
SAME_BOXES, CLOSE_BOXES = 0.95, 0.85
_NO_BOXES = Boxes(np.empty((0, 4)), np.empty(0), np.empty(0, int))

RunModel = Callable[[Arrays], Sequence[NDArray[Any]]]  # from packed tensors to heads


@dataclass
class ModelStage:
    name: str
    boxes: list[Boxes | None] = field(default_factory=list)  # None where the frame failed
    similarity: Similarity = field(default_factory=Similarity)  # of its heads to the last stage's


class Finding(NamedTuple):
    stage: ModelStage
    agreement: float | None
    scores: Scores | None
    loss: str | None  # what it loses against the stage before


class StageRunner:
    def __init__(
        self,
        detector: Detector,
        quantised: Detector | None,
        checkpoint: Path | None = None,
        threads: int = 1,
        *,
        fpga_nms: bool = False,
        on_device: RunModel | None = None,
    ) -> None:
        """`on_device` runs the last of those forms through another backend or provider."""
        self._facts = facts = detector.facts
        self._decoder = facts.with_anchors()
        self._torch = self._load_checkpoint(checkpoint) if checkpoint else None
        model = detector.load()
        self._dtypes = [proto.dtype_of(port) for port in model.graph.input]
        self._outputs = [port.name for port in model.graph.output]
        with explained(facts.name):
            self._exported = OnnxRuntime(model.SerializeToString(), threads=threads)
        self._adapted: dict[str, tuple[RunModel, Family]] = {}
        for name, one in (("prepared", detector), (QUANTISED, quantised)):
            if one:
                if _kind(one.facts) != _kind(facts):
                    raise FlowdetError(f"{one.facts.name} is not a form of {facts.name}: their ports differ.")
                runner = one.runner(OnnxRuntime(one.adapted(), threads=threads))
                decoder = replace(self._decoder, scales=one.facts.decoder.scales)
                self._adapted[name] = runner, decoder
        if on_device:
            self._adapted[DEVICE] = on_device, decoder
        names = ["exported", *self._adapted, "DetPost"]
        if checkpoint:
            names.insert(0, "PyTorch")
        if fpga_nms:
            names.append(PL_NMS)
        self.stages = {name: ModelStage(name) for name in names}
        self.frames: list[dict[str, Any]] = []

    def _load_checkpoint(self, path: Path) -> Callable[..., Sequence[NDArray[Any]]]:
        if len(self._facts.inputs) != 2 or not self._facts.exported.integer_heads or self._facts.packed:
            raise FlowdetError(
                f"A checkpoint can be compared only with its own export, not {self._facts.name}."
            )
        try:
            from flowdet.workshop.training.checkpoint import heads_of, load_network
        except ImportError:
            raise FlowdetError('A checkpoint needs PyTorch. Install flowdet\'s extra "train".') from None
        return heads_of(load_network(path))

    def add(self, sample: PackedSample) -> None:
        geometry = sample.geometry
        if isinstance(geometry, list):
            raise FlowdetError("Stages are compared picture by picture. Give a graph without tiles.")
        if not sample.tensors or geometry is None:
            self.frames.append({"name": sample.name})
            for stage in self.stages.values():
                stage.boxes.append(None)
            return
        self.frames.append({"name": sample.name, "width": geometry["width"], "height": geometry["height"]})
        facts, inputs = self._facts, as_inputs(self._facts, self._facts.feed, next(sample.pictures()))

        outputs = self._exported.run([x.astype(dtype) for x, dtype in zip(inputs, self._dtypes, strict=True)])
        before = exported_heads(dict(zip(self._outputs, outputs, strict=True)), facts)
        self._decode("exported", before, facts.exported if facts.has_tail else self._decoder, geometry)
        if self._torch:
            heads = [head[0] for head in self._torch(*inputs)]
            self._compare("exported", heads, before)
            self._decode("PyTorch", heads, self._decoder, geometry)

        packed = [converted(tensor, PACKED, max(facts.channels)) for tensor in sample.tensors]
        for name, (runner, decoder) in self._adapted.items():
            raw = [head[0] for head in runner(packed)]
            heads = [
                h * decoder.scales[n] if decoder.scales and h.dtype.kind == "i" else h
                for n, h in enumerate(raw)
            ]
            if name in (QUANTISED, DEVICE):
                self._compare(name, before, heads, LOGIT_LIMIT[8] if decoder.integer_heads else None)
            else:
                self._compare(name, before, as_exported(heads, facts))
            self._decode(name, heads, decoder, geometry)
            before = heads
        self._decode("DetPost", raw, decoder, geometry, ACCURACY.conf)
        if PL_NMS in self.stages:
            self._decode(PL_NMS, raw, decoder, geometry, ACCURACY.conf, replace(ACCURACY, fpga=True))

    def _compare(
        self, name: str, first: Sequence[Any], second: Sequence[Any], limit: float | None = None
    ) -> None:
        first, second = comparable(first, self._facts), comparable(second, self._facts)
        if [head.shape for head in first] != [head.shape for head in second]:
            raise FlowdetError(
                f'The stage "{name}" gives other shapes than the one before. Are they one model?'
            )
        for one, other in zip(first, second, strict=True):
            self.stages[name].similarity.add(one, other, limit)

    def _decode(
        self,
        name: str,
        heads: Sequence[Any],
        decoder: Family,
        geometry: Geometry,
        conf: float = 0,
        rule: Thresholds = ACCURACY,
    ) -> None:
        """With a `conf` of 0 no cell is dropped, which is dense decoding."""
        found = passing(decoder.decode(decoder.select(heads, conf), padded_size(geometry)), rule)
        self.stages[name].boxes.append(finish(found, geometry, rule, needs_nms=decoder.needs_nms))


def _kind(facts: Facts) -> tuple[Any, ...]:
    return facts.family, facts.decoder.classes, facts.decoder.strides, facts.channels


def scored(
    boxes: Iterable[Boxes | None],
    frames: Iterable[dict[str, Any]],
    labels: Labels,
    names: Sequence[str],
    mapping: Any = None,
) -> Scores:
    columns = (one and one.columns() for one in boxes)
    lines = [frame | {"detections": found} for frame, found in zip(frames, columns, strict=True)]
    return score(lines, labels, names, mapping)


def _above_the_cut(first: Boxes | None, second: Boxes | None) -> tuple[Boxes, Boxes]:
    """Without the boxes at the `max_boxes` cut-off, where rounding decides which are kept."""
    first, second = first or _NO_BOXES, second or _NO_BOXES
    cut = max((one.score.min() for one in (first, second) if len(one.score) >= ACCURACY.max_boxes), default=0)
    return first.take(first.score > 1.01 * cut), second.take(second.score > 1.01 * cut)


def judge(stages: Sequence[ModelStage], scores: Sequence[Scores | None], tolerance: float) -> list[Finding]:
    """`tolerance` is the mAP50, from 0 to 1, that one stage may lose."""
    findings = [Finding(stages[0], None, scores[0], None)]
    for stage, now in zip(stages[1:], scores[1:], strict=True):
        last, rounds = findings[-1], stage.name in (QUANTISED, DEVICE, PL_NMS)
        ours, theirs = zip(*map(_above_the_cut, last.stage.boxes, stage.boxes), strict=True)
        share = box_agreement(ours, theirs, 0.25 if rounds else 0).share
        drop = last.scores.map50 - now.map50 if now and last.scores else None
        least = SAME_BOXES if not rounds else CLOSE_BOXES if drop is None else 0
        loss = None
        if drop is not None and drop > tolerance:
            loss = f"mAP50 falls by {100 * drop:.1f} points"
        elif share < least:
            loss = f"only {share:.1%} of the boxes stay the same"
        findings.append(Finding(stage, share, now, loss))
    return findings
