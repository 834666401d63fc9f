"""Whether two layouts gave the same results: the boxes, or whatever else reaches a graph's sinks.

Threads and batches change the order in which floats are summed, so floats may differ in their last digits.
Everything else, such as the number of boxes and their classes, must be equal.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from flowdet.graph.plan import Plan, Port

TOLERANCE = 1e-4  # relative: a twentieth of a pixel at 500
MAX_SAMPLED = 20_000  # elements of one array

Results = dict[tuple[str, int, str], Any]  # by source, index and port


def result_ports(plan: Plan) -> list[Port]:
    """What the sinks read, or else the outputs that nothing reads."""
    main = {name: node for name, node in plan.nodes.items() if name not in plan.side_nodes}
    sunk = [
        output for output, reader in plan.edges() if reader.node in main and not main[reader.node].outputs
    ]
    unread = [
        Port(name, port)
        for name, node in main.items()
        for port in node.outputs
        if not plan.outputs_read[name]
    ]
    return list(dict.fromkeys(sunk or unread))


def kept(value: Any) -> Any:
    """The value, made small enough to keep for every frame: a large array becomes its shape and a sample."""
    if isinstance(value, np.ndarray) and value.size > MAX_SAMPLED:
        return [value.shape, value.flat[:: value.size // MAX_SAMPLED | 1]]
    if isinstance(value, Mapping):
        return {key: kept(inner) for key, inner in value.items()}
    return [kept(inner) for inner in value] if isinstance(value, list | tuple) else value


def differences(before: Results, after: Results) -> list[tuple[str, int, str]]:
    return sorted(key for key in before.keys() | after.keys() if not _same(before.get(key), after.get(key)))


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    if type(one) is not type(other):
        return False
    if not isinstance(one, np.ndarray | np.generic | float):
        return bool(one == other)
    one, other = np.asarray(one), np.asarray(other)
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    if one.dtype.kind in "fc":
        return bool(np.allclose(one, other, TOLERANCE, 10 * TOLERANCE, equal_nan=True))
    return bool(np.array_equal(one, other))
