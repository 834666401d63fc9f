"""A warm pipeline answers each request once, whatever becomes of the others."""

import asyncio
import concurrent.futures
import gc
import itertools
import random
import threading
import weakref

import numpy as np
import pytest

import flowdet
from tests.api.pipeline.cast import BOTH, Batches, graph, held, until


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


def test_a_huge_array_arrives_whole_whichever_threads_copy_it(warm):
    array = np.arange(1025 * 600, dtype=np.int32).reshape(1025, 600)
    for view in (array, array.T, array[None], array[::-1]) * 3:
        expected, future = 2 * view, warm.submit(image=view)
        array += 1
        assert np.array_equal(future.result()["work"], expected)


def test_a_finished_requests_buffer_makes_way_for_a_larger_one():
    sizes = flowdet.Graph()
    sizes.add("size", lambda image: len(image), inputs={"image": "feed"})
    with flowdet.Pipeline(sizes, settings=["memory=16MB"]) as pipeline:
        for size in (6 << 20, 12 << 20):
            assert pipeline.submit(image=np.zeros(size, np.uint8)).result()["size"] == size


def test_a_frozen_set_may_be_a_key(warm):
    assert warm.submit(image=[{frozenset({1}): 2}]).result()["work"] == [{frozenset({1}): 2}] * 2


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ({"image": "typo"}, "node \"work\": KeyError: 'typo'"),
        ({"image": "exit"}, "SystemExit"),
        ({"image": "unsendable"}, 'node "work": output "value": .*cannot be sent'),
        ({"image": "unreadable"}, "its result cannot be read: .*no number"),
        ({"image": threading.Lock()}, "cannot be sent"),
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
