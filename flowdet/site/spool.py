"""Events that wait on disk for something slow to be done with them, so that no kill loses one.

Each is a numbered JSON file, deleted when it has been dealt with. The file `taken` names the last events that
came in, so one that comes again, after a crash or a resume, is known. A line of it is an event's digest and,
where equal events have to be told apart, a digest of the frame that brought it.
"""

import contextlib
import contextvars
import hashlib
import json
import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from flowdet.errors import FlowdetError
from flowdet.files import write_whole, writing
from flowdet.files.storage import safe_name
from flowdet.node import Frame, Node
from flowdet.platform.disk import replace
from flowdet.site.event_log import recent_events

VERSION = 1
REMEMBERED = 10_000  # more than `recent_events` gives
_EARLIER = "before "  # marks an event that was in the log before there was a spool
_FROM = " from "
_EVENT_FILES = "[0-9]*.json"
FILES = ".spool-*/*"  # those of any node's spool, for `Traits.kept_files`


class Waiting(NamedTuple):
    number: int
    event: dict[str, Any]
    extra: Any  # what its node noted with it


class Spool:
    """One thread adds, and another takes away."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._taken_file = folder, folder / "taken"
        self.changed = threading.Condition()
        self._waiting: dict[int, Waiting] = {}
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            self._is_new = not self._taken_file.exists()
            taken = "" if self._is_new else self._taken_file.read_text(encoding="ascii", errors="replace")
            for path in sorted(folder.glob(_EVENT_FILES)):
                try:
                    stored = json.loads(path.read_bytes())
                    self._waiting[int(path.stem)] = Waiting(int(path.stem), stored["event"], stored["extra"])
                except ValueError:  # a power cut came before it reached the disk
                    path.unlink()
        self._taken = taken.split("\n")[:-1]
        self._known = set(map(_event_digest, self._taken))
        self._may_return = Counter(self._taken)  # only what came before this start can come a second time
        self._next = max(self._waiting, default=0) + 1
        self.first_new_number = self._next  # those below it were there at the start

    def __len__(self) -> int:
        return len(self._waiting)

    def catch_up(self, logged: Iterable[Mapping[str, Any]]) -> None:
        """Comes first. Adds the logged events that never arrived, but none older than the spool."""
        if self._is_new:
            self._taken = [f"{_EARLIER}{_identity(event)}" for event in logged]
        with writing(self._folder):
            self._rewrite_taken()
        for event in () if self._is_new else logged:
            if f"{_EARLIER}{_identity(event)}" not in self._known:
                self.add(event)

    def add(self, event: Mapping[str, Any], extra: Any = None, even_if_known: bool = False) -> None:
        """Leaves out an event that has an id and equals an earlier one."""
        if (identity := _identity(event)) not in self._known or even_if_known:
            self._store(event, extra, identity)
            if identity:
                self._may_return[identity] += 1

    def add_from(self, frame: Frame, event: Mapping[str, Any]) -> None:
        """Leaves out only what a crash or a resume brings again. Equal events of other frames are news."""
        identity = _identity(event)
        if identity is None:
            self._store(event, None, None)
            return
        line = f"{identity}{_FROM}{_digest([frame.source, frame.index, str(frame.time)])}"
        if self._may_return[line]:
            self._may_return[line] -= 1
        elif self._may_return[identity]:  # it was taken from the log, or by 0.2.0, with no word of its frame
            self._may_return[identity] -= 1
            self._taken = [line if taken == identity else taken for taken in self._taken]
            with writing(self._folder):
                self._rewrite_taken()
        else:
            self._store(event, None, line)

    def _store(self, event: Mapping[str, Any], extra: Any, line: str | None) -> None:
        with writing(self._folder):
            write_whole(self._path(self._next), _stored_form(event, extra))
            if line:
                self._taken.append(line)
                self._known.add(_event_digest(line))
                with self._taken_file.open("a", encoding="ascii") as file:
                    print(line, file=file)
                if len(self._taken) > 2 * REMEMBERED:
                    self._rewrite_taken()
        with self.changed:
            self._waiting[self._next] = Waiting(self._next, dict(event), extra)
            self._next += 1
            self.changed.notify_all()

    def waiting(self) -> list[Waiting]:
        """Oldest first."""
        with self.changed:
            return list(self._waiting.values())

    def oldest(self) -> Waiting | None:
        with self.changed:
            return next(iter(self._waiting.values()), None)

    def remove(self, waiting: Waiting) -> bool:
        """Whether it was still there."""
        with self.changed, writing(self._folder):
            with contextlib.suppress(FileNotFoundError):
                self._path(waiting.number).unlink()
            self.changed.notify_all()
            return self._waiting.pop(waiting.number, None) is not None

    def move_out(self, waiting: Waiting, folder: Path, extra: Any) -> Path:
        """Keeps it in another folder, with a new `extra`. `move_back` undoes that."""
        path = folder / self._path(waiting.number).name
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            write_whole(path, _stored_form(waiting.event, extra))
        self.remove(waiting)
        return path

    def _path(self, number: int) -> Path:
        return self._folder / f"{number:012d}.json"

    def _rewrite_taken(self) -> None:
        self._taken = self._taken[-REMEMBERED:]
        self._known = set(map(_event_digest, self._taken))
        self._may_return &= Counter(self._taken)
        write_whole(self._taken_file, "".join(f"{one}\n" for one in self._taken).encode("ascii", "replace"))


def _identity(event: Mapping[str, Any]) -> str | None:
    """A digest of all of it, as an event that a kill took back may leave its id to another."""
    return _digest(event) if "id" in event else None


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def _event_digest(line: str) -> str:
    return line.partition(_FROM)[0]


def _stored_form(event: Mapping[str, Any], extra: Any) -> bytes:
    return json.dumps({"version": VERSION, "event": event, "extra": extra}).encode()


def folder_of(run_folder: Path, node_name: str) -> Path:
    return run_folder / f".spool-{safe_name(node_name)}"


class SpoolView:
    """What a spool holds at this moment, for a program that only looks."""

    def __init__(self, folder: Path) -> None:
        self._taken = ""
        self.waiting_ids: set[str] = set()
        with contextlib.suppress(OSError):  # read first, as an event is named here only once it waits
            self._taken = (folder / "taken").read_text(encoding="ascii", errors="replace")
        for path in folder.glob(_EVENT_FILES):
            with contextlib.suppress(OSError, ValueError):
                self.waiting_ids.add(str(json.loads(path.read_bytes())["event"].get("id")))

    def has_taken(self, event: Mapping[str, Any]) -> bool:
        return _digest(event) in self._taken


def move_back(folder: Path, spool_folder: Path) -> None:
    """Call it before the spool is opened. The events keep their numbers, and so their place in the order."""
    with writing(spool_folder):
        for path in folder.glob(_EVENT_FILES):
            spool_folder.mkdir(exist_ok=True)
            replace(path, spool_folder / path.name)


class EventSink(Node):
    """Puts events in a spool on disk, for a thread to work through. So it never slows the graph.

    The spool needs no snapshot, as it never goes back: what has been sent cannot be taken back either.
    """

    catch_up: bool = False
    """After a kill, also takes the events in events.jsonl that were still on their way to it. Set it where it
    reads `zones` itself, and not a node that filters the events."""

    @property
    def _spool_folder(self) -> Path:
        return folder_of(self.out_dir, self.node_name)

    def _start(self) -> None:
        self._spool = Spool(self._spool_folder)
        self._spool.catch_up(self._missed() if self.catch_up else [])
        self._stopping = threading.Event()
        self._crash: Exception | None = None
        context = contextvars.copy_context()  # so that its notes reach the run
        self._thread = threading.Thread(target=context.run, args=(self._guarded,), daemon=True)
        self._thread.start()

    def _missed(self) -> list[dict[str, Any]]:
        """The events that it may have missed."""
        return recent_events(self.out_dir)

    def _guarded(self) -> None:
        try:
            self._work()
        except Exception as error:
            self._crash = error

    def _work(self) -> None:
        raise NotImplementedError

    def _checked(self, events: Any) -> list[dict[str, Any]]:
        """The events as JSON has them. It raises what has ended the thread, if anything."""
        if self._crash:
            raise self._crash
        if not isinstance(events, list | tuple) or not all(isinstance(one, Mapping) for one in events):
            raise FlowdetError(f"events should be a list of dicts, but they are {events!r:.80}.")
        try:
            return list(json.loads(json.dumps(events, default=lambda array: array.tolist(), allow_nan=False)))
        except (AttributeError, TypeError, ValueError):
            raise FlowdetError(f"An event may hold only what JSON can, unlike {events!r:.200}.") from None
