"""A request's name and time, callers who wait, and the results of `on_source_end`."""

import asyncio

import numpy as np
import pytest

import flowdet
from flowdet.media.synthetic.scenes import scene
from tests.api.pipeline.cast import BOTH, graph, held


class Total(flowdet.Node):
    inputs, outputs = ("image",), ("seen", "total")
    total = 0

    def process(self, frame, image):
        self.total += image
        return {"seen": [frame.name, frame.time]}

    def on_source_end(self, frame):
        return {"total": 100 // self.total}


@BOTH
def test_a_request_has_its_name_and_time_everywhere(executor):
    with flowdet.Pipeline(graph(Total), executor=executor) as pipeline:
        results = [
            pipeline.submit(image=1, frame=flowdet.Frame(name="7", time=np.float32(1.5))).result(),
            asyncio.run(pipeline.call(image=1, frame=flowdet.Frame(name="gate", time=2))),
            *pipeline.map([{"image": 1, "frame": flowdet.Frame(name="gate")}, 1]),
        ]
    expected = [["7", 1.5], ["gate", 2], ["gate", None], ["3", None]]
    assert [[one.name, one.time] for one in results] == [one["seen"] for one in results] == expected


def test_timed_requests_are_tracked():
    built = flowdet.Graph(extends="single")
    built.add("track", "track", inputs={"detections": "nms"})
    picture = scene(0).rgb
    with flowdet.Pipeline(built, results=["track.detections"], executor="inline") as pipeline:
        requests = ({"image": picture, "frame": flowdet.Frame(name="gate", time=n / 10)} for n in range(6))
        *_, before, last = (result["detections"]["track"].tolist() for result in pipeline.map(requests))
    assert last and last == before


@pytest.mark.parametrize("frame", ["gate", flowdet.Frame(time="noon"), flowdet.Frame(time=float("nan"))])
def test_a_wrong_frame_fails_its_request_alone(warm, frame):
    with pytest.raises(flowdet.BadFrame, match="Give "):
        warm.submit(image=1, frame=frame).result()
    assert warm.submit(image=1).result()["work"] == 2


def test_a_result_that_cannot_be_read_fails_its_own_request_whatever_the_name(gate):
    with flowdet.Pipeline(graph(replicas=2)) as pipeline:
        slow = held(pipeline, gate)
        try:
            for name in ("0", "gate"):  # the first is the slow request's name and index
                with pytest.raises(flowdet.BadFrame, match="cannot be read"):
                    pipeline.submit(image="unreadable", frame=flowdet.Frame(name=name)).result(30)
        finally:
            gate.touch()
    assert slow.result()["work"] == -1 and pipeline.end_results == []


@BOTH
def test_calls_beyond_the_window_wait_and_are_answered_by_closing(executor, gate):
    async def serve(pipeline):
        held(pipeline, gate)
        calls = [asyncio.create_task(pipeline.call(image=n)) for n in range(20)]
        await asyncio.sleep(0.2)
        for call in calls[2:10]:  # beyond the window, so not begun
            call.cancel()
        await asyncio.wait(calls[2:10])
        gate.touch()
        pipeline.close()
        return [result["work"] for result in await asyncio.gather(*calls[:2], *calls[10:])]

    with flowdet.Pipeline({**graph(), "window": 3}, executor=executor) as pipeline:
        assert asyncio.run(serve(pipeline)) == [2 * n for n in (0, 1, *range(10, 20))]
    assert pipeline.report["frames"]["done"] == 13


@BOTH
def test_what_on_source_end_returns_is_kept(executor):
    with flowdet.Pipeline(graph(Total), executor=executor) as pipeline:
        pipeline.submit(image=2)
        pipeline.submit(image=3)
    assert [(one.name, one["total"]) for one in pipeline.end_results] == [("end of feed", 20)]


def test_a_failure_in_on_source_end_is_told():
    pipeline = flowdet.Pipeline(graph(Total))
    with pytest.raises(flowdet.BadFrame, match="ZeroDivisionError"):
        pipeline.close()
    pipeline.close()
    with flowdet.Pipeline(graph(Total), failed=True) as pipeline:
        pass
    assert "ZeroDivisionError" in pipeline.end_results[0].error
