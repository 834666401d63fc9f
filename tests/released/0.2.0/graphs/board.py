"""The node that stands in for the board's NPU in dod-board.yaml."""

import time

from pydantic import NonNegativeFloat

import flowdet

SPIN_S = 0.0003  # a sleep ends about this late, and the board's time has its waking up in it already


class Hold(flowdet.Node):
    """Takes both tensors and is busy for `ms`. It emulates the NPU's timing only, and detects nothing."""

    inputs = ("rgb", "ir")
    stateless = True

    ms: NonNegativeFloat = 30.45

    def preflight(self):
        flowdet.note(
            f"This is an emulation of timing: the NPU is a {self.ms:g} ms wait, and detects nothing."
        )

    def process(self, frame, rgb, ir):
        until = time.perf_counter() + self.ms / 1000
        time.sleep(max(0.0, self.ms / 1000 - SPIN_S))
        while time.perf_counter() < until:
            pass
