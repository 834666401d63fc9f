import contextvars
import json
import threading
from collections.abc import Mapping
from typing import Any

from flowdet.errors import FlowdetError
from flowdet.files.storage import safe_name
from flowdet.node import Node
from flowdet.site.event_log import recent_events
from flowdet.site.spool import Spool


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
