"""The default backend."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from flowdet.errors import OptionError
from flowdet.model.backends import Arrays, cpu, nvidia

QNN = "QNNExecutionProvider"


def short_name(provider: str) -> str:
    return provider.lower().replace("executionprovider", "")


def is_named(provider: str, name: str) -> bool:
    """Whether the name is the provider's, in any case and with or without "ExecutionProvider"."""
    return name.lower() in (provider.lower(), short_name(provider))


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
        given = {key: str(value) for key, value in (settings or {}).items()}
        self.session = self._open(model, options, provider, given)
        if provider != "CPUExecutionProvider" and provider not in (at_work := self._providers_at_work()):
            place = "CUDA alone" if nvidia.CUDA in at_work else "the CPU"
            raise OptionError(
                "provider",
                f"{provider} was asked for, but onnxruntime would run this model on {place}. "
                "Check that provider's drivers and libraries, or set provider=cpu.",
            )
        self._inputs = [port.name for port in self.session.get_inputs()]
        self._outputs = [port.name for port in self.session.get_outputs()]
        self._binding = self.session.io_binding()

    def _open(self, model: bytes, options: Any, provider: str, settings: dict[str, str]) -> Any:
        import onnxruntime as ort

        chosen = [(provider, settings)]
        if provider in (nvidia.CUDA, nvidia.TENSORRT):
            nvidia.load_libraries(provider)
            chosen = nvidia.providers_for(provider, model, settings)
        try:
            return ort.InferenceSession(model, options, providers=chosen, enable_fallback=False)
        except RuntimeError as error:
            if refusal := nvidia.refusal_in(error):
                raise refusal from None
            raise

    @staticmethod
    def check(provider: str) -> str:
        """The provider's full name; `cuda` will do for CUDAExecutionProvider."""
        import onnxruntime as ort

        installed: list[str] = ort.get_available_providers()
        for name in installed:
            if is_named(name, provider):
                return name
        if is_named(QNN, provider):
            raise OptionError("provider", "Qualcomm's provider is missing. Run: pip install onnxruntime-qnn")
        raise OptionError(
            "provider",
            f'this onnxruntime has no provider "{provider}", only {", ".join(installed)}. '
            "Install the package that has it after flowdet, such as 'onnxruntime-gpu[cuda,cudnn]', and "
            "check it with `flowdet doctor`.",
        )

    def _providers_at_work(self) -> list[str]:
        if hasattr(self.session, "get_provider_graph_assignment_info"):  # older ones tell only what loaded
            return [part.ep_name for part in self.session.get_provider_graph_assignment_info()]
        return list(self.session.get_providers())

    def run(self, inputs: Arrays, outputs: Arrays | None = None) -> Arrays:
        if outputs is None:
            return list(self.session.run(None, dict(zip(self._inputs, inputs))))
        binding = self._binding
        for name, tensor in zip(self._inputs, inputs):
            binding.bind_input(name, "cpu", 0, tensor.dtype.type, tensor.shape, tensor.ctypes.data)
        for name, tensor in zip(self._outputs, outputs):
            binding.bind_output(name, "cpu", 0, tensor.dtype.type, tensor.shape, tensor.ctypes.data)
        self.session.run_with_iobinding(binding)
        return outputs
