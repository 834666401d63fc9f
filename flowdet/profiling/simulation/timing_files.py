"""Finds and reads timings: a user's table, a shipped table, or the folder, report or profile of a run."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from flowdet.errors import GraphError, did_you_mean
from flowdet.files.yaml_tree import Item, read_file, to_yaml
from flowdet.graph.parse.shipped import FOLDER, label_of
from flowdet.graph.plan import NodePlan, Plan
from flowdet.nodes import upgrades
from flowdet.profiling.report.upgrade import upgrade_summary
from flowdet.profiling.simulation.timings import (
    VERSION,
    Copy,
    DeviceSlots,
    Output,
    Timing,
    Timings,
    measured_timings,
)

NAME = "timings.yaml"
_HEADER = (
    "# What each node cost in this run, for flowdet simulate. Edit a copy to ask what a change would give.\n"
)
_KEYS = {"from"} | {key for kind in (Timings, Timing, Output, Copy, DeviceSlots) for key in kind.model_fields}
# Options that say what to read or how much of it; a prediction is expected to carry over to other input.
_INPUT_OPTIONS = ("count", "repeat", "seed")


def timings_text(timings: Timings) -> str:
    return _HEADER + to_yaml(timings.plain())


def timings_for(plan: Plan, names: Iterable[str]) -> tuple[Timings, list[str]]:
    """Later files override earlier ones. The notes say where the timings may not fit the plan."""
    timings, changed = Timings(), {}
    for name in names:
        path = _find(name)
        layer = _read(path)
        timings = timings.overridden_by(layer)
        ran_with = _options_as_run(path)
        for node in plan.nodes.values():
            if layer.of(node):
                changed[node.name] = _changed_options(plan, node, ran_with.get(node.name))
    notes, missing, stated = [], [], {}
    for node in plan.nodes.values():
        timing = timings.of(node)
        if node.traits.wait_ms is not None and (timing is None or changed[node.name]):
            rest = (
                timing.model_dump(include={"overhead_ms", "outputs", "items", "memory_mb"}) if timing else {}
            )
            ms = node.traits.wait_ms * timings.tasks_a_frame(plan, node)
            stated[node.name] = Timing.model_validate({"ms": ms, "cpu_ms": 0} | rest)
        elif timing is None and (sibling := _timed_sibling(plan, node, timings)):
            stated[node.name] = sibling
            notes.append(f'sources of "{node.group}" with no timings are taken to be like its first.')
        elif timing is None:
            missing.append(node.name)
        elif changed[node.name]:
            options = ", ".join(changed[node.name])
            notes.append(f'"{node.name}" was timed with another {options}; its time is taken as unchanged.')
        if node.map and (timing is None or timing.items is None) and timings.tasks_a_frame(plan, node) == 1:
            notes.append(
                f'"{node.name}" has a "map", but its timings have no "items"; a frame is taken as one.'
            )
    if missing:
        raise GraphError(
            f"the timings have nothing for {', '.join(missing)}. Profile this graph, or add a file of times "
            f"with a second --timings, such as: nodes: {{{missing[0]}: {{ms: 5}}}}"
        )
    return timings.overridden_by(Timings(nodes=stated)), list(dict.fromkeys(notes))


def _timed_sibling(plan: Plan, node: NodePlan, timings: Timings) -> Timing | None:
    siblings = plan.groups[node.group] if node.group else []
    return next(filter(None, (timings.of(plan.nodes[name]) for name in siblings)), None)


def read_summary(path: Path) -> dict[str, Any]:
    """A run's report.json or profile.json."""
    try:
        summary = json.loads(path.read_bytes())
        if summary["version"] != VERSION:
            raise GraphError(
                f"{path} is of version {summary['version']!r:.20}, and this flowdet reads {VERSION}."
            )
        upgrade_summary(summary)
        measured_timings(summary)
    except OSError as error:
        raise GraphError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        raise GraphError(
            f"{path} is damaged, or is not from a flowdet run. Profile the graph again."
        ) from None
    return dict(summary)


def _find(name: str) -> Path:
    path = Path(name)
    shipped = {file.stem: file for file in FOLDER.glob("timings/*.yaml")}
    if path.name in ("profile.html", "trace.json") and path.is_file():
        path = path.parent
    if path.is_file():
        return path
    for file in (path / NAME, path / "report.json", shipped.get(name.lower().removesuffix(".yaml"))):
        if file and file.is_file():
            return file
    raise GraphError(
        f'--timings: "{name}" is not a file, the folder of a run, or a table that ships. '
        + did_you_mean(name, shipped)
    )


def _read(path: Path) -> Timings:
    problems: list[str] = []
    try:
        with path.open("rb") as file:
            if path.suffix == ".json" and b'"graph"' in file.read(200):
                summary = read_summary(path)
                if not summary["fps"]:
                    raise GraphError(
                        f"{path}: that run finished no frame, so it has no timings. Use another."
                    )
                return measured_timings(summary)
    except OSError as error:
        raise GraphError(f"cannot read {path}: {error.strerror}.") from None
    root = read_file(path, problems, label_of(path))
    if not isinstance(root.value, dict):
        raise GraphError(f"{root.place.label}: timings are a mapping, such as: nodes: {{read: {{ms: 5}}}}")
    given = {key: value for key, value in root.plain().items() if value is not None}  # as in a graph file
    if given.get("version") == str(VERSION):
        del given["version"]
    try:
        timings = Timings.model_validate(given)
    except ValidationError as error:
        raise GraphError(*problems, *(_explain(root, detail) for detail in error.errors()[:10])) from None
    if problems:
        raise GraphError(*problems)
    return timings


def _explain(item: Item, detail: Mapping[str, Any]) -> str:
    for key in detail["loc"]:
        inner = dict(enumerate(item.value)) if isinstance(item.value, list) else item.value
        item = inner.get(key, item) if isinstance(inner, dict) else item
    where = f'{item.place.label}: "{".".join(map(str, detail["loc"]))}"'
    if detail["type"] == "extra_forbidden":
        return f"{where} is not a key of a timings file. {did_you_mean(str(detail['loc'][-1]), _KEYS)}"
    if detail["type"] == "missing":
        return f"{where} is missing. Give it a value."
    return f"{where} {detail['msg'].removeprefix('Input ')}, but it is {detail['input']!r:.60}."


def _options_as_run(path: Path) -> dict[str, Any]:
    """Each node's options in the run that measured the timings. Empty if `path` is in no run folder."""
    if path.name not in (NAME, "report.json", "profile.json"):
        return {}
    try:
        nodes = read_file(path.with_name("graph.yaml"), []).plain()["nodes"]
        return {name: dict(node.get("options", {})) for name, node in nodes.items()}
    except (GraphError, LookupError, TypeError, AttributeError, ValueError):
        return {}


def _changed_options(plan: Plan, node: NodePlan, before: Mapping[str, Any] | None) -> list[str]:
    if before is None:
        return []
    now = plan.recorded_options(node)
    left_to_ports = set(upgrades().NOW_FROM_INPUT.get(node.type, ())).difference(now)
    ignored = {*_INPUT_OPTIONS, *left_to_ports}
    return [key for key in {**before, **now} if before.get(key) != now.get(key) and key not in ignored]
