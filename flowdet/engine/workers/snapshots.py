"""A node's state as bytes, and back. Journals store it as the second of a pair, whose first is unused."""

from collections import deque
from typing import Any

import numpy as np

from flowdet.engine.wire.values import pack_value, unpack_value
from flowdet.errors import FlowdetError
from flowdet.node import defines

_PAIR = pack_value([None, None])[:-1]  # the bytes that come before the second of a pair


def save_state(node: Any) -> bytes:
    try:
        return _PAIR + pack_value(node.snapshot() if defines(node, "snapshot") else None)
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
        for key, value in state.items():
            state[key] = _writable(value)
    elif isinstance(state, deque):
        return deque(map(_writable, state), state.maxlen)
    elif isinstance(state, list | tuple):
        return type(state)(map(_writable, state))
    return state
