"""`model compare`: the model's own stages, then the whole graph in the real engine, and the verdict."""

import contextlib
import dataclasses
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from flowdet.api.executors import open_executor
from flowdet.api.plans import Plan
from flowdet.api.running import Run
from flowdet.detection.detections import Boxes
from flowdet.detection.with_model import ROUNDED_BY
from flowdet.errors import RunError
from flowdet.media.labels import load_labels
from flowdet.model.detector import Detector
from flowdet.node import Frame, note
from flowdet.node.caller import NodeCaller
from flowdet.node.listing import Listing
from flowdet.platform.machine import cores
from flowdet.workshop.comparing.stages import Finding, ModelStage, RunModel, StageRunner, judge, scored
from flowdet.workshop.evaluation.matching import match_classes
from flowdet.workshop.evaluation.scored_run import for_scoring
from flowdet.workshop.graph_inputs import GraphFrames, only_node, plan_for, stated_detector, tensor_ports
from flowdet.workshop.quantising.quantise import Progress, Recipe, quantise

_CALIBRATION_FRAMES = 32


def compare_stages(
    model: str,
    places: Mapping[str, str | None],
    settings: Sequence[str],
    *,
    graph: str | None,
    labels: Path | None,
    mapping: Mapping[str, str],
    checkpoint: Path | None,
    quantised: str | None,
    tolerance: float,
    most: int,
    progress: Progress,
) -> list[Finding]:
    detector = stated_detector(model, settings)
    facts = detector.facts
    names = facts.labels(facts.with_anchors().classes)
    plan = plan_for(detector, model, graph, places, settings)
    truth = load_labels(labels) if labels else None
    if truth:
        match_classes(truth, names, mapping)  # refuses now, not after the work

    with tempfile.TemporaryDirectory() as folder, contextlib.closing(GraphFrames(plan, most)) as frames:
        needs_quantising = facts.precision.startswith("float") and _rounded_by(plan) != "compiler"
        if quantised == "none" or not (quantised or needs_quantising):
            quantised = None
        elif not quantised:
            quantised = _made_on_the_spot(detector, plan, Path(folder, "int8.onnx"), progress)
        # The quantised model may have lost its tail, and so be of another family.
        but_family = [setting for setting in settings if not setting.startswith("family=")]
        rounded = stated_detector(quantised, but_family) if quantised else None
        fpga_nms = "fpga" in only_node(plan, "nms").traits.accuracy_options
        if quantised:
            plan = plan_for(detector, quantised, graph, places, but_family)
        with _device_of(plan) as on_device:
            stages = StageRunner(
                detector, rounded, checkpoint, cores(), fpga_nms=fpga_nms, on_device=on_device
            )
            for number in progress(range(len(frames)), "Comparing stages"):
                stages.add(frames[number])
        whole = ModelStage("whole graph", _run(plan, frames.indices, names, Path(folder, "run")))

    each = [*stages.stages.values(), whole]
    scores = [scored(stage.boxes, stages.frames, truth, names, mapping) if truth else None for stage in each]
    return judge(each, scores, tolerance)


def _rounded_by(plan: Plan) -> str | None:
    npu = only_node(plan, "npu")
    (source,) = plan.sources_of[npu.name]
    rounded_by: str | None = npu.build().output_facts(source).get("heads", {}).get(ROUNDED_BY)
    return rounded_by


@contextlib.contextmanager
def _device_of(plan: Plan) -> Iterator[RunModel | None]:
    """The graph's npu node, unless it computes as the other stages do."""
    if not _rounded_by(plan):
        yield None
        return
    npu = only_node(plan, "npu")
    ports = tensor_ports(npu)
    with contextlib.closing(NodeCaller(npu.build(), npu.outputs, npu.optional)) as caller:
        yield lambda tensors: (caller.process(Frame(), dict(zip(ports, tensors, strict=True))) or {})["heads"]


def _made_on_the_spot(detector: Detector, plan: Plan, file: Path, progress: Progress) -> str:
    with contextlib.closing(GraphFrames(plan, _CALIBRATION_FRAMES)) as frames:
        note(f"Quantising to int8 on {len(frames)} of these frames. --quantized names a file of your own.")
        model, _ = quantise(detector, frames, Recipe(), threads=cores(), progress=progress)
    file.write_bytes(model.SerializeToString())
    return str(file)


def _run(plan: Plan, indices: Sequence[int], names: Sequence[str], out: Path) -> list[Boxes | None]:
    """What the graph writes for these frames, with the accuracy thresholds that the other stages had."""
    writer = only_node(plan, "writer")
    plan = for_scoring(plan, writer)
    (source,) = plan.sources_of[writer.name]
    listings = {**plan.listings, source: Listing([plan.listings[source][index] for index in indices])}
    plan = dataclasses.replace(plan, listings=listings, notes=())
    with open_executor() as executor:
        report = Run(plan, executor, out, tell=note).execute()
    if report["status"] != "finished":
        raise RunError(f"the whole graph did not finish: {report['error'] or report['status']}", report)
    found: list[Boxes | None] = [None] * len(indices)
    with (out / writer.traits.results_file).open("rb") as lines:
        for record in map(json.loads, lines):
            rows = record["detections"]
            kinds = [names.index(row["label"]) if row["label"] in names else row["class"] for row in rows]
            box, score = np.reshape([row["box"] for row in rows], (-1, 4)), [row["score"] for row in rows]
            found[record["index"]] = Boxes(box, np.array(score), np.array(kinds, int))
    return found
