"""What a run's graph.yaml says about its cameras and zones.

It is read as plain data. Loading it would run the code of its nodes, and would need its files and secrets.
"""

import functools
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from flowdet.detection.zone_shapes import read_zones, zones_on
from flowdet.errors import FlowdetError
from flowdet.site.event_footage import PORTS
from flowdet.urls import is_url

NAME = "graph.yaml"


class StoredGraph:
    def __init__(self, nodes: Mapping[str, Mapping[str, Any]]) -> None:
        self._nodes = nodes
        self.clip_nodes = self._of_type("clips")

    def ports_of(self, source: str) -> list[str]:
        return list(self._places(source))

    def file_of(self, source: str) -> str | None:
        place = str(next(iter(self._places(source).values()), ""))
        path = PureWindowsPath(place)  # which takes either kind of slash
        return path.name if path.suffix and not is_url(place) and "*" not in place else None

    def shape_of(self, source: str, name: str) -> dict[str, Any] | None:
        for node in self._of_type("zones"):
            try:
                shared = read_zones(self._options(node).get("zones") or {})
                zones = zones_on(source, shared, self._options(source).get("zones"))
            except FlowdetError:  # they came from the environment, and so are not written there
                continue
            for zone in zones:
                if zone.name == name:
                    points = zone.points
                    return {"line": points.ravel().tolist()} if zone.is_line else {"polygon": points.tolist()}
        return None

    def _of_type(self, kind: str) -> list[str]:
        return [name for name, node in self._nodes.items() if node.get("type") == kind]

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
