"""Two runs side by side, and the gain beside what the earlier one's advice predicted."""

from collections.abc import Iterator

from flowdet.profiling.report.summary import Summary
from flowdet.profiling.report.tables import Table
from flowdet.profiling.report.units import figure

_LAYOUT_KEYS = ("replicas", "concurrency", "threads", "batch", "process", "device")


def comparison_tables(before: Summary, after: Summary) -> list[Table]:
    def row(label: str, old: float | None, new: float | None) -> list[str]:
        change = f"{new / old - 1:+.0%}" if old and new is not None else ""
        return [label, *("-" if value is None else figure(value) for value in (old, new)), change]

    whole = [row("frames/s", before["fps"], after["fps"])]
    if _advised(before):
        label = "frames/s predicted" + (", other settings" if _not_followed(before, after) else "")
        whole.append(row(label, before["fps"], before["advice"]["predicted_fps"]))
    whole += [
        *(row(f"latency {p}, ms", before["latency_ms"][p], after["latency_ms"][p]) for p in ("p50", "p99")),
        row("cores in use", before["cores_used"], after["cores_used"]),
        ["limit", *(f"{run['bottleneck']} ({run['verdict']['cause']})" for run in (before, after)), ""],
    ]
    if before["frames"]["failed"] or after["frames"]["failed"]:
        whole.append(["frames failed", *(str(run["frames"]["failed"]) for run in (before, after)), ""])
    rows, changes = [], list(_layout_changes(before, after))
    for name in {**before["nodes"], **after["nodes"]}:
        old, new = before["nodes"].get(name, {}), after["nodes"].get(name, {})
        rows.append(row(f"{name}: mean ms", old.get("mean_ms"), new.get("mean_ms")))
        rows += [
            [f"{name}: {key}", str(old.get(key) or "-"), str(new.get(key) or "-"), ""]
            for changed, key in changes
            if changed == name
        ]
    columns = ["before", "after", "change"]
    return [Table(["graph", *columns], whole, 1), Table(["node", *columns], rows, 1)]


def names_sentence(before: Summary, after: Summary) -> str:
    def name(run: Summary) -> str:
        graph = f' (the graph "{run["graph"]}")' if before["graph"] != after["graph"] else ""
        return f"{run['folder']}{graph}"

    return f"Before: {name(before)}. After: {name(after)}."


def prediction_sentence(before: Summary, after: Summary) -> str:
    """Empty if the earlier run advised no settings."""
    if not (settings := _advised(before)):
        return ""
    predicted, measured = before["advice"]["predicted_fps"], after["fps"]
    text = (
        f"The earlier profile predicted {figure(predicted)} frames/s ({predicted / before['fps']:.2f}x) with "
        f"{' '.join(settings)}. This run did {figure(measured)} ({measured / before['fps']:.2f}x)"
    )
    if others := _not_followed(before, after):
        return f"{text}, but its settings are not those advised: it has {', '.join(others)}."
    error = measured / predicted - 1
    if abs(error) < 0.005:
        text += ", as predicted."
    else:
        text += f", {abs(error):.0%} {'above' if error > 0 else 'below'} the prediction."
    advised = {setting.partition("=")[0] for setting in settings}
    changed = [f"{name}.{key}" for name, key in _layout_changes(before, after)]
    if besides := [key for key in changed if key not in advised]:
        text += f" It also differs in {', '.join(besides)}."
    return text


def _advised(run: Summary) -> list[str]:
    advice = run.get("advice", {})
    return list(advice["settings"]) if run["fps"] and advice.get("predicted_fps") else []


def _layout_changes(before: Summary, after: Summary) -> Iterator[tuple[str, str]]:
    for name, old in before["nodes"].items():
        if new := after["nodes"].get(name):
            yield from ((name, key) for key in _LAYOUT_KEYS if old.get(key) != new.get(key))


def _not_followed(before: Summary, after: Summary) -> list[str]:
    """What the later run has in place of the advised settings. A summary shows only a graph's layout."""
    others = []
    for setting in _advised(before):
        path, _, wanted = setting.partition("=")
        name, _, key = path.rpartition(".")
        if wanted == "auto":
            continue
        if path == "window" and wanted.isdigit():
            windows = after["window"], after["window"] // max(1, len(after["sources"]))  # it is their sum
            if int(wanted) not in windows:
                others.append(f"window={windows[1]}")
        elif name and key in _LAYOUT_KEYS:
            if name not in after["nodes"]:
                others.append(f'no node "{name}"')
            elif (actual := str(after["nodes"][name].get(key) or "null")) != wanted:
                others.append(f"{path}={actual}")
    return list(dict.fromkeys(others))
