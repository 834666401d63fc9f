"""YOLOv7 exported with `--end2end` for onnxruntime: NMS inside, and a row for each box that it keeps."""

from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray
from typing_extensions import Self

from flowdet.model.families.base import Size, TrialRun
from flowdet.model.families.candidates import Candidates
from flowdet.model.families.grids import STRIDES
from flowdet.model.families.tables import TableFamily, has_corners, is_whole


class YoloV7EndToEnd(TableFamily):
    description = "YOLOv7 with NMS inside: rows of picture, xyxy, class, score"
    needs_nms = False

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterator[Self]:
        (name, rows), *others = trial.outputs.items()
        if others or rows.shape[1:] != (7,) or not is_whole(rows[:, 0]):
            return
        if trial.named or not len(rows) or (rows[0, 0] == 0 and has_corners(rows[:, 1:])):
            yield cls(heads=(name,), depth=7, strides=STRIDES)

    def best_score(self, rows: NDArray[Any]) -> NDArray[Any]:
        return rows[:, 6]

    def decode_rows(self, rows: NDArray[Any], numbers: NDArray[Any], size: Size) -> Candidates:
        rows = rows[rows[:, 0] == 0]  # in a fixed batch, the other pictures are blanks
        return Candidates(rows[:, 1:5], rows[:, 6], rows[:, 5])
