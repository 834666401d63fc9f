"""Events that wait on disk for something slow to be done with them, so that no kill loses one.

Each is a numbered JSON file, deleted when it has been dealt with. The file `taken` names the last events that
came in, so one that comes again, after a crash or a resume, is known.
"""

import contextlib
import contextvars
import hashlib
import json
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from flowdet.errors import FlowdetError
from flowdet.files import write_whole, writing
from flowdet.files.storage import safe_name
from flowdet.node import Node
from flowdet.site.event_log import recent_events

VERSION = 1
REMEMBERED = 10_000  # more than `recent_events` gives
_EARLIER = "before "  # marks an event that was in the log before there was a spool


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
            for path in sorted(folder.glob("[0-9]*.json")):
                try:
                    stored = json.loads(path.read_bytes())
                    self._waiting[int(path.stem)] = Waiting(int(path.stem), stored["event"], stored["extra"])
                except ValueError:  # a power cut came before it reached the disk
                    path.unlink()
        self._taken = dict.fromkeys(taken.split("\n")[:-1])
        self._next = max(self._waiting, default=0) + 1

    def __len__(self) -> int:
        return len(self._waiting)

    def catch_up(self, logged: Iterable[Mapping[str, Any]]) -> None:
        """Comes first. Adds the logged events that never arrived, but none older than the spool."""
        if self._is_new:
            self._taken = {f"{_EARLIER}{_identity(event)}": None for event in logged}
        with writing(self._folder):
            self._rewrite_taken()
        for event in () if self._is_new else logged:
            if f"{_EARLIER}{_identity(event)}" not in self._taken:
                self.add(event)

    def add(self, event: Mapping[str, Any], extra: Any = None) -> None:
        if (identity := _identity(event)) in self._taken:
            return
        with writing(self._folder):
            stored = {"version": VERSION, "event": event, "extra": extra}
            write_whole(self._path(self._next), json.dumps(stored).encode())
            if identity:
                self._taken[identity] = None
                with self._taken_file.open("a", encoding="ascii") as file:
                    print(identity, file=file)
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

    def _path(self, number: int) -> Path:
        return self._folder / f"{number:012d}.json"

    def _rewrite_taken(self) -> None:
        self._taken = dict.fromkeys(list(self._taken)[-REMEMBERED:])
        write_whole(self._taken_file, "".join(f"{one}\n" for one in self._taken).encode("ascii", "replace"))


def _identity(event: Mapping[str, Any]) -> str | None:
    """A digest of all of it, as an event that a kill took back may leave its id to another."""
    text = json.dumps(event, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24] if "id" in event else None


class EventSink(Node):
    """Puts events in a spool on disk, for a thread to work through. So it never slows the graph.

    The spool needs no snapshot, as it never goes back: what has been sent cannot be taken back either.
    """

    catch_up: bool = False
    """After a kill, also takes the events in events.jsonl that were still on their way to it. Set it where it
    reads `zones` itself, and not a node that filters the events."""

    def _start(self) -> None:
        self._spool = Spool(self.out_dir / f".spool-{safe_name(self.node_name)}")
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
