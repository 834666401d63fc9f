"""Running a model once on the test picture, and what its operators say of its outputs."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.errors import FlowdetError
from flowdet.model import proto
from flowdet.model.backends.loading import explained
from flowdet.model.backends.onnxruntime import OnnxRuntime
from flowdet.model.facts import PictureInputs
from flowdet.model.families import InputFormat, TrialRun
from flowdet.model.prepare import surgery
from flowdet.model.proto import Model, Op
from flowdet.model.recognition.inputs import as_inputs, trial_pictures

_NMS = "NonMaxSuppression"
_SELECTING = (_NMS, "NonZero", "Compress")  # their outputs are as long as what they find


def run_once(
    model: Model,
    form: PictureInputs,
    feed: InputFormat,
    size: tuple[int, int],
    pictures: Sequence[NDArray[Any]] = (),
) -> dict[str, NDArray[Any]]:
    """Every output for these pictures, or else for the test picture."""
    with explained(form.name):
        runtime = OnnxRuntime(model.SerializeToString(), optimise=False)
        outputs = runtime.run(as_inputs(form, feed, pictures or trial_pictures(form, size)))
    return {port.name: np.asarray(output) for port, output in zip(model.graph.output, outputs, strict=True)}


def run_trial(model: Model, form: PictureInputs, stated: TrialRun) -> tuple[TrialRun, bool]:
    """`stated` with its outputs, and whether those came without a batch axis."""
    outputs = run_once(model, form, InputFormat(), stated.size)
    first = next(iter(outputs.values()))
    unbatched = first.shape[:1] != (form.batch or 1,) or (
        len(outputs) == 1 and first.ndim == 2 and selects(model)
    )

    def before_decoding(names: Sequence[str]) -> TrialRun | None:
        convolutions = surgery.last_convolutions(model, names)
        if not convolutions or unbatched:
            return None
        opened = proto.copied(model)
        surgery.set_outputs(opened, convolutions)
        try:
            return run_trial(opened, form, stated)[0]
        except FlowdetError:
            return None

    own = {
        name: np.nan_to_num(output if unbatched or not output.ndim or not len(output) else output[0])
        for name, output in outputs.items()
    }
    return dataclasses.replace(stated, outputs=own, before_decoding=before_decoding), unbatched


def selects(model: Model) -> bool:
    return any(op.op_type in _SELECTING for op in model.graph.node)


def nms_thresholds(model: Model) -> dict[str, float] | None:
    """Of the NMS inside the model, if it has one."""
    nms = next((op for op in model.graph.node if op.op_type == _NMS), None)
    if nms is None:
        return None
    # Ultralytics drops the faint boxes before NMS, by a comparison of its own.
    before = (op for op in proto.ancestors(model, nms.input[1:2]) if op.op_type == "Greater")
    conf = _share(model, nms, 4) or next(filter(None, (_share(model, op, 1) for op in before)), None)
    return {name: value for name, value in (("conf", conf), ("iou", _share(model, nms, 3))) if value}


def _share(model: Model, op: Op, place: int) -> float | None:
    """That input of the operator, if it is a constant between 0 and 1."""
    name, made_by = "".join(op.input[place : place + 1]), proto.producers(model)
    while name in made_by and made_by[name].op_type in ("Cast", "Identity", "Unsqueeze"):
        name = made_by[name].input[0]
    stored = proto.constants(model).get(name)
    values = np.empty(0) if stored is None else proto.array(stored).ravel()
    return float(f"{values[0]:.4g}") if len(values) == 1 and 0 < values[0] < 1 else None


def let_all_through_nms(model: Model) -> None:
    """So that the test picture, which holds no objects, still gives rows to judge."""
    for op in model.graph.node:
        if op.op_type == _NMS:
            del op.input[4:]
