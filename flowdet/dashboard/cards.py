"""What the run folder has of an event besides its line: its clips, its still, its zone and its file."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

from flowdet.dashboard.clips import media_file
from flowdet.dashboard.stored_graph import StoredGraph, stored_graph
from flowdet.site import event_log, spool
from flowdet.site.event_clips import stored_clips
from flowdet.site.event_files import FOLDER, STILL, file_of
from flowdet.site.scenes import Scenes
from flowdet.site.timeline import Timelines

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
        self._scenes = Scenes(run_folder)
        self._timelines = Timelines(run_folder)

    def card(self, event: Mapping[str, Any]) -> dict[str, Any]:
        source, clips = str(event.get("source")), self._clips(event)
        return {
            **event,
            "clip_state": "ready" if clips else self._why_no_clip(event),
            "clips": clips,
            "clip": clips[0]["url"] if clips else None,
            "still": self._address(Path(file_of(event["id"], STILL))),
            **self._scene_of(source, event),
        }

    def _address(self, path: Path) -> str | None:
        is_served = media_file(self._run_folder, path.name)
        return f"{FOLDER}/{quote(os.fsencode(path.name))}" if is_served else None

    def _clips(self, event: Mapping[str, Any]) -> list[dict[str, Any]]:
        stored = stored_clips(self._run_folder, event["id"])
        # A clip of 0.2 does not name its port, and is taken for colour.
        is_thermal = len(stored) == 1 and self._graph.ports_of(str(event.get("source"))) == ["ir"]
        return [
            {
                "port": "ir" if is_thermal and clip.moment_s is None else port,
                "url": url,
                "moment_s": clip.moment_s,
            }
            for port, clip in stored.items()
            if (url := self._address(clip.path))
        ]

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

    def _scene_of(self, source: str, event: Mapping[str, Any]) -> dict[str, Any]:
        at, index, zone = event.get("time"), event.get("index"), str(event.get("zone"))
        size, shape, video = None, None, None
        if isinstance(at, int | float) and isinstance(index, int):
            if scene := self._scenes.at(source, index):
                size, shape, video = scene.size, scene.shapes.get(zone), scene.video
            else:  # 0.2 recorded none
                size = self._timelines[source].stretch_of(at, index).size
        shape = shape or self._graph.shapes_of(source).get(zone)
        return {"shape": shape, "size": size, "file": self._graph.file_of(source, video)}
