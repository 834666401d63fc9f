"""The job that each machine is sent: the remote part of a plan, and the files that it needs.

Files are unpacked at their own paths under a private root, so relative imports and weight files are found.
"""

import ast
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from flowdet.cluster.split import Split
from flowdet.engine import wire
from flowdet.engine.workers.class_transfer import pack_class, unpack_class
from flowdet.errors import FlowdetError, GraphError
from flowdet.graph.plan import Device, NodePlan, Plan, Port
from flowdet.node_files import file_of

_INSTALLED = [Path(sysconfig.get_path(kind)) for kind in ("stdlib", "purelib", "platlib")]


@dataclass(frozen=True)
class RemotePlan(Plan):
    """A plan some of whose outputs are read by the driver."""

    read: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    crossing: frozenset[Port] = frozenset()

    @cached_property
    def outputs_read(self) -> dict[str, tuple[str, ...]]:
        return dict(self.read)


def pack(split: Split) -> bytes:
    plan = split.plan
    nodes = [node.with_options(node.traits.pinned_options) for node in split.remote.values()]
    code = {path: root for node in nodes for path, root in _code(node)}
    paths = {*code, *(path for node in nodes if not node.is_source for path in _files_read(node))}
    try:
        contents = {str(path): path.read_bytes() for path in paths}
    except OSError as error:
        raise GraphError(
            f"cannot read {error.filename} to send it to the cluster: {error.strerror}."
        ) from None
    return wire.pack_value(
        {
            "nodes": [_packed(node) for node in nodes],
            "devices": {name: vars(device) for name, device in plan.devices.items()},
            "keys": {
                "name": plan.name,
                "window": plan.window,
                "memory": plan.memory,
                "read": plan.outputs_read,
            },
            "crossing": list(split.crossing),
            "files": contents,
            "import_roots": sorted(set(code.values())),
        }
    )


def unpack(packed: bytes, root: Path) -> RemotePlan:
    given = wire.unpack_value(packed)

    def here(path: str | Path) -> Path:
        return root / os.path.normpath(path).lstrip("/")

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(moved, value))
        sent = isinstance(value, str | Path) and str(value) in given["files"]
        return type(value)(here(value)) if sent else value

    for path, content in given["files"].items():
        here(path).parent.mkdir(parents=True, exist_ok=True)
        here(path).write_bytes(content)
    sys.path[:0] = [str(here(folder)) for folder in given["import_roots"]]
    nodes = {}
    for keys in given["nodes"]:
        node = NodePlan(**keys)
        file = file_of(node.type)
        nodes[node.name] = replace(
            node,
            type=f"{here(file)}:{node.type.rpartition(':')[2]}" if file else node.type,
            target=node.target and unpack_class(node.target),
            options=moved(node.options),
            inputs={port: tuple(map(Port._make, outputs)) for port, outputs in node.inputs.items()},
        )
    devices = {name: Device(**keys) for name, keys in given["devices"].items()}
    return RemotePlan(
        nodes, devices=devices, crossing=frozenset(map(Port._make, given["crossing"])), **given["keys"]
    )


def _packed(node: NodePlan) -> dict[str, Any]:
    try:
        target = node.target and pack_class(node.target)
        keys = vars(node) | {"target": target, "options": dict(node.options), "inputs": dict(node.inputs)}
        del keys["traits"]  # only the driver reads them
        wire.pack_value(keys)
    except Exception as error:
        raise GraphError(f'node "{node.name}" cannot be sent to the cluster: {error}') from None
    return keys


def _files_read(node: NodePlan) -> Iterator[Path]:
    for path in filter(Path.is_absolute, map(Path, node.reads)):
        if path.is_file():
            yield path
            if path.suffix.lower() == ".onnx":
                yield from _weights_of(path)


def _weights_of(model: Path) -> list[Path]:
    from flowdet.model import proto

    try:
        return [model.parent / name for name in proto.weight_files(proto.parse(model.read_bytes(), model))]
    except FlowdetError:
        return []  # the node that reads it is the one to complain


def _code(node: NodePlan) -> Iterator[tuple[Path, Path]]:
    """A user's file and those that it imports from beside it, each with the folder that they import from."""
    if ":" not in node.type:
        return
    module = node.type.rpartition(":")[0]
    file, depth = file_of(node.type), 0
    if file is None:
        origin = getattr(sys.modules.get(module), "__file__", None)
        if not origin or not origin.endswith(".py") or not os.path.isfile(origin):
            return
        file = Path(origin).absolute()
        depth = module.count(".") + (file.name == "__init__.py")
        if module.partition(".")[0] == "flowdet" or any(map(file.is_relative_to, _INSTALLED)):
            return
    root = file.parents[depth]
    found, to_read = set(), [file, *(_module_files(root, module) if depth else ())]
    while to_read:
        if (path := to_read.pop()) not in found:
            found.add(path)
            to_read += [file for name in _imports(path, root) for file in _module_files(root, name)]
            yield path, root


def _imports(path: Path, root: Path) -> Iterator[str]:
    """Read from the text, so that an import inside setup() counts too."""
    package = ".".join(path.parent.relative_to(root).parts)
    try:
        statements = list(ast.walk(ast.parse(path.read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and statement.level <= package.count(".") + bool(package):
            home = importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
            yield from (f"{home}.{alias.name}" for alias in statement.names)


def _module_files(root: Path, name: str) -> Iterator[Path]:
    parts = name.split(".")
    for length in range(1, len(parts) + 1) if parts[0] != "flowdet" else ():
        stem = root.joinpath(*parts[:length])
        yield from filter(Path.is_file, (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"))
