"""From a graph and its settings to a Plan, or to a GraphError that lists every mistake."""

import fnmatch
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from flowdet import node_files
from flowdet.errors import GraphError, did_you_mean, hide_passwords
from flowdet.graph.check.node_spec import Draft, Findings
from flowdet.graph.check.whole_graph import check_whole_graph
from flowdet.graph.check.wiring import Wiring
from flowdet.graph.parse.inherit import read_sections
from flowdet.graph.parse.keys import NODE_KEYS, DeviceKeys, GraphKeys, names_of
from flowdet.graph.parse.params import Params
from flowdet.graph.parse.settings import Setting, assign_node_key, read_settings
from flowdet.graph.parse.shipped import find_graph, label_of
from flowdet.graph.parse.sub_graphs import Flat, is_wanted
from flowdet.graph.parse.values import mapping_of, read_options
from flowdet.graph.plan import Device, Plan
from flowdet.options import options_of
from flowdet.yaml_tree import Item, Place, assign, from_python, read_file

GraphSource = str | os.PathLike[str] | Mapping[str, Any]
Settings = Iterable[str] | Mapping[str, Any]


def load_plan(
    graph: GraphSource,
    settings: Settings = (),
    params: Mapping[str, Any] | None = None,
    *,
    frames: int | None = None,
    extra_nodes: Mapping[str, Any] | None = None,
    source: type | None = None,
    this_machine: bool = True,
) -> Plan:
    """`frames` caps each source. `source` replaces the graph's own, or is added as "feed" if it has none.
    Without `this_machine`, devices may name CPUs that are not here."""
    if node_files.importing:
        raise GraphError(
            f"{label_of(node_files.importing[-1])} starts a run while it is imported for its nodes. "
            'Put that call under: if __name__ == "__main__":'
        )
    loader = _Loader(frames, source, this_machine)
    try:
        given = read_settings(params or {}, loader.problems) + read_settings(settings, loader.problems)
        plan = loader.load(graph, given, extra_nodes or {})
        if plan is not None:
            return plan
    except GraphError as error:
        loader.problems += error.problems
    raise GraphError(*map(hide_passwords, dict.fromkeys(loader.problems))) from None


class _Loader:
    def __init__(self, limit: int | None, source: type | None, this_machine: bool) -> None:
        self.source = source
        self.limit = limit
        self.this_machine = this_machine
        self.findings = Findings()
        self.problems = self.findings.problems

    def load(self, graph: GraphSource, settings: list[Setting], extra: Mapping[str, Any]) -> Plan | None:
        problems = self.problems
        if isinstance(graph, Mapping):
            path, root = None, from_python(graph, Place("the graph", Path.cwd()))
        else:
            path = find_graph(os.fspath(graph))
            root = read_file(path, problems, label_of(path))
        sections = self.fill_params(read_sections(root, path, problems), settings)

        flat = Flat(problems)
        flat.add_all(mapping_of(sections.get("nodes"), '"nodes"', problems))
        flat.add_all(from_python(extra, Place("the command", Path.cwd())).value)
        if not flat.nodes:
            if not problems:
                problems.append(
                    f'{root.place.label}: the graph has no "nodes". Add a source and what reads it.'
                )
            return None
        if self.source:
            self.replace_source(flat, root.place)
        devices = self.read_devices(sections, flat, settings)
        drafts, left_out = self.draft_nodes(
            flat, [s for s in settings if s.path[0] != "devices" and s.path[1:]]
        )
        ordered = Wiring(drafts, flat, left_out).connect()
        for draft in ordered:
            if (device := draft.plan.device) is not None and device not in devices:
                advice = f"{did_you_mean(device, devices)} Or add it there, as {device}: {{}}"
                draft.complain(f' is on "{device}", which is not under "devices". {advice}', "device")
        given = {key: sections[key] for key in names_of(GraphKeys) if key in sections}
        keys = read_options(GraphKeys, given, root, "the graph", problems, "key")
        if not ordered:
            problems.append(f'{root.place.label}: "when" leaves no node in the graph. Keep a source.')
        if problems or keys is None:
            return None

        sources = [draft for draft in ordered if draft.plan.is_source]
        plan = Plan(
            nodes=MappingProxyType({draft.name: draft.plan for draft in ordered}),
            name=path.stem if path else "graph",
            description=str(sections["description"].plain() or "").strip()
            if "description" in sections
            else "",
            devices=MappingProxyType(devices),
            window=keys[1]["window"],
            memory=keys[1]["memory"] and int(keys[1]["memory"]),
            listings={draft.name: draft.listing for draft in sources if draft.listing is not None},
            lengths={draft.name: draft.length for draft in sources},
            limit=self.limit,
            notes=tuple(map(hide_passwords, self.findings.notes)),
            tallies=dict(self.findings.tallies),
        )
        check_whole_graph(plan, drafts)
        return None if problems else plan

    def replace_source(self, flat: Flat, place: Place) -> None:
        sources = [name for name, entry in flat.nodes.items() if "inputs" not in entry.value]
        if len(sources) > 1:
            raise GraphError(
                f"{place.label}: a feed replaces one source, but there are {', '.join(sources)}."
            )
        name = sources[0] if sources else "feed"
        flat.nodes = {name: from_python({"type": self.source}, place)} | {
            other: entry for other, entry in flat.nodes.items() if other != name
        }

    def fill_params(self, sections: dict[str, Item], settings: list[Setting]) -> dict[str, Item]:
        declared = mapping_of(sections.pop("params", None), '"params"', self.problems)
        given, graph_keys = {}, {}
        for setting in settings:
            name, *rest = setting.path
            if rest:
                continue
            if name in declared:
                given[name] = setting.item
            elif name in names_of(GraphKeys):
                graph_keys[name] = setting.item
            else:
                self.problems.append(
                    f'{setting.item.place.label}: the graph has no param "{name}". '
                    f"{did_you_mean(name, declared)} A node's option is set as node.{name}=VALUE."
                )
        params = Params(declared, given, self.problems)
        described = {key: sections.pop(key) for key in ["description"] if key in sections}
        return {key: params.fill(item) for key, item in sections.items()} | graph_keys | described

    def read_devices(
        self, sections: dict[str, Item], flat: Flat, settings: list[Setting]
    ) -> dict[str, Device]:
        entries = flat.devices | mapping_of(sections.get("devices"), '"devices"', self.problems)
        placed = [s.item for s in settings if s.path[1:] == ("device",)]
        if "devices" not in sections:  # then there is no list for a misspelt name to be checked against
            named = [*placed, *(entry.value.get("device") for entry in flat.nodes.values())]
            entries = {
                i.value: Item(None, i.place) for i in named if i and isinstance(i.value, str)
            } | entries
        for setting in settings:
            if setting.path[0] == "devices" and setting.path[1:]:
                name = setting.path[1]
                if name in entries or any(item.value == name for item in placed):
                    entries[name] = assign(entries.get(name), setting.path[2:], setting.item)
                else:
                    advice = did_you_mean(name, entries)
                    self.problems.append(f'{setting.item.place.label}: there is no device "{name}". {advice}')
        devices = {}
        for name, entry in entries.items():
            subject = f'device "{name}"'
            given = mapping_of(entry, subject, self.problems)
            read = read_options(DeviceKeys, given, entry, subject, self.problems, "key")
            cpus, slots = (read[1]["cpus"], read[1]["slots"]) if read else (None, None)
            devices[name] = Device(cpus and tuple(sorted(set(cpus))), slots)
            allowed = os.sched_getaffinity(0)
            if cpus and self.this_machine and not allowed.issuperset(cpus):
                self.problems.append(
                    f"{given['cpus'].place.label}: {subject} asks for CPUs {cpus}, but this process may use "
                    f"only {sorted(allowed)}. Choose among those."
                )
        return devices

    def draft_nodes(self, flat: Flat, settings: list[Setting]) -> tuple[dict[str, Draft], set[str]]:
        drafts = {name: Draft(name, entry, self.findings) for name, entry in flat.nodes.items()}
        option_settings = []
        for setting in settings:
            pattern, key = setting.path[:2]
            matched = [draft for name, draft in drafts.items() if fnmatch.fnmatchcase(name, pattern)]
            if not matched:
                advice = did_you_mean(pattern, drafts)
                self.problems.append(f'{setting.item.place.label}: no node is named "{pattern}". {advice}')
            elif key in NODE_KEYS and key != "options":
                for draft in matched:
                    draft.entry = assign_node_key(draft.entry, setting.path[1:], setting.item)
            else:
                option_settings.append((setting, matched))
        left_out = {name for name, draft in drafts.items() if not is_wanted(draft.entry, self.problems)}
        drafts = {name: draft for name, draft in drafts.items() if name not in left_out}
        for draft in drafts.values():
            draft.find_class()
        for setting, matched in option_settings:
            self.set_option(setting, [draft for draft in matched if draft.cls])
        for draft in drafts.values():
            draft.read_keys()
            draft.build(self.limit)
        return drafts, left_out

    def set_option(self, setting: Setting, matched: list[Draft]) -> None:
        path = setting.path[2:] if setting.path[1] == "options" else setting.path[1:]
        offered = {draft.name: options_of(draft.cls) for draft in matched if draft.cls}
        takers = [draft for draft in matched if not path or path[0] in offered[draft.name]]
        for draft in takers:
            draft.entry = assign(draft.entry, ("options", *path), setting.item)
        if matched and not takers:
            known = {*NODE_KEYS, *(name for options in offered.values() for name in options)}
            self.problems.append(
                f'{setting.item.place.label}: "{setting.path[0]}" has no key or option "{path[0]}". '
                + did_you_mean(path[0], known)
            )
