"""From a graph and its settings to a Plan, or to a GraphError that lists every mistake.

Four steps, each taken once: parse the file and the settings, compose them into one flat graph, check that
graph, and freeze the plan. A step notes a mistake and goes on where it can, so that all are listed together.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from flowdet.errors import GraphError
from flowdet.files.yaml_tree import Item, Place, assign, from_python, read_file
from flowdet.graph.check.graph import CheckedGraph, check_graph
from flowdet.graph.check.node_spec import Findings
from flowdet.graph.parse.compose import FlatGraph, compose
from flowdet.graph.parse.params import variables_read
from flowdet.graph.parse.settings import Setting, read_settings
from flowdet.graph.parse.shipped import find_graph, label_of
from flowdet.graph.plan import Plan
from flowdet.graph.reduction import with_original_sizes
from flowdet.node import user_files
from flowdet.nodes import BUILT_IN
from flowdet.redaction import hide_secrets, remember_credentials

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
    on_built_ins: Callable[[list[str]], None] = lambda modules: None,
) -> Plan:
    """`frames` caps each source. `source` replaces the graph's own, or is added as "feed" if it has none.
    Without `this_machine`, devices may name CPUs that are not here. `on_built_ins` is given the modules of
    the graph's built-in nodes, before this process imports them.
    """
    if user_files.importing:
        raise GraphError(
            f"{label_of(user_files.importing[-1])} starts a run while it is imported for its nodes. "
            'Put that call under: if __name__ == "__main__":'
        )
    findings = Findings()
    problems = findings.problems
    token = variables_read.set({})
    try:
        given = read_settings(params or {}, problems) + read_settings(settings, problems)
        root, path = _parse(graph, problems)
        flat = compose(root, path, given, problems, extra_nodes=extra_nodes or {}, source=source)
        _remember_credentials(flat, given)
        on_built_ins(_built_in_modules(flat))
        if checked := check_graph(flat, findings, frames, this_machine):
            return _freeze(path.stem if path else "graph", flat, checked, findings, frames)
    except GraphError as error:
        problems += error.problems
    finally:
        variables_read.reset(token)
    raise GraphError(*map(hide_secrets, dict.fromkeys(problems))) from None


def _parse(graph: GraphSource, problems: list[str]) -> tuple[Item, Path | None]:
    if isinstance(graph, Mapping):
        return from_python(graph, Place("the graph", Path.cwd())), None
    path = find_graph(os.fspath(graph))
    return read_file(path, problems, label_of(path)), path


def _built_in_modules(flat: FlatGraph) -> list[str]:
    types = (entry.value["type"].value for entry in flat.nodes.values() if "type" in entry.value)
    paths = (BUILT_IN[name] for name in types if isinstance(name, str) and name in BUILT_IN)
    return list(dict.fromkeys(path.partition(":")[0] for path in paths))


def _remember_credentials(flat: FlatGraph, settings: Iterable[Setting]) -> None:
    """Comes before the checks, as their messages quote options."""
    for entry in flat.nodes.values():
        if options := entry.value.get("options"):
            remember_credentials(options.plain())
    for path, item in settings:
        remember_credentials(assign(None, path[1:] or path, item).plain())


def _freeze(name: str, flat: FlatGraph, checked: CheckedGraph, findings: Findings, limit: int | None) -> Plan:
    sources = [spec for spec in checked.nodes if spec.plan.is_source]
    plan = Plan(
        nodes={spec.name: spec.plan for spec in checked.nodes},
        name=name,
        description=flat.description,
        devices=MappingProxyType(checked.devices),
        window=checked.window,
        memory=checked.memory,
        disk=checked.disk,
        listings={spec.name: spec.listing for spec in sources if spec.listing is not None},
        lengths={spec.name: spec.length for spec in sources},
        limit=limit,
        notes=tuple(map(hide_secrets, findings.notes)),
        tallies=dict(findings.tallies),
        environment=tuple(variables_read.get().values()),
    )
    plan = with_original_sizes(plan)
    return replace(plan, nodes=MappingProxyType(dict(plan.nodes)))
