"""Starts a live source again, after a pause, whenever it raises."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from flowdet.errors import BadFrame
from flowdet.node import Frame, Outputs, note
from flowdet.node.caller import NodeCaller

BACK_OFF_S = (0.25, 0.5, 1, 2, 4, 5)
NAP_S = 0.02  # it answers "not yet" this often while it waits, so that it can be stopped


class LiveSource:
    def __init__(self, set_up: Callable[[], NodeCaller]) -> None:
        self._set_up = set_up
        self._caller: NodeCaller | None = None
        self._setup_error: BaseException | None = None
        self._failures = 0  # since the last frame
        self._retry_at = 0.0
        try:
            self._caller = set_up()
        except (Exception, SystemExit) as error:
            self._setup_error = error  # raised at the first pull, where it stops only this source

    @property
    def generator(self) -> Iterator[Any] | None:
        return self._caller.generator if self._caller else None

    def pull(self, frame: Frame) -> Outputs | BadFrame | StopIteration:
        if self._retry_at and time.monotonic() < self._retry_at:
            time.sleep(NAP_S)
            return None
        try:
            if error := self._setup_error:
                self._setup_error = None
                raise error
            self._caller = self._caller or self._set_up()
            outputs = self._caller.pull(frame)
        except (Exception, SystemExit):
            self._retry_at = time.monotonic() + BACK_OFF_S[min(self._failures, len(BACK_OFF_S) - 1)]
            self._failures += 1
            try:
                self.close()
            except Exception as error:  # the first error is the one to report
                note(f'the source "{frame.source}" also failed in close(): {error}')
            raise
        if outputs is not None:
            self._failures, self._retry_at = 0, 0.0
        return outputs

    def close(self) -> None:
        caller, self._caller = self._caller, None
        if caller:
            caller.close()
