"""The job that each machine is sent: the remote part of a plan, and the files that it needs.

Files are unpacked at their own paths under a private root, so relative imports and weight files are found.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from flowdet.cluster.split import Split
from flowdet.engine.source_files import source_of
from flowdet.engine.wire.objects import pack_class, unpack_class
from flowdet.engine.wire.values import pack_any, unpack_any
from flowdet.errors import GraphError
from flowdet.graph.plan import Device, NodePlan, Plan, Port
from flowdet.node.user_files import file_of


@dataclass(frozen=True)
class RemotePlan(Plan):
    """A plan in which the driver reads some of the outputs."""

    read: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    crossing: frozenset[Port] = frozenset()

    @cached_property
    def outputs_read(self) -> dict[str, tuple[str, ...]]:
        return dict(self.read)


def pack(split: Split) -> bytes:
    plan = split.plan
    nodes = [node.with_options(node.traits.pinned_options) for node in split.remote.values()]
    sources = filter(None, {source_of(node.type) for node in nodes})
    to_send = (source for source in sources if not source.installed)
    code = {path: source.root for source in to_send for path in source.files()}
    paths = {path: path for path in code}
    paths.update(file for node in nodes if not node.is_source for file in _files_read(node))
    try:
        contents = {str(sent): path.read_bytes() for sent, path in paths.items()}
    except OSError as error:
        raise GraphError(
            f"cannot read {error.filename} to send it to the cluster: {error.strerror}."
        ) from None
    return pack_any(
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
    given = unpack_any(packed)

    def here(path: str | Path) -> Path:
        return root / os.path.normpath(path).lstrip("/")

    def moved(value: Any) -> Any:
        if type(value) is dict:
            return {key: moved(inner) for key, inner in value.items()}
        if type(value) in (list, tuple):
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
        keys["agreed"] = dict(node.agreed)
        del keys["traits"]  # only the driver reads them
        pack_any(keys)
    except Exception as error:
        raise GraphError(f'node "{node.name}" cannot be sent to the cluster: {error}') from None
    return keys


def _files_read(node: NodePlan) -> Iterator[tuple[Path, Path]]:
    """For each file that the node reads: the path under which it is sent, and its path on the driver."""
    for path in filter(Path.is_absolute, map(Path, node.reads)):
        if path.is_file():
            yield path, path
    yield from node.traits.extra_files.items()
