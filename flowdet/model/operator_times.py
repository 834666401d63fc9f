"""Times each operator of any ONNX model, with onnxruntime's own profiler."""

import json
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from flowdet.model.backends.onnxruntime import OnnxRuntime


class Operator(NamedTuple):
    name: str
    kind: str
    provider: str
    shape: str  # of its first output
    ms: float


def time_calls(
    model: bytes,
    call: Callable[[OnnxRuntime], object],
    runs: int,
    typical: Callable[[list[float]], float] = statistics.median,
    **options: Any,
) -> list[Operator]:
    """Each operator's time in one `call`, which may run the model several times."""
    with tempfile.TemporaryDirectory() as folder:
        runtime = OnnxRuntime(model, profile_to=f"{folder}/profile", **options)
        for _ in range(1 + runs):
            call(runtime)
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
    found = [
        Operator(*key, typical(each[1:] or each) * len(each) / (1 + runs)) for key, each in times.items()
    ]
    return sorted(found, key=lambda operator: -operator.ms)
