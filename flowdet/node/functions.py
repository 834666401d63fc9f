"""Plain functions as nodes.

Parameters without a default are inputs, and the rest are options. One named `frame` gets the Frame.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from flowdet.node import Frame, Node, Outputs, Source, Traits
from flowdet.node.options import declare_options, evaluated

F = TypeVar("F", bound=Callable[..., Any])


def function(
    *, outputs: Sequence[str] | None = None, optional: Sequence[str] = (), stateless: bool | None = None
) -> Callable[[F], F]:
    """Declares what a function's signature cannot. With several outputs it returns a dict of them."""

    def declare(target: F) -> F:
        vars(target)["_flowdet"] = {"outputs": outputs, "optional": tuple(optional), "stateless": stateless}
        return target

    return declare


class _OptionsApart(Node):
    """Keeps its options out of its attributes, so that a parameter may be called `out_dir` or `setup`."""

    def _store_options(self, values: Mapping[str, Any]) -> None:
        self._options = values


def class_for(target: Callable[..., Any]) -> type[Node]:
    declared = getattr(target, "_flowdet", {})
    optional = declared.get("optional", ())
    signature = inspect.signature(target)
    inputs, options = [], {}
    for name, parameter in signature.parameters.items():
        if name == "frame" or parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        if name in optional or (
            parameter.default is parameter.empty and parameter.kind != parameter.KEYWORD_ONLY
        ):
            inputs.append(name)
        else:
            options[name] = parameter
    outputs = declared.get("outputs")
    if outputs is None:
        outputs = () if signature.return_annotation in (None, "None") else ("value",)
    outputs = (outputs,) if isinstance(outputs, str) else tuple(outputs)
    stateless = declared.get("stateless")

    def ports(result: Any) -> Outputs:
        if result is None or not outputs:
            return None
        return {outputs[0]: result} if len(outputs) == 1 else result

    def process(self: _OptionsApart, frame: Frame, /, **values: Any) -> Outputs:
        if "frame" in signature.parameters:
            values["frame"] = frame
        return ports(target(**values, **self._options))

    def frames(self: _OptionsApart) -> Iterator[Outputs]:
        yield from map(ports, target(**self._options))

    is_source = inspect.isgeneratorfunction(target)
    if is_source:  # a source has no inputs, so all its parameters are options
        options |= {name: signature.parameters[name] for name in inputs}
    namespace = {
        "__doc__": target.__doc__,
        "__module__": target.__module__,
        "inputs": () if is_source else tuple(inputs),
        "outputs": outputs,
        "optional": optional,
        "stateless": not is_source if stateless is None else stateless,
        **({"frames": frames} if is_source else {"process": process}),
    }
    if stateless is None and not is_source:
        # A function that nothing reads is there for its side effects, which people expect in order.
        namespace["traits"] = Traits(ordered_if_unread=True)
    cls = type(target.__name__, (_OptionsApart, Source) if is_source else (_OptionsApart,), namespace)
    declare_options(cls, {name: (_type_of(one, target), one.default) for name, one in options.items()})
    return cls


def _type_of(parameter: inspect.Parameter, target: Callable[..., Any]) -> Any:
    if parameter.annotation is not parameter.empty:
        return evaluated(parameter.annotation, target)
    return str if isinstance(parameter.default, str) else Any
