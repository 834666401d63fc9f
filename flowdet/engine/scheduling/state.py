"""The records that the scheduler keeps. Every other module of this package reads and changes them.

The names are those of a queueing network. A *station* is a node, or the nodes that share a process, with its
workers and its queue. Each source's frames follow a *route*, which *visits* every station that they reach.
A *task* is one frame's work at one station, and a *call* is the list of tasks that a worker gets together:
one, or a batch.
"""

from collections import Counter, OrderedDict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from flowdet.engine.memory.arena import Buffer
from flowdet.engine.wire.messages import Instructions, Payload, TaskResult
from flowdet.graph.plan import NodePlan
from flowdet.node.listing import Entry

WAITING, READY, RUNNING, OVER = range(4)
SMOOTHING = 0.1  # the weight of the newest value in a moving average
PREFETCH = 2  # the call in hand and the next, so that the bottleneck never waits for a round trip
# How many frames may finish behind one that is stuck. Each is remembered until the checkpoint passes it.
MOST_RETIRED_EARLY = 4096


@dataclass(slots=True, eq=False)
class Slots:
    """A device with more workers than may work at once."""

    name: str
    count: int
    free: int
    stations: list["Station"] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class OrderGroup:
    """Sources whose frames keep one order. Most groups have one source, and none waits for another."""

    live: bool
    # The frames of files that the checkpoint has not passed yet, in order of admission.
    past_checkpoint: deque["FrameState"] = field(default_factory=deque)
    retired_early: int = 0  # how many of those frames wait only for an older frame
    in_batch: list["FrameState"] = field(default_factory=list)  # retired before the rest of their batch
    batched_until: int = 0


OrderedQueue = OrderedDict[int, "Task"]  # one group's tasks at a stateful station, by order of admission


@dataclass(slots=True, eq=False)
class Station:
    node: NodePlan  # the members, described as one node
    members: tuple[NodePlan, ...]
    shared: bool  # several members share the process
    side: bool  # it is on a lossy side branch
    replicas: int
    most_replicas: int
    required: frozenset[str]  # the inputs without which a task is skipped. A shared process decides inside
    slots: Slots | None = None
    workers: list["Worker"] = field(default_factory=list)
    # A stateless station takes the oldest task from this heap. Any other takes its `queues` in order.
    ready: list[tuple[int, int, "Task"]] = field(default_factory=list)
    # With `per_source`, each replica serves one partition of the sources. Otherwise there is one partition.
    partitions: list[list[str]] = field(default_factory=list)
    queues: list[list[OrderedQueue]] = field(default_factory=list)  # for each partition
    waiting: int = 0  # tasks whose inputs are still to come
    queued: int = 0  # tasks that are ready and not sent
    sizes: Any = ()  # the bytes of each buffer that its last task needed
    in_branch: int = 0  # frames that a lossy station has let into its branch
    was_ready: bool = False  # a worker has been set up; before that there is no state to lose
    deaths: int = 0  # of workers, since a task was last finished
    mean_s: float = 0.0  # the moving average of a frame's time
    cpu_s: float = 0.0  # the moving average of a frame's CPU time
    prefetch: int = PREFETCH  # calls to have at each worker, counting those in hand as one
    defer_s: float = 0.0  # how long a worker may keep results back, to send several together
    items: float = 1.0  # with `map`, the moving average of a frame's items

    @property
    def capacity(self) -> int:
        """How many calls its workers can have in hand at once."""
        return self.replicas * self.node.concurrency

    def port_key(self, node: str, port: str) -> str:
        """The name of a member's port in this station's tasks and results."""
        return f"{node}.{port}" if self.shared else port


@dataclass(slots=True, eq=False)
class Worker:
    """One process of a replica. A replacement has a new id, so a dead worker's messages go nowhere."""

    id: int
    station: Station
    replica: int
    ready: bool = False
    calls: deque[list["Task"]] = field(default_factory=deque)  # sent and not answered, oldest first
    # Buffers of which its nodes still have views. With `concurrency`, each thread may keep the same one.
    kept: Counter[Buffer] = field(default_factory=Counter)
    pid: int | None = None


@dataclass(slots=True, eq=False)
class Edge:
    output: str
    reader: int  # a position in the route
    input: str
    name: str  # "read.rgb -> pre_rgb.image"
    bytes: int = 0
    frames: int = 0


@dataclass(slots=True, eq=False)
class Visit:
    """A station as the frames of one source meet it."""

    station: Station
    queue: OrderedQueue | None = None  # None at a stateless station
    # After a resume: for each sink here, the index before which it has written the frames already.
    written_until: dict[str, int] = field(default_factory=dict)
    inputs: int = 0  # how many edges lead here
    edges: list[Edge] = field(default_factory=list)  # those that lead away
    branches: tuple[Station, ...] = ()  # the lossy stations at or before this one


@dataclass(slots=True, eq=False)
class SourceState:
    """A source, and the route that its frames take. The route begins at the source's own station."""

    name: str
    station: Station
    order_group: OrderGroup
    route: list[Visit]
    ending_nodes: list[str]  # the nodes on the route that have an on_source_end(), in order
    window: int = 1
    in_flight: int = 0
    measured: bool = False  # a frame has been all the way, so the stations' times mean something
    entries: deque[Iterator[tuple[int, Entry]]] = field(default_factory=deque)  # a listing's, to be admitted
    # Of a seekable source: the entries that have been looked at but not admitted, how many replicas are worth
    # having at work, and how many frames may be in flight so that they can be.
    looked_at: deque[tuple[int, Entry]] = field(default_factory=deque)
    readers: int = 1
    read_ahead: int = 0
    next_index: int = 0
    requests: int = 0  # for frames, which a stream has yet to answer
    ended: bool = False
    complete: bool = False  # nothing will follow what has been read, not even after a resume
    crashed: "Task | None" = None  # the request on which a process that a stream shares has died
    waiting_frame: "tuple[Task, TaskResult] | None" = None  # a live source's newest, until there is room
    frames_read: int = 0  # by a stream, in this run
    last_read_at: float = 0.0
    dry_since: float | None = None  # since when a stream has answered that it has no frame yet
    down: str | None = None  # why a live source gives no frames at present
    failed_starts: int = 0  # since its last frame

    @property
    def has_entries(self) -> bool:
        return bool(self.entries or self.looked_at)

    def next_entry(self) -> tuple[int, Entry] | None:
        while self.entries:
            if following := next(self.entries[0], None):
                return following
            self.entries.popleft()
        return None


@dataclass(slots=True, eq=False)
class BranchState:
    """One frame in one lossy branch."""

    unfinished: int = 0  # tasks
    entered: bool = False  # the lossy station has let the frame in


@dataclass(slots=True, eq=False)
class FrameState:
    """A frame in flight."""

    source: SourceState
    order: int  # of admission, over all sources
    index: int
    name: str
    time: float | None
    admitted: float
    read_at: float
    tasks: list["Task"] = field(default_factory=list)
    unfinished: int = 0  # tasks
    open: int = 0  # unfinished tasks outside the side branches. The frame retires when none is left
    branches: dict[Station, BranchState] | None = None  # by lossy station
    failure: tuple[str, str] | None = None  # the node and the reason
    dropped: bool = False
    snapshots: dict[str, bytes] | None = None
    batched_until: int = 0  # a snapshot covers a whole batch, so no checkpoint may fall inside one
    ending_node: str | None = None  # of a closing frame, the node whose on_source_end() makes it
    undone_by_resume: bool = False  # a closing frame of a file that was only cut short


@dataclass(slots=True, eq=False)
class Task:
    id: int
    visit: Visit
    station: Station  # the visit's, which is looked up too often to go through the visit
    frame: FrameState
    missing: int  # inputs that have neither arrived nor are known to be absent
    state: int = WAITING
    inputs: dict[str, Payload] = field(default_factory=dict)
    loans: list[Buffer] = field(default_factory=list)
    ready_at: float = 0.0
    sent_at: float = 0.0
    deaths: int = 0
    alone: bool = False  # it goes in no batch, and only to an idle worker, so that a crash points to it
    instructions: Instructions | None = None

    def instruct(self, **fields: Any) -> None:
        self.instructions = (self.instructions or Instructions())._replace(**fields)


@dataclass(slots=True, eq=False)
class Gather:
    """A frame's items at a station that has `map`."""

    task: Task  # the frame's own, which ends with its last item
    outputs: list[dict[str, Payload]]  # of each item so far
    items: list["ItemTask"] = field(default_factory=list)
    open: int = 0
    failed: bool = False


@dataclass(slots=True, eq=False, kw_only=True)
class ItemTask(Task):
    gather: Gather
    position: int

    def explain(self, reason: str) -> str:
        """Names the item in the reason for a failure, unless the frame could not be split into items."""
        return (
            reason
            if self.instructions and self.instructions.unmappable
            else f"item {self.position}: {reason}"
        )
