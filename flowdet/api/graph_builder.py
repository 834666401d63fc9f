"""A graph built in code. It becomes the same tree as a file does, so it gets the same checks."""

import inspect
import linecache
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from flowdet.errors import GraphError
from flowdet.files.yaml_tree import Place, from_python
from flowdet.graph.plan import FORMAT_VERSION


class _CellLine(NamedTuple):
    """A line of a notebook's cell, or of something else that is typed in and can be run again."""

    cell: str
    text: str
    line: int


def _running_cell_line() -> _CellLine | None:
    """The top-level line that led to this call. None in a script, which runs only once."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame is None:
        return None
    cell = frame.f_code.co_filename
    if frame.f_globals.get("__file__") == cell and not cell.startswith("<"):
        return None
    linecache.checkcache(cell)
    return _CellLine(cell, "".join(linecache.getlines(cell)), frame.f_lineno)


def _adds_twice(earlier: _CellLine | None, now: _CellLine | None) -> bool:
    if now is None or earlier is None:
        return now is None
    return (
        bool(now.text) and (earlier.cell, earlier.text) == (now.cell, now.text) and earlier.line != now.line
    )


class Graph(Mapping[str, Any]):
    """Takes a graph file's top-level keys: `Graph(extends="dod", window=8)`."""

    def __init__(self, **keys: Any) -> None:
        self._keys = {"version": FORMAT_VERSION, **keys, "nodes": dict(keys.get("nodes", {}))}
        self._added_at: dict[str, _CellLine | None] = {}

    def add(self, name: str, type: Any, /, **keys: Any) -> str:
        """Adds a node, and returns its name for use in other nodes' `inputs`.

        `type` is a class, any callable, or a type's name. The rest are a node's keys in a graph file.
        A notebook's cell that is run again replaces the nodes that it added.
        """
        line = _running_cell_line()
        if name in self._keys["nodes"]:
            if _adds_twice(self._added_at.get(name), line):
                raise GraphError(f'the graph already has a node "{name}". Choose another name.')
            self._keys["nodes"][name] = None  # none of the old keys remain, and the node keeps its place
        self._added_at[name] = line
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

    def _repr_svg_(self) -> str | None:
        """The drawing that a notebook shows. With None, it shows the graph as text."""
        from flowdet.graph.render.drawing import svg, with_groups_folded
        from flowdet.graph.render.sketch import sketch

        try:
            return svg(with_groups_folded(sketch(self)))
        except Exception:  # an empty graph, a cycle or the like, which a run explains
            return None

    def __getitem__(self, key: str) -> Any:
        return self._keys[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)
