"""A process for each worker, signalled over a private ZeroMQ socket."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import zmq

from flowdet.engine import wire
from flowdet.engine.executors.executor import Crew, on_the_wire
from flowdet.engine.scheduling.scheduler import Commands, Scheduler
from flowdet.engine.scheduling.state import Task, Worker
from flowdet.engine.workers.class_transfer import pack_class
from flowdet.engine.workers.launch import ForkServer, describe_exit, search_path
from flowdet.engine.workers.status_page import ROWS, Board
from flowdet.engine.workers.worker import serve
from flowdet.errors import FlowdetError

GRACE_S = 1.0  # for a worker to end the task in hand when the run is cut short
SETUP_S = 120.0  # the least that timeout_s allows for setup, which may have a model to compile
SLOW_CLOSE_S = 10.0
TIMEOUT_CHECK_S = 0.05
_MOST_AT_ONCE = 256  # messages read between two looks at the clock and the signals
_NOBLOCK, _SNDMORE = int(zmq.NOBLOCK), int(zmq.SNDMORE)  # arithmetic on enums is slow


class ProcessCrew(Crew):
    def __init__(
        self, scheduler: Scheduler, out_dir: Path, note: Callable[[str], None], server: ForkServer
    ) -> None:
        super().__init__(scheduler, out_dir, note)
        self.server = server
        self.board = Board(server.board)
        self.pack = wire.signal_packer()
        self.context = zmq.Context()
        self.socket = self.context.socket(zmq.ROUTER)
        self.socket.sndhwm = self.socket.rcvhwm = self.socket.linger = 0
        self.socket.backlog = 1024
        self.poller = zmq.Poller()
        self.poller.register(self.socket, zmq.POLLIN)
        self.poller.register(server.control.fileno(), zmq.POLLIN)
        self.by_identity: dict[bytes, Worker] = {}
        self.rows: dict[Worker, int] = {}
        self.free_rows = list(reversed(range(ROWS)))
        self.unstarted: list[Worker] = []
        self.greeted: set[Worker] = set()
        self.closed: set[Worker] = set()
        self.causes: dict[Worker, tuple[int, str]] = {}  # of the deaths that we ordered: the task, and why
        self.left_at: dict[Worker, float] = {}
        self.threads: list[threading.Thread] = []
        self.dismissing = False
        self.timeouts_due = 0.0 if any(node.timeout_s for node in scheduler.plan.nodes.values()) else math.inf
        # Only flowdet's own modules: a user's may start threads when it is imported.
        homes = (node.registered.partition(":")[0] for node in scheduler.plan.nodes.values())
        modules = [home for home in homes if home.startswith("flowdet.")]
        server.tell(["path", search_path()], ["import", modules])

    def carry_out(self, commands: Commands) -> None:
        for worker, calls in reversed(commands.sends.items()):  # frames under way before requests for more
            self.send(worker, wire.CALLS, [[on_the_wire(task) for task in call] for call in calls])
        if commands.starts:
            self.unstarted += commands.starts
            self.start_workers()

    def send(self, worker: Worker, *message: Any) -> None:
        self.socket.send(b"%d" % worker.id, _SNDMORE)
        self.socket.send(self.pack(message))

    def start_workers(self) -> None:
        if (address := self.server.address) is None or self.dismissing:
            return
        orders = []
        for worker in self.unstarted:
            if not self.free_rows:
                raise FlowdetError(f"a run may have {ROWS} workers at most. Use fewer replicas.")
            row = self.rows[worker] = self.free_rows.pop()
            self.board.begin(row, 0, time.monotonic())
            self.by_identity[b"%d" % worker.id] = worker
            if (node := worker.stage.node).hosted:
                arguments = (
                    address,
                    worker.id,
                    row,
                    self.server.arena,
                    Board(self.server.board),
                    node.target,
                )
                self.threads.append(
                    threading.Thread(target=serve, args=arguments, name=node.name, daemon=True)
                )
                self.threads[-1].start()
            else:
                orders.append(["fork", worker.id, row])
        self.unstarted = []
        self.server.tell(*orders)

    def wait(self, seconds: float) -> None:
        readable = dict(self.poller.poll(math.ceil(seconds * 1000)))
        if self.socket in readable:
            self.read_signals()
        if self.server.control.fileno() in readable:
            self.read_news()
        if self.timeouts_due != math.inf and (now := time.monotonic()) >= self.timeouts_due:
            self.timeouts_due = now + TIMEOUT_CHECK_S
            self.end_the_overdue(now)

    def read_signals(self) -> None:
        receive, now = self.socket.recv, time.monotonic()
        with contextlib.suppress(zmq.Again):
            for _ in range(_MOST_AT_ONCE):
                worker, data = self.by_identity.get(receive(_NOBLOCK)), receive()
                if worker is None:
                    continue  # from an incarnation whose exit is confirmed, and whose tasks are another's now
                message = wire.read_signal(data)
                if message[0] == wire.DONE:
                    results = list(map(wire.Result._make, message[1]))
                    self.scheduler.results(worker, results, max(now, results[-1].end))
                else:
                    self.handle(worker, message[0], message[1:], now)

    def handle(self, worker: Worker, kind: int, body: list[Any], now: float) -> None:
        if kind == wire.BORROW:
            try:
                self.send(worker, wire.LOAN, self.scheduler.borrow(worker, *body))
            except FlowdetError as error:
                self.send(worker, wire.LOAN, str(error))
        elif kind == wire.HELLO:
            self.greet(worker)
        elif kind == wire.READY:
            self.scheduler.worker_ready(worker, *body)
        elif kind == wire.NOTE:
            self.note(*body)
        elif kind == wire.TALLY:
            self.tally(worker, *body)
        elif kind == wire.BROKEN:
            self.broken(worker, body[0], body[1], now)
        elif kind == wire.CLOSED:
            self.closed.add(worker)

    def greet(self, worker: Worker) -> None:
        self.greeted.add(worker)
        if not self.dismissing or (worker.stage.node.snapshots and not self.scheduler.aborted):
            brief = self.brief(worker)
            try:
                brief.target = None if worker.stage.node.hosted else brief.target and pack_class(brief.target)
                self.send(worker, wire.BRIEF, wire.pack_value(vars(brief)))
            except FlowdetError as error:
                raise FlowdetError(f'node "{brief.name}" cannot be sent to its worker: {error}') from None
        if self.dismissing:
            self.send(worker, wire.STOP)

    def read_news(self) -> None:
        for kind, subject, *rest in self.server.news():
            if kind == "ready":
                self.socket.bind(subject)
                self.start_workers()
            elif kind == "forked":
                self.by_identity[b"%d" % subject].pid = rest[0]
            elif kind == "exited":
                self.read_signals()  # what it managed to say still counts
                self.bury(self.by_identity[b"%d" % subject], rest[0])

    def bury(self, worker: Worker, status: int) -> None:
        if self.dismissing and status == 0:
            self.left_at[worker] = time.monotonic()  # its last words may still be on their way
            return
        del self.by_identity[b"%d" % worker.id]
        self.greeted.discard(worker)
        row = self.rows.pop(worker)
        self.free_rows.append(row)
        in_hand = self.board.in_hand(row)[0]
        in_hand, cause = self.causes.pop(worker, (in_hand, describe_exit(status)))
        node, scheduler = worker.stage.node, self.scheduler
        if worker in self.closed or (self.dismissing and (node.stateless or node.live or worker.calls)):
            return
        scheduler.worker_died(worker, in_hand, cause, time.monotonic())
        if not scheduler.aborted:
            self.note(f'node "{node.name}": a worker {cause}, and is being replaced.')
            if self.dismissing:  # its close() has yet to run
                self.dismissing = False
                self.carry_out(scheduler.step(time.monotonic()))
                self.dismissing = True

    def in_hand(self) -> list[tuple[Worker, Task, float]]:
        begun = []
        for worker, row in self.rows.items():
            task_id, since = self.board.in_hand(row)
            if task_id:
                begun += [(worker, call[0], since) for call in worker.calls if call[0].id == task_id]
            elif worker.calls:  # it may be frozen between tasks, by SIGSTOP say
                begun.append((worker, worker.calls[0][0], max(since, worker.calls[0][0].sent_at)))
        return begun

    def end_the_overdue(self, now: float) -> None:
        for worker, row in self.rows.items():
            if (limit := worker.stage.node.timeout_s) and worker not in self.causes:
                task_id, since = self.board.in_hand(row)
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
        self.causes[worker] = (task_id, cause)
        self.server.tell(["kill", worker.id])

    def dismiss(self, hurry: Callable[[], bool]) -> None:
        self.dismissing = self.board.stopping = True
        try:
            for worker in self.greeted:
                self.send(worker, wire.STOP)
            began = time.monotonic()
            hurried_at = math.inf
            while open_workers := self.rows.keys() - self.closed:
                now = time.monotonic()
                if hurry():
                    hurried_at = min(hurried_at, now)
                if all(now > self.patience(worker, began, hurried_at) for worker in open_workers):
                    break
                for worker in open_workers if now - began > SLOW_CLOSE_S else ():
                    self.note(f'node "{worker.stage.node.name}" (pid {worker.pid}) is still in close().')
                self.wait(0.02)
            for worker in open_workers - self.left_at.keys():
                if worker.ready and not worker.calls and not hurry():
                    self.broken(worker, "close", "it took longer than timeout_s.", time.monotonic())
        finally:
            for thread in self.threads:
                thread.join(0.1)
            self.board.close()
            self.socket.close()
            self.context.term()

    def patience(self, worker: Worker, began: float, hurried_at: float) -> float:
        """Until when to wait for a worker. close() may take its time; a stream blocked on its next frame, or
        a spare replica that is still setting up, has nothing to finish."""
        if worker in self.left_at:
            return self.left_at[worker] + GRACE_S
        if worker.calls or (not worker.ready and worker.stage.node.stateless):
            return began + GRACE_S
        if hurried_at == math.inf and (limit := worker.stage.node.timeout_s):
            return began + GRACE_S + limit
        return hurried_at + GRACE_S
