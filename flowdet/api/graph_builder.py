"""A graph built in code. It becomes the same tree as a file does, so it gets the same checks."""

import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from flowdet.errors import GraphError
from flowdet.files.yaml_tree import Place, from_python
from flowdet.graph.plan import FORMAT_VERSION


class Graph(Mapping[str, Any]):
    """Takes a graph file's top-level keys: `Graph(extends="dod", window=8)`."""

    def __init__(self, **keys: Any) -> None:
        self._keys = {"version": FORMAT_VERSION, **keys, "nodes": dict(keys.get("nodes", {}))}

    def add(self, name: str, type: Any, /, **keys: Any) -> str:
        """Adds a node, and returns its name for use in other nodes' `inputs`.

        `type` is a class, a function, or a type's name. The rest are a node's keys in a graph file.
        """
        if name in self._keys["nodes"]:
            raise GraphError(f'the graph already has a node "{name}". Choose another name.')
        self._set(name, {"type": type, **keys})
        return name

    def change(self, name: str, /, **keys: Any) -> None:
        """Changes keys of a node of the graph that this one extends."""
        self._set(name, keys)

    def remove(self, name: str) -> None:
        """Removes a node of the graph that this one extends."""
        self._set(name, None)

    def _set(self, name: str, keys: dict[str, Any] | None) -> None:
        caller = inspect.stack(0)[2]
        place = Place(f"{Path(caller.filename).name}:{caller.lineno}", Path.cwd())
        earlier = self._keys["nodes"].get(name)
        if keys is not None and earlier is not None:
            keys = {**(from_python(earlier, place).value or {}), **keys}
        self._keys["nodes"][name] = from_python(keys, place)

    def __getitem__(self, key: str) -> Any:
        return self._keys[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)
