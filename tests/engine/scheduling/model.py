"""Random graphs, and make-believe workers that drive the real scheduler in any order that real ones could."""

import copy
import json
import random
import zlib
from collections import deque

from flowdet.engine.memory.pool import Pool
from flowdet.engine.scheduling.scheduler import Scheduler
from flowdet.engine.wire import messages
from flowdet.graph.plan import Device, NodePlan, Plan, Port
from flowdet.node.listing import Listing


def random_plan(rng, live_share=0.0, lossy=False, sources=(1, 1, 2, 3)):
    nodes, lengths, reach = {}, {}, {}
    for name in "abc"[: rng.choice(sources)]:
        live = rng.random() < live_share
        listing = rng.random() < 0.5 and not live
        nodes[name] = NodePlan(
            name,
            outputs=("x", "y"),
            kind="listing" if listing else "stream",
            seekable=listing and rng.random() < 0.5,
            stateless=listing,
            snapshots=not listing and not live,
            live=live,
            replicas=rng.randint(1, 3) if listing else 1,
            device=rng.choice([None, None, "npu"]) if listing else None,
            on_error="skip",
            retries=50,
        )
        lengths[name], reach[name] = rng.randint(0, 25), frozenset([name])
    for number in range(rng.randint(1, 7)):
        name, first = f"n{number}", rng.choice(list(nodes))
        apart = [other for other in nodes if not reach[other] & reach[first]]
        merged = [first, rng.choice(apart)] if apart and rng.random() < 0.7 else [first]
        reach[name] = frozenset().union(*(reach[one] for one in merged))
        inputs = {"p0": tuple(Port(one, rng.choice("xy")) for one in merged)}
        joinable = [other for other in nodes if reach[other] == reach[name]]
        for port in range(1, rng.randint(1, 3) if joinable else 1):
            inputs[f"p{port}"] = (Port(rng.choice(joinable), rng.choice("xy")),)
        stateless = rng.random() < 0.6
        nodes[name] = NodePlan(
            name,
            inputs=inputs,
            optional=tuple(port for port in inputs if rng.random() < 0.3),
            outputs=("x", "y"),
            stateless=stateless,
            snapshots=not stateless,
            replicas=rng.choice([1, 2, 3, "auto"]) if stateless else 1,
            concurrency=rng.choice([1, 1, 4]) if stateless else 1,
            batch=rng.choice([1, 1, 1, 2, 5]),
            device=rng.choice([None, None, "npu"]),
            lossy=lossy and rng.random() < 0.3,
            retries=50,
        )
    return Plan(
        nodes,
        devices={"npu": Device(slots=rng.randint(1, 2))},
        window=rng.choice([None, None, 1, 2, 7]),
        listings={
            name: Listing([{"key_frame": rng.random() < 0.15} for _ in range(length)])
            for name, length in lengths.items()
            if nodes[name].kind == "listing"
        },
        lengths=lengths,
    )


def fate(node, source, index):
    """What a node does with a frame: the same however often it is asked."""
    roll = zlib.crc32(f"{node} {source} {index}".encode()) % 25
    return {0: "fail", 1: "none", 2: "none", 3: "only x", 4: "only x"}.get(roll, "both")


def ports_of(node, source, index):
    return {"only x": "x", "both": "xy"}.get(fate(node, source, index), "")


def expected(plan):
    """By plain evaluation, a frame at a time: what each node sees, and which frames fail."""
    seen, failed = {name: [] for name in plan.nodes}, set()
    for source, length in plan.lengths.items():
        for index in range(length):
            given, checkpoint = set(), set()
            for name, node in plan.nodes.items():
                if source not in plan.sources_of[name]:
                    continue
                ports = sorted(port for port, outputs in node.inputs.items() if given & set(outputs))
                if any(output.node in checkpoint for outputs in node.inputs.values() for output in outputs):
                    checkpoint.add(name)
                elif node.is_source or set(node.inputs) - set(node.optional) <= set(ports):
                    seen[name].append([source, index, ports])
                    given |= {Port(name, port) for port in ports_of(name, source, index)}
                    if fate(name, source, index) == "fail":
                        checkpoint.add(name)
                        if name not in plan.side_nodes:
                            failed.add((source, index))
    return seen, failed


class Pretend:
    """One worker's own memory, which dies with it."""

    def __init__(self, worker, scheduler):
        self.worker = worker
        self.inbox, self.unsent, self.kept = deque(), [], {}
        self.state = json.loads(scheduler.progress.latest.get(worker.station.node.name, "[]"))
        source = scheduler.sources.get(worker.station.node.name)
        self.next_index = len(self.state) if worker.station.node.snapshots else source and source.next_index

    def snapshots(self):
        node = self.worker.station.node
        return {node.name: json.dumps(self.state).encode()} if node.snapshots else None


class World:
    def __init__(self, plan, seed, start=None, death_rate=0.0, poison=(), hung=None):
        self.plan, self.rng, self.death_rate, self.poison = plan, random.Random(seed), death_rate, poison
        self.hung = hung  # a node that sets up, and then never answers
        self.pool = Pool(1 << 40)
        self.scheduler = Scheduler(plan, self.pool, cores=4, start=start)
        self.memory = {}  # buffer -> what was last written there
        self.pretends = {}
        self.seen = {name: [] for name in plan.nodes}  # as reported to the scheduler
        self.now = 1.0
        self.deaths = 0

    def run(self, steps=200_000):
        """True if the run finished within that many steps, or did all that a hung node allows."""
        scheduler = self.scheduler
        for _ in range(steps):
            self.step()
            if scheduler.finished:
                return True
            self.now += self.rng.choice([1e-5, 1e-3, 1e-2])
            able = [p for p in self.pretends.values() if p.inbox or p.unsent or not p.worker.ready]
            able = [p for p in able if p.worker.station.node.name != self.hung or not p.worker.ready]
            if not able and self.hung and scheduler.wake_at == float("inf"):
                return True
            if not able:
                assert scheduler.wake_at < float("inf"), "deadlock"
                self.now = max(self.now, scheduler.wake_at)
            elif self.rng.random() < self.death_rate:
                self.kill(self.rng.choice(list(self.pretends.values())))
            else:
                self.advance(self.rng.choice(able))
        return False

    def step(self):
        starts, sends = self.scheduler.step(self.now)
        self.pretends |= {worker: Pretend(worker, self.scheduler) for worker in starts}
        for worker, calls in sends.items():
            self.pretends[worker].inbox += calls
        self.check_limits()

    def check_limits(self):
        on_npu = [p for p in self.pretends.values() if p.worker.station.node.device == "npu"]
        assert (
            sum(min(len(p.worker.calls), p.worker.station.node.concurrency) for p in on_npu)
            <= self.plan.devices["npu"].slots
        )
        if self.plan.window:
            assert all(source.in_flight <= self.plan.window for source in self.scheduler.sources.values())
        for pretend in self.pretends.values():
            assert all(self.memory[buffer] == tag for buffer, tag in pretend.kept.items())

    def kill(self, pretend, blame=False):
        in_hand = pretend.inbox[0][0].id if pretend.inbox and (blame or self.rng.random() < 0.5) else 0
        del self.pretends[pretend.worker]
        self.deaths += 1
        self.scheduler.worker_died(pretend.worker, in_hand, "was killed", self.now)

    def report(self, pretend):
        self.seen[pretend.worker.station.node.name] += [sight for _, sight in pretend.unsent if sight]
        results, pretend.unsent = [result for result, _ in pretend.unsent], []
        self.scheduler.results(pretend.worker, results, self.now)

    def advance(self, pretend):
        worker, node = pretend.worker, pretend.worker.station.node
        in_hand = list(pretend.inbox)[: node.concurrency]
        if not worker.ready:
            self.scheduler.worker_ready(worker, pretend.snapshots())
        elif pretend.unsent and (not pretend.inbox or self.rng.random() < 0.5):
            self.report(pretend)
        elif any((node.name, task.frame.index) in self.poison for call in in_hand for task in call):
            self.kill(pretend, blame=True)
        else:
            pretend.inbox.remove(call := self.rng.choice(in_hand))  # any of those in hand may end first
            self.call(pretend, call)

    def call(self, pretend, call):
        node, before = pretend.worker.station.node, set(pretend.kept)
        assert len(call) <= node.batch
        answers = [self.answer(pretend, call, task) for task in call]
        for buffer in list(pretend.kept):
            if self.rng.random() < 0.2:
                del pretend.kept[buffer]
        last = answers[-1][0]._replace(
            kept=list(pretend.kept.keys() - before),
            released=list(before - pretend.kept.keys()),
            snapshots=pretend.snapshots(),
            sizes=[5000] * self.rng.randint(0, 2),
        )
        pretend.unsent += [*answers[:-1], (last, answers[-1][1])]

    def answer(self, pretend, call, task):
        node = pretend.worker.station.node
        source, index, identity = task.frame.source.station.node.name, task.frame.index, None
        if node.kind == "stream":
            index = pretend.next_index
            if index >= self.plan.lengths[source] or self.rng.random() < 0.05:
                pause = messages.DOWN if node.live and self.rng.random() < 0.5 else messages.NOT_YET
                status = messages.ENDED if index >= self.plan.lengths[source] else pause
                return messages.TaskResult(task.id, status, "unplugged", self.now, self.now), None
            pretend.next_index += 1
            identity = [index, str(index), None]
        inputs = {} if node.is_source else task.inputs
        for tag, (buffer,), _ in inputs.values():
            assert self.memory[buffer] == tag, "a buffer was reused while a task still needed it"
            assert tag[1:3] == (source, index), "a join mixed two frames"
            if self.rng.random() < 0.2:
                pretend.kept[buffer] = tag
        sight = [source, index, sorted(inputs)]
        pretend.state.append(sight)
        outputs, loans = {}, list(task.loans)
        for port in ports_of(node.name, source, index):
            if inputs and self.rng.random() < 0.3:
                outputs[port] = copy.copy(self.rng.choice(list(inputs.values())))
                continue
            buffer = loans.pop() if loans else self.scheduler.borrow(pretend.worker, call[0].id, 5000)
            while any(buffer == payload.buffers[0] for payload in outputs.values()) or self.written_in(
                call, buffer
            ):
                buffer = self.scheduler.borrow(pretend.worker, call[0].id, 5000)
            self.memory[buffer] = tag = (node.name, source, index, task.id, self.deaths)
            outputs[port] = messages.Payload(tag, [buffer], 5000)
        failing = fate(node.name, source, index) == "fail"
        status, value = (messages.FAILED, "bad") if failing else (messages.OK, outputs)
        return messages.TaskResult(
            task.id, status, value, self.now - 1e-3, self.now, identity=identity
        ), sight

    def written_in(self, call, buffer):
        """A buffer borrowed for one task of a batch is listed among the last task's loans."""
        return buffer in self.memory and self.memory[buffer][3] in {task.id for task in call[:-1]}
