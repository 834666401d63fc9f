"""What the run folder has of an event besides its line: its clips, its still, its zone and its file."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

from flowdet.dashboard.clips import FOLDER, media_file
from flowdet.dashboard.stored_graph import StoredGraph, stored_graph
from flowdet.site import event_log, footage, spool
from flowdet.site.event_files import CLIP, STILL, file_of
from flowdet.site.event_footage import PORTS
from flowdet.site.timeline import Timeline

_ON_ITS_WAY_S = 10  # the longest that an event is taken to need from the log to the node that cuts clips
_ON_ITS_WAY_BYTES = 32 << 10


class Cards:
    def __init__(self, run_folder: Path, is_going: Callable[[], bool]) -> None:
        self._run_folder, self._is_going = run_folder, is_going

    def of(self, events: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        look = _Look(self._run_folder, stored_graph(self._run_folder), self._is_going())
        return [look.card(event) for event in events]


class _Look:
    """One look at the folder, for a page of events."""

    def __init__(self, run_folder: Path, graph: StoredGraph, is_going: bool) -> None:
        self._run_folder, self._graph, self._is_going = run_folder, graph, is_going
        # Before any clip is looked for, as an event stops waiting only once its clip is there.
        self._spools = [spool.SpoolView(spool.folder_of(run_folder, name)) for name in graph.clip_nodes]
        self._timelines: dict[str, Timeline] = {}

    def card(self, event: Mapping[str, Any]) -> dict[str, Any]:
        source, clips = str(event.get("source")), self._clips(event)
        return {
            **event,
            "clip_state": "ready" if clips else self._why_no_clip(event),
            "clips": clips,
            "clip": clips[0]["url"] if clips else None,
            "still": self._address(event, STILL),
            "shape": self._graph.shape_of(source, str(event.get("zone"))),
            "size": self._size(source, event),
            "file": self._graph.file_of(source),
        }

    def _address(self, event: Mapping[str, Any], suffix: str) -> str | None:
        name = Path(file_of(event["id"], suffix)).name
        return (
            f"{FOLDER}/{quote(name, errors='surrogateescape')}"
            if media_file(self._run_folder, name)
            else None
        )

    def _clips(self, event: Mapping[str, Any]) -> list[dict[str, Any]]:
        urls = {port: url for port in PORTS if (url := self._address(event, f".{port}{CLIP}"))}
        if main := self._address(event, CLIP):
            own = (*self._graph.ports_of(str(event.get("source"))), *PORTS)
            urls = {next((port for port in own if port not in urls), PORTS[0]): main, **urls}
        return [{"port": port, "url": url, "moment_s": None} for port, url in urls.items()]

    def _why_no_clip(self, event: Mapping[str, Any]) -> str:
        if any(str(event["id"]) in one.waiting_ids for one in self._spools):
            return "cutting" if self._is_going else "waiting"
        if not self._spools and "clip" not in event:
            return "none"
        if event["id"] in self._just_logged and not any(one.has_taken(event) for one in self._spools):
            return "cutting"
        return "gone"

    @cached_property
    def _just_logged(self) -> list[Any]:
        with contextlib.suppress(OSError):
            if (
                self._is_going
                and time.time() - (self._run_folder / event_log.NAME).stat().st_mtime < _ON_ITS_WAY_S
            ):
                return [one.get("id") for one in event_log.recent_events(self._run_folder, _ON_ITS_WAY_BYTES)]
        return []

    def _size(self, source: str, event: Mapping[str, Any]) -> list[int] | None:
        if source not in self._timelines:
            self._timelines[source] = Timeline(footage.folder_of(self._run_folder, source))
        at, index = event.get("time"), event.get("index")
        if not (isinstance(at, int | float) and isinstance(index, int)):
            return None
        return self._timelines[source].stretch_of(at, index).size
