"""Settings that differ by replica, so that each can take a core or a GPU of its own."""

from collections.abc import Mapping
from typing import Any

REPLICA = "{replica}"


def for_replica(value: Any, replica: int) -> Any:
    """With the number in place of each {replica}."""
    if isinstance(value, str):
        return replica if value == REPLICA else value.replace(REPLICA, str(replica))
    if isinstance(value, Mapping):
        if value == {"replica": None}:  # which is how YAML reads it without quotes
            return replica
        return {key: for_replica(inner, replica) for key, inner in value.items()}
    return [for_replica(inner, replica) for inner in value] if isinstance(value, list) else value
