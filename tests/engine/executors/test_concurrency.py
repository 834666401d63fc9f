"""`async def` and `concurrency` in real runs."""

import asyncio
import sys
import threading
import time

import cv2
import numpy as np
import psutil
import pytest

import flowdet

both = pytest.mark.parametrize("executor", ["process", "inline"])


class Meets(flowdet.Node):
    """No frame ends until `together` are in hand, so a run that lacks them fails."""

    inputs = outputs = ("image",)
    stateless = True
    together: int

    def setup(self):
        self.barrier = threading.Barrier(self.together)

    def process(self, frame, image):
        self.barrier.wait(30)
        time.sleep(0.002 * (-frame.index % 4))
        out = frame.empty(image.shape, image.dtype)
        return {"image": np.add(image, 1, out=out)}


class MeetsAsync(Meets):
    async def setup(self):
        self.loop, self.arrived, self.all_here = asyncio.get_running_loop(), 0, asyncio.Event()
        self.reused = np.empty(2000, int)

    async def process(self, frame, image):
        assert asyncio.get_running_loop() is self.loop
        self.arrived += 1
        if self.arrived == self.together:
            self.all_here.set()
        await asyncio.wait_for(self.all_here.wait(), 30)
        flowdet.tally("awaited")
        return {"image": np.add(image, 1, out=self.reused)}


def through(node, count, tmp_path, executor="process", **keys):
    graph = flowdet.Graph()
    graph.add("own", node, inputs={"image": "feed"}, **keys)
    feed = (np.full(2000, number) for number in range(count))
    with flowdet.stream(graph, feed, ["own"], out=tmp_path, executor=executor, failed=True) as results:
        return [one.error or np.unique(one["own"]).item() for one in results], results.report


@pytest.mark.parametrize("node", [Meets, MeetsAsync])
def test_one_replica_has_many_frames_in_hand_and_results_keep_their_order(tmp_path, node):
    got, report = through(node, 60, tmp_path, options={"together": 20}, concurrency=20)
    assert got == list(range(1, 61))
    assert report["nodes"]["own"]["replicas"] == 1
    assert report["frames"] == {"read": 60, "done": 60, "dropped": 0, "failed": 0}


class Counts(flowdet.Node):
    inputs = outputs = ("image",)
    stateless = True

    def setup(self):
        self.in_hand = 0

    async def process_batch(self, frames, image):
        self.in_hand += 1
        seen = self.in_hand
        await asyncio.sleep(0.01)
        self.in_hand -= 1
        return [{"image": np.array([seen])}] * len(frames)


@pytest.mark.parametrize("batch", [2, 3])
def test_no_more_calls_are_in_hand_than_the_key_allows(tmp_path, batch):
    got, _ = through(Counts, 60, tmp_path, concurrency=3, batch=batch)
    assert len(got) == 60 and max(got) <= 3


class Guilty(flowdet.Node):
    inputs = outputs = ("image",)
    stateless = True
    how: str

    async def process(self, frame, image):
        await asyncio.sleep(0.02)
        if frame.index == 5:
            if self.how == "kill":
                psutil.Process().kill()
            if self.how == "raise":
                raise flowdet.BadFrame("smudged")
            await asyncio.sleep(600)
        return {"image": image}


KILLED = "exited with status" if sys.platform == "win32" else "killed"


@pytest.mark.parametrize(("how", "why"), [("kill", KILLED), ("hang", "timed out"), ("raise", "smudged")])
def test_only_the_guilty_frame_fails_even_with_no_retries(tmp_path, how, why):
    limit = 1.5 if how == "hang" else None
    got, _ = through(Guilty, 16, tmp_path, options={"how": how}, concurrency=8, retries=0, timeout_s=limit)
    assert why in got.pop(5)
    assert got == [number for number in range(16) if number != 5]


class Ticks(flowdet.Source):
    outputs = ("image",)

    async def frames(self):
        for number in range(3):
            await asyncio.sleep(0)
            self.next_frame().name = f"tick {number}"
            yield {"image": number}


class Posts(flowdet.Node):
    inputs = ("image",)

    def setup(self):
        self.loop, self.posted = asyncio.get_running_loop(), []  # a plain setup runs on the loop too

    async def process(self, frame, image):
        await asyncio.sleep(0)
        self.posted.append((frame.name, image))

    async def close(self):
        assert asyncio.get_running_loop() is self.loop
        (self.out_dir / "posted").write_text(repr(self.posted))


@both
def test_a_source_and_a_sink_may_be_async_even_under_a_running_loop(tmp_path, executor):
    graph = flowdet.Graph()
    graph.add("post", Posts, inputs={"image": graph.add("ticks", Ticks)})

    async def as_in_a_notebook():
        flowdet.run(graph, out=tmp_path, executor=executor)

    asyncio.run(as_in_a_notebook())
    assert (tmp_path / "posted").read_text() == repr([(f"tick {n}", n) for n in range(3)])


def test_an_error_in_a_coroutine_shows_the_nodes_own_line(tmp_path):
    class Breaks(flowdet.Node):
        inputs = outputs = ("image",)

        async def process(self, frame, image):
            return 1 / 0

    with pytest.raises(flowdet.RunError, match=r"ZeroDivisionError(.|\n)*return 1 / 0") as caught:
        through(Breaks, 1, tmp_path)
    assert "event_loop.py" not in str(caught.value)


class DrawsWithOpenCv(Meets):
    def process(self, frame, image):
        self.barrier.wait(30)
        return {"image": cv2.randu(np.empty(1), 0, 1)}


def test_no_two_threads_draw_the_same_numbers_from_opencv(tmp_path):
    got, _ = through(DrawsWithOpenCv, 4, tmp_path, options={"together": 4}, concurrency=4)
    assert len(set(got)) == 4
