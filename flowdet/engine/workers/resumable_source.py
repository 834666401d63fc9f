"""Brings a `frames()` source back to exactly the frame that it would have yielded next.

A snapshot taken at a `yield` may stand for that frame or for the next, depending on where the source moves
its position. Unless the source's traits say which, it is tested: the source goes back one snapshot, and the
state that it has at its first frame shows which frame that is. If it matches neither known state, as when
the state also counts reads, the source goes back to its state after `setup`, which leaves no doubt.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from flowdet.engine.wire.values import pack_value, unpack_value
from flowdet.engine.workers.snapshots import restore_state, save_state
from flowdet.errors import BadFrame, FlowdetError
from flowdet.node import Frame, Outputs, note
from flowdet.node.caller import NodeCaller


class Bookmark(NamedTuple):
    """Once restored, `state` is known to yield that frame first."""

    state: bytes
    frame: int


class Probe(NamedTuple):
    """The states at a frame and at the one after. They differ, and no earlier frame had the first."""

    state: bytes
    next_state: bytes
    frame: int


class ResumableSource:
    def __init__(self, set_up: Callable[[], NodeCaller], snapshot: bytes | None, next_index: int) -> None:
        self._set_up = set_up
        self._wanted = next_index  # frames before this one have been delivered already
        self._caller = set_up()
        node = self._caller.node
        self._moves = node.traits.position_moves
        self._probe: Probe | None = None
        self._last: bytes | None = None  # the state at the last frame
        self._last_moved = False
        if snapshot is None:  # a new run, or one whose frames so far were read by replicas
            self._bookmark = Bookmark(save_state(node), 0)
        else:
            saved = unpack_value(snapshot)
            self._bookmark = Bookmark(*saved["bookmark"])
            self._probe = saved["probe"] and Probe(*saved["probe"])
            restore_state(node, (self._probe or self._bookmark).state)
        self._probing = self._probe is not None
        self._index = (self._probe or self._bookmark).frame  # of the frame that the generator yields next

    @property
    def generator(self) -> Iterator[Any] | None:
        return self._caller.generator

    def snapshot(self) -> bytes:
        return pack_value({"bookmark": tuple(self._bookmark), "probe": self._probe and tuple(self._probe)})

    def pull(self, frame: Frame) -> Outputs | BadFrame | StopIteration:
        """Gives None for each frame that is only read again on the way back."""
        if self._index != frame.index:
            frame.index, frame.name = self._index, str(self._index)
        outputs = self._caller.pull(frame)
        if outputs is None:
            return None
        ended = isinstance(outputs, StopIteration)
        state = None if ended else save_state(self._caller.node)
        if self._probing and not self._passes_probe(state):
            return None
        if state is None:
            if self._index < self._wanted:
                raise FlowdetError(
                    f"it had given {self._wanted} frames, but once restored it ends after {self._index}. "
                    "Its input has changed, or its snapshot() lacks a part of its position."
                )
            return outputs
        index, self._index = self._index, self._index + 1
        self._mark(state, index)
        return outputs if index >= self._wanted else None

    def _passes_probe(self, state: bytes | None) -> bool:
        assert self._probe
        self._probing = False
        if state == self._probe.next_state:
            self._index += 1
        elif state != self._probe.state:
            self._index = self._bookmark.frame
            note(
                f'the source "{self._caller.node.node_name}" is read again from frame {self._index} to find '
                "its place, as its snapshot holds more than its position. To skip that, give it "
                'traits = flowdet.Traits(position_moves="before_yield"), or "after_yield".'
            )
            self._caller.close()
            self._caller = self._set_up()
            restore_state(self._caller.node, self._bookmark.state)
            return False
        return True

    def _mark(self, state: bytes, index: int) -> None:
        if self._moves:
            self._bookmark, self._probe = Bookmark(state, index + (self._moves == "before_yield")), None
            return
        moved = state != self._last
        if moved and self._last_moved and self._last is not None:
            self._probe = Probe(self._last, state, index - 1)
        self._last, self._last_moved = state, moved

    def close(self) -> None:
        self._caller.close()
