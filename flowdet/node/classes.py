"""From a node's import path, or its class or function itself, to a class that can be instantiated."""

import importlib
import inspect
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from flowdet.errors import FlowdetError
from flowdet.node import Node, tell
from flowdet.node.functions import class_for
from flowdet.node.options import refuse_reserved_options
from flowdet.node.user_files import file_of, import_file


def module_of(import_path: str) -> ModuleType:
    """An import path is /absolute/file.py:NAME or package.module:NAME."""
    file = file_of(import_path)
    return import_file(file) if file else importlib.import_module(import_path.rpartition(":")[0])


def load_class(import_path: str, target: Any = None) -> type[Node]:
    return node_class(target or getattr(module_of(import_path), import_path.rpartition(":")[2]))


def make_node(import_path: str, target: Any, options: Mapping[str, Any], agreed: Mapping[str, Any]) -> Node:
    """A new instance. `agreed` holds the facts and needs that the graph's check found at its ports."""
    node = load_class(import_path, target)(**options)
    tell(node, agreed)
    return node


def node_class(target: Any) -> type[Node]:
    if isinstance(target, type) and issubclass(target, Node):
        refuse_reserved_options(target)
        return target
    if inspect.isfunction(target):
        return class_for(target)
    if isinstance(target, Node):
        raise FlowdetError(f'give the class {type(target).__name__} itself, with its values under "options".')
    name = getattr(target, "__name__", type(target).__name__)
    raise FlowdetError(
        f'"{name}" is not a node. Derive it from flowdet.Node or flowdet.Source, or use a function.'
    )
