import threading

import pytest

import flowdet


def halve(frame, image):
    if frame.index in (1, 5):
        raise flowdet.BadFrame("it is smudged")
    return image / 2


class Sink(flowdet.Node):
    inputs = ("image",)
    breaks: bool = False

    def process(self, frame, image):
        if frame.index == 3:
            raise flowdet.BadFrame("it does not fit")

    def close(self):
        if self.breaks:
            raise OSError("the upload was refused")


def graph(breaks=False):
    built = flowdet.Graph()
    built.add("halve", halve, inputs={"image": "feed"}, replicas=2)
    built.add("sink", Sink, inputs={"image": "halve"}, options={"breaks": breaks})
    return built


@pytest.mark.parametrize("executor", ["process", "inline"])
def test_with_failed_every_input_has_its_result(executor):
    results = list(flowdet.stream(graph(), range(6), executor=executor, failed=True))
    smudged = 'node "halve": it is smudged'
    assert [(result.index, result["halve"], result.error) for result in results] == [
        (0, 0, None),
        (1, None, smudged),
        (2, 1, None),
        (3, 1.5, 'node "sink": it does not fit'),
        (4, 2, None),
        (5, None, smudged),
    ]


def test_without_it_failed_frames_are_left_out():
    results = flowdet.stream(graph(), range(3), executor="inline")
    assert [(result.index, result.error) for result in results] == [(0, None), (2, None)]


def test_an_error_in_close_reaches_a_caller_who_left_early():
    with (
        pytest.raises(flowdet.RunError, match="upload was refused"),
        flowdet.stream(graph(True), range(99)) as results,
    ):
        next(results)


def test_it_does_not_replace_the_callers_own_error():
    with (
        pytest.raises(KeyError) as caught,
        flowdet.stream(graph(True), range(99), executor="inline") as results,
    ):
        next(results)["nothing"]
    assert "upload was refused" in caught.value.__notes__[0]


def test_a_feed_that_skips_errors_goes_on_after_a_value_that_cannot_be_sent():
    settings = {"feed.on_error": "skip"}
    results = list(
        flowdet.stream(graph(), [threading.Lock(), 0, 4], executor="inline", settings=settings, failed=True)
    )
    assert "cannot be sent" in results[0].error
    assert results[2]["halve"] == 2
