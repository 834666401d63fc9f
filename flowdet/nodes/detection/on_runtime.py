"""What the nodes that run a model share: the choice of runtime."""

from typing import Any

from flowdet.model.backends import Backend
from flowdet.model.backends.loading import backend_class, explained
from flowdet.node import Node


class OnRuntime(Node):
    stateless = True
    multithreaded = True

    backend: str = "onnxruntime"
    """`onnxruntime`, `openvino`, or package.module:Class for another runtime."""

    provider: str = "cpu"
    """An onnxruntime execution provider, such as `cuda`, or an OpenVINO device, such as `gpu` or `auto`."""

    settings: dict[str, Any] = {}
    """Passed to that provider, such as `{device_id: 1}`."""

    def _load(self, model: bytes, name: str) -> Backend:
        runtime = backend_class(self.backend, self.provider)
        with explained(name):
            return runtime(model, threads=self.threads, provider=self.provider, settings=self.settings)
