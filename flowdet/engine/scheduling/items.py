"""`map`: a frame's task becomes one for each item, and their outputs become lists again."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from flowdet.engine.scheduling.state import Task
from flowdet.engine.wire.messages import ORDERS, Payload, make_payload

Inputs = dict[str, Payload]


@dataclass(slots=True, eq=False)
class Gather:
    """A frame's items at a mapped stage."""

    task: Task  # the frame's own, which ends with its last item
    outputs: list[Inputs]  # of each item so far
    items: list["ItemTask"] = field(default_factory=list)
    open: int = 0
    failed: bool = False


@dataclass(slots=True, eq=False, kw_only=True)
class ItemTask(Task):
    gather: Gather
    position: int


def split(task: Task) -> list[Inputs | None]:
    """The inputs of each item, or None for one that lacks an input that the node needs."""
    node = task.step.stage.node
    lists = {
        port: payload.body.get("items") if isinstance(payload.body, dict) else None
        for port, payload in task.inputs.items()
        if port in node.map
    }
    if None in lists.values() or len({len(items or ()) for items in lists.values()}) > 1:
        return [task.inputs | {ORDERS: Payload({"not_items": True}, [], 0)}]
    shared = {port: payload for port, payload in task.inputs.items() if port not in lists}
    items: list[Inputs | None] = []
    for parts in zip(*(items or () for items in lists.values()), strict=True):
        own = {port: make_payload(part) for port, part in zip(lists, parts, strict=True) if part}
        items.append(shared | own if all(port in own or port in node.optional for port in lists) else None)
    return items


def join(outputs: list[Inputs], ports: Iterable[str]) -> Inputs:
    """A list for each port, with None for an item that gave nothing on it."""
    joined = {}
    for port in ports:
        parts = [own.get(port) for own in outputs]
        buffers = {buffer for part in parts if part for buffer in part.buffers}
        joined[port] = Payload({"items": parts}, list(buffers), sum(part.nbytes for part in parts if part))
    return joined
