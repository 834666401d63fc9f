"""Functions and other callables as nodes.

Parameters without a default are inputs, and the rest are options. One named `frame` gets the Frame.
"""

import contextlib
import copy
import functools
import inspect
import itertools
import types
import typing
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, ClassVar, TypeVar, cast

import numpy as np

from flowdet.errors import BadFrame, FlowdetError
from flowdet.node import Frame, Node, Outputs, Source, Traits, callables
from flowdet.node.facts import VALUE_CLASS
from flowdet.node.options import declare_options, evaluated

F = TypeVar("F", bound=Callable[..., Any])

_PLAIN = (type(None), bool, int, float, str, bytes, tuple, list, set, dict, np.ndarray, np.float64, Path)


def function(
    *, outputs: Sequence[str] | None = None, optional: Sequence[str] = (), stateless: bool | None = None
) -> Callable[[F], F]:
    """Declares what a callable's signature cannot. With several outputs it returns a dict of them."""

    def declare(target: F) -> F:
        # A bound method, a built-in or a library's object may serve other nodes, so it is not marked itself.
        is_definition = inspect.isfunction(target) or (hasattr(target, "__mro__") and _has_call(target))
        marked: Any = target if is_definition else functools.partial(target)
        marked._flowdet = {"outputs": outputs, "optional": tuple(optional), "stateless": stateless}
        return cast(F, marked)

    return declare


def _has_call(cls: Any) -> bool:
    return any("__call__" in vars(base) for base in cls.__mro__)


class CallableNode(Node):
    """Keeps its options out of its attributes, so that a parameter may be called `out_dir` or `setup`."""

    state_unknown: ClassVar[bool] = False
    """The callable may keep state. A graph that spreads the node's frames out says that it keeps none."""
    is_plain_function: ClassVar[bool] = True

    _target: Callable[..., Any]
    _parameters: ClassVar[Mapping[str, inspect.Parameter]]
    _positional: ClassVar[Sequence[str]]

    def _store_options(self, values: Mapping[str, Any]) -> None:
        self._options = values
        self._choose_arguments()

    def _choose_arguments(self) -> None:
        """A default is left to the callable: some built-ins refuse their own defaults when given them."""
        self._arguments = {
            name: value
            for name, value in self._options.items()
            if value is not self._parameters[name].default or name in self._positional
        }

    def setup(self) -> None:
        if not self.source_name:
            return
        # With `per_source`, the instances in one worker must not share what they change.
        if self.state_unknown:
            self._target, self._options = copy.deepcopy((self._target, self._options))
        else:
            self._options = {name: copy.copy(value) for name, value in self._options.items()}
        self._choose_arguments()

    def _call(self, frame: Frame, inputs: Mapping[str, Any]) -> Any:
        values = {**inputs, **self._arguments}
        if "frame" in self._parameters:
            values["frame"] = frame
        positional = [values.pop(name) for name in self._positional]
        return self._target(*positional, **values)

    def _ports(self, result: Any) -> Outputs:
        if result is None or not self.outputs:
            return None
        return {self.outputs[0]: result} if len(self.outputs) == 1 else result


class _Step(CallableNode):
    def process(self, frame: Frame, /, **inputs: Any) -> Any:
        result = self._call(frame, inputs)
        if isinstance(result, types.GeneratorType):
            return self._lists([_as_yielded(item, inputs) for item in result])
        if isinstance(result, (Awaitable, types.AsyncGeneratorType)):
            return self._awaited(result, inputs)
        return self._ports(result)

    async def _awaited(self, result: Any, inputs: Mapping[str, Any]) -> Outputs:
        if isinstance(result, types.AsyncGeneratorType):
            return self._lists([_as_yielded(item, inputs) async for item in result])
        return self._ports(await result)

    def _lists(self, items: list[Any]) -> Outputs:
        if len(self.outputs) < 2:
            return self._ports(items)
        for item in items:
            if not isinstance(item, Mapping) or not item.keys() <= set(self.outputs):
                raise FlowdetError(f"it yielded {item!r:.60}. Yield a dict of {', '.join(self.outputs)}.")
        return {port: [item.get(port) for item in items] for port in self.outputs}


class _AsyncStep(_Step):
    async def process(self, frame: Frame, /, **inputs: Any) -> Outputs:
        return await self._awaited(self._call(frame, inputs), inputs)


class _Generator(CallableNode, Source):
    def frames(self) -> Iterator[Any]:
        for item in self._call(self.next_frame(), {}):
            yield item if isinstance(item, BadFrame) else self._ports(item)


class _AsyncGenerator(CallableNode, Source):
    async def frames(self) -> AsyncIterator[Any]:  # type: ignore[override]
        async with contextlib.aclosing(self._call(self.next_frame(), {})) as items:
            async for item in items:
                yield item if isinstance(item, BadFrame) else self._ports(item)


def _as_yielded(item: Any, inputs: Mapping[str, Any]) -> Any:
    """A copy, since the generator may change the item before its next yield. Inputs cannot change."""
    if type(item) is np.ndarray and not item.dtype.hasobject:
        arrays = (one for one in inputs.values() if isinstance(one, np.ndarray))
        is_view = not item.flags.writeable and any(np.may_share_memory(item, one) for one in arrays)
        return item if is_view else item.copy("K")
    if type(item) in (tuple, list):
        return type(item)(_as_yielded(inner, inputs) for inner in item)
    if type(item) is dict:
        return {key: _as_yielded(inner, inputs) for key, inner in item.items()}
    if callables.is_torch(item, "Tensor"):  # a deep copy of a slice would take the whole tensor along
        return item.clone()
    try:
        return copy.deepcopy(item)
    except TypeError:  # it cannot be sent either, and the port says which part is at fault
        return item


def class_for(target: Callable[..., Any], has_inputs: bool) -> type[Node]:
    """A generator is a source, unless the graph gives it inputs."""
    code = callables.code_of(target)
    marks = (getattr(one, "_flowdet", None) for one in (*callables.layers(target), code))
    declared = next((mark for mark in marks if isinstance(mark, dict)), {})
    optional, stateless = declared.get("optional", ()), declared.get("stateless")

    runs = (code, type(callables.innermost(target)).__call__)
    definitions = (*runs, inspect.unwrap(code))  # a decorator hides that a function yields
    yields_async = any(map(inspect.isasyncgenfunction, definitions))
    yields = yields_async or any(map(inspect.isgeneratorfunction, definitions))
    is_source = yields and not has_inputs
    base: type[CallableNode]
    if is_source:
        base = _AsyncGenerator if yields_async else _Generator
    else:
        base = _AsyncStep if yields_async or any(map(inspect.iscoroutinefunction, runs)) else _Step

    signature = callables.signature_of(target)
    parameters = {
        name: one
        for name, one in signature.parameters.items()
        if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)
    }
    if is_source and "value" not in inspect.signature(code).parameters:
        parameters.pop("value", None)  # it stands for *args
    keyword_only = callables.keyword_only_names(target)
    inputs = [
        name
        for name, one in parameters.items()
        if name != "frame"
        and not is_source
        and (name in optional or (one.default is one.empty and name not in keyword_only))
    ]
    options = {name: one for name, one in parameters.items() if name != "frame" and name not in inputs}

    def goes_by_position(name: str) -> bool:
        # An object is called as people call it. The hooks of a torch module see only positional arguments.
        kind = parameters[name].kind
        as_usual = kind == inspect.Parameter.POSITIONAL_OR_KEYWORD and not inspect.isfunction(target)
        return kind == inspect.Parameter.POSITIONAL_ONLY or (as_usual and name in inputs)

    outputs = declared.get("outputs")
    if outputs is None:
        outputs = () if signature.return_annotation in (None, "None") else ("value",)
    outputs = (outputs,) if isinstance(outputs, str) else tuple(outputs)
    state_unknown = stateless is None and callables.may_keep_state(target)
    namespace = {
        "__doc__": code.__doc__,
        "__module__": callables.name_of(target).partition(":")[0],
        "_target": staticmethod(target),
        "_parameters": parameters,
        "_positional": tuple(itertools.takewhile(goes_by_position, parameters)),
        "is_plain_function": inspect.isfunction(target),
        "state_unknown": state_unknown,
        "inputs": tuple(inputs),
        "outputs": outputs,
        "optional": optional,
        "stateless": not (is_source or state_unknown) if stateless is None else stateless,
    }
    if stateless is None and not is_source and not state_unknown:
        # A function that nothing reads is there for its side effects, which people expect in order.
        namespace["traits"] = Traits(ordered_if_unread=True)
    if len(outputs) == 1 and not yields and (result := _class_of_result(signature.return_annotation, code)):
        namespace["output_facts"] = lambda self, source: {outputs[0]: {VALUE_CLASS: result}}
    name = target.__name__ if inspect.isfunction(target) else callables.name_of(target).partition(":")[2]
    cls = type(name, (base,), namespace)
    declare_options(cls, {name: (_type_of(one, code), one.default) for name, one in options.items()})
    return cls


def _type_of(parameter: inspect.Parameter, code: Callable[..., Any]) -> Any:
    if parameter.annotation is not parameter.empty:
        return evaluated(parameter.annotation, code)
    return str if isinstance(parameter.default, str) else Any


def _class_of_result(annotation: Any, code: Callable[..., Any]) -> str | None:
    """The qualified name of the class that is returned, if no plain value can be of that class."""
    try:
        cls = evaluated(annotation, code)
        if typing.get_origin(cls) in (typing.Union, types.UnionType):
            (cls,) = set(typing.get_args(cls)) - {type(None)}
        cls = typing.get_origin(cls) or cls
        if (
            cls.__module__.partition(".")[0] in ("typing", "typing_extensions", "inspect")
            or cls.__module__ == "collections.abc"
            or issubclass(cls, np.generic | PurePath | Awaitable)
            or any(issubclass(plain, cls) for plain in _PLAIN)
        ):
            return None
    except Exception:  # several classes, a TypedDict, a protocol, or text that only a type checker can read
        return None
    return str(cls.__qualname__)
