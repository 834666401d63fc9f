"""Converts a feed's values for the inputs that ask for it in `Traits.from_feed`.

The feed gains an output for each port and function, and those inputs are connected to that output. So every
other reader of the port, the caller's results included, still gets what was fed.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from flowdet.api.handover import Values, is_large_array
from flowdet.errors import BadFrame, FlowdetError
from flowdet.graph.plan import Plan, Port

Convert = Callable[[Mapping[str, Any]], Mapping[str, Any]]


class FeedConversion:
    """Converts nothing until `connect` has been called."""

    def __init__(self) -> None:
        self._outputs: dict[Convert, dict[str, str]] = {}  # for each function, its output for each port
        self._read: set[str] = set()

    def connect(self, plan: Plan, wanted: Collection[Port]) -> Plan:
        """The plan with the new outputs. `wanted` are the ports that the caller collects."""
        feed = next(node for node in plan.nodes.values() if node.is_source)
        nodes = dict(plan.nodes)
        for port in feed.outputs:
            for output, reader in plan.readers[feed.name]:
                if output == port and (convert := _asked_by(plan, reader)):
                    number = list(self._outputs | {convert: {}}).index(convert)
                    converted = self._outputs.setdefault(convert, {})[port] = f"{port}_converted_{number}"
                    node = nodes[reader.node]
                    inputs = {**node.inputs, reader.name: (Port(feed.name, converted),)}
                    nodes[node.name] = replace(node, inputs=inputs)
        added = [output for outputs in self._outputs.values() for output in outputs.values()]
        nodes[feed.name] = replace(feed, outputs=(*feed.outputs, *added))
        plan = replace(plan, nodes=nodes)
        self._read = {*plan.outputs_read[feed.name], *(one.name for one in wanted if one.node == feed.name)}
        return plan

    def outputs(self, fed: Values, empty: Callable[[Any, Any], np.ndarray] | None) -> Values:
        """What the feed yields. `empty` gives shared memory, and is None if the arrays are there already."""
        if isinstance(fed, BadFrame) or not self._outputs:
            return fed
        values = dict(fed)
        for convert, outputs in self._outputs.items():
            given = {port: fed[port] for port in outputs if fed.get(port) is not None}
            try:
                values |= {outputs[port]: value for port, value in convert(given).items()}
            except Exception as error:
                return BadFrame(f"what was fed as {' and '.join(given)} cannot be read: {error}")
        if empty:
            self._copy_once(values, empty)
        return values

    def _copy_once(self, values: dict[str, Any], empty: Callable[[Any, Any], np.ndarray]) -> None:
        """An array that needed no conversion may be on several outputs, and each would copy it."""
        large = {port: values[port] for port in self._read if is_large_array(values.get(port))}
        for identity, count in Counter(map(id, large.values())).items():
            if count > 1:
                ports = [port for port, value in large.items() if id(value) == identity]
                array = large[ports[0]]
                try:
                    shared = empty(array.shape, array.dtype)
                except FlowdetError:  # no memory is left, which sending the array will report
                    return
                np.copyto(shared, array)
                values.update(dict.fromkeys(ports, shared))


def _asked_by(plan: Plan, reader: Port) -> Convert | None:
    """A node that only passes a value on asks for what all its own readers do."""
    traits = plan.nodes[reader.node].traits
    if reader.name in traits.from_feed:
        return traits.from_feed[reader.name]
    passed_to = traits.passes_on.get(reader.name)
    asked = {_asked_by(plan, onward) for output, onward in plan.readers[reader.node] if output == passed_to}
    return asked.pop() if len(asked) == 1 else None
