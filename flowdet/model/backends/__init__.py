"""The runtimes that can execute an ONNX model, behind one small interface that a vendor's can join."""

import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from flowdet.errors import FlowdetError, OptionError, did_you_mean
from flowdet.model.backends import cpu
from flowdet.node import note

Arrays = Sequence[NDArray[Any]]


class Backend(Protocol):
    """One loaded model. It may also have a static `check(provider)`, called before any worker starts."""

    def __init__(self, model: bytes, *, threads: int, provider: str, settings: Mapping[str, Any]) -> None: ...

    def run(self, inputs: Arrays, outputs: Arrays | None = None) -> Arrays:
        """Takes and returns arrays in the model's order.

        `outputs`, when given, are of the right shapes and lie in shared memory. Filling and returning them
        saves a copy; a backend that cannot may return arrays of its own.
        """


class OnnxRuntime:
    def __init__(
        self,
        model: bytes,
        *,
        threads: int = 1,
        provider: str = "cpu",
        settings: Mapping[str, Any] | None = None,
        optimise: bool = True,
        profile_to: str | None = None,
    ) -> None:
        import onnxruntime as ort

        provider = self.check(provider)
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
        options.log_severity_level = 4  # errors arrive as exceptions
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Layers with weights beyond 64 then take an exact path, at half the speed.
        if cpu.int8_may_overflow():
            options.add_session_config_entry("session.x64quantprecision", "1")
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        if not optimise:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if profile_to:
            options.enable_profiling, options.profile_file_prefix = True, profile_to
        chosen = [(provider, {key: str(value) for key, value in (settings or {}).items()})]
        self.session = ort.InferenceSession(model, options, providers=chosen, enable_fallback=False)
        if provider != "CPUExecutionProvider" and provider not in self._providers_at_work():
            raise OptionError(
                "provider",
                f"{provider} was asked for, but onnxruntime would run this model on the CPU. "
                "Check that provider's drivers and libraries, or set provider=cpu.",
            )
        self._inputs = [port.name for port in self.session.get_inputs()]
        self._outputs = [port.name for port in self.session.get_outputs()]
        self._binding = self.session.io_binding()

    @staticmethod
    def check(provider: str) -> str:
        """The provider's full name; `cuda` will do for CUDAExecutionProvider."""
        import onnxruntime as ort

        installed: list[str] = ort.get_available_providers()
        for name in installed:
            if provider.lower() in (name.lower(), name.lower().removesuffix("executionprovider")):
                return name
        raise OptionError(
            "provider",
            f'this onnxruntime has no provider "{provider}", only {", ".join(installed)}. '
            "Install the onnxruntime package that has it, such as onnxruntime-gpu.",
        )

    def _providers_at_work(self) -> list[str]:
        if hasattr(self.session, "get_provider_graph_assignment_info"):  # older ones tell only what loaded
            return [part.ep_name for part in self.session.get_provider_graph_assignment_info()]
        return list(self.session.get_providers())

    def run(self, inputs: Arrays, outputs: Arrays | None = None) -> Arrays:
        if outputs is None:
            return list(self.session.run(None, dict(zip(self._inputs, inputs, strict=True))))
        binding = self._binding
        for name, tensor in zip(self._inputs, inputs, strict=True):
            binding.bind_input(name, "cpu", 0, tensor.dtype.type, tensor.shape, tensor.ctypes.data)
        for name, tensor in zip(self._outputs, outputs, strict=True):
            binding.bind_output(name, "cpu", 0, tensor.dtype.type, tensor.shape, tensor.ctypes.data)
        self.session.run_with_iobinding(binding)
        return outputs


class OpenVino:
    def __init__(
        self,
        model: bytes,
        *,
        threads: int = 1,
        provider: str = "cpu",
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self._ov = _import_openvino()
        core, device = self._ov.Core(), "CPU" if is_cpu(provider) else provider.upper()
        # Left alone it would pin every replica to the same cores, and round to bfloat16 where it can.
        # Set on the core, this also holds when AUTO or HETERO chooses the CPU.
        exact = {
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,
            "INFERENCE_PRECISION_HINT": "f32",
        }
        core.set_property("CPU", exact)
        if device != "CPU":
            _check_devices(device, core.available_devices)
        config = {"PERFORMANCE_HINT": "LATENCY", **(settings or {})}
        compiled = core.compile_model(core.read_model(model), device, config)
        if device.startswith("AUTO"):
            note(f"OpenVINO's {device} chose {', '.join(compiled.get_property('EXECUTION_DEVICES'))}.")
        self._request = compiled.create_infer_request()

    @staticmethod
    def check(provider: str) -> None:
        if not importlib.util.find_spec("openvino"):
            raise OptionError("backend", 'OpenVINO is not installed. Install flowdet\'s extra "openvino".')

    def run(self, inputs: Arrays, outputs: Arrays | None = None) -> Arrays:
        # The results are views of the request's own memory, which the next run overwrites.
        results = self._request.infer(list(inputs), share_inputs=True, share_outputs=True).to_tuple()
        if outputs is None:
            return [result.copy() for result in results]
        for output, result in zip(outputs, results, strict=True):
            np.copyto(output, result)
        return outputs


def _check_devices(device: str, present: list[str]) -> None:
    """`device` is a real one, such as GPU.1, or a virtual one with its list, such as AUTO:GPU,CPU."""
    kind, _, listed = device.partition(":")
    # "-GPU" rules a device out, and "GPU(4)" gives it a batch size.
    named = listed.split(",") if kind in ("AUTO", "MULTI", "HETERO", "BATCH") else [device]
    wanted = [name.partition("(")[0] for name in named if name and not name.startswith("-")]
    kinds = {name.partition(".")[0] for name in present}
    missing = [name for name in wanted if name.partition(".")[0] not in kinds]
    if missing and (kind != "AUTO" or missing == wanted):  # AUTO needs only one of its list
        raise OptionError(
            "provider",
            f'OpenVINO has no device "{missing[0]}". {did_you_mean(missing[0], [*present, "AUTO"])}',
        )


def _import_openvino() -> Any:
    """Without its model converter, which reports usage as it is imported. The runtime does not need it."""
    converter = "openvino.tools.ovc"
    if "openvino" in sys.modules:
        return sys.modules["openvino"]
    sys.modules[converter] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("openvino")
    finally:
        del sys.modules[converter]


BACKENDS: dict[str, type[Backend]] = {"onnxruntime": OnnxRuntime, "openvino": OpenVino}


def is_cpu(provider: str) -> bool:
    return provider.lower() in ("cpu", "cpuexecutionprovider")


def backend_class(name: str, provider: str = "cpu") -> type[Backend]:
    """A built-in's name or package.module:Class, checked as far as it can be without a model."""
    if ":" in name:
        module, _, attribute = name.partition(":")
        try:
            found: type[Backend] = getattr(importlib.import_module(module), attribute)
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            raise OptionError("backend", f'"{name}" cannot be imported: {error}.') from None
    elif name in BACKENDS:
        found = BACKENDS[name]
    else:
        raise OptionError(
            "backend",
            f'there is no backend "{name}". {did_you_mean(name, BACKENDS)} Or give package.module:Class.',
        )
    if check := getattr(found, "check", None):
        check(provider)
    return found


@contextlib.contextmanager
def explained(name: str) -> Iterator[None]:
    """Runtimes raise classes of their own, with no common base, for a model that they cannot run."""
    try:
        yield
    except (FlowdetError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:400].rstrip(".")
        raise FlowdetError(f"{name} cannot be run: {reason}. Check the file, or export it again.") from None
