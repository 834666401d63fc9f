"""The node contract: all that flowdet knows of a node, built-in or not, is declared here.

A node is an ordinary object: `Blur(size=5).process(Frame(), image=array)` works in a unit test. The
engine builds one to check the graph, then one in each worker, so the constructor only stores options.
Work belongs in `setup`.
"""

import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from flowdet.errors import FlowdetError
from flowdet.node.facts import LONG_SIDE, MIN_SCORE, ORIGINAL_SIZE, WANTED_BY, WHEN_MOVING, Fact, Need, T
from flowdet.node.options import InputPath, check_options

__all__ = [
    "LONG_SIDE",
    "MIN_SCORE",
    "ORIGINAL_SIZE",
    "WANTED_BY",
    "WHEN_MOVING",
    "Fact",
    "Frame",
    "InputPath",
    "Need",
    "Node",
    "Source",
    "Tensor",
    "Traits",
    "note",
    "tally",
]

Outputs = Mapping[str, Any] | None
Role = Literal["reader", "npu", "nms", "writer", "draw", "video"]


@dataclass(slots=True)
class Frame:
    """Which frame a node is working on, and the way to shared memory."""

    source: str = "source"
    index: int = 0
    name: str = "0"
    time: float | None = None
    _allocate: Callable[[Any, Any], NDArray[Any]] = field(default=np.empty, repr=False, compare=False)
    paused: bool = field(default=False, repr=False, kw_only=True)
    """In `on_source_end`: the source is live and has only been stopped, so a resume goes on from here."""

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = np.float64) -> NDArray[Any]:
        """An uninitialised array in shared memory. Returned as an output, it is sent without a copy."""
        return self._allocate(shape, dtype)


@dataclass(frozen=True)
class Tensor:
    """What a port carries, so that `flowdet check` can refuse a mismatch.

    A dimension is a number, or None for any. `Tensor("uint8", (None, None, 3))` is a colour image.
    """

    dtype: DTypeLike | None = None
    shape: tuple[int | None, ...] | None = None

    def fits(self, other: "Tensor") -> bool:
        """Whether one array could be both."""
        typed = self.dtype is not None and other.dtype is not None
        if typed and np.dtype(self.dtype) != np.dtype(other.dtype):
            return False
        if self.shape is None or other.shape is None:
            return True
        return len(self.shape) == len(other.shape) and all(
            a is None or b is None or a == b for a, b in zip(self.shape, other.shape, strict=True)
        )

    def __str__(self) -> str:
        dtype = "any type" if self.dtype is None else np.dtype(self.dtype).name
        if self.shape is None:
            return dtype
        return f"{dtype} [{','.join('?' if size is None else str(size) for size in self.shape)}]"


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a node tells the engine and the tools about itself. Most nodes need say none of it."""

    role: Role | None = None
    """Its part in a detection graph, for `eval`, the `model` commands, the dashboard and Ray."""

    accuracy_options: Mapping[str, Any] = field(default_factory=dict)
    """The options to run with when the results are scored, such as a low threshold."""
    classes: Sequence[str] = ()
    """The labels that its detections can have."""
    zones: Mapping[str, Any] = field(default_factory=dict)
    """Zones for the dashboard to outline, as the `zones` node takes them. Its input `zones` adds to them."""
    split: str | None = None
    """The part of a data set that it reads, and so the part whose labels are scored."""
    results_file: str = "detections.jsonl"
    """Where in the run folder a writer leaves its JSON lines, given its accuracy options."""

    identity: Mapping[str, str] = field(default_factory=dict)
    """What shapes its results yet is in no option, such as {"the model": ...}. A resume refuses a change."""
    resume_options: Callable[[Mapping[str, str]], Mapping[str, Any]] | None = field(
        default=None, compare=False
    )
    """From the identity that a run began with, the options that make the same choices again.

    Keys that were added after that run began are missing. With these options, `identity` keeps its keys.
    Every worker gets them too, so that one which starts late chooses as the others did.
    """
    pinned_options: Mapping[str, Any] = field(default_factory=dict)
    """Options as they resolve here, for a cluster's machines, where `auto` or a file name might not."""
    extra_files: Mapping[Path, Path] = field(default_factory=dict)
    """Files that no option names but a cluster must be sent: where the node will look, and where each is."""

    passes_on: Mapping[str, str] = field(default_factory=dict)
    """Inputs whose meaning an output keeps, each with that output. Facts and needs go straight through."""
    fact_outputs: Mapping[str, Mapping[Fact[Any], str]] = field(default_factory=dict)
    """For an output, its facts that differ from frame to frame, each with the output that carries it."""
    fact_inputs: Mapping[str, Fact[Any]] = field(default_factory=dict)
    """Optional inputs that the check connects, if the graph does not, to such a fact of the other inputs."""
    from_feed: Mapping[str, Callable[[Mapping[str, Any]], Mapping[str, Any]]] = field(default_factory=dict)
    """For an input, the function that converts what a caller feeds to it. Other readers get what was fed.

    The function takes and gives values by the feed's ports, and is called once for all that name it.
    """

    position_moves: Literal["before_yield", "after_yield"] | None = None
    """When a `frames` source moves its snapshot past a frame. With None, a resume finds out by trying."""
    paced: bool = False
    """A source that is not live, yet waits for each frame's time. Those waits are not counted as work."""
    frame_gap_s: float = 0
    """How long a live source may give no frame on purpose. It is down only when it is silent beyond that."""
    down: str | None = None
    """Why a live source cannot open at present. The run is refused only if no other source can."""
    warning_tallies: Mapping[str, str] = field(default_factory=dict)
    """Tallies that mean trouble, each with the words that the dashboard shows while that tally rises."""
    failure_input: str | None = None
    """An optional input for the reason why an earlier node failed a frame. The node gets those frames too."""

    writes_files: bool = False
    """A Pipeline that has no `out` leaves the node out, unless its outputs are needed."""
    no_files_options: Mapping[str, Any] = field(default_factory=dict)
    """The options with which such a node gives its outputs and writes nothing."""
    expendable: Sequence[str] = ()
    """Patterns of its files, such as "crops/*.jpg", that may be deleted to keep within the graph's `disk`.

    They are globs within the run folder, where only ** goes into folders. A file that is open for writing or
    growing is never deleted, and nor is the last of a numbered series, NAME.000001.EXT and on.
    """
    expendable_last: Sequence[str] = ()
    """Patterns of its files that may be deleted only once no `expendable` file is left."""
    kept_files: Sequence[str] = ()
    """Patterns of its other files, which count towards `disk` but are never deleted.

    A new run refuses a folder in which a file matches any of a node's patterns, so that it replaces nothing.
    """
    shown_options: Mapping[str, Any] = field(default_factory=dict)
    """Options that hold secrets, as the run folder may record them."""

    replicas_differ: bool = False
    """Each replica takes hardware of its own. `replicas: auto` is then its device's `slots`, or else one."""
    device_slots: int | None = None
    """How many calls its hardware serves at once. It is the `slots` of its device, if that states none."""
    most_auto_replicas: int | None = None
    """Where `replicas: auto` stops, unless its device has `slots`. It is for replicas that share one GPU."""
    useful_threads: int = 1
    """For a node that cannot have replicas: `threads` defaults to half of the cores, up to this many."""

    preload: Sequence[str] = ()
    """Modules to import once, before the workers are forked, for all to share. None may start a thread."""
    hosted: bool = False
    """Runs on a thread of the calling process, where it can reach the caller's objects."""
    ordered_if_unread: bool = False
    """Though stateless, it sees frames in order if nothing reads it and it has one replica."""
    nothing_to_save: bool = False
    """The node takes its frames in order, but a new instance can go on from any frame without a snapshot."""
    needs_one_of: Sequence[str] = ()
    """Though all its inputs are optional, it is not called for a frame that brings none of these."""
    skips_stills: bool = False
    """Does nothing with a frame that has no time, so behind a reader of stills it can be sharded."""
    wait_ms: float | None = None
    """It only waits, this long for each frame. The simulator then needs no timing of it."""


class Node:
    """A step of a graph. Annotated class attributes are its options."""

    # Any of these may be a property, where it depends on the options.
    if TYPE_CHECKING:  # typed loosely so that both spellings satisfy a type checker
        inputs: Any
        outputs: Any
        optional: Any
        accepts: Any
        gives: Any
        stateless: Any
        traits: Any
    inputs = ()
    outputs = ()
    optional = ()  # inputs that may be left unconnected, and arrive as None when skipped
    accepts = {}  # input -> a Tensor, or a list of those that will do
    gives = {}  # output -> the same
    stateless = False  # True: may be replicated, restarted and sharded, and sees frames in any order
    multithreaded = False  # True: `threads` defaults to this replica's share of the cores, not to 1
    per_source = False  # True: each source has an instance of its own, and `replicas` share the sources out
    traits = Traits()

    # Set by the engine before `setup`.
    out_dir = Path()
    node_name = "node"
    threads = 1
    replica = 0
    source_name = ""  # only with `per_source`

    _agreed: Mapping[str, Any] = {}  # what `facts_at` and `need_at` answer from

    def __init__(self, /, **options: Any) -> None:
        values, mistakes = check_options(type(self), options)
        if mistakes:
            raise mistakes[0]
        self._store_options(values)

    def _store_options(self, values: Mapping[str, Any]) -> None:
        vars(self).update(values)

    def preflight(self) -> None:
        """Runs once, before any worker starts. Raise OptionError or FlowdetError to refuse the run."""

    def preflight_inputs(self, connected: Mapping[str, Sequence[Tensor | str]]) -> Outputs:
        """Called after `preflight`, for each source, with the inputs that the source's frames reach.

        `connected` says what each input is known to carry. Raise to refuse the graph, or return a more
        exact `gives`, which the next nodes then find in their own `connected`.
        """
        return None

    def preflight_sources(self, labels: Mapping[str, Sequence[str] | None]) -> None:
        """Called once after `preflight_inputs`. Check options that name sources or labels here.

        `labels` has each source that reaches the node, with the labels that the source's detections can
        have there, or None if they are not known.
        """

    def output_facts(self, source: str) -> Mapping[str, Mapping[Fact[Any], Any]]:
        """What the node knows of each output, for the frames of one source. It may use `facts_at`."""
        return {}

    def input_needs(self) -> Mapping[str, Mapping[Need[Any], Any]]:
        """What the node needs of each input, for the nodes before it. It may use `facts_at` and `need_at`."""
        return {}

    def facts_at(self, port: str, fact: Fact[T]) -> dict[str, T | None]:
        """A fact of an input, for each source that reaches the input. None where it is not known.

        There is an answer from `preflight_inputs` on, and in every worker.
        """
        groups = self._agreed.get("facts", {}).get(port, ())
        return {source: facts.get(fact.name) for sources, facts in groups for source in sources}

    def need_at(self, port: str, need: Need[T], unread: T | None = None) -> T | None:
        """What the readers of an output need together, or `unread` if it has none. None means everything.

        There is an answer in `input_needs`, and in every worker.
        """
        needs = self._agreed.get("needs", {}).get(port)
        value: T | None = unread if needs is None else needs.get(need.name, need.default)
        return value

    def exclusive_resources(self) -> Iterable[str]:
        """What no other node of the graph may use as well, in words, such as "the port 5555".

        A phrase with "{source}" in it stands for one resource for each source.
        """
        return ()

    def set_trouble(self, reason: str | None) -> None:
        """Says why the node cannot do its job at present, or with None that it can again. From any thread.

        While a reason stands, the dashboard shows it and /healthz fails. One that stands when the run ends
        is in the report, and makes the exit status 1.
        """
        if current := _current_listener():
            current.trouble(self.node_name, self.source_name, str(reason) if reason else None)

    def setup(self) -> None:
        """Runs once in each worker, before its first frame."""

    if TYPE_CHECKING:
        process: Callable[..., Any]  # gives Outputs, or an awaitable of them
    else:

        def process(self, frame, **inputs):
            """Returns a value for each output, or None when there is nothing for this frame.

            Inputs are read-only. An output that is left out, or None, is skipped.
            """
            if not defines(self, "process_batch"):
                raise NotImplementedError(f"{type(self).__name__} defines no process()")
            results = self.process_batch([frame], **{port: [value] for port, value in inputs.items()})
            if inspect.isawaitable(results):
                return _only_result(results)
            return each_frames_result(results, 1)[0]

    # These four have no default, because the engine treats a node differently once it defines one.
    if TYPE_CHECKING:
        process_batch: Callable[..., Any]
        """Replaces `process` where `batch` is over 1. Each input is a list, and so is the result."""

        def snapshot(self) -> Any:
            """The node's state as a small plain value. Taken after `setup` and after each frame."""

        def restore(self, state: Any) -> None:
            """Called after `setup` in a worker that replaces a dead one or resumes a run."""

        def on_source_end(self, frame: Frame) -> Outputs:
            """Called once after a source's last frame. Its outputs go on as a frame that is not counted."""

    def time_parts(self) -> Mapping[str, float]:
        """The milliseconds that each part of the node's work takes. `flowdet profile` asks after the run."""
        return {}

    def close(self) -> None:
        """Runs once in each worker, after its last frame."""


def agreed_values(
    facts: Mapping[str, Mapping[str, Mapping[Fact[Any], Any]]], needs: Mapping[str, Mapping[Need[Any], Any]]
) -> dict[str, Any]:
    """Facts by input and source, and needs by output, as the plain values that a node is given.

    Sources with the same facts share one entry, so that many cameras do not each repeat a model.
    """
    grouped: dict[str, list[Any]] = {}
    for port, by_source in facts.items():
        groups = grouped[port] = []
        for source, known in by_source.items():
            named = {fact.name: value for fact, value in known.items()}
            if groups and groups[-1][1] == named:
                groups[-1][0].append(source)
            else:
                groups.append([[source], named])
    asked = {port: {need.name: value for need, value in own.items()} for port, own in needs.items()}
    return {"facts": grouped, "needs": asked}


def tell(node: Node, agreed: Mapping[str, Any]) -> None:
    """Gives a node the result of `agreed_values`."""
    vars(node)["_agreed"] = agreed


def defines(node: Node, method: str) -> bool:
    """Whether the node has one of the contract's optional methods."""
    return callable(getattr(node, method, None))


def overrides_process(node: Node, base: type) -> bool:
    """Whether a subclass of `base` has put its own `process` or `process_batch` in place of the base's."""
    methods = ("process", "process_batch")
    inherited = [getattr(base, method, None) for method in methods]
    if all(method in (None, Node.process) for method in inherited):
        return False  # An abstract base or a mixin has no work of its own to replace.
    return [getattr(type(node), method, None) for method in methods] != inherited


def each_frames_result(results: Any, frames: int) -> list[Outputs]:
    """What `process_batch` returned, checked."""
    if results is None:
        return [None] * frames
    if not isinstance(results, list | tuple) or len(results) != frames:
        raise FlowdetError(f"process_batch() must return a list of {frames} results, one for each frame.")
    return list(results)


async def _only_result(results: Awaitable[Any]) -> Outputs:
    return each_frames_result(await results, 1)[0]


# Set by the caller of `frames`. It is not kept on the source, so that a source inside another sees it too.
frame_to_yield: ContextVar[Frame | None] = ContextVar("frame_to_yield", default=None)


class Source(Node):
    """Where frames come from. Define `frames`, or else `items` and `load`."""

    if TYPE_CHECKING:
        live: Any
    live = False  # True: when the graph is busy the oldest frames are dropped, rather than kept waiting

    def frames(self) -> Iterator[Outputs]:
        """Yields each frame's outputs, or None for "no frame yet", which lets a waiting source be stopped.

        With `snapshot` and `restore` it survives a crash and a resume: the snapshot is taken while the
        generator rests at a `yield`, and a new generator is started after `restore`. The position may
        move before the `yield` or after it. To fail one frame and go on, yield a BadFrame: raising it
        would end the generator.
        """
        raise NotImplementedError(f"{type(self).__name__} defines neither frames() nor items()")

    def next_frame(self) -> Frame:
        """Inside `frames`: the frame that the next `yield` becomes. Set its name and time; use `empty`."""
        return frame_to_yield.get() or Frame()

    def length(self) -> int | None:
        """How many frames `frames` will yield, if known. For the progress bar only."""
        return None

    def items(self) -> Iterable[Any] | None:
        """A cheap listing of plain values, made once before the start; None means "use `frames`".

        Give a dict of name to item, or a list of: (name, item) pairs; dicts with a "name" and perhaps a
        "time"; or paths, strings or numbers, which name themselves.
        """
        return None

    def seekable_items(self, limit: int | None) -> Sequence[Mapping[str, Any]] | None:
        """Lets replicas share out what `frames` yields. It is called only where the graph asks for several.

        Give a dict for each frame, or for the first `limit` at least, with its "name" and "time" and what
        `load` needs. "key_frame" is true where reading can begin at no extra cost. One replica then gets the
        items from there to the next key frame, in order, though after a crash `load` may get any of them.
        Raise NotSeekable to make do with one replica.
        """
        return None

    if TYPE_CHECKING:
        load: Callable[..., Any]
    else:

        def load(self, frame, item):
            """Returns the outputs for one item, in any replica. Raise BadFrame if it is unreadable."""
            raise NotImplementedError(f"{type(self).__name__} defines items() but no load()")


class Listener(Protocol):
    """Takes the notes, tallies and troubles of the node that is being called."""

    def note(self, text: str) -> None: ...
    def tally(self, name: str, amount: int) -> None: ...
    def trouble(self, node: str, source: str, reason: str | None) -> None: ...


listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
process_listener: list[Listener] = []  # a worker's listener, for the threads that its node starts


def _current_listener() -> Listener | None:
    return listener.get() or next(iter(process_listener), None)


def note(text: str) -> None:
    """Tells the user something, on stderr and in the report. The same text is shown once."""
    if current := _current_listener():
        current.note(text)
    else:
        logging.getLogger("flowdet").warning(text)


def tally(name: str, amount: int = 1) -> None:
    """Adds to a named count in this node's part of the report, such as "reconnects"."""
    if current := _current_listener():
        current.tally(name, amount)
