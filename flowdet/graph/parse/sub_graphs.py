"""Expands sub-graphs, so that one flat mapping of nodes remains."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from flowdet.errors import GraphError, did_you_mean
from flowdet.files.yaml_tree import Item, assign, read_file
from flowdet.graph.parse.inherit import input_binder, merge, read_sections
from flowdet.graph.parse.keys import MAX_NESTING, MAX_NODES, NODE_KEYS, NODE_SECTIONS
from flowdet.graph.parse.names import is_node_name
from flowdet.graph.parse.params import ParamFiller
from flowdet.graph.parse.settings import Setting
from flowdet.graph.parse.shipped import find_sub_graph, label_of
from flowdet.graph.parse.values import known_keys, mapping_of

_FALSE = (False, None, "no", "off", "false")
_TRUE = (True, "yes", "on", "true")


def is_wanted(entry: Item, problems: list[str]) -> bool:
    """Reads a node's `when`."""
    when = entry.value.get("when")
    if when is None:
        return True
    value = when.value.lower() if isinstance(when.value, str) else when.value
    if value not in _FALSE and value not in _TRUE:
        problems.append(f'{when.place.label}: "{when.param or "when"}" must be true or false.')
    return value not in _FALSE


@dataclass
class Expansion:
    """Nodes by their final names, and what each sub-graph's outputs stand for."""

    problems: list[str]
    settings: list[Setting]  # those that are not applied yet
    nodes: dict[str, Item] = field(default_factory=dict)
    devices: dict[str, Item] = field(default_factory=dict)
    outputs: dict[str, dict[str, Item]] = field(default_factory=dict)
    members: dict[str, list[str]] = field(default_factory=dict)  # the nodes that each sub-graph became
    broken: set[str] = field(default_factory=set)
    # Entries that look wrong, each with its problem. One is right if `each` makes a source of its name.
    pending: dict[str, tuple[Item, str]] = field(default_factory=dict)

    def take_pending(self, name: str) -> Item | None:
        return self.pending.pop(name)[0] if name in self.pending else None

    def report_pending(self) -> None:
        for name, (entry, problem) in self.pending.items():
            self.problems.append(f'{entry.place.label}: "{name}" {problem}')
            self.broken.add(name)

    def add_all(self, entries: Mapping[str, Item], parents: tuple[Path, ...] = ()) -> None:
        """An entry with the name of a sub-graph's inner node changes that node, or with null removes it."""
        suffixes = tuple(f"_{name}" for name, entry in entries.items() if _sub_graph_file(entry))
        # An entry such as pre_rgb may change a node of the sub-graph rgb, so it is added after rgb.
        late = [name for name in entries if str(name).endswith(suffixes)]
        for name in [*(name for name in entries if name not in late), *late]:
            entry = entries[name]
            if entry.value is None and self.nodes.pop(name, None) is None:
                advice = did_you_mean(str(name), map(str, self.nodes))
                self.pending[name] = (entry, f"is empty, and there is no such node to remove. {advice}")
            elif entry.value is not None:
                inner = self.nodes.pop(name, None) if name in late else None
                self.add(name, merge(inner, entry), parents)

    def add(self, name: str, entry: Item, parents: tuple[Path, ...]) -> None:
        where = entry.place.label
        if not is_node_name(name):
            advice = 'Use letters, digits, "_" and "-", and neither "devices" nor "inputs".'
            self.pending[name] = (entry, f"cannot name a node. {advice}")
            return
        if len(self.nodes) + len(self.outputs) >= MAX_NODES:
            raise GraphError(f"{where}: a graph may have {MAX_NODES} nodes at most. Use fewer sub-graphs.")
        if name in self.nodes or name in self.outputs:
            self.problems.append(f'{where}: two nodes end up named "{name}". Rename one, or its sub-graph.')
            return
        subject = f'node "{name}"'
        keys = known_keys(mapping_of(entry, subject, self.problems), NODE_KEYS, subject, self.problems)
        entry = replace(entry, value=keys)
        path = _sub_graph_file(entry)
        if "each" in keys and (path or ("inputs" in keys and keys["inputs"].value)):
            self.problems.append(
                f'{keys["each"].key_place.label}: {subject} is no source, so it cannot have "each". Put that '
                'on the source, as a node serves every source that it reads. An option goes under "options".'
            )
            self.broken.add(name)
        elif path:
            before = set(self.nodes)
            self.expand(name, self.with_settings(name, entry), path, parents)
            self.members[name] = [inner for inner in self.nodes if inner not in before]
        else:
            self.nodes[name] = entry

    def with_settings(self, name: str, entry: Item) -> Item:
        """A sub-graph's entry with the settings of its params and inputs, which are needed to expand it.

        A key such as `replicas` is set later, so that it wins over what the file says of an inner node.
        """
        remaining = []
        for setting in self.settings:
            target, key, *rest = setting.path
            if target != name or (key in NODE_KEYS and key not in NODE_SECTIONS) or key == "when":
                remaining.append(setting)
            elif key in ("inputs", "options"):
                entry = assign(entry, [key, *rest], setting.item)
            else:
                entry = assign(entry, ["options", key, *rest], setting.item)
        self.settings = remaining
        return entry

    def expand(self, name: str, entry: Item, path: Path, parents: tuple[Path, ...]) -> None:
        """Adds the nodes of the sub-graph at `path`. `parents` are the sub-graphs that it is nested in."""
        where, problems, subject = entry.place.label, self.problems, f'sub-graph "{name}"'
        if path in parents or len(parents) >= MAX_NESTING:
            raise GraphError(
                f"{where}: {subject} contains itself, or nests over {MAX_NESTING} deep. Remove the recursion."
            )
        try:
            sections = read_sections(read_file(path, problems, label_of(path)), path, problems)
        except GraphError as error:
            problems.append(f"{where}: {subject}: {error}")
            self.broken.add(name)
            return
        declared = mapping_of(sections.get("params"), '"params"', problems)
        given = mapping_of(entry.value.get("options"), '"options"', problems)
        filler = ParamFiller(declared, known_keys(given, declared, subject, problems), problems)
        sections = filler.fill_sections(sections)
        self.devices = mapping_of(sections.get("devices"), '"devices"', problems) | self.devices

        rename = input_binder(sections, entry.value.get("inputs"), subject, problems, suffix=f"_{name}")
        inner = mapping_of(sections.get("nodes"), '"nodes"', problems)
        outputs = mapping_of(sections.get("outputs"), '"outputs"', problems)
        self.outputs[name] = {port: rename(reference) for port, reference in outputs.items()}
        # Keys such as replicas and device, set on the sub-graph, go to each node in it.
        shared = {key: item for key, item in entry.value.items() if key not in NODE_SECTIONS}
        if not is_wanted(entry, problems):
            shared["when"] = entry.value["when"]
        renamed = {}
        for inner_name, node in inner.items():
            keys = mapping_of(node, f'node "{inner_name}"', problems) | shared
            inputs = mapping_of(keys.get("inputs"), '"inputs"', problems)
            inputs = {port: rename(one) for port, one in inputs.items()}
            # An unconnected input is reported at the line that uses the sub-graph, where it can be mended.
            left_open = any(one.value is None for one in inputs.values())
            keys["inputs"] = Item(inputs, (entry.value.get("inputs", entry) if left_open else node).place)
            renamed[f"{inner_name}_{name}"] = replace(node, value=keys)
        self.add_all(renamed, (*parents, path))


def _sub_graph_file(entry: Item) -> Path | None:
    kind: Item | None = entry.value.get("type") if isinstance(entry.value, dict) else None
    return find_sub_graph(kind.value, kind.place.folder) if kind and isinstance(kind.value, str) else None
