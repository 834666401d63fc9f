"""The records that the scheduler keeps: stages, workers, frames and tasks."""

from collections import OrderedDict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from flowdet.engine.memory.arena import Buffer
from flowdet.engine.wire.messages import ORDERS, Payload
from flowdet.graph.plan import NodePlan
from flowdet.node.listing import Entry

WAITING, READY, RUNNING, OVER = range(4)
SMOOTHING = 0.1  # of moving averages
PREFETCH = 2  # the call in hand and the next, so that the bottleneck never waits for a round trip


@dataclass(slots=True, eq=False)
class Slots:
    """A device with more workers than may work at once."""

    name: str
    count: int
    free: int
    stages: list["Stage"] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Lane:
    """Sources whose frames keep one order. Lanes never wait for each other, and most have one source."""

    live: bool
    past_cut: deque["Flight"] = field(default_factory=deque)  # in order of admission; of files only
    retired_early: int = 0  # those of them that wait only for an older frame
    in_batch: list["Flight"] = field(default_factory=list)  # retired, but their batch has not
    batched_until: int = 0


Line = OrderedDict[int, "Task"]  # a lane's tasks at a stateful stage, by order of admission


@dataclass(slots=True, eq=False)
class Stage:
    """A node of the plan at run time, or several that share a process."""

    node: NodePlan  # the members as one
    members: tuple[NodePlan, ...]
    fused: bool  # it has several members
    side: bool
    replicas: int
    most_replicas: int
    slots: Slots | None = None
    workers: list["Worker"] = field(default_factory=list)
    # A stateless stage takes the oldest ready task. Any other takes each lane's tasks strictly in order.
    ready: list[tuple[int, int, "Task"]] = field(default_factory=list)
    # Both have one entry, or with `per_source` one for each replica: its share of the sources.
    sources: list[list[str]] = field(default_factory=list)
    lines: list[list[Line]] = field(default_factory=list)
    waiting: int = 0  # tasks whose inputs are still to come
    queued: int = 0  # tasks that are ready and not sent
    sizes: Any = ()  # the buffers that its last task needed
    in_branch: int = 0  # of a lossy stage: frames that it has let into its branch
    was_ready: bool = False  # until then, it has no state to lose
    deaths: int = 0  # since it last finished a task
    mean_s: float = 0.0  # moving averages, a frame
    cpu_s: float = 0.0
    prefetch: int = PREFETCH  # calls to queue at each worker
    items: float = 1.0  # with `map`, a frame


@dataclass(slots=True, eq=False)
class Worker:
    """One incarnation of a replica. A replacement has a new id, so a dead worker's messages go nowhere."""

    id: int
    stage: Stage
    replica: int
    ready: bool = False
    calls: deque[list["Task"]] = field(default_factory=deque)
    kept: set[Buffer] = field(default_factory=set)
    pid: int | None = None


@dataclass(slots=True, eq=False)
class Edge:
    output: str
    reader: int  # a position in the route
    input: str
    required: bool
    name: str  # "read.rgb -> pre_rgb.image"
    bytes: int = 0
    frames: int = 0


@dataclass(slots=True, eq=False)
class Step:
    """A stage as the frames of one source meet it."""

    stage: Stage
    line: Line | None = None
    had: dict[str, int] | None = None  # resumed sinks, which have had the frames before these indices
    inputs: int = 0
    edges: list[Edge] = field(default_factory=list)
    branches: tuple[Stage, ...] = ()  # the lossy stages that it is, or follows


@dataclass(slots=True, eq=False)
class Feed:
    """A source, and the route that its frames take. The source is the first step."""

    name: str
    stage: Stage
    lane: Lane
    route: list[Step]
    closers: list[str]  # the nodes on it that have an on_source_end(), in order
    window: int = 1
    in_flight: int = 0
    measured: bool = False  # a frame has been all the way, so the stages' times mean something
    entries: deque[Iterator[tuple[int, Entry]]] = field(default_factory=deque)  # a listing's, to be admitted
    next_index: int = 0
    pulls: int = 0  # requests that a stream has yet to answer
    ended: bool = False
    complete: bool = False  # nothing will follow what has been read, not even after a resume
    crashed: "Task | None" = None  # of a stream that shares its process: the request that it died on
    newest: Any = None  # a live source's one frame that waits for room
    frames_read: int = 0  # by a stream, in this run
    last_read_at: float = 0.0
    down: str | None = None  # why a live source gives no frames at present
    failed_starts: int = 0  # since its last frame


@dataclass(slots=True, eq=False)
class Flight:
    """A frame in flight."""

    feed: Feed
    order: int  # of admission, over all sources
    index: int
    name: str
    time: float | None
    admitted: float
    read_at: float
    tasks: list["Task"] = field(default_factory=list)
    unfinished: int = 0  # tasks to go
    open: int = 0  # the same, side branches apart
    # For each lossy stage: [tasks to go, whether it let the frame in].
    branches: dict[Stage, list[int]] | None = None
    failure: tuple[str, str] | None = None  # node, reason
    dropped: bool = False
    snapshots: dict[str, bytes] | None = None
    batched_until: int = 0  # a snapshot covers a whole batch, so no cut may fall inside one
    closer: str | None = None  # of a closing frame, the node whose on_source_end() makes it
    provisional: bool = False  # a closing frame that a resume undoes


@dataclass(slots=True, eq=False)
class Task:
    id: int
    step: Step
    flight: Flight
    missing: int
    state: int = WAITING
    inputs: dict[str, Payload] = field(default_factory=dict)
    loans: list[Buffer] = field(default_factory=list)
    ready_at: float = 0.0
    sent_at: float = 0.0
    skipped: bool = False  # an input that it needs is absent
    deaths: int = 0
    alone: bool = False  # it was with a worker that died, so it now travels with nothing before or behind it

    def order(self, name: str, value: Any) -> None:
        """Adds to what its worker is told on the port ORDERS."""
        self.inputs[ORDERS] = Payload(self.orders | {name: value}, [], 0)

    @property
    def orders(self) -> dict[str, Any]:
        return dict(self.inputs[ORDERS].body) if ORDERS in self.inputs else {}


@dataclass(slots=True, eq=False)
class Gather:
    """A frame's items at a mapped stage."""

    task: Task  # the frame's own, which ends with its last item
    outputs: list[dict[str, Payload]]  # of each item so far
    items: list["ItemTask"] = field(default_factory=list)
    open: int = 0
    failed: bool = False


@dataclass(slots=True, eq=False, kw_only=True)
class ItemTask(Task):
    gather: Gather
    position: int
