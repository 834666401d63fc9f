"""What a run's graph.yaml says about its cameras and zones.

It is read as plain data. Loading it would run the code of its nodes, and would need its files and secrets.
"""

import contextlib
import functools
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from flowdet.detection.zone_shapes import read_zones, zones_on
from flowdet.errors import FlowdetError
from flowdet.media.inputs.paths import SYNTHETIC
from flowdet.media.video.suffixes import VIDEOS
from flowdet.site.event_files import PORTS
from flowdet.site.scenes import shapes_of
from flowdet.urls import is_url

NAME = "graph.yaml"


class StoredGraph:
    def __init__(self, nodes: Mapping[str, Mapping[str, Any]]) -> None:
        self._nodes = nodes
        # By their inputs, as a user's subclass of `clips` has another type.
        self.clip_nodes = [
            name for name, node in nodes.items() if {"events", "footage"} <= set(node.get("inputs") or ())
        ]

    def ports_of(self, source: str) -> list[str]:
        return list(self._places(source))

    def file_of(self, source: str, video: str | None) -> str | None:
        """`video` is what the frames were named after, if that is known. It tells a folder's files apart."""
        place = str(next(iter(self._places(source).values()), SYNTHETIC))
        if place == SYNTHETIC or is_url(place):
            return None
        path = PureWindowsPath(place)  # which takes either kind of slash
        is_one_file = path.suffix.lower() in VIDEOS and "*" not in place
        return path.name if is_one_file else video

    def shapes_of(self, source: str) -> dict[str, dict[str, Any]]:
        """By zone, as they are since the last restart."""
        zones = []
        for node in (name for name, node in self._nodes.items() if node.get("type") == "zones"):
            # Zones that came from the environment are not written there.
            with contextlib.suppress(FlowdetError, AttributeError):
                shared = read_zones(self._options(node).get("zones") or {})
                zones += zones_on(source, shared, self._options(source).get("zones"))
        return shapes_of(zones)

    def _options(self, node: str) -> Mapping[str, Any]:
        return self._nodes.get(node, {}).get("options") or {}

    def _places(self, source: str) -> dict[str, Any]:
        options = self._options(source)
        places = options["paths"] if isinstance(options.get("paths"), dict) else options
        return {port: places[port] for port in (*PORTS, "image") if places.get(port)}


def stored_graph(run_folder: Path) -> StoredGraph:
    """An empty one if the folder has none that can be read."""
    try:
        return _parsed((run_folder / NAME).read_bytes())
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return StoredGraph({})


@functools.lru_cache(maxsize=1)
def _parsed(text: bytes) -> StoredGraph:
    return StoredGraph(yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["nodes"])
