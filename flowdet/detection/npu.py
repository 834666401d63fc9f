import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.typing import NDArray

from flowdet.detection.letterbox import Geometry, letterbox, padded_size
from flowdet.detection.on_runtime import OnRuntime
from flowdet.detection.with_model import (
    COLOUR_ORDER,
    EITHER_PICTURE,
    LAYOUT,
    MODEL,
    ROUNDED_BY,
    WITHOUT_BLACK,
    Count,
    FamilyName,
    model_fact,
    with_auto_model,
    with_model_files,
)
from flowdet.errors import BadFrame, FlowdetError, OptionError
from flowdet.model.backends import PACKED, icraft_host, rknn_host
from flowdet.model.backends.batching import BatchRunner
from flowdet.model.backends.cpu import is_cpu
from flowdet.model.backends.loading import COMPILED_DETECTORS
from flowdet.model.backends.per_shape import PerShape
from flowdet.model.detector import Detector, open_detector
from flowdet.model.files import AUTO, AUTO_NETWORK, fastest_form, is_compiled
from flowdet.model.packing import LANES, converted, dtype_of, laid_out, layout_of, rank_of, size_in
from flowdet.node import Frame, InputPath, Outputs, Tensor, Traits, note, overrides_process

_TRIAL_CELLS = 4  # across and down, at the coarsest stride
_ONE_CAMERA = """\
The bundled model knows three street classes: person, bicycle and car. It is made for RGB + thermal pairs, \
and is less accurate with one camera. For a general detector of COCO's 80 classes, run
    pip install "optimum-onnx[onnxruntime]" timm
    optimum-cli export onnx --model facebook/detr-resnet-50 detr
and add model=detr/model.onnx names=coco to this command."""


class Npu(OnRuntime):
    """Runs a detector on the tensors of `imgmake`: on the CPU, or on a GPU or NPU by `provider` or `backend`.

    Its inputs are `rgb` and `ir` for a model of two inputs, or else `image`. The model is adapted once
    and cached: it takes imgmake's tensors, loses a YOLOv5 Detect tail, and gives integer heads if it is
    quantised. `heads` is a list of arrays, finest first. With `map`, a stack's pictures spread over the
    replicas, and detpost takes the list of their heads. With the backend `icraft` the board's DetPost has
    run already, and `heads` is `{"records": [...]}`, which detpost passes on.

    npu:
      type: npu
      inputs: {rgb: make_rgb.tensor, ir: make_ir.tensor}
      options: {model: auto}
      replicas: auto
    """

    outputs = ("heads",)
    gives = {"heads": "heads"}

    model: InputPath
    """An ONNX detector, as a path or `hf://OWNER/REPO/FILE`; a bundled one such as `dod-t` or `dod-n-int8`;
    `auto` for the faster dod-t; or the .rknn file of `flowdet model export`."""

    family: FamilyName | None = None
    """A family's name, or package.module:Class for your own. Needed only where flowdet asks for it."""

    pictures: Literal[1, 2] | None = None
    """How many pictures the graph feeds in, so that a model of another kind is refused with advice. Behind
    `motion`, a model of one picture is not: it gets the colour one of a pair, or the thermal one if it takes
    one channel or calls its input `ir` or `thermal`."""

    at_once: Count = 1
    """How many pictures of a stack, such as tiles, go through a model of dynamic batch size together."""

    fill_in: bool = False
    """Takes black for the picture that a camera lacks, so that the nodes before it need not prepare one. It
    adds the input `geometry`, from `preprocess`."""

    _last_shape: tuple[int, ...] = ()  # of one frame's tensors, for `time_parts`

    @cached_property
    def detector(self) -> Detector:
        automatic = fastest_form(AUTO_NETWORK, self._prefers_int8)
        return open_detector(automatic if self.model == AUTO else self.model, self.family)

    @cached_property
    def traits(self) -> Traits:
        traits = replace(self._runtime_traits, role="npu", identity=self.detector.file.identity)
        if self.backend == "rknn":
            model = self.detector.file.path
            traits = replace(
                traits,
                identity={**traits.identity, **rknn_host.identity(model)},
                extra_files=rknn_host.exported_files(model),
                device_slots=self._backend_settings["cores"],
            )
        return with_auto_model(with_model_files(traits, self.model), self.model, self._prefers_int8)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        may_lack_one = self.fill_in and len(self._tensor_inputs) == 2
        return (*self._tensor_inputs, "geometry") if may_lack_one else self._tensor_inputs

    @property
    def optional(self) -> tuple[str, ...]:
        return self._tensor_inputs if self._fills_in else ()

    @property
    def _fills_in(self) -> bool:
        return self.fill_in and len(self.detector.facts.inputs) == 2 and not overrides_process(self, Npu)

    def input_needs(self) -> dict[str, Any]:
        needs: dict[Any, Any] = {LAYOUT: self._layout}
        if self._fills_in:
            needs[WITHOUT_BLACK] = True
        return dict.fromkeys(self._tensor_inputs, needs)

    @cached_property
    def _tensor_inputs(self) -> tuple[str, ...]:
        is_pair = len(self.detector.facts.inputs) == 2 or self._takes_one_of_a_pair
        return ("rgb", "ir") if is_pair else ("image",)

    @cached_property
    def _takes_one_of_a_pair(self) -> bool:
        facts = self.detector.facts
        return self.pictures == 2 and len(facts.inputs) == 1 and max(facts.channels) <= 3

    @cached_property
    def _fed_inputs(self) -> tuple[str, ...]:
        """Those of its inputs that go into the model."""
        if not self._takes_one_of_a_pair:
            return self._tensor_inputs
        facts = self.detector.facts
        is_thermal = self.detector.file.only_input == 1 or facts.inputs[0].lower() in ("ir", "thermal")
        return ("ir",) if is_thermal or max(facts.channels) == 1 else ("rgb",)

    def _refuse_model(self) -> NoReturn:
        facts = self.detector.facts
        raise OptionError(
            "model",
            f"{facts.name} has {len(facts.inputs)} input(s), but this graph feeds {self.pictures}. "
            f"Run it with the graph {facts.graph}.",
        )

    @property
    def accepts(self) -> dict[str, Any]:
        facts = self.detector.facts
        size = facts.size if facts.fixed and facts.size else (None, None)
        shape = (None, -(-max(facts.channels) // LANES), *size, LANES)
        tensors = dict.fromkeys(self._tensor_inputs, Tensor("int8", shape))
        return {**tensors, "geometry": "geometry"} if "geometry" in self.inputs else tensors

    def preflight(self) -> None:
        facts = self.detector.facts
        if self.pictures not in (None, len(facts.inputs)) and not self._takes_one_of_a_pair:
            self._refuse_model()
        if is_compiled(self.model) and self.backend != "rknn":
            raise OptionError("backend", f"only rknn runs {self.model}. Add {self.node_name}.backend=rknn.")
        _ = self._input_form
        if self.backend not in COMPILED_DETECTORS:
            self._adapted()  # so that the replicas find it in the cache
        if self.detector.file.only_input is not None:
            note(_ONE_CAMERA)
        if [name.lower() for name in facts.inputs] in (["ir", "rgb"], ["thermal", "rgb"]):
            note(
                f'{facts.name} calls its first input "{facts.inputs[0]}", but is given RGB first. Swap them?'
            )

    def preflight_inputs(self, connected: Mapping[str, Any]) -> None:
        if self._takes_one_of_a_pair and not all(self.facts_at("rgb", EITHER_PICTURE).values()):
            self._refuse_model()
        if lacking := [port for port in self.optional if port not in connected]:
            raise FlowdetError(f'Its input "{lacking[0]}" reads nothing. Connect it to an imgmake node.')
        for port, carried in connected.items():
            self._check_colour_order(port)
            shapes = [one.shape or () for one in carried if isinstance(one, Tensor)]
            sizes = {shape[2:4] if len(shape) == 5 else (None,) for shape in shapes}
            if len(sizes) == 1 and None not in (size := sizes.pop()):
                self._check_size(*size)

    def output_facts(self, source: str) -> dict[str, Any]:
        facts: dict[Any, Any] = {MODEL: self._model_fact}
        if self.backend == "rknn":
            facts[ROUNDED_BY] = "compiler"
        elif self.backend != "icraft" and (self.backend != "onnxruntime" or not is_cpu(self.provider)):
            facts[ROUNDED_BY] = "device"  # Icraft gives records, and no heads to compare.
        return {"heads": facts}

    @cached_property
    def _model_fact(self) -> dict[str, Any]:
        return model_fact(self.detector.facts)

    def _check_colour_order(self, port: str) -> None:
        facts = self.detector.facts
        wanted, other = ("BGR", "RGB") if facts.feed.bgr else ("RGB", "BGR")
        if other in self.facts_at(port, COLOUR_ORDER).values():
            raise FlowdetError(
                f"{facts.name} takes {wanted}, but its pictures were prepared for a model that takes "
                f"{other}. Give preprocess the same model."
            )

    def _check_size(self, *size: Any) -> None:
        facts = self.detector.facts
        if size != facts.size if facts.fixed else any(side % facts.stride for side in size):
            raise FlowdetError(
                f"{facts.name} cannot take {size[1]}x{size[0]} pixels. Give preprocess the same model."
            )

    @cached_property
    def _layout(self) -> str:
        if (asked := self._input_form.input_layout) != PACKED:
            return asked
        return self.detector.quickest_packing(self.backend, self.provider)

    def _adapted(self) -> bytes:
        return self.detector.adapted(self.backend, self.provider, layout=self._layout)

    @cached_property
    def _backend_settings(self) -> Mapping[str, Any]:
        """A backend that runs the output of its maker's compiler is also told where that is."""
        if self.backend not in COMPILED_DETECTORS:
            return self.settings
        checked = icraft_host.checked_settings if self.backend == "icraft" else rknn_host.checked_settings
        return checked(self.detector, self.settings)

    @cached_property
    def _runner(self) -> Callable[..., Any]:
        facts = self.detector.facts
        if self.backend == "icraft":
            network = self._backend_settings["network"]
            self._held.callback(os.close, icraft_host.claim(network))
            return icraft_host.RecordRunner(self._load(b"", network), facts)
        if self.backend == "rknn":
            model = self.detector.in_float().SerializeToString()
            return BatchRunner(self._load(model, facts.name), fixed_batch=1)
        backend = self._load(self._adapted(), facts.name)
        if isinstance(backend, PerShape):  # so that a model which cannot be compiled stops the run now
            size = facts.input_size() if facts.fixed else (_TRIAL_CELLS * facts.stride,) * 2
            backend.prepare([self._blank(facts.batch or 1, size).shape] * len(self._fed_inputs))
        return self.detector.runner(backend, self._fixed_batch(facts.batch))

    def _blank(self, count: int, size: tuple[int, int]) -> NDArray[Any]:
        return laid_out(np.zeros((count, *size, max(self.detector.facts.channels)), np.uint8), self._layout)

    def setup(self) -> None:
        _ = self._runner
        # Not said in preflight: a resumed run may yet go back to the model that it began with.
        if self.model == AUTO and self._prefers_int8:
            note("The model is dod-t-int8, as this NPU is made for int8. model=dod-t runs the float one.")
        elif self.model == AUTO and self.detector.facts.precision == "float32":
            note("The model is dod-t, in float, as int8 is not known to be faster here.")
        elif self.model == AUTO:
            note("The model is dod-t-int8, as int8 is faster on this CPU. model=dod-t runs the float one.")

    def process(self, frame: Frame, **inputs: Any) -> Outputs:
        if all(inputs[port] is None for port in self._tensor_inputs):
            return None
        return {"heads": self._runner(self._tensors(frame, inputs), frame.empty, self.at_once)}

    def process_batch(self, frames: Sequence[Frame], **inputs: list[Any]) -> list[Outputs]:
        each = [{port: tensors[place] for port, tensors in inputs.items()} for place in range(len(frames))]
        # A picture that is yet to be filled in has the shape of the other.
        shapes = [{one[port].shape for port in self._tensor_inputs if one[port] is not None} for one in each]
        are_alike = all(own and own == shapes[0] for own in shapes)
        if len(frames) == 1 or not are_alike or self.detector.facts.batch == 1:
            return [self.process(frame, **one) for frame, one in zip(frames, each, strict=True)]
        memory = self._memory(frames[0])
        joined = [
            np.concatenate(stacks, out=memory((sum(map(len, stacks)), *stacks[0].shape[1:]), stacks[0].dtype))
            for stacks in zip(*(self._tensors(frames[0], one) for one in each), strict=True)
        ]
        heads = self._runner(joined, memory, max(len(frames), self.at_once))
        parts = [np.split(head, len(frames)) for head in heads]
        return [{"heads": list(own)} for own in zip(*parts, strict=True)]

    def time_parts(self) -> dict[str, float]:
        if not self._can_time_operators or not self._last_shape:
            return {}
        tensors = [np.zeros(self._last_shape, dtype_of(self._layout)) for _ in self._fed_inputs]
        return self._time_operators(
            self._adapted(), lambda backend: self.detector.runner(backend)(tensors, np.empty, self.at_once)
        )

    def _tensors(self, frame: Frame, inputs: Mapping[str, Any]) -> list[NDArray[Any]]:
        """A stack for each of the model's inputs, in the backend's layout."""
        stacks = {
            port: self._black_for(inputs["geometry"]) if inputs[port] is None else self._stack(inputs[port])
            for port in self._tensor_inputs
        }
        first, last = (stacks[self._tensor_inputs[place]] for place in (0, -1))
        if (len(first), size_in(first)) != (len(last), size_in(last)):
            raise BadFrame(
                f"rgb is {list(first.shape)} but ir is {list(last.shape)}. Give both pictures one size."
            )
        self._check_size(*size_in(first))
        channels, memory = max(self.detector.facts.channels), self._memory(frame)
        tensors = [converted(stacks[port], self._layout, channels, memory) for port in self._fed_inputs]
        self._last_shape = tensors[0].shape
        return tensors

    def _stack(self, tensor: NDArray[Any]) -> NDArray[Any]:
        """It comes packed where other nodes read it too. `map` takes its first axis off."""
        layout = PACKED if tensor.dtype == np.int8 else self._layout
        stack = tensor[None] if tensor.ndim < rank_of(layout) else tensor
        if tensor.dtype != dtype_of(layout) or stack.ndim != rank_of(layout) or layout_of(stack) != layout:
            raise FlowdetError("the inputs must be packed int8 [1,1,H,W,4]. Put an imgmake node before each.")
        return stack

    def _black_for(self, geometry: Geometry) -> NDArray[Any]:
        """What `preprocess` and `imgmake` would make of a black picture."""
        key = (geometry["resized_height"], geometry["resized_width"], *padded_size(geometry))
        if key not in self._blacks:
            shape = (*padded_size(geometry), max(self.detector.facts.channels))
            picture = letterbox(np.zeros((*key[:2], shape[2]), np.uint8), geometry, np.empty(shape, np.uint8))
            self._blacks[key] = laid_out(picture[None], self._layout)
        return self._blacks[key]

    @cached_property
    def _blacks(self) -> dict[tuple[int, ...], NDArray[Any]]:
        """One for each shape of picture, of which a site has few."""
        return {}

    def _memory(self, frame: Frame) -> Callable[[Any, Any], NDArray[Any]]:
        """For arrays that only the backend sees. Another interpreter reads shared ones without a copy."""
        return frame.empty if self.python else np.empty
