"""A detector's facts, from its ports, its metadata and one run on a test picture.

Shape alone misleads, so every family offers the decoders that the shapes allow, each is decoded, and those
that give nonsense are dropped. What that leaves open is asked for, never guessed.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterable
from typing import NamedTuple, NoReturn

import numpy as np

from flowdet.errors import FlowdetError, OptionError
from flowdet.model import proto
from flowdet.model.facts import DEFAULT_SIZE, Facts
from flowdet.model.families import Family, TrialRun, registry
from flowdet.model.metadata import class_names, literal, positive_numbers
from flowdet.model.prepare import surgery
from flowdet.model.proto import Model
from flowdet.model.recognition.checks import fault_of, odds_of_an_object
from flowdet.model.recognition.first_layer import first_layer
from flowdet.model.recognition.inputs import picture_inputs
from flowdet.model.recognition.trial import let_all_through_nms, nms_thresholds, run_trial, selects

# Quick to run, not square so that the axes can be told apart, and whole cells at a stride of 64.
_SMALL = (128, 192)
_TASKS_WITH_BOXES = ("detect", "segment", "pose")
_CLEARLY_BUSIER = 4  # times the odds of the quietest decoder


class _Judged(NamedTuple):
    family: str
    decoder: Family
    fault: str | None
    odds: float


def recognise(model: Model, name: str, family: str | None = None) -> Facts:
    stated = {key: literal(value) for key, value in proto.metadata(model).items()}
    if stated.get("task", "detect") not in _TASKS_WITH_BOXES and (not family or family in registry.BUILT_IN):
        raise FlowdetError(f'{name} is a "{stated["task"]}" model. Give a detector, or use the `onnx` node.')
    # A file may name a family, but never a module to import.
    if not family and "flowdet_family" in stated and registry.is_registered(str(stated["flowdet_family"])):
        family = stated["flowdet_family"]
    form, names = picture_inputs(model, name, stated), class_names(stated.get("names"))
    precision, nms_inside = _precision(model), nms_thresholds(model)
    if isinstance(arguments := stated.get("args"), dict) and arguments.get("nms") is True:  # Ultralytics' own
        nms_inside = nms_inside or {}
    model = proto.copied(model)
    surgery.widen(model)
    let_all_through_nms(model)

    def observe(size: tuple[int, int]) -> Facts:
        about = TrialRun(
            size=size,
            outputs={},
            metadata=stated,
            classes=len(names) if names else None,
            named=bool(family),
            cameras=len(form.inputs),
            producer=model.producer_name,
            has_nms=nms_inside is not None,
            operators=frozenset(op.op_type for op in model.graph.node),
            first_layer=functools.cache(lambda: first_layer(model, form, size)),
        )
        trial, unbatched = run_trial(model, form, about)
        exported_as, exported = _only_reading(name, trial, family, "" if unbatched else f"{form.batch or 1},")
        decoder = exported.without_tail(trial) if precision.startswith("float") else exported
        if decoder.integer_heads:
            decoder = dataclasses.replace(decoder, scales=surgery.head_scales(model, decoder.heads))
        may_vary = nms_inside is not None or selects(model)
        lookalikes = () if family or form.uint8 else decoder.lookalikes(trial)
        return Facts(
            **vars(form),
            precision=precision,
            stride=int(max([1, *positive_numbers(stated.get("stride")), *decoder.strides])),
            names=names,
            family=exported_as if decoder.heads == exported.heads else registry.name_of(decoder),
            decoder=decoder,
            exported_as=exported_as,
            exported=exported,
            unbatched=unbatched,
            one_by_one=unbatched or (may_vary and form.batch in (None, 1)),
            nms_inside=nms_inside,
            lookalikes=tuple(other for other in lookalikes if other != exported_as),
        )

    if not form.fixed:
        with contextlib.suppress(FlowdetError):
            return observe(_SMALL)
    # Some exports declare a free size, yet hold constants for the one that they were traced at.
    size = form.size or (DEFAULT_SIZE, DEFAULT_SIZE)
    return dataclasses.replace(observe(size), fixed=True, size=size)


def _only_reading(model: str, trial: TrialRun, family: str | None, batch: str) -> tuple[str, Family]:
    judged = _judge(trial, [family] if family else registry.BUILT_IN)
    fitting = _fitting(trial, judged)
    # Installing a package never changes how a model is read that was read before.
    if len(fitting) != 1 and not family and (others := _fitting(trial, _judge(trial, registry.installed()))):
        fitting = others
    if len(fitting) != 1:
        shapes = (f"[{batch}{','.join(map(str, output.shape))}]" for output in trial.outputs.values())
        _refuse(f"{model} gives {', '.join(shapes)}", trial, family, fitting, judged)
    return fitting[0].family, fitting[0].decoder


def _judge(trial: TrialRun, families: Iterable[str]) -> list[_Judged]:
    judged = []
    for family in families:
        cls = registry.family_class(family)
        try:
            for decoder in cls.recognise(trial):
                records = decoder.select([trial.outputs[head] for head in decoder.heads], -math.inf)
                with np.errstate(all="ignore"):  # a wrong decoder may overflow
                    found = decoder.decode(records, trial.size)
                judged.append(_Judged(family, decoder, fault_of(found, trial), odds_of_an_object(found)))
        except FlowdetError:
            raise
        except Exception as error:  # one family's trouble with a strange model must not hide the right one
            judged.append(_Judged(family, Family(heads=()), f"{type(error).__name__}: {error}", 0))
    return judged


def _fitting(trial: TrialRun, judged: list[_Judged]) -> list[_Judged]:
    """Those without a fault, narrowed by the number of class names, or to one that is clearly quietest."""
    fitting = [one for one in judged if not one.fault]
    if trial.classes:
        fitting = [one for one in fitting if one.decoder.classes in (trial.classes, 0)] or fitting
    quiet = [one for one in fitting if one.odds <= _CLEARLY_BUSIER * min(one.odds for one in fitting)]
    return quiet if len(quiet) == 1 else fitting


def _refuse(
    gives: str, trial: TrialRun, family: str | None, fitting: list[_Judged], judged: list[_Judged]
) -> NoReturn:
    others = _other_readings(trial, {family, *(one.family for one in fitting)})
    if fitting:
        more = f"\nLess likely:{_choices(others)}" if others else ""
        raise OptionError(
            "family", f"{gives}, which can be read in {len(fitting)} ways. Set one:{_choices(fitting)}{more}"
        )
    faults = "".join(f" Read as {one.family}, it gives {one.fault}." for one in judged)
    offer = f" These can read it, if they feed it as its makers do:{_choices(others)}" if others else ""
    if family:
        raise OptionError(
            "family",
            f"{gives}, which is not what a {family} model gives.{faults} Leave family out, or correct it."
            + offer,
        )
    known = "for certain" if others else f"({', '.join(registry.BUILT_IN)})"
    raise FlowdetError(
        f"{gives}, which is no detector layout that flowdet knows {known}.{faults} Give a family of your own "
        f"as family=package.module:Class, or run it with the `onnx` node.{offer}"
    )


def _other_readings(trial: TrialRun, mentioned: set[str | None]) -> list[_Judged]:
    """Every other family that would be accepted if the user named it."""
    named, readings = dataclasses.replace(trial, named=True), []
    for family in (*registry.BUILT_IN, *registry.installed()):
        with contextlib.suppress(FlowdetError):  # an installed family that cannot be imported is no choice
            if family not in mentioned and len(fitting := _fitting(named, _judge(named, [family]))) == 1:
                readings += fitting
    return readings


def _choices(readings: list[_Judged]) -> str:
    return "".join(f"\n  family={one.family}: {_described(one.decoder)}" for one in readings)


def _described(decoder: Family) -> str:
    classes = f"; {decoder.classes} classes" if decoder.classes > 1 else ""
    return f"{decoder.description}{classes}; takes {decoder.feed}"


def _precision(model: Model) -> str:
    stored, made_by = proto.constants(model), proto.producers(model)
    kinds = set()
    for op in model.graph.node:
        if op.op_type in ("QLinearConv", "ConvInteger"):
            kinds.add("int8")
        elif op.op_type == "Conv" and len(op.input) > 1:
            source = made_by[op.input[1]].input[:1] if op.input[1] in made_by else op.input[1:2]
            if source and source[0] in stored:
                kinds.add(proto.array(stored[source[0]]).dtype.name.removeprefix("u"))
    if {"int8", "int16"} <= kinds:
        return "mixed"
    return next((kind for kind in ("int8", "int16", "float16") if kind in kinds), "float32")
