"""Whether a decoder of a model's outputs makes sense, judged by what it decodes from the test picture."""

import numpy as np

from flowdet.model.families import Candidates, TrialRun
from flowdet.model.families.candidates import are_probabilities

_SEEN = 0.25  # the score above which a candidate counts as an object
_BY_CHANCE = 0.005  # the share of its candidates in which a good detector sees something in noise
_FAR_LARGER = 4  # times the picture's side, which a model's usual box never reaches


def fault_of(found: Candidates, trial: TrialRun) -> str | None:
    """In words that follow "gives". Rows without a box only fill up a table, with zeros or -1."""
    filled = (found.box[:, :2] != found.box[:, 2:]).any(axis=1)
    box, scores = found.box[filled], found.score[filled]
    size = trial.size
    if not (are_probabilities(scores) and are_probabilities(found.score.clip(0))):
        return f"scores from {found.score.min():.3g} to {found.score.max():.3g}"
    if not len(box):
        return None
    if found.kind is not None and np.any(found.kind[filled] != np.abs(found.kind[filled].round())):
        return "class numbers that are not whole"
    # YOLO26 gives its sides without a bound, so a briefly trained one turns faint boxes inside out.
    if (box[:, 2:] < box[:, :2]).any(axis=1).mean() > 0.25 and trial.metadata.get("end2end") is not True:
        return "boxes of negative size"
    if ((box[:, 2:] >= 0) & (box[:, :2] <= size[::-1])).all(axis=1).mean() < 0.5:
        return "boxes outside the picture"
    if np.median(box[:, 2:] - box[:, :2]) > _FAR_LARGER * max(size):
        return "boxes far larger than the picture"
    if box.max() < min(16, min(size) / 4):
        return f"boxes that all lie within {max(box.max(), 0):.2g} pixels of the corner"
    return None


def odds_of_an_object(found: Candidates) -> float:
    """How readily the decoder finds objects where there are none."""
    best = found.score if found.kind is not None else found.score.max(axis=1)
    share = np.count_nonzero(best > _SEEN) / max(len(best), 1)
    return float((share + _BY_CHANCE) / (1 - share + _BY_CHANCE))
