"""What is known of one track from all its boxes: its path, its label and its score.

The path is the running median of the track's feet. That leaves steady movement as it is and takes a bad box
out, at the price that each point is known only a few frames later.
"""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flowdet.site.rest import Box, Rest
from flowdet.site.tracking import trace_back

Point = Sequence[float]

_MEDIAN_S = 0.2  # the median reaches this far to each side,
_MOST_NEIGHBOURS = 3  # over one box at least, and this many at most
_SCORES = 9  # a track's score is the median of this many of its last boxes
_UNCONFIRMED_S = 1.5  # how far back a new track's first boxes are looked for
_MOST_UNTRACKED = 50  # in a frame
_BORDER = 2  # pixels; a box that ends this near the picture's border is cut off by it


class When(NamedTuple):
    frame_index: int
    time: float | None
    elapsed_s: float  # since the source's first frame. Unlike the time, it is never None and never goes back.


class Sighting(NamedTuple):
    when: When
    box: Box  # in pixels
    feet: Point  # in shares of the picture, as the resolution may change
    label: str | None
    score: float | None

    @classmethod
    def restored(cls, state: Sequence[Any]) -> "Sighting":
        return cls(When(*state[0]), *state[1:])


@dataclass
class History:
    last: Sighting
    rest: Rest  # in shares of the picture
    boxes: int = 0  # how many it has had
    unseen_s: float = 0.0
    votes: dict[str, float] = field(default_factory=dict)  # for each label, the sum of its scores
    scores: list[float] = field(default_factory=list)
    recent: list[Sighting] = field(default_factory=list)
    given: int = 0  # how many of the recent ones are on the path already, and stay only as neighbours

    @classmethod
    def restored(cls, state: Mapping[str, Any]) -> "History":
        history = cls(**state)
        history.last, history.rest = Sighting.restored(history.last), Rest(*history.rest)
        history.recent = [Sighting.restored(one) for one in history.recent]
        return history

    @property
    def label(self) -> str | None:
        return max(self.votes, key=self.votes.__getitem__, default=None)

    @property
    def score(self) -> float | None:
        return statistics.median_low(self.scores) if self.scores else None

    @property
    def has_points_to_come(self) -> bool:
        return self.boxes >= 2 and self.given < len(self.recent)

    def add(self, sighting: Sighting) -> None:
        self.boxes += 1
        self.recent.append(sighting)
        if sighting.label is not None:
            weight = 1.0 if sighting.score is None else sighting.score
            self.votes[sighting.label] = self.votes.get(sighting.label, 0.0) + weight
        if sighting.score is not None:
            self.scores = [*self.scores[1 - _SCORES :], sighting.score]

    def new_points(self, step_s: float, is_break: bool) -> list[Sighting]:
        """The points that have become known. At a break in the boxes, all the rest are worked out too."""
        if self.boxes < 2:  # One box alone may be a mistake.
            return []
        neighbours = min(max(1, round(_MEDIAN_S / step_s)), _MOST_NEIGHBOURS) if step_s else 1
        count = len(self.recent)
        known = count if is_break else count - neighbours if count > 2 else 0
        points = [self._point(position, neighbours) for position in range(self.given, known)]
        # Boxes after a break are no neighbours of those before it, unless the thing has only been held.
        spent = count if is_break and self.unseen_s else max(0, known - max(neighbours, 2))
        self.recent, self.given = self.recent[spent:], max(self.given, known) - spent
        return points

    def _point(self, position: int, neighbours: int) -> Sighting:
        recent = self.recent
        if reach := min(neighbours, position, len(recent) - 1 - position):
            around = [one.feet for one in recent[position - reach : position + reach + 1]]
        elif len(recent) > 2:
            around = _around_end(*(recent[:3] if position == 0 else recent[:-4:-1]))
        else:
            return recent[position]
        when, box, _, label, score = recent[position]
        return Sighting(when, box, _median(around), label, score)


def _around_end(end: Sighting, near: Sighting, far: Sighting) -> list[Point]:
    """Tukey's rule for the end of a running median: it may lie up to twice as far out as the trend goes."""
    steps = (end.when.elapsed_s - near.when.elapsed_s) / (near.when.elapsed_s - far.when.elapsed_s)
    inner = _median([end.feet, near.feet, far.feet])
    furthest = [one + 2 * steps * (one - other) for one, other in zip(inner, far.feet, strict=True)]
    return [end.feet, inner, furthest]


def _median(points: Sequence[Point]) -> Point:
    xs, ys = zip(*points, strict=True)
    return sorted(xs)[len(xs) // 2], sorted(ys)[len(ys) // 2]


class Untracked:
    """The last frames' boxes of no track. A track gets its id only when it is confirmed, so it began here."""

    def __init__(self, state: Sequence[Any] = ()) -> None:
        self.frames = [[Sighting.restored(one) for one in frame] for frame in state]

    def add(self, sightings: Sequence[Sighting], now: When) -> None:
        self.frames = [one for one in self.frames if one and _age_s(one[0], now) <= _UNCONFIRMED_S]
        if sightings:
            self.frames.append(list(sightings[:_MOST_UNTRACKED]))

    def take_start_of(self, first: Sighting, size: tuple[int, int]) -> list[Sighting]:
        """The boxes that led up to a track's first one with an id, oldest first."""
        frames = [frame for frame in reversed(self.frames) if frame]
        earlier = [
            (_age_s(frame[0], first.when), [list(_whole(one.box, first.box, size)) for one in frame])
            for frame in frames
        ]
        return [frames[number].pop(row) for number, row in trace_back(first.box, earlier)][::-1]


def _age_s(sighting: Sighting, now: When) -> float:
    return now.elapsed_s - sighting.when.elapsed_s


def _whole(box: Box, model: Box, size: tuple[int, int]) -> Iterator[float]:
    """A box that the picture's border cuts off, continued past the border to the size of `model`."""
    lengths = model[2] - model[0], model[3] - model[1]
    for axis in (0, 1):
        yield min(box[axis], box[axis + 2] - lengths[axis]) if box[axis] <= _BORDER else box[axis]
    for axis in (0, 1):
        is_cut = box[axis + 2] >= size[axis] - _BORDER
        yield max(box[axis + 2], box[axis] + lengths[axis]) if is_cut else box[axis + 2]
