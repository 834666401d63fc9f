import time
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from flowdet.node import Frame, Node, Traits


class Delay(Node):
    """Passes a value on after a fixed time, to stand in for hardware that is not at hand.

    hold:
      type: delay
      inputs: {value: blur}
      options: {ms: 30}
    """

    inputs = ("value",)
    outputs = ("value",)
    stateless = True

    ms: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    """Milliseconds to hold each frame."""

    @cached_property
    def traits(self) -> Traits:
        return Traits(wait_ms=self.ms, passes_on={"value": "value"})

    def process(self, frame: Frame, value: Any) -> dict[str, Any]:
        if self.ms:
            time.sleep(self.ms / 1000)
        return {"value": value}
