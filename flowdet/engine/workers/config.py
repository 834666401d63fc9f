"""All that a worker is told before its first task."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flowdet.engine.wire.values import pack_any, unpack_any


@dataclass
class NodeConfig:
    name: str
    import_path: str
    target: Any
    options: dict[str, Any]
    agreed: dict[str, Any]  # what the node learned from its neighbours when the graph was checked
    inputs: dict[str, str]  # the ports, by their names in a task
    required: frozenset[str]
    optional: tuple[str, ...]
    outputs: tuple[str, ...]
    sent: dict[str, str]  # the outputs that another process reads, with their names in a result
    sent_as_items: set[str]  # the outputs that a `map` takes
    readers_inside: list[tuple[str, int, str]]  # in this process: an output, its reader's position and input
    map: tuple[str, ...]
    kind: str
    stateless: bool
    snapshots: bool
    live: bool
    per_source: bool
    state_keys: dict[str, str]  # for each source that this worker serves, the name of the node's snapshot
    batch: int
    skip_errors: bool
    threads: int
    randomness: dict[str, Any] = field(default_factory=dict)  # see `Lender.terms_for`


@dataclass
class WorkerConfig:
    nodes: list[NodeConfig]  # several where they share a `process`, each after those that it reads
    cpus: tuple[int, ...] | None
    out_dir: Path
    snapshots: dict[str, bytes]
    next_index: int  # of a stream
    concurrency: int
    replica: int = 0
    identity: str = ""  # tells the worker from the node's others; empty for its first
    logging: dict[str, Any] = field(default_factory=dict)  # the calling program's settings
    name: str = ""  # what the system calls the worker's process
    sample_every_s: float | None = None  # how often a profile samples the worker's stack
    recording_rate: int = 0  # and how many samples a second py-spy takes of it

    def pack(self) -> bytes:
        return pack_any(vars(self) | {"nodes": [vars(node) for node in self.nodes]})

    @staticmethod
    def unpack(packed: bytes) -> "WorkerConfig":
        fields = unpack_any(packed)
        return WorkerConfig(**fields | {"nodes": [NodeConfig(**node) for node in fields["nodes"]]})
