"""From a backend's name to its class, and from its errors to flowdet's."""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Iterator, Mapping
from typing import Any, cast

from flowdet.errors import FlowdetError, OptionError, did_you_mean
from flowdet.model.backends import LAYOUTS, Backend, InputForm
from flowdet.model.backends.cpu import is_cpu

BUILT_IN = {
    "onnxruntime": "flowdet.model.backends.onnxruntime:OnnxRuntime",
    "openvino": "flowdet.model.backends.openvino:OpenVino",
    "icraft": "flowdet.model.backends.icraft:Icraft",
    "rknn": "flowdet.model.backends.rknn:Rknn",
}
COMPILED_DETECTORS = ("icraft", "rknn")  # these run what `flowdet model export` made, and not any model
EXPORT_AGAIN = "Check the file, or export it again."
_QNN, _OTHER_PLUG_IN = "flowdet.model.backends.qnn:Qnn", "flowdet.model.backends.plug_ins:PlugIn"


def backend_class(name: str, provider: str = "cpu") -> type[Backend]:
    """A built-in's name or package.module:Class, checked as far as it can be without a model."""
    if ":" not in name and name not in BUILT_IN:
        hint = did_you_mean(name, BUILT_IN)
        raise OptionError("backend", f'there is no backend "{name}". {hint} Or give package.module:Class.')
    module, _, inside = _import_path(name, provider).partition(":")
    try:
        found: Any = functools.reduce(getattr, inside.split("."), importlib.import_module(module))
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        advice = "Install its package, or put its folder on PYTHONPATH."
        raise OptionError("backend", f'"{name}" cannot be imported: {error}. {advice}') from None
    if check := getattr(found, "check", None):
        check(provider)
    return cast("type[Backend]", found)


def _import_path(name: str, provider: str) -> str:
    if name == "onnxruntime" and not is_cpu(provider):
        from flowdet.model.backends import plug_ins  # late, as another interpreter has no `note` at first

        if package := plug_ins.package_of(provider):
            return _QNN if package == plug_ins.QNN_PACKAGE else _OTHER_PLUG_IN
    return BUILT_IN.get(name, name)


def input_form(name: str, provider: str, settings: Mapping[str, Any]) -> InputForm:
    """Checks the backend as `backend_class` does, and its settings."""
    backend = backend_class(name, provider)
    if check_settings := getattr(backend, "check_settings", None):
        check_settings(settings)
    form = InputForm(**{key: getattr(backend, key) for key in InputForm._fields if hasattr(backend, key)})
    if form.input_layout not in LAYOUTS:
        layout = str(form.input_layout)
        raise OptionError(
            "backend", f'"{name}" has the input_layout "{layout}". {did_you_mean(layout, LAYOUTS)}'
        )
    return form


@contextlib.contextmanager
def explained(name: str, advice: str = EXPORT_AGAIN) -> Iterator[None]:
    """Runtimes raise classes of their own, with no common base, for a model that they cannot run."""
    try:
        yield
    except (FlowdetError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:400].rstrip(".")
        raise FlowdetError(f"{name} cannot be run: {reason}. {advice}") from None
