"""Where a model's time goes, operator by operator, from onnxruntime's own profiler."""

import json
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from flowdet.model import proto
from flowdet.model.backends.loading import explained
from flowdet.model.backends.onnxruntime import OnnxRuntime
from flowdet.model.detector import Detector
from flowdet.model.recognition.inputs import as_inputs, trial_pictures
from flowdet.vision.packing import pack


class Operator(NamedTuple):
    name: str
    kind: str
    provider: str
    shape: str  # of its first output
    ms: float


def time_operators(
    detector: Detector, *, as_exported: bool = False, provider: str = "cpu", threads: int = 1, runs: int = 10
) -> list[Operator]:
    """The operators that really run, after the runtime's fusing, with median times, slowest first."""
    facts = detector.facts
    (height, width), step = facts.input_size(), 1 if facts.fixed else facts.stride
    pictures = trial_pictures(facts, (height + -height % step, width + -width % step))
    if as_exported:
        model = detector.load()
        ports = zip(as_inputs(facts, facts.feed, pictures), model.graph.input, strict=True)
        data, inputs = model.SerializeToString(), [x.astype(proto.dtype_of(port)) for x, port in ports]
    else:
        data = detector.adapted(provider=provider)
        inputs = [pack(picture)[None].repeat(facts.batch or 1, 0) for picture in pictures]
    with tempfile.TemporaryDirectory() as folder, explained(facts.name):
        runtime = OnnxRuntime(data, threads=threads, provider=provider, profile_to=f"{folder}/profile")
        for _ in range(1 + runs):
            runtime.run(inputs)
        events = json.loads(Path(runtime.session.end_profiling()).read_bytes())

    times: dict[tuple[str, str, str, str], list[float]] = {}
    for event in events:
        if event.get("cat") == "Node" and event["name"].endswith("_kernel_time"):
            about = event["args"]
            shapes = [shape for output in about.get("output_type_shape", ()) for shape in output.values()]
            shape = "x".join(map(str, shapes[0])) if shapes else ""
            where = about["provider"].removesuffix("ExecutionProvider")
            key = (event["name"].removesuffix("_kernel_time"), about["op_name"], where, shape)
            times.setdefault(key, []).append(event["dur"] / 1000)
    # The first run is a warm-up.
    found = [Operator(*key, statistics.median(each[1:] or each)) for key, each in times.items()]
    return sorted(found, key=lambda operator: -operator.ms)
