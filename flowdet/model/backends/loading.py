"""From a backend's name to its class, and from its errors to flowdet's."""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Iterator
from typing import Any, cast

from flowdet.errors import FlowdetError, OptionError, did_you_mean
from flowdet.model.backends import Backend

BUILT_IN = {
    "onnxruntime": "flowdet.model.backends.onnxruntime:OnnxRuntime",
    "openvino": "flowdet.model.backends.openvino:OpenVino",
    "icraft": "flowdet.model.backends.icraft:Icraft",
}


def backend_class(name: str, provider: str = "cpu") -> type[Backend]:
    """A built-in's name or package.module:Class, checked as far as it can be without a model."""
    if ":" not in name and name not in BUILT_IN:
        hint = did_you_mean(name, BUILT_IN)
        raise OptionError("backend", f'there is no backend "{name}". {hint} Or give package.module:Class.')
    module, _, inside = BUILT_IN.get(name, name).partition(":")
    try:
        found: Any = functools.reduce(getattr, inside.split("."), importlib.import_module(module))
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise OptionError("backend", f'"{name}" cannot be imported: {error}.') from None
    if check := getattr(found, "check", None):
        check(provider)
    return cast("type[Backend]", found)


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
