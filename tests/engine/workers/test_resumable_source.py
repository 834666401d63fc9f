"""A frames() source goes on at exactly its next frame, however it keeps its position."""

import itertools

import pytest

import flowdet
from flowdet.engine.workers.resumable_source import ResumableSource
from flowdet.node.caller import NodeCaller

COUNT = 9
ticks = itertools.count()


class Counting(flowdet.Source):
    outputs = ("value",)
    moves_first: bool
    also: str = ""  # what else is in the snapshot
    count: int = COUNT

    def setup(self):
        self.position = self.reads = 0

    def frames(self):
        while (index := self.position) < self.count:
            self.reads += 1
            yield None
            self.position += self.moves_first
            yield {"value": index}
            self.position = index + 1

    def snapshot(self):
        other = {"reads": self.reads, "clock": next(ticks)}.get(self.also)
        return [self.position // 3 * 3 if self.also == "chunks" else self.position, other]

    def restore(self, state):
        self.position = state[0]
        self.reads = state[1] if self.also == "reads" else 0


def take(make, snapshot, first, frames):
    source, values = ResumableSource(lambda: NodeCaller(make(), ["value"], ()), snapshot, first), []
    snapshot = snapshot or source.snapshot()
    while len(values) < frames:
        outputs = source.pull(frame := flowdet.Frame("read", first + len(values)))
        if isinstance(outputs, StopIteration):
            break
        if outputs:
            values.append(outputs["value"])
            snapshot = source.snapshot()
            assert frame.index in (first + len(values) - 1, first - 1)
    return values, snapshot


@pytest.mark.parametrize("also", ["", "reads", "clock", "chunks"])
@pytest.mark.parametrize("moves_first", [True, False])
def test_no_frame_is_repeated_or_lost_wherever_it_is_stopped(moves_first, also):
    def make():
        return Counting(moves_first=moves_first, also=also)

    for one, two in itertools.product(range(COUNT + 1), range(4)):
        values, snapshot = [], None
        for frames in (one, two, 99):
            more, snapshot = take(make, snapshot, len(values), frames)
            values += more
        assert values == list(range(COUNT))


@pytest.mark.parametrize(
    ("moves_first", "stated", "also", "most_reads"),
    [
        (True, None, "", 2),
        (False, None, "", 3),
        (True, "before_yield", "clock", 1),
        (False, "after_yield", "clock", 2),
    ],
)
def test_a_plain_position_or_a_stated_one_needs_no_reading_from_the_start(
    moves_first, stated, also, most_reads
):
    made = []

    def make():
        made.append(Counting(moves_first=moves_first, also=also))
        made[-1].traits = flowdet.Traits(position_moves=stated)
        return made[-1]

    _, snapshot = take(make, None, 0, 7)
    assert take(make, snapshot, 7, 1)[0] == [7]
    assert (len(made), made[-1].reads) == (2, most_reads)


def test_an_input_that_has_shrunk_is_an_error():
    _, snapshot = take(lambda: Counting(moves_first=False, also="reads"), None, 0, 7)
    with pytest.raises(flowdet.FlowdetError, match="had given 7 frames, but once restored it ends after 4"):
        take(lambda: Counting(moves_first=False, also="reads", count=4), snapshot, 7, 1)
