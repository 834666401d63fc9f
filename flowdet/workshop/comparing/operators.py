"""Where a model's time goes, operator by operator, from onnxruntime's own profiler."""

from flowdet.errors import FlowdetError
from flowdet.model import proto
from flowdet.model.backends.loading import backend_class, explained
from flowdet.model.backends.onnxruntime import OnnxRuntime
from flowdet.model.detector import Detector
from flowdet.model.operator_times import Operator, time_calls
from flowdet.model.packing import pack
from flowdet.model.recognition.inputs import as_inputs, trial_pictures


def time_operators(
    detector: Detector, *, as_exported: bool = False, provider: str = "cpu", threads: int = 1, runs: int = 10
) -> list[Operator]:
    """The operators that really run, after the runtime's fusing, with median times, slowest first."""
    if backend_class("onnxruntime", provider) is not OnnxRuntime:
        raise FlowdetError(
            f"{provider} runs the whole model as one operator. Time it with `flowdet profile`."
        )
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
    with explained(facts.name):
        return time_calls(data, lambda runtime: runtime.run(inputs), runs, threads=threads, provider=provider)
