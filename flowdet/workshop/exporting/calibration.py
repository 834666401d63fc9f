"""The pictures from which a vendor's compiler learns its ranges."""

from collections.abc import Iterable, Iterator
from typing import Any

import cv2

from flowdet.errors import FlowdetError
from flowdet.model.backends.rknn_host import CALIBRATION_LIST, CALIBRATION_PICTURES
from flowdet.workshop.comparing.samples import PackedSample

PICTURES, LIST = CALIBRATION_PICTURES, CALIBRATION_LIST


def calibration_files(
    samples: Iterable[PackedSample], *, separator: str, with_folder: bool, read_as_rgb: bool
) -> Iterator[tuple[str, bytes]]:
    """Each picture as the NPU gets it, and last their list: a line for each run of the model.

    A file is written so that the compiler, which reads it as RGB or else as BGR, gets the model's order.
    """
    lines: list[str] = []
    for pictures in (pictures for sample in samples for pictures in sample.pictures()):
        endings = ("_rgb", "_ir") if len(pictures) == 2 else ("",)
        names = [f"{len(lines):04}{ending}.png" for ending in endings]
        for name, picture in zip(names, pictures, strict=True):
            channels: Any = picture[..., 2::-1] if read_as_rgb else picture[..., :3]
            yield f"{PICTURES}/{name}", cv2.imencode(".png", channels)[1].tobytes()
        lines.append(separator.join(f"{PICTURES}/{name}" if with_folder else name for name in names) + "\n")
    if not lines:
        raise FlowdetError("None of the frames could be read, so there is nothing to calibrate on.")
    yield LIST, "".join(lines).encode()
