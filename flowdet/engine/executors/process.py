"""A process for each worker, signalled over a private ZeroMQ socket."""

import contextlib
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import zmq

from flowdet.engine.executors.executor import Executor, request_for
from flowdet.engine.memory.arena import Arena
from flowdet.engine.scheduling.scheduler import Commands, Scheduler
from flowdet.engine.scheduling.state import Task, Worker
from flowdet.engine.wire import messages
from flowdet.engine.wire.objects import pack_class
from flowdet.engine.workers.launcher import Launcher
from flowdet.engine.workers.link import TROUBLE_SENDER, send_bytes
from flowdet.engine.workers.log_forwarding import LOG_SENDER, handle_record, logging_settings
from flowdet.engine.workers.random_streams import Lender
from flowdet.engine.workers.stack_sampler import recording_rate, sample_interval
from flowdet.engine.workers.status_page import ROWS, StatusPage
from flowdet.engine.workers.worker import serve
from flowdet.errors import FlowdetError
from flowdet.graph.plan import NodePlan
from flowdet.platform.children import search_path
from flowdet.platform.endpoint import Endpoint
from flowdet.platform.signals import describe_exit

GRACE_S = 1.0  # for a worker to end the task in hand when the run is cut short
SETUP_S = 120.0  # the least that timeout_s allows for setup, which may have a model to compile
SLOW_CLOSE_S = 10.0
TIMEOUT_CHECK_S = 0.05
_MOST_AT_ONCE = 256  # messages read between two looks at the clock and the signals
_SLEPT_S = 0.0002  # a wait this long was a sleep, so the message that ended it is probably the only one
_IN_PROCESS = Endpoint("inproc://signals", ())  # hosted nodes' signals then wake no thread of ZeroMQ's
_NOBLOCK, _SNDMORE = int(zmq.NOBLOCK), int(zmq.SNDMORE)  # arithmetic on enums is slow


class ProcessExecutor(Executor):
    profiles_nodes = False  # set before the run: workers then sample their stacks, and time their parts
    machine = ""  # set before the run, where other machines run the same nodes: a name that none shares

    def __init__(self, launcher: Launcher | None = None) -> None:
        self.launcher = launcher or Launcher()
        super().__init__(self.launcher.arena)
        self.resources.callback(self.launcher.close)

    def log_settings(self) -> dict[str, Any]:
        """With `log`, for an executor whose calling program is on another machine."""
        return logging_settings()

    def log(self, record: messages.Log) -> None:
        handle_record(record)

    def preload(self, modules: list[str]) -> None:
        self.launcher.send(["path", search_path()], ["import", modules])

    def start(self, scheduler: Scheduler, out_dir: Path, note: Callable[[str], None]) -> None:
        super().start(scheduler, out_dir, note)
        launcher = self.launcher
        self.status_page = StatusPage(launcher.status_page, create=True)
        self.resources.callback(self.status_page.close)
        self.pack = messages.message_packer()
        self.threads: dict[Worker, threading.Thread] = {}
        self.socket = zmq.Context().socket(zmq.ROUTER)
        self.resources.callback(self.close_socket)
        self.socket.sndhwm = self.socket.rcvhwm = self.socket.linger = 0
        self.socket.backlog = 1024
        _IN_PROCESS.bind(self.socket)
        self.poller = zmq.Poller()
        self.poller.register(self.socket, zmq.POLLIN)
        self.poller.register(launcher.control.fileno(), zmq.POLLIN)
        self.by_identity: dict[bytes, Worker] = {}
        self.rows: dict[Worker, int] = {}
        self.free_rows = list(reversed(range(ROWS)))
        self.unstarted: list[Worker] = []
        self.connected: set[Worker] = set()
        self.closed: set[Worker] = set()
        self.killed: dict[Worker, tuple[int, int, str]] = {}  # on purpose: the task, the member, and why
        self.exited_at: dict[Worker, float] = {}
        self.stopping = False
        self.timeouts_due = 0.0 if any(node.timeout_s for node in scheduler.plan.nodes.values()) else math.inf
        # A user's module may start threads when it is imported, so it has to be asked for.
        homes = (node.registered.partition(":")[0] for node in scheduler.plan.nodes.values())
        modules = [home for home in homes if home.startswith("flowdet.")]
        modules += [module for node in scheduler.plan.nodes.values() for module in node.traits.preload]
        self.preload(list(dict.fromkeys(modules)))
        self.lender = Lender(node for node in scheduler.plan.nodes.values() if not node.hosted)
        self.resources.callback(self.lender.close)
        self.lives: Counter[tuple[str, int]] = Counter()  # how many workers each replica has had
        self.first_workers: set[Worker] = set()

    def carry_out(self, commands: Commands) -> None:
        for worker, calls in reversed(commands.sends.items()):  # frames under way before requests for more
            requests = [[*map(request_for, call)] for call in calls]
            self.send(worker, messages.Calls(requests, worker.station.defer_s))
        if commands.starts:
            self.unstarted += commands.starts
            self.start_workers()

    def send(self, worker: Worker, message: messages.ToWorker) -> None:
        send_bytes(self.socket, b"%d" % worker.id, _SNDMORE)
        send_bytes(self.socket, self.pack(message))

    def start_workers(self) -> None:
        if not self.launcher.listening or self.stopping:
            return
        commands = []
        for worker in self.unstarted:
            if not self.free_rows:
                raise FlowdetError(f"a run may have {ROWS} workers at most. Use fewer replicas.")
            row = self.rows[worker] = self.free_rows.pop()
            self.status_page.begin(row, 0, time.monotonic())
            self.status_page.enter(row, 0, time.monotonic())
            self.by_identity[b"%d" % worker.id] = worker
            if worker.station.node.hosted:
                self.start_thread(worker, row)
            else:
                commands.append(["start", worker.id, row])
        self.unstarted = []
        self.launcher.send(*commands)

    def start_thread(self, worker: Worker, row: int) -> None:
        node, own_page = worker.station.node, StatusPage(self.launcher.status_page)
        arguments = (
            _IN_PROCESS,
            worker.id,
            row,
            Arena(self.launcher.arena),
            own_page,
            node.target,
            self.socket.context,
        )
        self.threads[worker] = threading.Thread(target=serve, args=arguments, name=node.name, daemon=True)
        self.threads[worker].start()

    def wait(self, seconds: float) -> None:
        began = time.monotonic()
        readable = dict(self.poller.poll(math.ceil(seconds * 1000)))
        if self.socket in readable:
            # To find that there is no second message takes as long as to read the first.
            self.read_messages(1 if time.monotonic() - began > _SLEPT_S else _MOST_AT_ONCE)
        if self.launcher.control.fileno() in readable:
            self.read_launcher_events()
        if self.timeouts_due != math.inf and (now := time.monotonic()) >= self.timeouts_due:
            self.timeouts_due = now + TIMEOUT_CHECK_S
            self.kill_timed_out(now)

    def read_messages(self, most: int = _MOST_AT_ONCE) -> None:
        receive, now = self.socket.recv, time.monotonic()
        with contextlib.suppress(zmq.Again):
            for _ in range(most):
                sender, data = receive(_NOBLOCK), receive()
                # A worker that has exited is not heard, as its tasks are another's now.
                if (worker := self.by_identity.get(sender)) is not None:
                    self.handle(worker, messages.read_message(data), now)
                elif sender.startswith(LOG_SENDER):
                    if isinstance(record := messages.read_message(data), messages.Log):
                        self.log(record)
                    self.socket.send_multipart([sender, b""])
                elif sender.startswith(TROUBLE_SENDER):
                    if (worker := self.by_identity.get(sender.removeprefix(TROUBLE_SENDER))) is not None:
                        self.handle(worker, messages.read_message(data), now)
                    self.socket.send_multipart([sender, b""])

    def handle(self, worker: Worker, message: messages.Message, now: float) -> None:
        match message:
            case messages.Done():
                self.scheduler.results(worker, message.results, max(now, message.results[-1].end))
            case messages.Borrow(task, nbytes):
                try:
                    self.send(worker, messages.Loan(self.scheduler.borrow(worker, task, nbytes)))
                except FlowdetError as error:
                    self.send(worker, messages.Loan(None, str(error)))
            case messages.Hello():
                self.on_hello(worker)
            case messages.Ready(snapshots):
                self.scheduler.worker_ready(worker, snapshots)
            case messages.Note(text):
                self.note(text)
            case messages.Tally(name, amount, member):
                self.tally(worker, name, amount, member)
            case messages.Trouble(node, source, reason):
                self.trouble(worker, node, source, reason)
            case messages.Stacks():
                self.scheduler.meter.add_stacks(worker, message)
            case messages.Parts():
                self.scheduler.meter.add_parts(worker, message)
            case messages.Drawn(states):
                for drawer, drawn in zip(worker.station.members, states, strict=True):
                    self.lender.take_back(drawer.name, drawn, worker in self.first_workers)
            case messages.Broken(method, reason, member):
                self.on_node_error(worker, method, reason, now, member)
            case messages.Closed():
                self.closed.add(worker)

    def on_hello(self, worker: Worker) -> None:
        self.connected.add(worker)
        node = worker.station.node
        if not self.stopping or (node.snapshots and not self.scheduler.aborted):
            config = self.config_for(worker)
            config.name = f"{node.process if worker.station.shared else node.name}"
            if worker.station.most_replicas > 1:
                config.name += f" #{worker.replica}"
            if self.profiles_nodes and not node.hosted:
                workers, cores = len(self.scheduler.workers), self.scheduler.cores
                config.sample_every_s = sample_interval(workers, cores)
                config.recording_rate = recording_rate(workers, cores, config.concurrency)
            if not node.hosted:
                config.logging, config.identity = self.log_settings(), self.identify(worker)
                for one in config.nodes:
                    one.randomness = self.lender.terms_for(one.name)
            try:
                for one in config.nodes:
                    one.target = None if one.target is None or node.hosted else pack_class(one.target)
                self.send(worker, messages.Configure(config.pack()))
            except FlowdetError as error:
                raise FlowdetError(f'node "{node.name}" cannot be sent to its worker: {error}') from None
        if self.stopping:
            self.send(worker, messages.Stop())

    def identify(self, worker: Worker) -> str:
        """What sets a new worker's random numbers apart. The first of replica 0 needs nothing."""
        replica = (worker.station.node.name, worker.replica)
        self.lives[replica] += 1
        if self.machine or worker.replica or self.lives[replica] > 1:
            return f"{self.machine} {replica} {self.lives[replica]}"
        self.first_workers.add(worker)
        return ""

    def read_launcher_events(self) -> None:
        for event in self.launcher.receive():
            match event:
                case ["ready", _]:
                    self.launcher.listen(self.socket)
                    self.start_workers()
                case ["started", worker_id, pid]:
                    self.by_identity[b"%d" % worker_id].pid = pid
                case ["exited", worker_id, status]:
                    self.read_messages()  # what it managed to say still counts
                    self.on_worker_exit(self.by_identity[b"%d" % worker_id], status)

    def on_worker_exit(self, worker: Worker, status: int) -> None:
        if self.stopping and status == 0:
            self.exited_at[worker] = time.monotonic()  # its last messages may still be on their way
            return
        del self.by_identity[b"%d" % worker.id]
        self.connected.discard(worker)
        row = self.rows.pop(worker)
        self.free_rows.append(row)
        task_id, _ = self.status_page.current_task(row)
        died_in = (task_id, self.status_page.current_member(row), describe_exit(status))
        task_id, member, cause = self.killed.pop(worker, died_in)
        node, scheduler = worker.station.node, self.scheduler
        if worker in self.closed or (self.stopping and (node.stateless or node.live or worker.calls)):
            return
        name = worker.station.members[member].name
        restart = scheduler.meter.nodes[name].restarts + 1
        scheduler.worker_died(worker, task_id, cause, time.monotonic(), member)
        if scheduler.meter.nodes[name].restarts == restart:  # or else the run, or this camera, is given up
            self.note(f'node "{name}": a worker {cause}, and is being replaced (restart {restart}).')
            if self.stopping:  # its close() has yet to run
                self.stopping = False
                self.carry_out(scheduler.step(time.monotonic()))
                self.stopping = True

    def running_tasks(self) -> list[tuple[Worker, Task, float]]:
        begun = []
        for worker, row in self.rows.items():
            task_id, since = self.status_page.current_task(row)
            if task_id:
                begun += [(worker, call[0], since) for call in worker.calls if call[0].id == task_id]
            elif worker.calls:  # it may be frozen between tasks, by SIGSTOP say
                begun.append((worker, worker.calls[0][0], max(since, worker.calls[0][0].sent_at)))
        return begun

    def node_at_work(self, worker: Worker) -> NodePlan:
        return worker.station.members[
            self.status_page.current_member(self.rows[worker]) if worker in self.rows else 0
        ]

    def kill_timed_out(self, now: float) -> None:
        for worker, row in self.rows.items():
            if (limit := self.node_at_work(worker).timeout_s) and worker not in self.killed:
                task_id, since = self.status_page.current_task(row)
                if not worker.ready and now - since > max(SETUP_S, limit):
                    self.kill(worker, 0, "timed out in setup()")
                if not worker.calls:
                    continue
                # One frozen between tasks, by SIGSTOP say, gets longer, as it may only be starved.
                if not task_id:
                    since = max(since, worker.calls[0][0].sent_at) + limit + GRACE_S
                if now - since > limit:
                    self.kill(worker, task_id, f"timed out (timeout_s is {limit:g})")

    def kill(self, worker: Worker, task_id: int, cause: str) -> None:
        self.killed[worker] = (task_id, self.status_page.current_member(self.rows[worker]), cause)
        self.launcher.send(["kill", worker.id])

    def stop_workers(self, hurry: Callable[[], bool]) -> None:
        self.stopping = self.status_page.stopping = True
        try:
            for worker in self.connected:
                time_parts = self.profiles_nodes and not worker.replica and not hurry()
                self.send(worker, messages.Stop(time_parts))
            began = time.monotonic()
            hurried_at = math.inf
            while open_workers := self.rows.keys() - self.closed:
                now = time.monotonic()
                if hurry():
                    hurried_at = min(hurried_at, now)
                if all(now > self.close_deadline(worker, began, hurried_at) for worker in open_workers):
                    break
                for worker in open_workers if now - began > SLOW_CLOSE_S else ():
                    self.note(f'node "{worker.station.node.name}" (pid {worker.pid}) is still in close().')
                self.wait(0.02)
            for worker in open_workers - self.exited_at.keys():
                if worker.ready and not worker.calls and not hurry():
                    self.on_node_error(worker, "close", "it took longer than timeout_s.", time.monotonic())
        finally:
            # A thread holds the caller's objects until it ends. One that has not closed may wait for ever.
            for worker, thread in self.threads.items():
                thread.join(GRACE_S if worker in self.closed else 0.1)

    def close_socket(self) -> None:
        """Waits for the hosted nodes first, on a thread if one of them is still waiting for the caller."""

        def close() -> None:
            for thread in self.threads.values():
                thread.join()
            self.socket.close()
            self.socket.context.term()

        if any(thread.is_alive() for thread in self.threads.values()):
            threading.Thread(target=close, name="flowdet-closing", daemon=True).start()
        else:
            close()

    def close_deadline(self, worker: Worker, began: float, hurried_at: float) -> float:
        """Until when to wait for a worker. close() may take its time; a stream blocked on its next frame, or
        a spare replica that is still setting up, has nothing to finish."""
        if worker in self.exited_at:
            return self.exited_at[worker] + GRACE_S
        if worker.calls or (not worker.ready and worker.station.node.stateless):
            return began + GRACE_S
        if hurried_at == math.inf and (limit := worker.station.node.timeout_s):
            return began + GRACE_S + limit + SETUP_S * self.profiles_nodes  # time_parts() may load a model
        return hurried_at + GRACE_S
