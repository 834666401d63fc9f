"""What the families share that have NMS inside, and give boxes, scores and class numbers as three outputs."""

from flowdet.model.families.base import TrialRun
from flowdet.model.families.tables import is_whole


def shortlist_heads(trial: TrialRun) -> tuple[str, ...]:
    """The names of the boxes, the scores and the class numbers, or none.

    A count beside them is not read, as the rows after it score 0 or -1.
    """

    def scores_before_labels(name: str) -> tuple[bool, bool, bool]:
        output = trial.outputs[name]
        return output.dtype.kind != "f", is_whole(output), "score" not in name.lower()

    boxes = [name for name, output in trial.outputs.items() if output.shape[1:] == (4,)]
    if len(boxes) != 1:
        return ()
    rows = len(trial.outputs[boxes[0]])
    columns = [name for name, output in trial.outputs.items() if output.shape == (rows,)]
    columns = [name for name in columns if not name.startswith("num_") and "_num_" not in name]
    others = [output for name, output in trial.outputs.items() if name not in (*boxes, *columns)]
    if len(columns) != 2 or any(output.size != 1 for output in others):
        return ()
    return (*boxes, *sorted(columns, key=scores_before_labels))


def is_suppressed(trial: TrialRun) -> bool:
    """Whether those three come after NMS. Its operator may be out of sight, but a count gives it away."""
    return trial.has_nms or len(trial.outputs) > 3
