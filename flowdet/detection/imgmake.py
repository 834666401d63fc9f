from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdet.detection.with_model import COLOUR_ORDER, LAYOUT, WITHOUT_BLACK
from flowdet.errors import FlowdetError
from flowdet.model.backends import PACKED
from flowdet.model.packing import LANES, laid_out
from flowdet.node import Frame, Node, Tensor, overrides_process


class ImgMake(Node):
    """Packs a picture as the board's ImageMake does: int8 [1,1,H,W,4], pixel XOR 0x80, spare channels 0.

    Six channels take two groups of four, [1,2,H,W,4]. A stack of N pictures gives [N,1,H,W,4].

    Where only `npu` nodes read it, it makes what their backend takes instead. For uint8 [N,H,W,C], which most
    NPUs take, that is the picture itself, and nothing is copied.

    make:
      type: imgmake
      inputs: {image: pre.image}
    """

    inputs = ("image",)
    outputs = ("tensor",)
    stateless = True
    accepts = {"image": Tensor("uint8")}
    gives = {"tensor": Tensor("int8", (None, None, None, None, LANES))}

    def preflight_inputs(self, connected: Mapping[str, Any]) -> dict[str, Any] | None:
        shapes = [one.shape or () for one in connected.get("image", ()) if isinstance(one, Tensor)]
        if not shapes or any(len(shape) < 2 for shape in shapes):
            return None
        sizes = [shape[1:3] if len(shape) == 4 else shape[:2] for shape in shapes]
        return {"tensor": [Tensor("int8", (None, None, *size, LANES)) for size in sizes]}

    def output_facts(self, source: str) -> dict[str, Any]:
        order = self.facts_at("image", COLOUR_ORDER).get(source)
        return {"tensor": {COLOUR_ORDER: order}} if order else {}

    def input_needs(self) -> dict[str, Any]:
        return {"image": {WITHOUT_BLACK: self.need_at("tensor", WITHOUT_BLACK)}}

    @property
    def _layout(self) -> str:
        """A subclass with a `process` of its own may go on to work with the packed tensor."""
        return PACKED if overrides_process(self, ImgMake) else self.need_at("tensor", LAYOUT) or PACKED

    def process(self, frame: Frame, image: NDArray[Any]) -> dict[str, Any]:
        stack = image if image.ndim == 4 else np.atleast_3d(image)[None]
        if stack.dtype != np.uint8 or stack.ndim != 4 or stack.shape[3] not in (1, 2, 3, 4, 6):
            raise FlowdetError(
                f"the image must be uint8 [H,W,C] of 1 to 4 or 6 channels, "
                f"not {Tensor(image.dtype, image.shape)}. Put a preprocess node before this one."
            )
        return {"tensor": laid_out(stack, self._layout, frame.empty)}
