"""YOLOv7 exported with `--end2end` for onnxruntime: NMS inside, and a row for each box that it keeps."""

from collections.abc import Iterator
from typing import Any, ClassVar

from numpy.typing import NDArray
from typing_extensions import Self

from flowdet.model.families.base import Size, TrialRun
from flowdet.model.families.candidates import Candidates
from flowdet.model.families.grids import STRIDES
from flowdet.model.families.tables import TableFamily, has_corners, is_whole


class YoloV7EndToEnd(TableFamily):
    description = "YOLOv7 with NMS inside: rows of picture, xyxy, class, score"
    needs_nms = False
    class_column: ClassVar[int] = 5
    score_column: ClassVar[int] = 6

    @classmethod
    def recognise(cls, trial: TrialRun) -> Iterator[Self]:
        (name, rows), *others = trial.outputs.items()
        if others or rows.shape[1:] != (7,) or not is_whole(rows[:, 0]):
            return
        if len(rows):
            likely = rows[0, 0] == 0 and has_corners(rows[:, 1:])
        else:  # only its name tells this from YOLO-NAS's flat form, whose last two columns are swapped
            likely = ("flat" in name) == (cls.score_column < cls.class_column)
        if trial.named or likely:
            yield cls(heads=(name,), depth=7, strides=STRIDES)

    def best_score(self, rows: NDArray[Any]) -> NDArray[Any]:
        return rows[:, self.score_column]

    def decode_rows(self, rows: NDArray[Any], numbers: NDArray[Any], size: Size) -> Candidates:
        rows = rows[rows[:, 0] == 0]  # in a fixed batch, the other pictures are blanks
        return Candidates(rows[:, 1:5], rows[:, self.score_column], rows[:, self.class_column])
