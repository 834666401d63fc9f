"""Writes a tuned graph: the user's own file with its comments, the command's settings, and the new layout.

Which values are paths is known only to the nodes, so a value counts as a path if the plan has it as one.
The new file is then loaded, and accepted only if it gives the plan that was tuned.
"""

import contextlib
import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from flowdet.errors import FlowdetError
from flowdet.files.text import read_text
from flowdet.files.yaml_tree import Item, Place, assign, from_python, parse
from flowdet.graph.load import load_plan
from flowdet.graph.parse.keys import NODE_KEYS, GraphKeys, names_of
from flowdet.graph.parse.settings import assign_node_key, nodes_named, read_settings, with_whole_name
from flowdet.graph.parse.shipped import find_graph, shipped_graphs, shipped_parts
from flowdet.graph.plan import FORMAT_VERSION, Plan
from flowdet.platform.disk import with_slashes
from flowdet.profiling.tuning.layouts import Layout, with_layout
from flowdet.profiling.tuning.yaml_edit import edit_yaml

MARK = "# Tuned by flowdet tune"


def write_tuned(
    graph: str, settings: Sequence[str], plan: Plan, layout: Layout, target: Path, remark: str
) -> bool:
    """Returns False if the graph had to be written out in full, without its comments and params."""
    draft = target.with_name(f".{target.name}.{os.getpid()}.yaml")
    try:
        edited = _edited(find_graph(graph), settings, plan, layout, draft)
        draft.write_text(
            f"{MARK} {remark}\n{edited or with_layout(plan, layout).to_yaml()}", encoding="utf-8"
        )
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    return edited is not None


def _edited(graph: Path, settings: Sequence[str], plan: Plan, layout: Layout, draft: Path) -> str | None:
    """None if the edited file does not give the tuned plan."""
    with contextlib.suppress(FlowdetError):
        rewriter = _Rewriter(graph, plan, draft)
        rewriter.add_settings(settings)
        rewriter.add_layout(layout)
        text = edit_yaml(rewriter.original, rewriter.root)
        draft.write_text(text, encoding="utf-8")
        if _comparable(load_plan(draft)) == _comparable(with_layout(plan, layout)):
            return text
    return None


def _comparable(plan: Plan) -> Any:
    nodes = {
        name: replace(
            node,
            type=_with_real_paths(node.type),
            options=_with_real_paths(node.options),
            reads=(),
            target=None,
        )
        for name, node in plan.nodes.items()
    }
    return nodes, dict(plan.devices), plan.window, plan.memory


def _with_real_paths(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_real_paths(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_with_real_paths(inner) for inner in value]
    return os.path.realpath(value) if isinstance(value, str | Path) and os.path.isabs(value) else value


def _paths_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from _paths_in(inner)
    elif isinstance(value, str | Path) and os.path.isabs(value):
        yield os.path.normpath(value)


def _children(item: Item | None) -> dict[str, Item]:
    return item.value if item and isinstance(item.value, dict) else {}


def _map_scalars(item: Item, change: Callable[[Item], Item]) -> Item:
    """The tree with `change` applied to each scalar."""
    if isinstance(item.value, dict):
        return replace(item, value={key: _map_scalars(inner, change) for key, inner in item.value.items()})
    if isinstance(item.value, list):
        return replace(item, value=[_map_scalars(inner, change) for inner in item.value])
    return change(item)


def _escaped(item: Item) -> Item:
    """A setting's text is literal, while a file's may refer to params."""
    return replace(item, value=item.value.replace("${", "$${")) if isinstance(item.value, str) else item


class _Rewriter:
    """Works out the tree that the tuned file should hold. `edit_yaml` then brings the text in line."""

    def __init__(self, source: Path, plan: Plan, target: Path) -> None:
        self.plan = plan
        self.target_folder = target.absolute().parent
        self.paths = set(_paths_in([node.options for node in plan.nodes.values()]))
        shipped = source in shipped_graphs().values()
        text = f"version: {FORMAT_VERSION}\nextends: {source.stem}\n" if shipped else read_text(source)
        self.original = re.sub(rf"\A{MARK}.*\n", "", text)
        self.root = parse(self.original, Place(str(source), source.absolute().parent), [])
        if not shipped:
            self._move_paths(source)

    def _move_paths(self, source: Path) -> None:
        sections, folder = self.root.value, self.root.place.folder
        if (base := sections.get("extends")) and base.value is not None:
            file = find_graph(str(base.value), folder, source)
            if file not in shipped_graphs().values():
                name = file.name if file.name.startswith(f"{base.value}.") else str(base.value)
                self._set(["extends"], self._from_target(name, folder))
        if included := _children(sections.get("include")):
            parts = shipped_parts()
            moved = {n if n in parts else self._from_target(n, folder): one for n, one in included.items()}
            self._set(["include"], moved)
        for name, value in _children(sections.get("params")).items():
            self._set(["params", name], self._with_moved_paths(value, self._starts_paths(name)))
        for name, node in _children(sections.get("nodes")).items():
            kind = _children(node).get("type")
            if kind and re.fullmatch(r"[^$].*\.(py:.*|ya?ml)", kind.as_text):
                self._set(["nodes", name, "type"], self._from_target(kind.as_text, folder))
            for key in _children(node).keys() & {"options", "each"}:
                self._set(["nodes", name, key], self._with_moved_paths(node.value[key]))

    def _starts_paths(self, param: str) -> bool:
        """Whether a param may be the start of a path, as in "${root}/images".

        A param that this file never uses may be used in that way by the file that it extends.
        """
        return f"${{{param}}}/" in self.original or f"${{{param}}}" not in self.original

    def _with_moved_paths(self, item: Item, may_start_path: bool = False) -> Item:
        """The item with its relative paths changed to start from the new file's folder.

        With `may_start_path`, the first part of a path also counts as a path.
        """

        def move(scalar: Item) -> Item:
            text, folder = scalar.as_text, scalar.place.folder
            if not self._is_path(text, folder, may_start_path and scalar is item):
                return scalar
            moved = self._from_target(text, folder)
            return scalar if moved == text else Item(moved, scalar.place)

        return _map_scalars(item, move)

    def _is_path(self, text: str, folder: Path, may_start_path: bool) -> bool:
        if self.plan.groups and text.endswith((".yaml", ".yml", ".json")) and os.path.isfile(folder / text):
            return True  # it may hold the entries of `each`
        head, reference, _ = text.partition("${")
        for base in (str(folder), glob.escape(str(folder))) if head else ():
            path = os.path.normpath(os.path.join(base, head))
            start = path if reference else path + os.sep
            if path in self.paths or (
                (may_start_path or reference) and any(p.startswith(start) for p in self.paths)
            ):
                return True
        return False

    def _from_target(self, path: str, folder: Path) -> str:
        """The path as the new file must spell it.

        It is relative, so that the files can move together, unless they share no folder but the root.
        """
        target_folder, folder = self.target_folder.resolve(), folder.resolve()
        if path.startswith("~") or target_folder == folder:
            return path
        way = (
            os.path.relpath(folder, target_folder)
            if folder.parts[:2] == target_folder.parts[:2]
            else str(folder)
        )
        return with_slashes(os.path.join(way, path))  # every system reads forward slashes

    def add_settings(self, settings: Sequence[str]) -> None:
        for setting in read_settings(settings, []):
            name, *rest = with_whole_name(setting, self.plan.nodes).path
            value = _map_scalars(
                self._with_moved_paths(setting.item, not rest and self._starts_paths(name)), _escaped
            )
            if not rest:
                self._set([name] if name in names_of(GraphKeys) else ["params", name], value)
            elif name == "devices":
                self._set(setting.path, value)
            elif name in self.plan.groups and rest[0] == "each":
                self._set_on_node(name, rest, value)
            else:
                self._set_on_nodes(name, rest, value)

    def _set_on_nodes(self, pattern: str, path: list[str], value: Item) -> None:
        nodes = [self.plan.nodes[name] for name in nodes_named(pattern, self.plan.nodes, self.plan.groups)]
        if path[0] not in NODE_KEYS:
            path = ["options", *path]
        for node in nodes:
            if path[0] != "options" or not path[1:] or path[1] in node.options:
                self._set_on_node(node.name, path, value)

    def add_layout(self, layout: Layout) -> None:
        for setting, value in layout.items():
            name, _, key = setting.rpartition(".")
            if name:
                self._set_on_node(name, [key], from_python(value, self.root.place))
            else:
                self._set([key], value)

    def _set_on_node(self, name: str, path: Sequence[str], value: Item) -> None:
        node = _children(self.root.value.get("nodes")).get(name)
        self._set(["nodes", name], assign_node_key(node, path, value))

    def _set(self, path: Sequence[str], value: Any) -> None:
        self.root = assign(self.root, path, from_python(value, self.root.place))
