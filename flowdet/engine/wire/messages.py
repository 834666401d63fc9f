"""What the supervisor and its workers say to each other.

A message travels as a msgpack array: the number of its kind, then its fields.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, get_args

import msgpack

from flowdet.engine.memory.arena import Buffer
from flowdet.errors import FlowdetError

# How a task ended.
OK = 0
FAILED = 1  # this frame fails; the run goes on
ERROR = 2  # the run stops
CANCELLED = 3  # not tried, after an error
NOT_YET = 4  # a stream has no frame at present
ENDED = 5  # a stream has no more
DOWN = 6  # a live stream raised, and starts again when it is next asked

ITEM = "item"  # the port on which a listing's item reaches `load`


class Payload(NamedTuple):
    """One value on a port."""

    body: Any  # what `Views.encode` made of it; the scheduler never looks inside
    buffers: list[Buffer]  # the shared memory in which its arrays lie
    nbytes: int


STOPPED = Payload(None, [], 0)  # on a shared process's ports: the frame failed at or before that node

# What one node did with a frame: its position in the process, the status, the reason if it failed, the start,
# the end and the CPU time.
MemberResult = tuple[int, int, str | None, float, float, float]


class Instructions(NamedTuple):
    """What a worker is told of the few tasks that are no ordinary frame."""

    ending_node: str | None = None  # on a closing frame, the node whose on_source_end() is to be called
    unmappable: bool = False  # the inputs of a `map` are not lists of one length; the worker says why
    crashed: Mapping[str, str] = {}  # the nodes that have died on every try of this frame, with the reason
    already_written: Sequence[str] = ()  # the sinks that had this frame before a resume
    paused: bool = False  # the closing frame is of a live source that was stopped, and has not ended


class TaskRequest(NamedTuple):
    id: int
    source: str
    frame_index: int
    frame_name: str
    frame_time: float | None
    inputs: dict[str, Any]  # the body of each port's payload
    loans: list[Buffer]  # for its outputs
    instructions: Sequence[Any] | None  # the fields of Instructions


class TaskResult(NamedTuple):
    task: int
    status: int
    value: Any  # {port: payload}, or the reason for FAILED and ERROR
    start: float
    end: float
    cpu: float = 0.0
    sizes: list[int] | tuple[()] = ()  # the buffers that it needed, which its node's next task is lent
    kept: Sequence[Buffer] = ()  # buffers that the node still has views of
    released: Sequence[Buffer] = ()  # buffers kept earlier whose last view has died
    snapshots: dict[str, bytes] | None = None
    identity: Sequence[Any] | None = None  # the index, name and time of the frame that a stream made
    members: list[MemberResult] | None = None  # None where the process has one node, whose result this is


# These are made for every task. They take all the fields as one sequence, and skip the constructor, which
# is written in Python and takes three times as long.
make_payload: Callable[[Any], Payload] = partial(tuple.__new__, Payload)
make_request: Callable[[Any], TaskRequest] = partial(tuple.__new__, TaskRequest)
make_result: Callable[[Any], TaskResult] = partial(tuple.__new__, TaskResult)


class Configure(NamedTuple):
    config: bytes  # a packed WorkerConfig


class Calls(NamedTuple):
    calls: list[list[TaskRequest]]  # each is one run of `process`, or of `process_batch`
    defer_s: float = 0.0  # how long their results may wait for each other, to go back in one message


class Loan(NamedTuple):
    buffer: Buffer | None
    refusal: str = ""


class Stop(NamedTuple):
    """Close the node, and exit."""

    time_parts: bool = False  # first, for a profile


class Hello(NamedTuple):
    """A worker's first message. Until it has come, the socket cannot reach that worker."""


class Ready(NamedTuple):
    snapshots: dict[str, bytes]


class Done(NamedTuple):
    results: list[TaskResult]


class Borrow(NamedTuple):
    task: int
    nbytes: int


class Note(NamedTuple):
    text: str


class Tally(NamedTuple):
    name: str
    amount: int
    member: int


class Trouble(NamedTuple):
    """From `Node.set_trouble`. It comes over a socket of its own, and gets an empty answer."""

    node: str
    source: str  # with `per_source`, whose instance it is
    reason: str | None


class Call(NamedTuple):
    """One frame of a Python stack."""

    function: str
    file: str
    first_line: int  # 0 where the sampler does not know it
    line: int


class Stacks(NamedTuple):
    stacks: list[tuple[int, list[Call], int, float]]  # the member, a stack, its samples and their seconds
    cpu: float  # what sampling them took
    why_no_lines: str = ""  # a clause, if the stacks' lines cannot be trusted


class Parts(NamedTuple):
    member: int
    milliseconds: dict[str, float]  # from the node's `time_parts`


class Log(NamedTuple):
    """A record of Python's logging. It comes over a socket of its own, and gets an empty answer."""

    fields: dict[str, Any]
    objects: dict[str, bytes]  # the packed values of the fields that hold only their text
    handled: bool  # whether a handler in the worker has had it


class Drawn(NamedTuple):
    states: list[dict[str, str]]  # for each member, those of the program's generators that it drew from


class Broken(NamedTuple):
    method: str  # "setup" or "close"
    reason: str
    member: int


class Closed(NamedTuple):
    """A worker's last message."""


ToWorker = Configure | Calls | Loan | Stop
ToSupervisor = Hello | Ready | Done | Borrow | Note | Tally | Stacks | Parts | Log | Drawn | Broken | Closed
Message = ToWorker | ToSupervisor | Trouble

_KINDS = dict(enumerate(get_args(Message)))
_NUMBERS = {kind: number for number, kind in _KINDS.items()}


def message_packer() -> Callable[[Message], bytes]:
    """For one thread's use."""
    pack: Callable[[Any], bytes] = msgpack.Packer(unicode_errors="surrogatepass").pack
    return lambda message: pack((_NUMBERS[type(message)], *message))


def read_message(data: bytes) -> Message:
    try:
        number, *fields = msgpack.unpackb(data, unicode_errors="surrogatepass")
        message: Message = _KINDS[number]._make(fields)
        if type(message) is Calls:
            for call in message.calls:
                call[:] = map(make_request, call)
        elif type(message) is Done:
            message.results[:] = map(make_result, message.results)
            for result in message.results:
                if result.value and result.status == OK:
                    name_payloads(result.value)
    except (ValueError, TypeError, LookupError, msgpack.UnpackException) as error:
        raise FlowdetError(f"a signal between the run's processes is malformed: {error!r:.200}") from None
    return message


def name_payloads(outputs: dict[str, Any]) -> None:
    """In place, for outputs that have just been unpacked."""
    for port in outputs:
        outputs[port] = make_payload(outputs[port])
