"""Random graphs with `map`, `per_source`, `process` and closing frames, through deaths and resumes.

Real runners take their calls in any order that workers could. The results must be those of the same graph
written without those keys, though the nodes reuse their arrays, keep their inputs and write through views.
"""

import contextlib
import functools
import random
import zlib
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import flowdet
from flowdet.engine.executors.executor import Executor, request_for
from flowdet.engine.memory.pool import Pool
from flowdet.engine.scheduling.scheduler import Scheduler
from flowdet.engine.wire import messages
from flowdet.engine.wire.values import unpack_value
from flowdet.engine.workers.runner import Runner
from flowdet.graph.load import load_plan

WORDS = 300  # so that an item lies in shared memory


def digest(*things):
    return zlib.crc32(repr(things).encode())


def plain(value):
    if isinstance(value, np.ndarray) and value.ndim == 1:
        assert value.min() == value.max(), "a buffer was reused while it was needed"
        return int(value[0])
    return value if value is None else [plain(item) for item in value]


HABITS = ("shared", "shared", "private", "reuses", "reuses bytes", "keeps a view", "keeps a shared view")


def array_for(node, frame, shape):
    """An array to fill, got in the node's habit. It first spoils the earlier ones, wherever it can."""
    spoilable = vars(node).setdefault("spoilable", [])
    for view in spoilable if not getattr(node, "in_batch", False) else ():
        with contextlib.suppress(ValueError):  # read-only
            view[...] = -1
    if node.habit == "shared":
        return frame.empty(shape, np.int64)
    if node.habit == "private":
        return np.empty(shape, np.int64)
    if node.habit.startswith("keeps") or getattr(node, "in_batch", False):
        array = (frame.empty if node.habit == "keeps a shared view" else np.empty)(shape, np.int64)
        spoilable[:] = [*spoilable[-3:], array[:, 1:]]
        return array
    if not hasattr(node, "memory"):
        node.memory = np.empty(3 * WORDS, np.int64) if node.habit == "reuses" else bytearray(3 * WORDS * 8)
    whole = node.memory if node.habit == "reuses" else np.frombuffer(node.memory, np.int64)
    return whole[: shape[0] * WORDS].reshape(shape)


def outputs_for(node, frame, number, one_item=False):
    """Stacked arrays and lists of zero to three items; now and then nothing, or a failure."""
    if number % 23 == 0:
        raise flowdet.BadFrame("bad")
    stacked = array_for(node, frame, (1 if one_item else number % 4, WORDS))
    stacked[:] = number + np.arange(len(stacked))[:, None]
    outputs = {"x": stacked[0], "y": stacked[0] + 1} if one_item else {"x": stacked, "y": list(stacked + 1)}
    return {port: value for port, value in outputs.items() if digest(number, port) % 9}


class Listed(flowdet.Source):
    outputs = ("x", "y")
    count: int
    habit: str

    def items(self):
        return range(self.count)

    def load(self, frame, item):
        return outputs_for(self, frame, digest(self.node_name, item))


class Streamed(flowdet.Source):
    outputs = ("x", "y")
    count: int
    habit: str
    position = 0

    def frames(self):
        while self.position < self.count:
            self.position += 1
            try:
                yield outputs_for(self, self.next_frame(), digest(self.node_name, self.position))
            except flowdet.BadFrame as bad:
                yield bad

    def snapshot(self):
        return self.position

    def restore(self, state):
        self.position = state


class Pure(flowdet.Node):
    outputs = ("x", "y")
    stateless = True
    inputs = ("p", "q")
    lenient: list[str]
    habit: str
    works_on: str = "frames"  # or "items", or "a loop", which does what map would

    @property
    def optional(self):
        return tuple(self.lenient)

    def process_batch(self, frames, p, q):
        self.check_kept(p + q)
        results = []
        for arguments in zip(frames, p, q, strict=True):
            results.append(self.one(*arguments))
            self.in_batch = True  # what it has made so far is yet to be returned, so it must stay whole
        self.in_batch = False
        return results

    def check_kept(self, inputs):
        """Keeps its last few inputs, and sees that they are what they were."""
        self.in_batch = False
        kept = vars(self).setdefault("kept", [])
        assert [plain(value) for value, _ in kept] == [was for _, was in kept], "a kept input has changed"
        if self.habit != "shared":
            kept[:] = kept[-2:] + [(value, plain(value)) for value in inputs]

    def one(self, frame, p, q):
        def work(p):
            return outputs_for(
                self, frame, digest(self.node_name, plain(p), plain(q)), self.works_on != "frames"
            )

        if self.works_on != "a loop":
            return work(p)
        results = [{} if item is None else work(item) for item in p]
        return {port: [result.get(port) for result in results] for port in self.outputs}


class Remembering(Pure):
    stateless = False

    def setup(self):
        self.seen = {}

    def one(self, frame, p, q):
        assert self.source_name in ("", frame.source)
        own = self.seen.setdefault(frame.source, [])
        own.append([frame.index, plain(p), plain(q)])
        return outputs_for(self, frame, 23 * digest(self.node_name, own) + 1)

    def snapshot(self):
        return self.seen

    def restore(self, state):
        self.seen = state


class Closer(Remembering):
    def on_source_end(self, frame):
        return self.one(frame, None, None)


def random_graphs(rng):
    """The graph with the keys, and without."""
    keyed: dict[str, Any] = {}
    reach = {}
    for name in "abc"[: rng.randint(1, 3)]:
        options = {"count": rng.randint(0, 12), "habit": rng.choice(HABITS)}
        keyed[name] = {"type": rng.choice([Listed, Streamed]), "options": options}
        reach[name] = {name}
    for number in range(rng.randint(2, 7)):
        name, first = f"n{number}", rng.choice(list(keyed))
        apart = [other for other in keyed if not reach[other] & reach[first]]
        merged = [first, rng.choice(apart)] if apart and rng.random() < 0.6 else [first]
        reach[name] = set().union(*(reach[one] for one in merged))
        inputs, lenient = {"p": [f"{one}.{rng.choice('xy')}" for one in merged]}, ["q"]
        if joinable := [other for other in keyed if reach[other] == reach[name]]:
            inputs["q"], lenient = f"{rng.choice(joinable)}.x", rng.choice([[], ["q"]])
        kind = rng.choice([Pure, Pure, Pure, Remembering, Remembering, Closer])
        options = {"lenient": lenient, "habit": rng.choice(HABITS)}
        node = keyed[name] = {"type": kind, "inputs": inputs, "options": options}
        if kind is Pure and rng.random() < 0.4:
            node["map"], node["options"]["works_on"] = "p", "items"
        node["per_source"] = kind is not Pure and rng.random() < 0.5
        if (kind is Pure or node["per_source"]) and rng.random() < 0.5:
            node["replicas"] = 2
        node["batch"] = rng.choice([1, 1, 1, 3])
    options = {"lenient": ["q"], "habit": "private"}
    keyed["log"] = {"type": Remembering, "inputs": {"p": f"{name}.y"}, "options": options}
    bare = {}
    for name, node in keyed.items():
        node["retries"] = 50
        options = node["options"] | {"habit": "shared"} | ({"works_on": "a loop"} if "map" in node else {})
        bare[name] = {"type": node["type"], "inputs": node.get("inputs"), "options": options}
    for attempt in range(6):
        names = list(keyed)
        first = rng.randrange(len(names) - 1)
        tried = keyed | {
            name: keyed[name] | {"process": f"p{attempt}"}
            for name in names[first : first + rng.randint(2, 4)]
        }
        try:
            load_plan({"nodes": tried})
            keyed = tried
        except flowdet.GraphError as error:
            assert "is in the process" in str(error)
    return {"nodes": keyed}, {"nodes": bare}


class Shuffled(Executor):
    """Every message is delivered in order for its worker, and at any time."""

    def __init__(self, seed, death_rate):
        super().__init__()
        self.rng, self.death_rate = random.Random(seed), death_rate
        self.runners, self.inbox, self.now = {}, {}, 1.0

    def carry_out(self, commands):
        for worker in commands.starts:
            self.inbox[worker] = deque()
        for worker, calls in commands.sends.items():
            self.inbox[worker] += [[*map(request_for, call)] for call in calls]

    def wait(self, seconds):
        scheduler, rng = self.scheduler, self.rng
        self.now += 0.005
        able = [worker for worker, calls in self.inbox.items() if calls or not worker.ready]
        if not able:
            assert scheduler.wake_at < float("inf"), "deadlock"
            return
        worker = rng.choice(able)
        if not worker.ready:
            borrow = functools.partial(scheduler.borrow, worker)
            self.runners[worker] = Runner(self.config_for(worker), self.arena, borrow)
            scheduler.worker_ready(worker, self.runners[worker].start())
            return
        call = self.inbox[worker].popleft()
        done = messages.message_packer()(messages.Done(self.runners[worker].call(call)))
        if rng.random() < self.death_rate:  # with its work done, and not reported
            del self.inbox[worker], self.runners[worker]
            member = rng.randrange(len(worker.station.members))
            scheduler.worker_died(worker, call[0].id, "was killed", self.now, member)
        else:
            scheduler.results(worker, messages.read_message(done).results, self.now)

    def stop_workers(self, hurry):
        pass


def run(graph, seed, start=None, death_rate=0.0, steps=100_000, frames=None):
    with Shuffled(seed, death_rate) as executor:
        scheduler = Scheduler(load_plan(graph, frames=frames), Pool(1 << 30, executor.arena), 4, start)
        executor.start(scheduler, Path(), print)
        for _ in range(steps):
            executor.carry_out(scheduler.step(executor.now))
            if scheduler.finished:
                assert scheduler.error is None
                scheduler.abandon(executor.now)
                assert not scheduler.pool.holders
                break
            executor.wait(0)
        executor.runners.clear()
    return scheduler


def outcome(scheduler):
    seen = {}
    for key, snapshot in scheduler.progress.latest.items():
        if not scheduler.plan.nodes[name := key.partition("/")[0]].is_source:
            seen |= {(name, source): own for source, own in unpack_value(snapshot)[1].items()}
    account = scheduler.progress.account
    return seen, account.sources, {(one["source"], one["index"]) for one in account.failures}


@settings(max_examples=120)
@given(st.integers(0, 2**32))
def test_the_keys_change_no_result_even_when_workers_die(seed):
    keyed, bare = random_graphs(random.Random(seed))
    assert outcome(run(keyed, seed, death_rate=0.05)) == outcome(run(bare, seed))


@settings(max_examples=120)
@given(st.integers(0, 2**32), st.integers(1, 250), st.sampled_from([None, None, 4]))
def test_nor_does_a_resume_after_a_kill_or_a_cap_on_frames(seed, steps, frames):
    keyed, bare = random_graphs(random.Random(seed))
    first = run(keyed, seed, death_rate=0.02, steps=100_000 if frames else steps, frames=frames)
    for node in keyed["nodes"].values() if seed % 2 else ():
        node.pop("process", None)  # like replicas, it may change between the two
    assert outcome(run(keyed, seed, first.progress.checkpoint)) == outcome(run(bare, seed))


def test_each_frame_of_a_batch_starts_the_clock_of_a_node_that_takes_them_one_by_one():
    def node(reads, **keys):
        options = {"lenient": ["q"], "habit": "private"}
        return {"type": Pure, "inputs": {"p": reads}, "options": options, "process": "both", **keys}

    read = {"type": Listed, "options": {"count": 3, "habit": "private"}}
    plan = load_plan({"nodes": {"a": read, "single": node("a.x"), "batched": node("single.x", batch=3)}})
    entered = []
    with Shuffled(0, 0) as executor:
        executor.start(Scheduler(plan, Pool(1 << 30, executor.arena), 4), Path(), print)
        config = executor.config_for(executor.scheduler.stations["single"].workers[0])
        runner = Runner(config, executor.arena, None, lambda position, now: entered.append(position))
        runner.start()
        entered.clear()
        runner.call([messages.TaskRequest(n + 1, "a", n, str(n), None, {}, [], None) for n in range(3)])
    assert entered == [0, 0, 0]
