"""The model and the calibration pictures for Rockchip's toolkit, and the call that compiles them."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from flowdet.errors import FlowdetError
from flowdet.model import proto
from flowdet.model.backends import rknn_host
from flowdet.model.backends.bridge import Bridge, input_form_in
from flowdet.model.backends.loading import explained, input_form
from flowdet.model.backends.rknn import Rknn
from flowdet.model.detector import Detector
from flowdet.model.facts import Facts
from flowdet.model.families import Candidates
from flowdet.model.families.tables import TableFamily
from flowdet.model.files import RKNN
from flowdet.model.prepare import surgery
from flowdet.model.proto import Model
from flowdet.model.recognition.recognise import recognise
from flowdet.model.recognition.trial import run_once
from flowdet.node import note
from flowdet.workshop.comparing.agreement import Similarity
from flowdet.workshop.comparing.samples import PackedSample
from flowdet.workshop.exporting import calibration, cut
from flowdet.workshop.exporting.opset import lower

_PIXELS_APART = 2  # A model that was quantised has rounded the weights of its own decoding.


def check_toolkit(python: str | None) -> None:
    ask = partial(input_form_in, python) if python else input_form
    ask("rknn", "cpu", {"save_to": f"any{RKNN}"})


def float_model(detector: Detector, precision: str) -> Model:
    """For one picture of a fixed size, with its facts stored. For int8 it ends at the last convolutions."""
    facts = detector.facts
    if not facts.precision.startswith("float"):
        note(
            f"{facts.name} is {facts.precision} already, so its weights are rounded twice. The float model "
            "would be more accurate."
        )
    model = detector.in_float()
    facts = dataclasses.replace(facts, decoder=dataclasses.replace(facts.with_anchors(), scales=()))
    model, facts = cut.with_fixed_size(model, facts)
    if precision == "int8" and isinstance(facts.decoder, TableFamily):
        facts = _cut_tail(model, facts)
    if proto.opset(model) > rknn_host.NEWEST_OPSET:
        lower(model, rknn_host.NEWEST_OPSET, facts.name)
    return cut.finished(model, facts)


def _cut_tail(model: Model, facts: Facts) -> Facts:
    """A table holds pixels and probabilities in one tensor, whose int8 steps would round each score to 0."""
    whole = _decoded(model, facts)
    surgery.set_outputs(model, surgery.last_convolutions(model, facts.decoder.heads))
    proto.tidy(model)
    proto.replace(model.metadata_props, [one for one in model.metadata_props if one.key != "flowdet_family"])
    with contextlib.suppress(FlowdetError):
        found = recognise(model, facts.name)
        raw = dataclasses.replace(found, names=facts.names)
        if raw.feed == facts.feed and _are_alike(whole, _decoded(model, raw)):
            surgery.set_outputs(model, raw.decoder.heads)
            return raw
    raise FlowdetError(
        f"{facts.name} joins boxes and scores in one tensor, which int8 would ruin, and flowdet cannot read "
        "its heads from before that. Export it with --precision float16."
    )


def _decoded(model: Model, facts: Facts) -> Candidates:
    """All that it finds in the test picture."""
    size, decoder = facts.input_size(), facts.decoder
    outputs = run_once(model, facts, facts.feed, size)
    return decoder.decode(decoder.select([outputs[name][0] for name in decoder.heads], -np.inf), size)


def _are_alike(one: Candidates, other: Candidates) -> bool:
    shapes = [[None if part is None else part.shape for part in found] for found in (one, other)]
    if shapes[0] != shapes[1]:
        return False
    same_boxes = np.allclose(one.box, other.box, rtol=0, atol=_PIXELS_APART)
    return same_boxes and np.allclose(one.score, other.score, atol=1e-4)


def calibration_files(samples: Iterable[PackedSample]) -> Iterator[tuple[str, bytes]]:
    return calibration.calibration_files(samples, separator=" ", with_folder=True, read_as_rgb=True)


def compile_in(
    python: str | None, detector: Detector, recipe: rknn_host.Recipe, sample: Sequence[Any]
) -> Similarity:
    """Writes the compiled model beside the detector's file. Gives the simulator's agreement with float."""
    facts, file = detector.facts, detector.file.path
    settings = rknn_host.building_settings(facts, recipe, file.parent)
    settings["save_to"] = str(file.with_suffix(RKNN).absolute())
    load = partial(Bridge, python, "rknn") if python else Rknn
    with explained(facts.name, "Check the toolkit's installation."):
        simulator = load(file.read_bytes(), threads=1, provider="cpu", settings=settings)
        with contextlib.closing(simulator):
            heads = simulator.run([np.ascontiguousarray(picture[None, ..., :3]) for picture in sample])
    expected = run_once(detector.load(), facts, facts.feed, facts.input_size(), sample)
    similarity = Similarity()
    for head, name in zip(heads, facts.decoder.heads, strict=True):
        similarity.add(expected[name], head)
    return similarity
