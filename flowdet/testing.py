"""Runs one node alone, in this process, the way a graph would.

Unlike a direct call of `process`, this makes the inputs read-only, passes the outputs through the wire
format, and calls `setup` and `close`. Exceptions are the node's own.
"""

import contextlib
import copy
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from flowdet.engine.wire.values import pack_any, unpack_any
from flowdet.errors import BadFrame
from flowdet.graph.check.node_spec import list_items, port_names
from flowdet.graph.classes import absolute_type, find_target
from flowdet.node import Fact, Frame, Need, Node, Outputs, Source, agreed_values, tell
from flowdet.node.caller import NodeCaller
from flowdet.node.classes import node_class
from flowdet.node.listing import Listing

__all__ = ["run_node"]


def run_node(
    node: Any,
    inputs: Iterable[Mapping[str, Any]] | Mapping[str, Any] = (),
    *,
    options: Mapping[str, Any] | None = None,
    frames: int | None = None,
    out_dir: str | Path | None = None,
    facts: Mapping[str, Mapping[Fact[Any], Any]] | None = None,
    needs: Mapping[str, Mapping[Need[Any], Any]] | None = None,
) -> list[dict[str, Any] | None]:
    """The node's outputs for each frame of `inputs`, or for a source's first `frames` frames.

    `node` is an instance, a class, any callable, or a type as in a graph file. `facts` are those of its
    inputs, and `needs` those of its outputs' readers, by port, as the check of a graph would find them.
    """
    if not isinstance(node, Node):
        target = find_target(absolute_type(node, Path.cwd())) if isinstance(node, str) else node
        node = node_class(target, has_inputs=bool(inputs))(**(options or {}))
    with tempfile.TemporaryDirectory(prefix="flowdet-test-") as scratch:
        node.out_dir = Path(out_dir or scratch)
        checked = copy.copy(node)  # in a graph, these two run in the supervisor and the rest in a worker
        checked.preflight()
        if facts or needs:
            by_source = {port: {"source": known} for port, known in (facts or {}).items()}
            tell(node, _as_sent(agreed_values(by_source, needs or {})))
        items = list_items(checked) if isinstance(checked, Source) else None
        declared = port_names(node, "outputs")
        with contextlib.closing(NodeCaller(node, declared, port_names(node, "optional"))) as caller:
            if items is not None:
                results = _loaded(caller, Listing(items))
            elif isinstance(node, Source):
                results = _pulled(caller)
            else:
                results = _processed(caller, [inputs] if isinstance(inputs, Mapping) else inputs)
            return [
                _as_sent(dict(outputs)) if declared and outputs is not None else None
                for outputs in itertools.islice(results, frames)
            ]


def _loaded(caller: NodeCaller, listing: Listing) -> Iterator[Outputs]:
    for index in range(len(listing)):
        name, time, item = listing[index]
        yield caller.load(Frame("source", index, name, time), _as_sent(item))


def _pulled(caller: NodeCaller) -> Iterator[Outputs]:
    index = 0
    while not isinstance(outputs := caller.pull(Frame("source", index, str(index))), StopIteration):
        if isinstance(outputs, BadFrame):
            raise outputs
        if outputs is not None:
            index += 1
            yield outputs


def _processed(caller: NodeCaller, inputs: Iterable[Mapping[str, Any]]) -> Iterator[Outputs]:
    for index, values in enumerate(inputs):
        yield caller.process(Frame("source", index, str(index)), _as_sent(dict(values)))


def _as_sent(value: Any) -> Any:
    return unpack_any(pack_any(value))
