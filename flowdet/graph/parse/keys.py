"""The keys of a graph file. They are declared like a node's options, to share their checks and schema."""

from typing import Annotated, Literal

from pydantic import AfterValidator, ByteSize, Field

from flowdet.graph.plan import MAX_REPLICAS

MAX_NODES = 2000
MAX_NESTING = 16

Count = Annotated[int, Field(ge=1, le=MAX_REPLICAS)]

GRAPH_SECTIONS = ("version", "description", "extends", "include", "params", "devices", "nodes")
SUB_GRAPH_SECTIONS = ("inputs", "outputs")
NODE_SECTIONS = ("type", "inputs", "options", "when", "each", "each_options")


def _at_least_a_megabyte(size: int) -> int:
    if size < 1e6:
        raise ValueError("should be 1MB or more, with its unit, such as 20GB")
    return size


class GraphKeys:
    window: Annotated[int, Field(ge=1, le=65536)] | None = None
    """Frames in flight per source. Derived from replicas and batch sizes by default."""
    memory: ByteSize | None = None
    """The most shared memory to use, such as 2GiB. Half of what is available by default."""
    disk: Annotated[ByteSize, AfterValidator(_at_least_a_megabyte)] | None = None
    """The most that the run folder may hold, such as 20GB. The oldest clips and parts make way."""


class DeviceKeys:
    cpus: Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1)] | None = None
    """The CPUs that the device's nodes are pinned to."""
    slots: Count | None = None
    """How many of the device's workers may work at once."""


class BatchKeys:
    size: Count = 1
    """The most frames in one call of process_batch."""
    wait_ms: Annotated[float, Field(ge=0, le=3_600_000)] = 20
    """How long a frame may wait for its batch to fill."""


class NodeKeys:
    replicas: Count | Literal["auto"] = 1
    """Processes. auto adds them while the node is the bottleneck, up to one a core."""
    concurrency: Count = 1
    """Frames that each replica has in hand at once. Coroutines share a loop, and plain code gets threads."""
    device: str | None = None
    """One of the graph's devices."""
    threads: Count | None = None
    """Threads in each replica for OpenCV, BLAS and the inference runtime."""
    retries: Annotated[int, Field(ge=0, le=100)] | None = None
    """How often a frame is tried again after its worker died; 2 by default."""
    timeout_s: Annotated[float, Field(gt=0)] | None = None
    """A worker that holds one frame for longer is ended, and treated as dead."""
    on_error: Literal["stop", "skip"] = "stop"
    """What an exception does: stop the run, or fail the frame and go on."""
    lossy: bool = False
    """Starts a side branch that skips frames while it is busy."""
    map: str | list[str] | None = None
    """Inputs that hold lists or stacked arrays. The node is called for each item, and gives lists."""
    per_source: bool | None = None
    """One instance of the node for each source. By default its class says."""
    process: Annotated[str, Field(min_length=1)] | None = None
    """Nodes that give the same name run in one process."""


def names_of(keys: type) -> tuple[str, ...]:
    return tuple(keys.__annotations__)


GRAPH_KEYS = (*GRAPH_SECTIONS, *names_of(GraphKeys), *SUB_GRAPH_SECTIONS)
NODE_KEYS = (*NODE_SECTIONS, *names_of(NodeKeys), "batch")
