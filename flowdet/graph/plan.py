"""A graph after every check: flat, in topological order, and frozen."""

import builtins
import graphlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

from flowdet.errors import GraphError
from flowdet.files.yaml_tree import to_yaml
from flowdet.graph.agreement import Agreement
from flowdet.graph.reduction import long_side, with_original_sizes, without_offer, without_original_sizes
from flowdet.node import Node, Traits, listener, tell
from flowdet.node.caller import ANY_OF_THESE
from flowdet.node.classes import load_class, make_node
from flowdet.node.listing import Listing
from flowdet.node.options import options_of
from flowdet.redaction import Variable, without_secrets

FORMAT_VERSION = 1
MAX_REPLICAS = 512
MAX_WORKERS = 4096
DEFAULT_RETRIES = 2


class Port(NamedTuple):
    node: str
    name: str

    def __str__(self) -> str:
        return f"{self.node}.{self.name}"


@dataclass(frozen=True)
class Device:
    cpus: tuple[int, ...] | None = None
    slots: int | None = None


@dataclass(frozen=True)
class NodePlan:
    name: str
    type: str = ""  # a built-in's name, /absolute/file.py:NAME or package.module:NAME
    target: Any = None  # the class, function or Held object, where a worker could not find it by `type`
    registered: str = ""  # the package.module:NAME for which a built-in's or a plugin's name stands
    options: Mapping[str, Any] = field(default_factory=dict)  # as given, before pydantic
    first_options: Mapping[str, Any] | None = None  # `options` before a resume added its `resume_options`
    inputs: Mapping[str, tuple[Port, ...]] = field(default_factory=dict)  # several outputs merge sources
    optional: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    described_outputs: tuple[str, ...] = ()  # those that the class names in `gives`
    added_outputs: tuple[str, ...] = ()  # those that carry the original size of pictures that may be reduced
    group: str | None = None  # the node whose `each` has this source as an entry
    # The facts and needs at the node's ports, as plain values.
    agreed: Mapping[str, Any] = field(default_factory=dict)

    # What the class says of itself.
    kind: Literal["node", "listing", "stream"] = "node"
    seekable: bool = False  # a listing of a stream's frames, which is read in segments from key frames
    why_not_seekable: str | None = None  # why a stream that was to have replicas has only one
    stateless: bool = False
    snapshots: bool = False
    live: bool = False
    multithreaded: bool = False
    can_batch: bool = False
    defines_seeking: bool = False  # whether the class has a seekable_items() of its own
    closes: bool = False  # whether the class has on_source_end()
    per_source_by_class: bool = False
    reads: tuple[str, ...] = ()  # the input paths among its options
    traits: Traits = field(default_factory=Traits)

    # The node's keys.
    replicas: int | Literal["auto"] = 1
    concurrency: int = 1
    device: str | None = None
    threads: int | None = None
    batch: int = 1
    batch_wait_ms: float = 20
    retries: int | None = None
    timeout_s: float | None = None
    on_error: str = "stop"
    lossy: bool = False
    map: tuple[str, ...] = ()
    per_source: bool = False
    process: str | None = None

    @property
    def reduced_to(self) -> float | None:
        """The long side that this source may reduce its pictures to."""
        return long_side(self)

    def unreduced(self) -> "NodePlan":
        """This source, giving whole pictures whatever is needed. Call `Plan.agreed_again` afterwards."""
        return without_offer(self)

    def load_class(self) -> "builtins.type[Node]":
        return load_class(self.import_path, self.target, has_inputs=not self.is_source)

    def build(self) -> Any:
        """An instance in this process, for questions that the plan cannot answer."""
        node = make_node(self.import_path, self.target, self.options, self.agreed)
        node.node_name = self.name
        return node

    def with_options(self, options: Mapping[str, Any]) -> "NodePlan":
        """A copy in which `options` override the node's own. Call `Plan.agreed_again` afterwards."""
        known = options_of(self.load_class()) if options else {}
        if unknown := [name for name in options if name not in known]:
            raise GraphError(
                f'the traits of node "{self.name}" set the option "{unknown[0]}", which it does not have. '
                "Add the option to its class, or leave it out of the traits."
            )
        return replace(self, options={**self.options, **options})

    @property
    def worker_options(self) -> dict[str, Any]:
        """The options with which a worker, however late it starts, chooses as the check did."""
        choose_again = self.traits.resume_options
        return {**self.options, **(choose_again(self.traits.identity) if choose_again else {})}

    def as_shown(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The options as plain values, less what the node itself says is secret."""
        shown = self.traits.shown_options
        return {name: _plain(shown.get(name, value)) for name, value in options.items()}

    @property
    def hosted(self) -> bool:
        return self.traits.hosted

    @property
    def import_path(self) -> str:
        return self.registered or self.type

    @property
    def upstream(self) -> list[str]:
        """The node at the other end of each of its connections."""
        return [port.node for ports in self.inputs.values() for port in ports]

    @property
    def required(self) -> frozenset[str]:
        """The inputs without which it skips a frame."""
        required = frozenset(self.inputs).difference(self.optional)
        if not required and self.traits.needs_one_of:
            return frozenset({ANY_OF_THESE, *self.traits.needs_one_of})
        return required

    @property
    def is_source(self) -> bool:
        return self.kind != "node"

    @property
    def is_spread(self) -> bool:
        """Whether the graph asks for several of its calls at once."""
        return self.replicas != 1 or self.concurrency > 1 or bool(self.map)

    @property
    def reads_stills(self) -> bool:
        return self.traits.role == "reader" and self.kind == "listing" and not self.seekable

    @property
    def may_be_seekable(self) -> bool:
        """Whether it is a stream that has not been asked for replicas, and whose class might allow them."""
        if self.kind != "stream" or self.live or self.why_not_seekable or self.traits.paced or self.hosted:
            return False
        return self.defines_seeking

    @property
    def max_retries(self) -> int:
        return DEFAULT_RETRIES if self.retries is None else self.retries

    @property
    def survives_death(self) -> bool:
        """Whether a dead worker can be replaced. A stream cannot start afresh: it would repeat frames."""
        fresh_start = self.retries is not None and self.kind == "node"
        return self.stateless or self.snapshots or self.live or fresh_start


@dataclass(frozen=True)
class Plan:
    nodes: Mapping[str, NodePlan]
    name: str = "graph"
    description: str = ""
    devices: Mapping[str, Device] = field(default_factory=dict)
    window: int | None = None
    memory: int | None = None
    disk: int | None = None
    listings: Mapping[str, Listing] = field(default_factory=dict)
    lengths: Mapping[str, int | None] = field(default_factory=dict)  # frames expected of each source
    limit: int | None = None  # the most frames to read from each source
    notes: tuple[str, ...] = ()
    tallies: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    environment: tuple[Variable, ...] = field(default=(), repr=False)  # what `${env:NAME}` gave

    def recorded_options(self, node: NodePlan) -> Any:
        """A node's options as graph.yaml has them."""
        return without_secrets(node.as_shown(node.options), self.environment)

    def as_stated(self) -> "Plan":
        """The plan without the outputs and connections that were added for reduced pictures."""
        return without_original_sizes(self)

    def agreed_again(self) -> "Plan":
        """The plan with its facts and needs worked out anew, after its options or its nodes have changed."""
        plan = self.as_stated()
        agreement = Agreement(plan)

        def asked(node: NodePlan) -> Node | None:
            cls = node.load_class()
            if cls.output_facts is Node.output_facts and cls.input_needs is Node.input_needs:
                return None
            instance: Node = node.build()
            tell(instance, agreement.learned_by(node.name))
            return instance

        token = listener.set(_SilentListener())
        try:
            for node in plan.nodes.values():
                agreement.pass_facts(node, asked(node))
            for node in reversed(list(plan.nodes.values())):
                agreement.pass_needs(node, asked(node))
        finally:
            listener.reset(token)
        nodes = {name: replace(node, agreed=agreement.learned_by(name)) for name, node in plan.nodes.items()}
        return with_original_sizes(replace(plan, nodes=nodes))

    @cached_property
    def sources_of(self) -> dict[str, frozenset[str]]:
        """The sources whose frames reach each node."""
        sources: dict[str, frozenset[str]] = {}
        for node in self.nodes.values():
            upstream = (sources[name] for name in node.upstream)
            sources[node.name] = frozenset([node.name] if node.is_source else []).union(*upstream)
        return sources

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The sources that were made of each node with `each`."""
        groups: dict[str, list[str]] = {}
        for node in self.nodes.values():
            if node.group:
                groups.setdefault(node.group, []).append(node.name)
        return groups

    @cached_property
    def side_nodes(self) -> frozenset[str]:
        """Lossy nodes and all that follow them. Neither the window nor the counts wait for them."""
        side: set[str] = set()
        for node in self.nodes.values():
            if node.lossy or side.intersection(node.upstream):
                side.add(node.name)
        return frozenset(side)

    @cached_property
    def readers(self) -> dict[str, list[tuple[str, Port]]]:
        """For each node, the connections that leave it: the output's name, and the input that reads it."""
        readers: dict[str, list[tuple[str, Port]]] = {name: [] for name in self.nodes}
        for output, reader in self.edges():
            readers[output.node].append((output.name, reader))
        return readers

    @cached_property
    def sinks(self) -> frozenset[str]:
        """The nodes that nothing reads, except perhaps a lossy branch."""
        needed = {
            name for node in self.nodes.values() if node.name not in self.side_nodes for name in node.upstream
        }
        return frozenset(self.nodes.keys() - needed)

    @cached_property
    def processes(self) -> list[tuple[str, ...]]:
        """The nodes that share each process, with upstream processes first. Raises graphlib.CycleError."""
        members: dict[str | tuple[str], list[str]] = {}
        for name, node in self.nodes.items():
            members.setdefault(node.process or (name,), []).append(name)
        if len(members) == len(self.nodes):
            return [(name,) for name in self.nodes]
        process_of = {name: tuple(names) for names in members.values() for name in names}
        order = graphlib.TopologicalSorter(dict.fromkeys(process_of.values(), ()))
        for output, reader in self.edges():
            if process_of[output.node] != process_of[reader.node]:
                order.add(process_of[reader.node], process_of[output.node])
        return list(order.static_order())

    def process_of(self, name: str) -> tuple[str, ...]:
        """The nodes of that one's process, itself included."""
        return next(names for names in self.processes if name in names)

    def states_of(self, name: str) -> dict[str, frozenset[str]]:
        """For each instance of a node, the name under which its snapshot is kept, and its sources."""
        if self.nodes[name].per_source:
            return {f"{name}/{source}": frozenset([source]) for source in sorted(self.sources_of[name])}
        return {name: self.sources_of[name]}

    @cached_property
    def outputs_read(self) -> dict[str, tuple[str, ...]]:
        read = {output for output, _ in self.edges()}
        return {
            name: tuple(port for port in node.outputs if Port(name, port) in read)
            for name, node in self.nodes.items()
        }

    @property
    def file_patterns(self) -> list[str]:
        """Globs for all the files that the nodes say they write in the run folder."""
        traits = [node.traits for node in self.nodes.values()]
        return [one for own in traits for one in (*own.kept_files, *own.expendable, *own.expendable_last)]

    @property
    def total(self) -> int | None:
        lengths = list(self.lengths.values())
        return None if None in lengths else sum(filter(None, lengths))

    def edges(self) -> list[tuple[Port, Port]]:
        """Every connection, as (output, input)."""
        return [
            (output, Port(node.name, port))
            for node in self.nodes.values()
            for port, outputs in node.inputs.items()
            for output in outputs
        ]

    def to_yaml(self) -> str:
        """A graph file that runs the same from any folder, with secrets hidden."""
        watchers = {name for name in self.side_nodes if self.nodes[name].hosted}  # such as the dashboard's
        groups = {group: {"each": dict.fromkeys(names)} for group, names in self.groups.items()}
        stated = self.as_stated().nodes
        nodes = {
            name: _as_graph_entry(node, self.recorded_options(node))
            for name, node in stated.items()
            if name not in watchers
        }
        graph: dict[str, Any] = {
            "version": FORMAT_VERSION,
            "description": self.description or None,
            "window": self.window,
            "memory": self.memory,
            "disk": self.disk,
            "devices": {name: _without_none(vars(device)) for name, device in self.devices.items()} or None,
        }
        return to_yaml(writable(_without_none(graph)) | {"nodes": groups | nodes})


class _SilentListener:
    """Drops the notes and tallies that the check has reported already."""

    def note(self, text: str) -> None: ...
    def tally(self, name: str, amount: int) -> None: ...
    def trouble(self, node: str, source: str, reason: str | None) -> None: ...


def _without_none(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}


def _as_graph_entry(node: NodePlan, options: Mapping[str, Any]) -> dict[str, Any]:
    inputs = {port: [str(one) for one in ports] for port, ports in node.inputs.items()}
    keys: dict[str, Any] = {
        "type": node.type,
        "inputs": {port: names[0] if len(names) == 1 else names for port, names in inputs.items()} or None,
        "options": {} if options else None,
        "batch": {"size": node.batch, "wait_ms": node.batch_wait_ms} if node.batch > 1 else None,
    }
    for key in (
        "replicas",
        "concurrency",
        "device",
        "threads",
        "retries",
        "timeout_s",
        "on_error",
        "lossy",
        "map",
        "process",
    ):
        if getattr(node, key) != getattr(NodePlan, key):
            keys[key] = getattr(node, key)
    if node.per_source != node.per_source_by_class:
        keys["per_source"] = node.per_source
    entry: dict[str, Any] = _plain(_without_none(keys))
    if options:  # They are plain already, and their references to the environment must not be escaped.
        entry["options"] = options
    return entry


def writable(value: Any) -> Any:
    """An option's value as YAML or JSON can hold it, with secrets hidden."""
    return without_secrets(_plain(value), ())


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    if value is None or type(value) in (bool, int, float):
        return value
    text = str(value) if isinstance(value, str | PurePath) else repr(value)
    return text.replace("${", "$${")
