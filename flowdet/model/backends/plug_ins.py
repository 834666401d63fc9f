"""onnxruntime's plug-in providers, which come in packages of their own and have to be registered."""

from __future__ import annotations

import contextlib
import importlib
import pkgutil
from functools import lru_cache
from types import ModuleType
from typing import Any

from flowdet.errors import OptionError
from flowdet.model.backends.onnxruntime import OnnxRuntime, is_named
from flowdet.node import note

QNN_PACKAGE = "onnxruntime_qnn"
_PREFIX = "onnxruntime_ep_"  # of the others
_BEST_FIRST = ("NPU", "GPU", "CPU")
_CPU_FALLBACK = "fallback to CPU EP has been explicitly disabled"  # onnxruntime's words


def installed() -> list[str]:
    names = {module.name for module in pkgutil.iter_modules()}
    return sorted(name for name in names if name.startswith(_PREFIX) or name == QNN_PACKAGE)


def package_of(provider: str) -> str | None:
    """The installed package that has the provider. The end of the package's name will do for its name too."""
    for package in installed():
        if is_named(package.replace(_PREFIX, "").replace("onnxruntime_", ""), provider):
            return package
        with contextlib.suppress(Exception):  # a broken package must not hide another; `doctor` tells of it
            if is_named(importlib.import_module(package).get_ep_name(), provider):
                return package
    return None


@lru_cache(maxsize=None)
def registered(package: str) -> ModuleType:
    import onnxruntime as ort

    try:
        module = importlib.import_module(package)
        name = module.get_ep_name()  # some providers take the name under which they are registered
        if not any(device.ep_name == name for device in ort.get_ep_devices()):
            ort.register_execution_provider_library(name, module.get_library_path())
    except Exception as error:
        raise OptionError(
            "provider",
            f"{package} cannot be loaded into onnxruntime {ort.__version__}: {str(error).rstrip('.')}. "
            f"Run: pip install --upgrade onnxruntime {package.replace('_', '-')}",
        ) from None
    return module


def devices_of(package: str) -> list[Any]:
    """The provider's devices of its best kind: NPUs, or else GPUs, or else the CPU. It may have none."""
    import onnxruntime as ort

    name = registered(package).get_ep_name()
    own = [device for device in ort.get_ep_devices() if device.ep_name == name]
    by_kind = ([device for device in own if kind_of(device) == kind] for kind in _BEST_FIRST)
    return next(filter(None, by_kind), [])


def kind_of(device: Any) -> str:
    return str(device.device.type.name)


class PlugIn(OnnxRuntime):
    """All of the model runs on the provider, unless the setting `cpu_fallback` allows otherwise."""

    input_layout = "nhwc"
    fixed_shapes = True  # NPUs need them, and elsewhere they spare the CPU the arithmetic on shapes

    @staticmethod
    def check(provider: str) -> str:
        package = package_of(provider) or provider
        name: str = registered(package).get_ep_name()
        if not devices_of(package):
            raise OptionError(
                "provider", f"{name} finds no device here. Install its driver, or set provider=cpu."
            )
        return name

    def _open(self, model: bytes, options: Any, provider: str, settings: dict[str, str]) -> Any:
        import onnxruntime as ort

        settings = dict(settings)
        if settings.pop("cpu_fallback", "false").lower() not in ("true", "1"):
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        device = self._device(provider, settings)
        options.add_provider_for_devices([device], settings)
        try:
            return ort.InferenceSession(model, options, enable_fallback=False)
        except Exception as error:
            if _CPU_FALLBACK not in str(error):
                raise
            raise OptionError(
                "provider",
                f"{provider} does not take all of this model's operators, or cannot start with its settings. "
                "Check those, give a float model or one of `flowdet model quantize`, or let the CPU run the "
                "rest with settings.cpu_fallback=true.",
            ) from None

    def _device(self, provider: str, settings: dict[str, str]) -> Any:
        """Takes `device_id` out of the settings."""
        devices, number = devices_of(package_of(provider) or provider), settings.pop("device_id", "0")
        if not number.isdecimal() or int(number) >= len(devices):
            raise OptionError(
                "settings",
                f"{provider} has {len(devices)} device(s), so device_id cannot be {number}. Count from 0.",
            )
        if kind_of(devices[0]) == "CPU":
            note(f"{provider} finds neither an NPU nor a GPU here, so it runs on the CPU.")
        return devices[int(number)]
