"""The interface between the supervisor and whatever runs the workers."""

import contextlib
import functools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from typing_extensions import Self

from flowdet.engine.layout import device_of, threads_for
from flowdet.engine.memory.arena import Arena
from flowdet.engine.scheduling.scheduler import Commands, Scheduler
from flowdet.engine.scheduling.state import Task, Worker
from flowdet.engine.wire.messages import TaskRequest, make_request
from flowdet.engine.workers.config import NodeConfig, WorkerConfig
from flowdet.engine.workers.explain import explain
from flowdet.engine.workers.log_forwarding import naming_records, node_on_this_thread
from flowdet.graph.plan import NodePlan, Plan
from flowdet.node import listener
from flowdet.platform.shared_memory import SharedMemory, create_shared_memory


class Executor(ABC):
    """Carries out the scheduler's commands, and tells it what came of them. It serves one run.

    The methods stand in the order in which a run calls them, all on the supervisor's thread.
    """

    inline = False  # whether nodes run on the supervisor's thread, and so must not sleep
    local = True  # whether every node runs on this machine, where the dashboard can show its pictures

    def __init__(self, shared_memory: SharedMemory | None = None) -> None:
        """`shared_memory` is what workers in other processes share, if there are any."""
        self.resources = contextlib.ExitStack()  # what `close` releases
        if shared_memory is None:
            shared_memory = create_shared_memory(private=True)
            self.resources.callback(shared_memory.close)
        self.arena = Arena(shared_memory)
        self.resources.callback(self.arena.unmap)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def preload(self, modules: list[str]) -> None:  # noqa: B027
        """The workers will need these modules, so their import may begin while the graph is being checked."""

    def check(self, plan: Plan) -> None:  # noqa: B027
        """Raises GraphError if it cannot run the plan. Nothing has been written yet."""

    def plan_to_schedule(self, plan: Plan, cores: int) -> Plan:
        return plan

    def start(self, scheduler: Scheduler, out_dir: Path, note: Callable[[str], None]) -> None:
        self.scheduler = scheduler
        self.out_dir = out_dir
        self.note = note
        self.resources.enter_context(naming_records())

    @abstractmethod
    def carry_out(self, commands: Commands) -> None:
        """Starts each worker in `commands.starts`, and gives each in `commands.sends` its calls."""

    @abstractmethod
    def wait(self, seconds: float) -> None:
        """Waits up to that long for the workers, and passes on what they have to say to the scheduler's
        `worker_ready`, `borrow`, `results` and `worker_died`."""

    def running_tasks(self) -> list[tuple[Worker, Task, float]]:
        """The task that each busy worker has begun, or should have, and since when. Stalls are named."""
        return []

    def in_node(self) -> bool:
        """Whether the supervisor's thread is inside a node, from which a second Ctrl-C must break out."""
        return False

    @abstractmethod
    def stop_workers(self, hurry: Callable[[], bool]) -> None:
        """Closes the nodes and ends the workers. Once `hurry` is true, it waits only briefly."""

    def close(self) -> None:
        """Leaves nothing running. It may be called again, and without `start`."""
        self.resources.close()

    def report(self) -> dict[str, Any]:
        """What it adds to report.json, during the run and after it."""
        return {}

    # For subclasses

    def config_for(self, worker: Worker) -> WorkerConfig:
        scheduler, station = self.scheduler, worker.station
        nodes = [self._config_of(member, worker) for member in station.members]
        keys = (key for node in nodes for key in node.state_keys.values())
        latest, source = scheduler.progress.latest, scheduler.sources.get(station.node.name)
        return WorkerConfig(
            nodes=nodes,
            cpus=device_of(scheduler.plan, station.node).cpus,
            out_dir=self.out_dir,
            snapshots={key: latest[key] for key in keys if key in latest},
            next_index=source.next_index if source else 0,
            concurrency=station.node.concurrency,
            replica=worker.replica,
        )

    def _config_of(self, node: NodePlan, worker: Worker) -> NodeConfig:
        scheduler, station = self.scheduler, worker.station
        plan = scheduler.plan
        served = set(station.partitions[worker.replica if station.node.per_source else 0])
        readers = plan.readers[node.name]
        inside = [(port, reader) for port, reader in readers if scheduler.stations[reader.node] is station]
        outside = [connection for connection in readers if connection not in inside]
        # On a cluster's machine, the plan also counts the outputs that only the driver's nodes read.
        sent = {*plan.outputs_read[node.name]} - {port for port, _ in inside} | {port for port, _ in outside}
        names = [member.name for member in station.members]
        mapped = (port for port, reader in outside if reader.name in plan.nodes[reader.node].map)
        return NodeConfig(
            name=node.name,
            import_path=node.import_path,
            target=node.target,
            options=node.worker_options,
            agreed=dict(node.agreed),
            inputs={station.port_key(node.name, port): port for port in (*node.inputs, *node.optional)},
            required=node.required,
            optional=node.optional,
            outputs=node.outputs,
            sent={port: station.port_key(node.name, port) for port in sent},
            sent_as_items=set() if node.map else set(mapped),
            readers_inside=[(port, names.index(reader.node), reader.name) for port, reader in inside],
            map=node.map,
            kind=node.kind,
            stateless=node.stateless,
            snapshots=node.snapshots,
            live=node.live,
            per_source=node.per_source,
            state_keys={
                source: key for key, own in plan.states_of(node.name).items() for source in own & served
            },
            batch=node.batch,
            skip_errors=node.on_error == "skip",
            threads=threads_for(plan, node, scheduler.cores),
        )

    @contextlib.contextmanager
    def as_worker(self, worker: Worker, method: str | None = None) -> Iterator[None]:
        """For running a node on this thread. Its notes and tallies reach the report, and what it raises in
        `method`, "setup" or "close", stops the run with a message."""
        tally, trouble = functools.partial(self.tally, worker), functools.partial(self.trouble, worker)
        token = listener.set(
            SimpleNamespace(note=lambda text: self.note(str(text)), tally=tally, trouble=trouble)
        )
        name_token = node_on_this_thread.set(worker.station.node.name)
        try:
            yield
        except (Exception, SystemExit) as error:
            if method is None:
                raise
            self.on_node_error(worker, method, explain(error), time.monotonic())
        finally:
            listener.reset(token)
            node_on_this_thread.reset(name_token)

    def tally(self, worker: Worker, name: str, amount: int, member: int = 0) -> None:
        self.scheduler.meter.add_tally(worker.station.members[member].name, name, amount)

    def trouble(self, worker: Worker, node: str, source: str, reason: str | None) -> None:
        if all(member.name != node for member in worker.station.members):  # a node that another has made
            node = self.node_at_work(worker).name
        self.scheduler.meter.set_trouble(node, worker.replica, source, reason)

    def node_at_work(self, worker: Worker) -> NodePlan:
        """The node that is working, where several share the worker."""
        return worker.station.node

    def on_node_error(self, worker: Worker, method: str, reason: str, now: float, member: int = 0) -> None:
        self.scheduler.abort(
            f'node "{worker.station.members[member].name}" failed in {method}(): {reason}', now
        )


def request_for(task: Task) -> TaskRequest:
    frame, bodies = task.frame, {}
    for port, payload in task.inputs.items():
        bodies[port] = payload.body
    return make_request(
        (
            task.id,
            frame.source.name,
            frame.index,
            frame.name,
            frame.time,
            bodies,
            task.loans,
            task.instructions,
        )
    )
