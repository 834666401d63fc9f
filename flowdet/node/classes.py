"""From a node's import path, or its class or callable itself, to a class that can be instantiated."""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from flowdet.errors import FlowdetError
from flowdet.node import Node, tell
from flowdet.node.callables import Held
from flowdet.node.functions import class_for
from flowdet.node.options import refuse_reserved_options
from flowdet.node.user_files import file_of, import_file


def module_of(import_path: str) -> ModuleType:
    """An import path is /absolute/file.py:NAME or package.module:NAME."""
    file = file_of(import_path)
    return import_file(file) if file else importlib.import_module(import_path.rpartition(":")[0])


def load_class(import_path: str, target: Any, has_inputs: bool) -> type[Node]:
    if target is None:
        target = getattr(module_of(import_path), import_path.rpartition(":")[2])
    return node_class(target.callable if isinstance(target, Held) else target, has_inputs)


def make_node(import_path: str, target: Any, options: Mapping[str, Any], agreed: Mapping[str, Any]) -> Node:
    """A new instance. `agreed` holds the facts and needs that the graph's check found at its ports."""
    has_inputs = bool(
        agreed.get("facts")
    )  # each connected input has an entry, even if nothing is known of it
    node = load_class(import_path, target, has_inputs)(**options)
    tell(node, agreed)
    return node


def node_class(target: Any, has_inputs: bool = False) -> type[Node]:
    """`has_inputs` says whether the graph connects any, which decides whether a generator is a source."""
    if isinstance(target, type) and issubclass(target, Node):
        refuse_reserved_options(target)
        return target
    if isinstance(target, Node):
        raise FlowdetError(f'give the class {type(target).__name__} itself, with its values under "options".')
    # Any other class, apart from conversions such as `float`, was probably meant as a Node or an object.
    if callable(target) and (not isinstance(target, type) or target.__module__ in ("builtins", "numpy")):
        return class_for(target, has_inputs)
    name = getattr(target, "__name__", type(target).__name__)
    raise FlowdetError(
        f'"{name}" is not a node. Derive it from flowdet.Node or flowdet.Source, or use a function or an '
        "object that can be called."
    )
