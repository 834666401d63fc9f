"""A node's state as bytes, and back. Journals store it as the second of a pair, whose first is unused."""

from typing import Any

import numpy as np

from flowdet.engine.wire.values import pack_value, unpack_value
from flowdet.errors import FlowdetError
from flowdet.node import defines


def save_state(node: Any) -> bytes:
    try:
        return pack_value([None, node.snapshot() if defines(node, "snapshot") else None])
    except FlowdetError as error:
        raise FlowdetError(f"snapshot(): {error}") from None


def restore_state(node: Any, state: bytes) -> None:
    if defines(node, "restore"):
        node.restore(_writable(unpack_value(state)[1]))


def _writable(state: Any) -> Any:
    """A restored node goes on to update its state in place."""
    if isinstance(state, np.ndarray):
        return state.copy()
    if isinstance(state, dict):
        return {key: _writable(value) for key, value in state.items()}
    if isinstance(state, list | tuple):
        return type(state)(map(_writable, state))
    return state
