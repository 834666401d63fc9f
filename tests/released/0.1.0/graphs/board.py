"""The node that stands in for the board's NPU in dod-board.yaml."""

import time

from pydantic import NonNegativeFloat

import flowdet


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
        time.sleep(self.ms / 1000)
