"""Keeps a traced run's failures and crashes with their frames' tasks, however late in the run they come."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from flowdet.engine.statistics import Mishap, Span

MAX_DRAWN_SPANS = 30_000  # the timeline is cut here, and after that it has only the frames with a mishap
KEPT_AFTER_THE_CUT = 1000  # so many of the first frames with a mishap, and so many of the latest
MOST_SPANS_OF_A_FRAME = 100  # a `map` has one for each item

FrameKey = tuple[str, int]  # the source and the index


@dataclass
class _Story:
    """What befell one frame, or a crash that no frame is blamed for."""

    mishaps: list[Mishap] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)


class MishapLog:
    """Its memory does not grow with the run."""

    def __init__(self) -> None:
        self._first: dict[FrameKey | Mishap, _Story] = {}
        self._latest: dict[FrameKey | Mishap, _Story] = {}
        self._room_for_first = KEPT_AFTER_THE_CUT
        self._undecided: list[Span] = []  # of frames in flight, which may yet fail
        self._crash_counts: Counter[str] = Counter()
        self._last_causes: dict[str, str] = {}
        self.tasks = 0  # of the whole run
        self.left_out = 0  # frames with a mishap that there was no room for

    def add(self, spans: Sequence[Span], mishaps: Iterable[Mishap], in_flight: set[FrameKey]) -> None:
        """Takes what has happened since the last call."""
        for mishap in mishaps:
            self._story_for(mishap).mishaps.append(mishap)
            if mishap.is_crash:
                self._crash_counts[mishap.node] += 1
                self._last_causes[mishap.node] = mishap.reason
        self.tasks += len(spans)
        waiting, self._undecided = [*self._undecided, *spans], []
        for span in waiting:
            key = (span.source, span.frame)
            if key in in_flight:
                self._undecided.append(span)
            elif story := self._first.get(key) or self._latest.get(key):
                story.spans.append(span)
                del story.spans[:-MOST_SPANS_OF_A_FRAME]

    def _story_for(self, mishap: Mishap) -> _Story:
        key = (mishap.frame.source, mishap.frame.number) if mishap.frame else mishap
        if story := self._first.get(key) or self._latest.get(key):
            return story
        story = _Story()
        if self.tasks < MAX_DRAWN_SPANS and len(self._first) < MAX_DRAWN_SPANS:
            self._first[key] = story
        elif self._room_for_first:
            self._room_for_first -= 1
            self._first[key] = story
        else:
            self._latest[key] = story
            if len(self._latest) > KEPT_AFTER_THE_CUT:
                del self._latest[next(iter(self._latest))]
                self.left_out += 1
        return story

    def _stories(self) -> Iterator[_Story]:
        yield from self._first.values()
        yield from self._latest.values()

    def mishaps(self) -> list[Mishap]:
        return [mishap for story in self._stories() for mishap in story.mishaps]

    def spans(self) -> list[Span]:
        return [span for story in self._stories() for span in story.spans]

    def crashes(self) -> dict[str, dict[str, Any]]:
        """For profile.json: how often each node has crashed, and how it did the last time."""
        return {
            name: {"count": count, "last_cause": self._last_causes[name]}
            for name, count in self._crash_counts.items()
        }
