"""One suite for both executors and the portable path, with real processes and shared memory."""

import os
import threading

import numpy as np
import pytest

import flowdet
from flowdet.platform import portable
from tests.runs import chain, node, values
from tests.support import linux_only, read_lines, read_report


@pytest.fixture(params=["process", "inline", pytest.param("portable", marks=linux_only)])
def run(request, tmp_path, monkeypatch):
    if request.param == "portable":
        monkeypatch.setenv("FLOWDET_PORTABLE", "1")
    executor = "inline" if request.param == "inline" else "process"
    return lambda graph, **keys: flowdet.run(graph, out=tmp_path, executor=executor, **keys)


def test_replicas_of_uneven_speed_keep_the_order(run, tmp_path):
    report = run(
        chain(
            node("Listed", count=60, replicas=2), node("Add", amount=1, jitter_ms=4, replicas=3), node("Log")
        )
    )
    assert [(row["name"], row["value"]) for row in read_lines(tmp_path / "log.jsonl")] == [
        (f"item-{index}", index + 1) for index in range(60)
    ]
    assert report["frames"] == {"read": 60, "done": 60, "dropped": 0, "failed": 0}
    assert report == read_report(tmp_path)
    assert report["bottleneck"] == "n1" or portable()  # where a wait for a core looks like work


@pytest.mark.parametrize("lenient", [False, True])
def test_a_join_pairs_one_frame_and_tells_absent_from_late(run, tmp_path, lenient):
    nodes = {
        "read": node("Ramp"),
        "left": node("Add", "read", amount=100, replicas=2, jitter_ms=2),
        "right": node("Add", "read", skip_every=3),
        "pair": node("Pair", inputs={"left": "left", "right": "right"}, lenient=lenient),
        "log": node("Log", "pair"),
    }
    assert run({"nodes": nodes})["frames"]["done"] == 20
    assert values(tmp_path) == [2 * n + 100 if n % 3 else -n - 100 for n in range(20) if n % 3 or lenient]


def test_shapes_may_change_on_every_frame_within_a_small_cap(run, tmp_path):
    report = run(chain(node("Ramp", count=40, grow=20), node("Add"), node("Log"), memory="24MiB", window=2))
    assert [row["side"] for row in read_lines(tmp_path / "log.jsonl")] == [48 + 20 * n for n in range(40)]
    assert report["shared_memory_bytes"] <= 24 << 20


def test_a_slow_reader_holds_the_source_back_and_memory_is_bounded(run):
    report = run(chain(node("Ramp", count=300), node("Add", jitter_ms=1), node("Log"), window=3))
    assert report["shared_memory_bytes"] <= 3 * 2 * 12288


def test_a_history_of_a_hundred_inputs_never_changes_and_stalls_nothing(run, tmp_path):
    report = run(chain(node("Ramp", count=400), node("History"), node("Log"), window=2))
    assert values(tmp_path) == list(range(300))
    assert report["shared_memory_bytes"] < 110 * 12288


def test_a_full_pool_names_who_holds_what(run):
    with pytest.raises(flowdet.RunError, match=r'9,216 bytes are needed.*"n1" keeps 1\.0 MiB in \d+ buffers'):
        run(chain(node("Ramp", count=400), node("History", depth=400), node("Log"), memory="1MiB", window=2))


@linux_only
def test_a_tensor_that_is_passed_on_is_the_same_memory(run, tmp_path):
    run(chain(node("Ramp"), node("Facts"), node("Facts"), node("Add"), node("Facts"), node("Log")))
    first, second, after_add = (
        [row["where"] for row in read_lines(tmp_path / f"n{n}.jsonl")] for n in (1, 2, 4)
    )
    assert first == second
    shared = "/dev/shm/flowdet-" if portable() else "/memfd:flowdet"
    assert all(name.startswith(shared) and access == "r--s" for name, _, _, access in first)
    assert all(a != b for a, b in zip(second, after_add, strict=True))


def test_merged_sources_each_stay_in_order(run, tmp_path):
    nodes = {
        "a": node("Ramp", count=15),
        "b": node("Listed", count=25, replicas=2),
        "shared": node("Add", ["a", "b"], replicas=2, jitter_ms=2),
        "log": node("Log", "shared"),
    }
    assert run({"nodes": nodes})["frames"]["done"] == 40
    rows = read_lines(tmp_path / "log.jsonl")
    for source, count in (("a", 15), ("b", 25)):
        assert [row["value"] for row in rows if row["source"] == source] == list(range(count))


def test_batches_fill_and_the_last_one_does_not_wait(run, tmp_path):
    report = run(
        chain(node("Listed", count=22), node("Batched", batch={"size": 4, "wait_ms": 1e6}), node("Log"))
    )
    assert values(tmp_path) == [2 * n for n in range(22)]
    assert report["nodes"]["n1"]["counts"] == {"batches of 4": 5, "batches of 2": 1}


def test_a_batch_that_cannot_fill_goes_at_its_time_limit(run):
    report = run(
        chain(
            node("Listed", count=4), node("Batched", batch={"size": 8, "wait_ms": 1}), node("Log"), window=1
        )
    )
    assert report["nodes"]["n1"]["counts"] == {"batches of 1": 4}


def test_a_bad_frame_in_a_batch_fails_alone(run, tmp_path):
    report = run(
        chain(node("Listed", count=8), node("Batched", batch=4, how="bad", at=[5], times=9), node("Log"))
    )
    assert [failure["name"] for failure in report["failures"]] == ["item-5"]
    assert values(tmp_path) == [2 * n for n in range(8) if n != 5]


def test_an_exception_stops_the_run_with_the_node_the_frame_and_the_users_traceback(run, tmp_path):
    with pytest.raises(flowdet.RunError) as caught:
        run(chain(node("Listed", count=500), node("Add", how="raise", at=[7], replicas=2), node("Log")))
    message, frames = str(caught.value), caught.value.report["frames"]
    assert message.startswith('node "n1" failed on frame "item-7" (index 7): ValueError: no good')
    assert 'cast.py", line' in message
    assert "runner.py" not in message
    assert values(tmp_path) == list(range(7))
    assert (frames["done"], frames["failed"]) == (7, 1)
    assert frames["read"] == 8 + frames["dropped"]
    assert read_report(tmp_path)["status"] == "stopped"


def test_on_error_skip_fails_the_frame_and_goes_on(run, tmp_path):
    report = run(chain(node("Ramp"), node("Add", how="raise", at=[3, 9], on_error="skip"), node("Log")))
    assert [(f["name"], f["node"], f["reason"]) for f in report["failures"]] == [
        (name, "n1", "ValueError: no good") for name in ("3", "9")
    ]
    assert values(tmp_path) == [n for n in range(20) if n not in (3, 9)]


def test_an_exception_in_setup_is_shown_and_no_frame_is_read(run):
    with pytest.raises(flowdet.RunError, match=r'node "n1" failed in setup\(\): ValueError') as caught:
        run(chain(node("Ramp"), node("Add", how="raise", setup_faults=1), node("Log")))
    assert caught.value.report["frames"]["read"] == 0


def test_an_exception_in_a_source_keeps_the_frames_before_it(run, tmp_path):
    with pytest.raises(flowdet.RunError, match='node "read" failed on frame "6"'):
        run(chain(node("Ramp", how="raise", at=[6]), node("Log")))
    assert values(tmp_path) == list(range(6))


@pytest.mark.parametrize("source", ["Ramp", "Listed"])
@pytest.mark.parametrize("limit", [0, 7])
def test_frames_caps_a_source(run, tmp_path, source, limit):
    assert run(chain(node(source), node("Log")), frames=limit)["frames"]["read"] == limit
    assert values(tmp_path) == list(range(limit))


def writes_to_its_input(image):
    image[0] = 1


def gives_a_lock(image):
    return {"deep": [threading.Lock()]}


def asks_for_terabytes(frame, image):
    return frame.empty((10**7, 10**7), np.uint8)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (writes_to_its_input, r"read-only\. Write to a \.copy\(\)"),
        (gives_a_lock, "has the type lock, which cannot be sent"),
        (asks_for_terabytes, "100,000,000,000,000 bytes are needed"),
    ],
)
def test_misuse_is_explained(run, function, message):
    with pytest.raises(flowdet.RunError, match=message):
        run(chain(node("Ramp"), {"type": function}, node("Log")))


@linux_only
def test_each_replica_is_a_process_on_its_devices_cpus_with_its_threads(tmp_path):
    cpu = min(os.sched_getaffinity(0))
    graph = chain(
        node("Ramp", count=200), node("Facts", replicas=2, device="ps"), node("Facts", threads=3), node("Log")
    )
    flowdet.run(graph | {"devices": {"ps": {"cpus": [cpu]}}}, out=tmp_path)
    pinned, wide = read_lines(tmp_path / "n1.jsonl"), read_lines(tmp_path / "n2.jsonl")
    assert len({row["pid"] for row in pinned + wide} - {os.getpid()}) == 3
    assert {(tuple(row["cpus"]), row["threads"]) for row in pinned} == {((cpu,), 1)}
    assert {row["threads"] for row in wide} == {3}


def test_a_device_with_one_slot_runs_one_worker_at_a_time(tmp_path):
    busy = node("Exclusive", device="npu", replicas=2)
    report = flowdet.run(
        chain(node("Ramp", count=60), busy, busy, node("Log"), devices={"npu": {"slots": 1}}), out=tmp_path
    )
    assert report["frames"]["done"] == 60  # a node that finds the device taken fails its frame


def test_auto_adds_replicas_to_the_slow_node_only(tmp_path, monkeypatch):
    monkeypatch.setattr("flowdet.platform.machine.cores", lambda: 4)
    slow, quick = node("Add", jitter_ms=80, replicas="auto"), node("Gate", at=-1, replicas="auto")
    report = flowdet.run(chain(node("Listed", count=90), slow, quick, node("Log")), out=tmp_path)
    assert report["nodes"]["n1"]["replicas"] == 4 > report["nodes"]["n2"]["replicas"]
    assert values(tmp_path) == list(range(90))


def test_a_live_source_drops_the_oldest_and_counts_them(tmp_path):
    report = flowdet.run(
        chain(node("Camera", count=200, ms=1), node("Add", jitter_ms=40), node("Log")), out=tmp_path
    )
    frames, seen = report["frames"], values(tmp_path)
    assert (frames["read"], frames["done"]) == (200, len(seen))
    assert frames["dropped"] == 200 - len(seen) > 0
    assert seen == sorted(seen)
    assert seen[-1] == 199


def opens_the_gate(frame, image) -> None:
    if frame.index == 49:
        open(os.environ["GATE"], "w").close()


def test_a_stuck_lossy_branch_does_not_hold_the_others(tmp_path, monkeypatch):
    monkeypatch.setenv("GATE", str(tmp_path / "open"))
    nodes = {
        "read": node("Ramp", count=50),
        "preview": node("Gate", "read", at=0, lossy=True),
        "log": node("Log", "preview"),
        "main": {"type": opens_the_gate, "inputs": {"image": "read"}},
    }
    report = flowdet.run({"nodes": nodes}, out=tmp_path)
    assert report["frames"]["done"] == 50
    assert values(tmp_path) == [0]
    assert report["nodes"]["preview"]["counts"] == {"skipped": 49}


class Careless(flowdet.Node):
    inputs = ("image",)
    leave: bool = False

    def setup(self):
        self.file = (self.out_dir / "lines").open("w")

    def process(self, frame, image):
        print(frame.index, file=self.file)

    def close(self):
        if self.leave:
            os._exit(0)


def test_a_file_that_a_node_never_closes_is_still_written(tmp_path):
    flowdet.run(chain(node("Ramp", count=3), {"type": Careless}), out=tmp_path)
    assert (tmp_path / "lines").read_text() == "0\n1\n2\n"


def test_a_node_that_exits_in_close_does_not_hang_the_run(tmp_path):
    report = flowdet.run(chain(node("Ramp"), {"type": Careless, "options": {"leave": True}}), out=tmp_path)
    assert report["frames"]["done"] == 20


class KeyFrame(flowdet.Node):
    inputs = outputs = ("image",)

    def process_batch(self, frames, image):
        return [{"image": image[0]} for _ in frames]


class BatchSink(flowdet.Node):
    inputs = ("image",)

    def process_batch(self, frames, image):
        flowdet.tally("seen", len(frames))


def test_a_batch_may_pass_on_one_frames_input_for_another(run, tmp_path):
    batched = {"type": KeyFrame, "batch": {"size": 4, "wait_ms": 1e6}}
    graph = chain(node("Listed", count=8), node("Add"), batched, node("Add"), node("Log"))
    graph["nodes"]["sink"] = {"type": BatchSink, "inputs": {"image": "read"}}
    assert run(graph)["nodes"]["sink"]["counts"] == {"seen": 8}
    assert values(tmp_path) == [0] * 4 + [4] * 4


@flowdet.function(optional=("image",))
def zero_if_absent(image):
    return np.zeros((2, 2)) if image is None else image


def test_a_node_whose_inputs_are_all_optional_gets_every_frame(run, tmp_path):
    run(chain(node("Ramp", count=6), node("Add", skip_every=2), {"type": zero_if_absent}, node("Log")))
    assert values(tmp_path) == [0, 1, 0, 3, 0, 5]


def show(frame, image):
    print(frame.index)


def test_a_function_that_nothing_reads_sees_frames_in_order(tmp_path, capfd):
    flowdet.run(chain(node("Ramp"), node("Add", jitter_ms=20, replicas=3), {"type": show}), out=tmp_path)
    assert capfd.readouterr().out.split() == [str(index) for index in range(20)]
