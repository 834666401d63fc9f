"""What can be learned of any callable: its code, its name, its parameters, and whether it has state."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from inspect import Parameter
from pathlib import PurePath
from types import ModuleType
from typing import Any

import numpy as np

_UNCHANGING = (type(None), int, float, complex, str, bytes, PurePath, Enum, type, np.generic, np.dtype)
# The callable objects of these packages, such as ufuncs and cached functions, are functions in all but type.
_PACKAGES_OF_FUNCTIONS = ("numpy", "functools", "operator")


@dataclass(frozen=True, eq=False)
class Held:
    """A callable object in a plan. The object itself may be false or unhashable, as an empty container is."""

    callable: Callable[..., Any]


def is_torch(value: Any, kind: str) -> bool:
    """Whether the value is a torch "Module" or "Tensor". A program that has one has imported torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module if kind == "Module" else torch.Tensor)


def layers(target: Any) -> Iterator[Any]:
    """The callable, and then what each partial calls."""
    yield target
    if isinstance(target, functools.partial):
        yield from layers(target.func)


def innermost(target: Any) -> Any:
    return list(layers(target))[-1]


def bound_values(target: Any) -> list[tuple[int | str, Any]]:
    """The arguments that partials supply, each with its position or keyword."""
    partials = list(layers(target))[:-1]
    return [pair for one in partials for pair in (*enumerate(one.args), *sorted(one.keywords.items()))]


def owner_of(target: Any) -> Any:
    """The object whose attributes a call can change, or None for a function."""
    inner = innermost(target)
    if inspect.isroutine(inner) or inspect.isclass(inner):
        owner = getattr(inner, "__self__", None)
        return None if isinstance(owner, ModuleType) else owner
    return None if type(inner).__module__.partition(".")[0] in _PACKAGES_OF_FUNCTIONS else inner


def code_of(target: Any) -> Any:
    """The function or method that a call runs."""
    inner = innermost(target)
    if is_torch(inner, "Module"):
        return inner.forward
    # A decorator that is a class has the signature of the function inside it.
    return inner.__call__ if owner_of(inner) is inner and not hasattr(inner, "__wrapped__") else inner


def name_of(target: Any) -> str:
    """MODULE:NAME. Where the callable holds values, NAME is not importable, so it cannot run without them."""
    inner, owner = innermost(target), owner_of(target)
    if owner is None or inspect.isclass(owner):
        module = getattr(inner, "__module__", None) or type(inner).__module__
        name = getattr(inner, "__qualname__", None) or getattr(inner, "__name__", type(inner).__name__)
    else:
        module = type(owner).__module__
        name = f"{type(owner).__qualname__}()" + ("" if owner is inner else f".{inner.__name__}")
    return f"{module}:partial({name})" if bound_values(target) else f"{module}:{name}"


def may_keep_state(target: Any) -> bool:
    held = [owner_of(target), *(value for _, value in bound_values(target))]
    return any(map(_may_change, held))


def _may_change(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return any(map(_may_change, value))
    if isinstance(value, _UNCHANGING) or is_torch(value, "Module"):
        return False
    return not callable(value) or owner_of(value) is value or may_keep_state(value)


def signature_of(target: Any) -> inspect.Signature:
    """The parameters that are left to give. A callable that names none of them takes one, `value`."""
    code, value = code_of(target), Parameter("value", Parameter.POSITIONAL_ONLY)
    unbound = code
    for partial in reversed(list(layers(target))[:-1]):
        unbound = functools.partial(unbound, *partial.args, **partial.keywords)
    try:
        signature = inspect.signature(unbound)
    except (ValueError, TypeError):
        if inspect.isfunction(code) or inspect.ismethod(code):
            raise  # the partial's arguments do not fit
        left = code.nin - len(getattr(target, "args", ())) if isinstance(code, np.ufunc) else 1
        return inspect.Signature(
            [value.replace(name=f"x{n + 1}") for n in range(left)] if left > 1 else [value]
        )

    parameters = list(signature.parameters.values())
    if not inspect.isfunction(getattr(code, "__func__", code)):
        # The names of a built-in's positional parameters are no part of its interface.
        positional = [one for one in parameters if one.kind == one.POSITIONAL_ONLY]
        required = [one for one in positional if one.default is one.empty] or positional[:1]
        others = [one for one in parameters if one.kind != one.POSITIONAL_ONLY]
        parameters = ([value] if len(required) == 1 else required) + others
    if parameters and parameters[0].kind == Parameter.VAR_POSITIONAL:
        parameters[0] = value
    with contextlib.suppress(ValueError):  # another parameter is named `value`
        return signature.replace(parameters=parameters)
    return signature


def keyword_only_names(target: Any) -> set[str]:
    """As the code declares them. In a partial, every parameter after a bound keyword looks keyword-only."""
    parameters = signature_of(innermost(target)).parameters
    return {name for name, one in parameters.items() if one.kind == one.KEYWORD_ONLY}
