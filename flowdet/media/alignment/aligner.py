"""Lays a reader's thermal pictures over its colour ones, by a homography or else by resizing them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from flowdet.errors import FlowdetError
from flowdet.media.alignment.edges import Matrix, Size
from flowdet.media.alignment.misalignment import MisalignmentWatch
from flowdet.media.alignment.rig_file import MATRIX_FORM, Rig, Rows
from flowdet.media.image import pixels
from flowdet.node import InputPath

_FORMS = f"a file from `flowdet align`, or {MATRIX_FORM}"


def _explain(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except ValidationError:  # which has a complaint for each row and number
        raise ValueError(f"should be {_FORMS}") from None


Homography = Annotated[Rows | InputPath, WrapValidator(_explain)]


class Aligner:
    def __init__(self, homography: Homography | None, thermal_ports: Sequence[str]) -> None:
        """Raises FlowdetError for a rig file that is missing or faulty."""
        self._thermal_ports = thermal_ports
        self._rows: Rows | None = None
        self._watch: MisalignmentWatch | None = None
        self.rig: Rig | None = None
        if not isinstance(homography, str):
            self._rows = homography
        elif os.path.exists(homography):
            self.rig = Rig(Path(homography))
        else:
            raise FlowdetError(f'there is no file "{homography}". A homography is {_FORMS}.')

    def calibrated_shapes(self, ports: Sequence[str]) -> dict[str, tuple[int, ...]]:
        """The height and width that the rig file expects of each port. Empty without such a file."""
        if not self.rig:
            return {}
        _, rgb_size, ir_size = self.rig.calibrations[0]
        return {port: (ir_size if port in self._thermal_ports else rgb_size)[::-1] for port in ports}

    def matrix(self, size: Size, thermal_size: Size) -> Matrix | None:
        """From thermal to colour pixels. None where the pictures are only resized."""
        if self.rig:
            return self.rig.homography(size, thermal_size)
        return np.array(self._rows) if self._rows else None

    def start_watch(self, source: str) -> None:
        """From now on it looks whether the pairs line up, and makes a note if they do not."""
        self._watch = self._watch or MisalignmentWatch(source)

    def align(
        self, port: str, thermal: NDArray[Any], colour: NDArray[Any], allocate: pixels.Allocate, reduced: bool
    ) -> NDArray[Any]:
        size = (colour.shape[1], colour.shape[0])
        matrix = self.matrix(size, (thermal.shape[1], thermal.shape[0]))
        if self._watch and port == self._thermal_ports[0]:
            self._watch.see(colour, thermal, matrix)
        return pixels.align(thermal, size, matrix, allocate, reduced=reduced)

    def close(self) -> None:
        if self._watch:
            self._watch.search()
