"""Writes a tuned graph: the user's own file with its comments, the command's settings, and the new layout.

Which values are paths is known only to the nodes, so a value is taken for one if the plan holds it as one.
The new file is then loaded, and accepted only if it gives the plan that was tuned.
"""

import fnmatch
import glob
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError

from flowdet.errors import GraphError
from flowdet.graph.load import load_plan
from flowdet.graph.parse.keys import FORMAT_VERSION, NODE_KEYS, GraphKeys, names_of
from flowdet.graph.parse.settings import read_settings
from flowdet.graph.parse.shipped import find_graph, shipped_graphs, shipped_parts
from flowdet.graph.plan import Plan
from flowdet.text import read_text
from flowdet.tuning.layouts import Layout, with_layout

MARK = "# Tuned by flowdet tune"


def write_tuned(
    graph: str, settings: Sequence[str], plan: Plan, layout: Layout, target: Path, remark: str
) -> bool:
    """False if the file had to be written flat, without its comments and params."""
    tuned = with_layout(plan, layout)
    draft = target.with_name(f".{target.name}.{os.getpid()}.yaml")
    try:
        kept = _keep_comments(_Rewriter(find_graph(graph), plan, target), settings, layout, tuned, draft)
        text = draft.read_text(encoding="utf-8") if kept else tuned.to_yaml()
        draft.write_text(f"{MARK} {remark}\n{text}", encoding="utf-8")
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    return kept


def _keep_comments(
    rewriter: "_Rewriter", settings: Sequence[str], layout: Layout, tuned: Plan, draft: Path
) -> bool:
    try:
        rewriter.read()
        rewriter.add_settings(settings)
        for _ in range(2):
            rewriter.add_layout(layout)
            draft.write_text(rewriter.text(), encoding="utf-8")
            written = load_plan(draft)
            if _essence(written) == _essence(tuned):
                return True
            # A node that shares an anchor with a tuned one has changed along with it, and is set back.
            layout = {
                f"{name}.{key}": getattr(node, key)
                for name, node in tuned.nodes.items()
                for key in ("replicas", "threads", "batch")
                if name in written.nodes and getattr(written.nodes[name], key) != getattr(node, key)
            }
    except (GraphError, YAMLError, UnicodeError):
        pass
    return False


def _essence(plan: Plan) -> Any:
    nodes = {
        name: replace(node, type=_real(node.type), options=_real(node.options), reads=(), target=None)
        for name, node in plan.nodes.items()
    }
    return nodes, dict(plan.devices), plan.window, plan.memory


def _real(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _real(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_real(inner) for inner in value]
    return os.path.realpath(value) if isinstance(value, str | Path) and os.path.isabs(value) else value


def _paths_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from _paths_in(inner)
    elif isinstance(value, str | Path) and os.path.isabs(value):
        yield os.path.normpath(value)


def _uses(tree: Any, mapping: Any) -> int:
    return (tree is mapping) + sum(
        _uses(inner, mapping) for inner in tree.values() if isinstance(inner, dict)
    )


class _Rewriter:
    def __init__(self, source: Path, plan: Plan, target: Path) -> None:
        self.source = source
        self.plan = plan
        self.home = target.absolute().parent
        self.paths = set(_paths_in([node.options for node in plan.nodes.values()]))
        self.yaml = YAML()
        self.yaml.preserve_quotes, self.yaml.width = True, 1 << 16
        self.root: Any = None
        self.original = ""

    def read(self) -> None:
        shipped = self.source in shipped_graphs().values()
        text = (
            f"version: {FORMAT_VERSION}\nextends: {self.source.stem}\n" if shipped else read_text(self.source)
        )
        text = re.sub(rf"\A{MARK}.*\n", "", text)
        text = re.sub(r"(?m)^[ \t]*\t[ \t]*(?=#|$)", "", text)
        indent = min((len(spaces) for spaces in re.findall(r"(?m)^( +)[^\s#]", text)), default=2)
        self.yaml.indent(mapping=indent, sequence=indent + 2, offset=indent)
        self.root, self.original = self.yaml.load(text), text
        if not shipped:
            self._move_paths(self.source.absolute().parent)

    def text(self) -> str:
        stream = io.StringIO()
        self.yaml.dump(self.root, stream)
        return stream.getvalue()

    def _move_paths(self, folder: Path) -> None:
        root, seen = self.root, set[int]()
        if (base := root.get("extends")) and (file := find_graph(str(base), folder, self.source)):
            root["extends"] = (
                base if file in shipped_graphs().values() else self._spelled(str(base), folder, file)
            )
        for position, name in enumerate(list(included := root.get("include") or {})):
            if name not in shipped_parts() and (moved := self._spelled(name, folder, folder / name)) != name:
                included.insert(position, moved, included.pop(name))
        self._move_within(root.get("params"), folder, seen, params=True)
        for node in (root.get("nodes") or {}).values():
            if node is None or id(node) in seen:
                continue
            seen.add(id(node))
            own = dict(node.non_merged_items())
            if found := re.fullmatch(r"([^$].*\.(?:py(?=:)|ya?ml$))(.*)", str(own.get("type"))):
                node["type"] = self._spelled(found[1], folder, folder / found[1]) + found[2]
            self._move_within(own.get("options"), folder, seen)

    def _move_within(self, values: Any, folder: Path, seen: set[int], params: bool = False) -> None:
        if not isinstance(values, dict | list) or id(values) in seen:
            return
        seen.add(id(values))
        for key, value in list(
            values.non_merged_items() if isinstance(values, CommentedMap) else enumerate(values)
        ):
            self._move_within(value, folder, seen)
            if isinstance(value, str | int) and not isinstance(value, bool):
                text = value if isinstance(value, str) else str(value).zfill(getattr(value, "_width", 0) or 0)
                if (moved := self._moved(text, folder, params and self._leads_paths(str(key)))) not in (
                    None,
                    text,
                ):
                    values[key] = moved

    def _leads_paths(self, param: str) -> bool:
        """As in "${root}/images". A param that this file never uses may be used so by the one it extends."""
        return f"${{{param}}}/" in self.original or f"${{{param}}}" not in self.original

    def _moved(self, text: str, folder: Path, prefix: bool) -> str | None:
        """The text as the new file must spell it, if it is a relative path or, with `prefix`, leads one."""
        head, reference, _ = text.partition("${")
        if not head or os.path.isabs(head) or head.startswith("~") or "://" in head:
            return None
        for base in (str(folder), glob.escape(str(folder))):
            path = os.path.normpath(os.path.join(base, head))
            leads = path if reference else path + "/"
            if path in self.paths or (
                (prefix or reference) and any(one.startswith(leads) for one in self.paths)
            ):
                return self._spelled(text, folder, folder / text)
        return None

    def _spelled(self, text: str, folder: Path, path: Path) -> str:
        """Relative, so that the files can move together, unless they share no folder but the root."""
        home, folder = self.home.resolve(), folder.resolve()
        if os.path.isabs(text) or text.startswith("~") or home == folder:
            return text
        way = os.path.relpath(folder, home) if os.path.commonpath([folder, home]) != "/" else str(folder)
        return os.path.join(way, path.name if path.name.startswith(f"{text}.") else text)

    def add_settings(self, settings: Sequence[str]) -> None:
        for setting in read_settings(settings, []):
            name, *rest = setting.path
            value = self._given(setting.item, prefix=not rest and self._leads_paths(name))
            if not rest:
                self._set([name] if name in names_of(GraphKeys) else ["params", name], value)
            elif name == "devices":
                self._set(setting.path, value)
            else:
                rest = rest if rest[0] in NODE_KEYS else ["options", *rest]
                for node in self.plan.nodes.values():
                    takes = rest[0] != "options" or not rest[1:] or rest[1] in node.options
                    if takes and fnmatch.fnmatchcase(node.name, name):
                        self._set(["nodes", node.name, *rest], value)

    def _given(self, item: Any, prefix: bool) -> Any:
        if isinstance(item.value, dict):
            return {key: self._given(inner, False) for key, inner in item.value.items()}
        if isinstance(item.value, list):
            return [self._given(inner, False) for inner in item.value]
        value = self._moved(item.text or str(item.value), Path.cwd(), prefix) or item.value
        return value.replace("${", "$${") if isinstance(value, str) else value

    def add_layout(self, layout: Layout) -> None:
        for setting, value in layout.items():
            self._set(["nodes", *setting.split(".")] if "." in setting else [setting], value)

    def _set(self, path: Sequence[str], value: Any) -> None:
        mapping = self.root
        for key in path[:-1]:
            inner = mapping.get(key)
            if not isinstance(inner, dict):
                mapping[key] = CommentedMap({"size": inner} if key == "batch" and inner else {})
            elif _uses(self.root, inner) > 1:  # through an anchor, and the others must not change with it
                for heir in (self.root.get("nodes") or {}).values():
                    if heir and heir.get(key) is inner:
                        heir[key] = inner  # its own from now on, and no longer inherited by "<<"
                mapping[key] = CommentedMap(inner)
            mapping = mapping[key]
        key = path[-1]
        if key == "batch" and isinstance(mapping.get(key), dict) and not isinstance(value, dict):
            mapping, key = mapping[key], "size"
        if key in mapping or not isinstance(mapping, CommentedMap) or not mapping or "#" not in self.original:
            mapping[key] = value
        else:  # not last, where it would come after the comment that heads the next entry
            last = len(list(mapping.non_merged_items())) - 1
            mapping.insert(max(0, min(1, last) if mapping is not self.root else last), key, value)
