"""A warm pipeline answers each request once, whatever becomes of the others."""

import asyncio
import concurrent.futures
import gc
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import psutil
import pytest

import flowdet
from flowdet.media.synthetic.scenes import scene
from tests.support import read_lines

BOTH = pytest.mark.parametrize("executor", ["process", "inline"])


def double(image):
    """A string is an order to misbehave, and a path is a file to wait for."""
    if isinstance(image, Path):
        image.with_suffix(".begun").touch()
        while not image.exists():
            time.sleep(0.005)
        return -1
    if isinstance(image, str):
        if image == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        return {"pid": os.getpid, "unsendable": object, "exit": sys.exit}[image]()
    return image * 2


class Batches(flowdet.Node):
    inputs, outputs, stateless = ("image",), ("size",), True

    def process_batch(self, frames, image):
        return [{"size": len(image) + 0 // number} for number in image]


class Stateful(flowdet.Node):
    inputs, outputs = ("image",), ("value",)
    fails_in: str = ""

    def setup(self):
        assert self.fails_in != "setup", "no licence"

    def process(self, frame, image):
        return {"value": double(image)}

    def close(self):
        assert self.fails_in != "close", "the upload was refused"


def graph(node=double, **keys):
    built = flowdet.Graph()
    built.add("work", node, inputs={"image": "feed"}, **keys)
    return built


def until(condition):
    while not condition():
        time.sleep(0.005)


def held(pipeline, gate):
    """A request that is in its node until the file `gate` exists."""
    future = pipeline.submit(image=gate)
    until(gate.with_suffix(".begun").exists)
    return future


@pytest.fixture
def gate(tmp_path):
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()


@pytest.fixture(scope="module", params=["process", "inline"])
def warm(request):
    with flowdet.Pipeline(graph(replicas=2), executor=request.param) as pipeline:
        yield pipeline


# submit


def test_each_thread_gets_the_answers_to_its_own_requests(warm):
    def client(first):
        futures = [warm.submit(image=np.full(2000, first + n)) for n in range(40)]
        assert all(type(future) is concurrent.futures.Future for future in futures)
        return [int(future.result()["work"][-1]) for future in futures]

    with concurrent.futures.ThreadPoolExecutor(6) as clients:
        answers = [*itertools.chain(*clients.map(client, range(0, 240, 40)))]
    assert answers == [2 * n for n in range(240)]


def test_an_array_may_be_changed_once_submit_has_returned(warm):
    array, futures = np.zeros(50_000), []
    for number in range(30):
        array[:] = number
        futures += [warm.submit(image=array), warm.submit(image=[array])]
        if number < 15:  # an idle pipeline copies in another way than a busy one
            array[:] = -1
            futures[-1].result()
    array[:] = -1
    assert [set(future.result()["work"]) for future in futures[::2]] == [{2 * n} for n in range(30)]
    assert [set(future.result()["work"][0]) for future in futures[1::2]] == [{n} for n in range(30)]


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ({"image": "typo"}, "node \"work\": KeyError: 'typo'"),
        ({"image": "exit"}, "SystemExit"),
        ({"image": "unsendable"}, 'node "work": output "value": a object cannot be sent'),
        ({"image": range(3)}, "a range cannot be sent"),
        ({"image": threading.Lock()}, "cannot be sent"),
        ({"image": np.array([{}])}, "an array of Python objects cannot be sent"),
        ({"image": None}, 'the input "image" is None'),
        ({}, 'the input "image" is missing'),
        ({"imag": 1}, 'no input "imag". Did you mean "image"'),
    ],
)
def test_bad_requests_fail_alone_however_many_come(warm, inputs, reason, capfd):
    before, bad, after = (
        warm.submit(image=1),
        [warm.submit(**inputs) for _ in range(30)],
        warm.submit(image=2),
    )
    for future in bad:
        with pytest.raises(flowdet.BadFrame, match=reason):
            future.result()
    with pytest.raises(flowdet.BadFrame, match=reason):
        asyncio.run(warm.call(**inputs))
    assert (before.result()["work"], after.result()["work"]) == (2, 4)
    assert not capfd.readouterr().err


def test_requests_that_crash_their_worker_fail_alone_however_many_come():
    with flowdet.Pipeline(graph(retries=0)) as pipeline:
        crashes = [pipeline.submit(image="crash") for _ in range(10)]
        assert pipeline.submit(image=4).result()["work"] == 8
    assert all("killed by SIGKILL" in str(future.exception()) for future in crashes)
    assert pipeline.report["error"] is None


@BOTH
def test_a_request_too_large_for_the_memory_fails_alone(executor):
    with flowdet.Pipeline({**graph(), "memory": 1 << 20}, executor=executor) as pipeline:
        assert "memory" in str(pipeline.submit(image=np.zeros(1 << 20)).exception())
        assert pipeline.submit(image=np.ones(1000)).result()["work"].sum() == 2000


@BOTH
def test_submit_waits_while_the_window_is_full(executor, gate):
    with flowdet.Pipeline({**graph(), "window": 3}, executor=executor) as pipeline:
        futures = [held(pipeline, gate), pipeline.submit(image=1), pipeline.submit(image=2)]
        fourth = threading.Thread(target=lambda: futures.append(pipeline.submit(image=3)))
        fourth.start()
        fourth.join(0.2)
        waited = fourth.is_alive()
        gate.touch()
        fourth.join()
    assert waited and [future.result()["work"] for future in futures] == [-1, 2, 4, 6]


def test_a_slow_request_does_not_hold_up_the_answer_to_a_later_one(gate):
    with flowdet.Pipeline(graph(replicas=2)) as pipeline:
        slow = held(pipeline, gate)
        try:
            assert pipeline.submit(image=1).result(60)["work"] == 2 and not slow.done()
        finally:
            gate.touch()


@BOTH
def test_concurrent_requests_fill_batches_and_a_bad_one_spares_the_rest(executor):
    batched = graph(Batches, batch={"size": 4, "wait_ms": 10_000})
    with flowdet.Pipeline(batched, executor=executor) as pipeline:
        with concurrent.futures.ThreadPoolExecutor(4) as clients:
            assert [*clients.map(lambda n: pipeline.submit(image=n).result()["size"], range(1, 13))] == [
                4
            ] * 12
        futures = [pipeline.submit(image=n) for n in (1, 0, 1, 1, 1)]
    assert [future.exception() is None for future in futures] == [True, False, True, True, True]


def test_a_callback_may_submit_and_close_though_the_window_is_full(gate):
    pipeline, later = flowdet.Pipeline({**graph(), "window": 1}), []

    def follow_up(_):
        later.extend(pipeline.submit(image=n) for n in range(3))
        pipeline.close()

    held(pipeline, gate).add_done_callback(follow_up)
    gate.touch()
    until(lambda: pipeline.report)
    assert [future.result()["work"] for future in later] == [0, 2, 4]


def test_nothing_of_a_request_is_kept_once_it_is_answered(warm):
    array = np.zeros(5000)
    futures = [warm.submit(image=array), warm.submit(image="typo")]
    asyncio.run(warm.call(image=array))
    concurrent.futures.wait(futures)
    references = [*map(weakref.ref, [array, *futures, futures[0].result()["work"]])]
    del array, futures
    warm.submit(image=0).result()
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


def test_every_future_ends_when_clients_cancel_and_the_pipeline_closes_under_them():
    pipeline, sent = flowdet.Pipeline(graph(replicas=2)), []

    def client(seed):
        choices = random.Random(seed)
        with pytest.raises(flowdet.RunError, match="closed"):
            for number in itertools.count():
                array = np.full(choices.choice([1, 40_000]), number)
                sent.append((number, future := pipeline.submit(image=array)))
                array[:] = -1
                if choices.random() < 0.5:
                    choices.choice([future.cancel, future.result])()

    with concurrent.futures.ThreadPoolExecutor(4) as clients:
        running = clients.map(client, range(4))
        until(lambda: len(sent) > 300)
        pipeline.close()
        list(running)
    answered = [(number, future.result(0)) for number, future in sent if not future.cancelled()]
    assert all((result["work"] == 2 * number).all() for number, result in answered)
    assert len(answered) == pipeline.report["frames"]["done"] > 100


# call


@BOTH
def test_calls_leave_the_loop_free_and_may_be_cancelled(executor, gate):
    async def serve(pipeline):
        running = asyncio.create_task(pipeline.call(image=gate))
        calls = [asyncio.create_task(pipeline.call(image=n)) for n in range(40)]
        while not gate.with_suffix(".begun").exists():
            await asyncio.sleep(0.005)
        for call in (running, *calls[10:30]):
            call.cancel()
        await asyncio.wait([running, *calls[10:30]])
        gate.touch()
        return [result["work"] for result in await asyncio.gather(*calls[:10], *calls[30:])]

    with flowdet.Pipeline({**graph(), "window": 2}, executor=executor) as pipeline:
        assert asyncio.run(serve(pipeline)) == [2 * n for n in (*range(10), *range(30, 40))]
        assert pipeline.submit(image=1).result()["work"] == 2  # no place in the window was lost
    assert pipeline.report["frames"]["done"] == 22


def test_waiting_for_a_cancelled_future_ends(gate):
    with flowdet.Pipeline(graph(), executor="inline") as pipeline:
        held(pipeline, gate)
        future = pipeline.submit(image=1)
        cancelled = future.cancel()
        done, _ = concurrent.futures.wait([future], 0)
        gate.touch()
    assert cancelled and done == {future}


# map


def test_map_keeps_the_order_and_the_workers_from_one_epoch_to_the_next(warm):
    workers = {child.pid for child in psutil.Process().children(recursive=True)} | {os.getpid()}
    for _ in range(2):
        assert [result["work"] for result in warm.map(range(300))] == [*range(0, 600, 2)]
        assert {result["work"] for result in warm.map([{"image": "pid"}] * 20)} <= workers


def test_map_is_lazy_and_may_be_abandoned(warm):
    numbers = itertools.count()
    results = warm.map(numbers)
    assert next(numbers) == 0
    assert [next(results)["work"] for _ in range(5)] == [2, 4, 6, 8, 10]
    assert next(numbers) < 1000
    assert [result["work"] for result in warm.map([7, 8])] == [14, 16]  # while the first is left open
    results.close()
    assert warm.submit(image=1).result()["work"] == 2


def test_map_raises_an_error_in_its_place(warm):
    def items():
        yield from (1, 2)
        raise OSError("the list broke off")

    for given, error in ((items(), OSError), ([1, 2, "typo", 3], flowdet.BadFrame)):
        results = warm.map(given)
        assert [next(results)["work"], next(results)["work"]] == [2, 4]
        with pytest.raises(error):
            next(results)


def test_with_failed_a_bad_request_gives_a_result_that_says_why():
    with flowdet.Pipeline(graph(), executor="inline", failed=True) as pipeline:
        results = [(result["work"], result.error) for result in pipeline.map([1, "typo", 3])]
    assert results == [(2, None), (None, "node \"work\": KeyError: 'typo'"), (6, None)]


def test_several_inputs_of_which_an_optional_one_may_be_none():
    @flowdet.function(optional=["ir"])
    def add(rgb, ir):
        return rgb + (ir or 0)

    built = flowdet.Graph()
    built.add("add", add, inputs={"rgb": "feed.rgb", "ir": "feed.ir"})
    with flowdet.Pipeline(built, ["rgb", "ir"], executor="inline", failed=True) as pipeline:
        both, one, bare = pipeline.map([{"rgb": 1, "ir": 2}, {"rgb": 1, "ir": None}, 1])
    assert (both["add"], one["add"]) == (3, 1) and '"ir" is missing' in bare.error


# Starting and ending


@BOTH
def test_closing_finishes_what_was_submitted_and_leaves_nothing(executor):
    children, threads = psutil.Process().children(recursive=True), set(threading.enumerate())
    slow = graph()
    slow.add("wait", "delay", inputs={"value": "work"}, options={"ms": 10})
    with flowdet.Pipeline(slow, executor=executor) as pipeline:
        futures = [pipeline.submit(image=n) for n in range(12)]
    assert [future.result(0)["wait"] for future in futures] == [*range(0, 24, 2)]
    with pytest.raises(flowdet.RunError, match="closed"):
        pipeline.submit(image=1)
    pipeline.close()
    assert set(psutil.Process().children(recursive=True)) <= set(children)
    until(lambda: set(threading.enumerate()) <= threads)


def test_a_pipeline_that_is_dropped_answers_and_ends():
    threads = set(threading.enumerate())
    assert flowdet.Pipeline(graph(), executor="inline").submit(image=1).result()["work"] == 2
    until(lambda: set(threading.enumerate()) <= threads)


def test_once_the_run_has_stopped_every_future_fails_with_the_cause():
    with flowdet.Pipeline({**graph(Stateful), "window": 2}) as pipeline:
        futures = [pipeline.submit(image=image) for image in (1, "crash", *range(20))]
        with pytest.raises(flowdet.RunError, match="what it knew is lost"):
            next(pipeline.map([1]))
    for future in futures[2:]:
        with pytest.raises(flowdet.RunError, match=r'has stopped: node "work" was killed by SIGKILL'):
            future.result(0)
    assert "SIGKILL" in str(futures[1].exception(0))


def test_frames_caps_the_requests():
    with flowdet.Pipeline(graph(), executor="inline", frames=2) as pipeline:
        futures = [pipeline.submit(image=n) for n in range(3)]
    assert futures[1].result()["work"] == 2 and '"frames"' in str(futures[2].exception())


@BOTH
def test_an_error_in_setup_or_close_is_raised(executor):
    with pytest.raises(flowdet.RunError, match="no licence"):
        flowdet.Pipeline(graph(Stateful, options={"fails_in": "setup"}), executor=executor)
    pipeline = flowdet.Pipeline(graph(Stateful, options={"fails_in": "close"}), executor=executor)
    with pytest.raises(flowdet.RunError, match="upload was refused"):
        pipeline.close()


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"executor": "ray"}, 'cannot use the executor "ray"|"ray" needs Ray'),
        ({"executor": "inlin"}, 'Did you mean "inline"'),
        ({"results": ["wrk"]}, 'no output "wrk"'),
        ({"inputs": []}, "has no outputs"),
    ],
)
def test_a_mistake_is_refused_before_the_start(arguments, reason):
    with pytest.raises(flowdet.GraphError, match=reason):
        flowdet.Pipeline(graph(), **arguments)


SCRIPT = """
import os, signal, threading, time, flowdet
def work(image):
    time.sleep(image)
    return image
graph = flowdet.Graph()
graph.add("work", work, inputs={"image": "feed"})
left_open = flowdet.Pipeline(graph)
if not os.fork():
    try:
        left_open.submit(image=0)
    except flowdet.RunError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with flowdet.Pipeline(graph) as pipeline:
        stuck = pipeline.submit(image=1000)
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
except KeyboardInterrupt:
    print(stuck.exception(0))
"""


def test_a_fork_ctrl_c_and_an_exit_without_close_hang_nothing(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert "after the fork" in done.stdout and "it was interrupted" in done.stdout
    until(lambda: not any(tmp_path.iterdir()))


# Files


@pytest.fixture
def empty(tmp_path, monkeypatch):
    """The working folder, and the temporary one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def test_a_detector_survives_bad_uploads_and_writes_only_with_out(empty):
    picture, keys = scene(0).rgb, {"params": {"size": 320}, "executor": "inline"}
    with flowdet.Pipeline("single", inputs=["image"], **keys) as pipeline:
        rgba = pipeline.submit(image=np.zeros((60, 80, 4), np.uint8))
        floats = pipeline.submit(image=picture / 255)
        result = pipeline.submit(image=picture).result()
        assert not [path for path in empty.rglob("*") if path.is_file()]
    assert "3 channels" in str(rgba.exception()) and "must be uint8" in str(floats.exception())
    assert result["draw"].shape == picture.shape and len(result["nms"]["box"])
    assert not any(empty.iterdir()) and pipeline.report["folder"] is None

    with flowdet.Pipeline("single", results=["nms"], out="kept", **keys) as pipeline:
        assert np.array_equal(pipeline.submit(image=picture).result()["nms"]["box"], result["nms"]["box"])
    assert len(read_lines(empty / "kept/detections.jsonl")) == len([*empty.glob("kept/pictures/*")]) == 1


def test_without_out_a_users_sink_runs_unless_it_says_that_it_writes_files(empty):
    class Log(flowdet.Node):
        inputs = ("value",)

        def process(self, frame, value):
            (self.out_dir / self.node_name).touch()

    class StatedLog(Log):
        traits = flowdet.Traits(writes_files=True)

    built = graph()
    for name, node in {"log": Log, "stated": StatedLog, "record": "record"}.items():
        built.add(name, node, inputs={"value": "work"})
    with flowdet.Pipeline(built, executor="inline") as pipeline:
        pipeline.submit(image=1)
    assert "a node writes log in its out_dir" in pipeline.report["notes"][0]
    assert not any(empty.iterdir())


def test_a_pipeline_serves_maps_shared_processes_and_windows():
    class Last(flowdet.Node):
        inputs = outputs = ("value",)

        def process(self, frame, value):
            return {"value": value}

        def on_source_end(self, frame):
            return {"value": -1}

    graph = flowdet.Graph()
    graph.add("square", lambda item: item * item, inputs={"item": "feed"}, map="item", replicas=2)
    graph.add("total", lambda squares: sum(squares), inputs={"squares": "square"}, process="end")
    graph.add("last", Last, inputs={"value": "total"}, process="end")
    with flowdet.Pipeline(graph) as pipeline:
        assert [result["last"] for result in pipeline.map([[1, 2, 3], [], [4]])] == [14, 0, 16]
        assert "item 1: TypeError" in str(pipeline.submit(image=[1, "a"]).exception())
    assert (pipeline.report["error"], len(pipeline.report["failures"])) == (None, 1)
