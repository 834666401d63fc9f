"""Runs one node alone, in this process, the way a graph would.

Unlike a direct call of `process`, this makes the inputs read-only, passes the outputs through the wire
format, and calls `setup` and `close`. Exceptions are the node's own.
"""

import copy
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from flowdet.engine.wire import pack_value, unpack_value
from flowdet.errors import BadFrame, FlowdetError, did_you_mean
from flowdet.graph.check.node_spec import list_items, port_names
from flowdet.graph.classes import absolute_type, find_target, node_class
from flowdet.graph.listing import Listing
from flowdet.node import Frame, Node, Source

__all__ = ["run_node"]


def run_node(
    node: Any,
    inputs: Iterable[Mapping[str, Any]] | Mapping[str, Any] = (),
    *,
    options: Mapping[str, Any] | None = None,
    frames: int | None = None,
    out_dir: str | Path | None = None,
) -> list[dict[str, Any] | None]:
    """The node's outputs for each frame of `inputs`, or for a source's first `frames` frames.

    `node` is an instance, a class, a function, or a type as in a graph file.
    """
    if not isinstance(node, Node):
        target = find_target(absolute_type(node, Path.cwd())) if isinstance(node, str) else node
        node = node_class(target)(**(options or {}))
    with tempfile.TemporaryDirectory(prefix="flowdet-test-") as scratch:
        node.out_dir = Path(out_dir or scratch)
        checked = copy.copy(node)  # in a graph, these two run in the supervisor and the rest in a worker
        checked.preflight()
        items = list_items(checked) if isinstance(checked, Source) else None
        node.setup()
        try:
            given = [inputs] if isinstance(inputs, Mapping) else inputs
            outputs = _produce(node, items) if isinstance(node, Source) else _process(node, given)
            return [_as_sent(node, values) for values in itertools.islice(outputs, frames)]
        finally:
            node.close()


def _produce(source: Source, items: Iterable[Any] | None) -> Iterator[Any]:
    if items is None:
        yield from (outputs for outputs in source.frames() if outputs is not None)
        return
    listing = Listing(items)
    for index in range(len(listing)):
        name, time, item = listing[index]
        yield source.load(Frame("source", index, name, time), unpack_value(pack_value(item)))


def _process(node: Node, inputs: Iterable[Mapping[str, Any]]) -> Iterator[Any]:
    absent = dict.fromkeys(port_names(node, "optional"))
    for index, values in enumerate(inputs):
        yield node.process(
            Frame("source", index, str(index)), **absent | unpack_value(pack_value(dict(values)))
        )


def _as_sent(node: Node, outputs: Any) -> dict[str, Any] | None:
    declared = port_names(node, "outputs")
    if isinstance(outputs, BadFrame):
        raise outputs
    if outputs is None or not declared:
        return None
    if not isinstance(outputs, Mapping):
        raise FlowdetError(
            f"{type(node).__name__} gave a {type(outputs).__name__}. Give a dict of outputs, or None."
        )
    for port in outputs.keys() - declared:
        raise FlowdetError(f'{type(node).__name__} has no output "{port}". {did_you_mean(port, declared)}')
    return dict(unpack_value(pack_value(dict(outputs))))
