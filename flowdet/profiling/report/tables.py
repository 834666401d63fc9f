"""A summary as rows and sentences, which the terminal and profile.html both show."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from operator import itemgetter
from pathlib import PurePath
from typing import Any, NamedTuple

from flowdet.profiling.report.summary import Summary
from flowdet.profiling.report.units import MB, figure, growth, size


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    text_columns: int  # how many columns, from the left, hold text and not figures


def node_rows(summary: Summary) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each node, followed by its replicas if it has several."""
    for name, node in summary["nodes"].items():
        yield name, node
        if node["replicas"] > 1:
            yield from ((f"  #{number}", one) for number, one in enumerate(node.get("by_replica", ())))


def node_table(summary: Summary) -> Table:
    nodes = summary["nodes"].values()
    shared = any(node["process"] for node in nodes)
    has_memory = summary["supervisor"]["memory_mb"] is not None
    labels, waits = ["device"], ["input", "room"]
    if any(node["waiting"]["device"] for node in nodes):
        waits.append("device")
    if shared:
        labels.append("process")
        waits.append("process")
    sizes = ["concurrency"] if any(node["concurrency"] > 1 for node in nodes) else []
    header = ["node", *labels, "replicas", *sizes, "frames/s", "capacity/s", "p50 ms", "p99 ms", "working"]
    header += [*(f"for {what}" for what in ("core", *waits)), "cores"]
    if has_memory:
        header += ["memory", "growth"]
    rows = [
        [
            name,
            *(times.get(key) or "" for key in labels),
            str(times.get("replicas", ""))
            + (f" x{times['threads']}t" if times.get("threads", 1) > 1 else ""),
            *(str(times.get(key, "")) for key in sizes),
            figure(times["fps"]),
            "-" if times["mean_ms"] <= 0.001 else figure(times["capacity_fps"]),
            figure(times["p50_ms"]),
            figure(times["p99_ms"]),
            *(f"{time_shares(times).get(what, 0):.0%}" for what in ("working", "core", *waits)),
            f"{times['cores_used']:.2f}",
            *(_memory_cells(times) if has_memory else ()),
        ]
        for name, times in node_rows(summary)
    ]
    return Table(header, rows, 1 + len(labels))


def time_shares(times: Mapping[str, Any]) -> dict[str, float]:
    """Where a node's or a replica's time went. `busy` is split into "working" and waiting for a "core"."""
    for_core = times["busy"] * min(1.0, times["core_wait_ms"] / times["mean_ms"]) if times["mean_ms"] else 0.0
    return {"working": times["busy"] - for_core, "core": for_core, **times["waiting"]}


def _memory_cells(times: Mapping[str, Any]) -> list[str]:
    nbytes, rate = MB * times["peak_memory_mb"], times["memory_growth_mb_per_s"]
    return [size(nbytes) if nbytes else "-", growth(rate) if nbytes and rate is not None else "-"]


def hot_spot_tables(node: Mapping[str, Any], most: int) -> list[Table]:
    """The functions, the lines and the parts, such as operators, that take most of a node's time."""

    def rows(kind: str, *texts: Callable[[Any], str]) -> list[list[str]]:
        entries = (entry for entry in node.get(kind, ())[:most] if entry["share"] >= 0.005)
        return [[*(text(one) for text in texts), figure(one["ms"]), f"{one['share']:.0%}"] for one in entries]

    def place(entry: Mapping[str, Any]) -> str:
        return f"{PurePath(entry['file']).name}:{entry['line']}" if entry["file"] else ""

    lines = rows("lines", place, lambda entry: _shortened(entry["source"] or entry["function"]))
    tables = [
        Table(["function", "at", "ms", "share"], rows("functions", itemgetter("function"), place), 2),
        Table(["line", "source", "ms", "share"], lines, 2),
        Table(["part, timed apart", "ms", "share"], rows("parts", itemgetter("name")), 1),
    ]
    return [table for table in tables if table.rows]


def _shortened(text: str, most: int = 70) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def samples_sentence(node: Mapping[str, Any]) -> str:
    text = f"{figure(node['mean_ms'])} ms a frame, from {node['samples']} samples of its stack"
    return text + ("." if node["samples"] >= 50 else ", too few to be exact.")


def edge_table(summary: Summary) -> Table:
    rows = [
        [
            f"{edge['from']} -> {edge['to']}",
            " > ".join(side or "none" for side in edge["crosses"] or ()),
            "in process" if edge["in_process"] else size(edge["bytes_per_frame"]),
            "-" if edge["in_process"] else f"{size(edge['bytes_per_s'])}/s",
            f"{edge['queue']:.1f}",
            str(edge["queue_peak"]),
        ]
        for edge in summary["edges"]
    ]
    return Table(["edge", "crosses", "a frame", "rate", "queue", "peak"], rows, 2)


def crossing_table(summary: Summary) -> Table:
    """The bytes that pass between devices. An output crosses once, however many nodes read it there."""
    crossings = {(edge["from"], *edge["crosses"]): edge for edge in summary["edges"] if edge["crosses"]}
    totals: dict[str, Counter[str]] = {}
    for (_, *sides), edge in crossings.items():
        total = totals.setdefault(" > ".join(side or "none" for side in sides), Counter())
        total.update({key: edge[key] for key in ("bytes_per_frame", "bytes_per_s")})
    rows = [[way, size(t["bytes_per_frame"]), f"{size(t['bytes_per_s'])}/s"] for way, t in totals.items()]
    return Table(["between devices", "a frame", "rate"], rows, 1)


def rate_sentence(summary: Summary) -> str:
    latency, dropped = summary["latency_ms"], summary["dropped_per_s"]
    return (
        f"{summary['fps']:.1f} frames/s{f', and {dropped:.1f} dropped' if dropped else ''}; "
        f"latency {latency['p50']:.1f} ms (p99 {latency['p99']:.1f}); "
        f"{min(summary['cores_used'], summary['cores']):.1f} of {summary['cores']} cores in use."
    )


def warm_up_sentence(profile: Summary) -> str:
    warm_up, nodes = profile["warm_up"], profile["nodes"]
    text = f"Start-up took {profile['startup_s']:.1f} s. "
    if warm_up["frames"]:
        text += f"The warm-up, {warm_up['frames']} frame(s) in {warm_up['seconds']:.2f} s, is left out. "
    coldest = max(nodes, key=lambda name: nodes[name]["first_ms"] - nodes[name]["p99_ms"])
    if (first := nodes[coldest]["first_ms"]) > 1.5 * nodes[coldest]["p99_ms"]:
        text += f'"{coldest}" took {figure(first)} ms for its first frame. '
    text += f"The figures cover {profile['steady_frames']} frames in {profile['seconds']:.2f} s"
    return text + (
        "."
        if profile["steady_frames"] >= 50
        else ", too few to be exact: give it more input, as a reader's option repeat does."
    )


def comparison_tables(before: Summary, after: Summary) -> list[Table]:
    def row(label: str, old: float | None, new: float | None) -> list[str]:
        change = f"{new / old - 1:+.0%}" if old and new is not None else ""
        return [label, *("-" if value is None else figure(value) for value in (old, new)), change]

    whole = [
        row("frames/s", before["fps"], after["fps"]),
        *(row(f"latency {p}, ms", before["latency_ms"][p], after["latency_ms"][p]) for p in ("p50", "p99")),
        row("cores in use", before["cores_used"], after["cores_used"]),
        ["limit", *(f"{run['bottleneck']} ({run['verdict']['cause']})" for run in (before, after)), ""],
    ]
    rows = []
    for name in {**before["nodes"], **after["nodes"]}:
        old, new = before["nodes"].get(name, {}), after["nodes"].get(name, {})
        rows.append(row(f"{name}: mean ms", old.get("mean_ms"), new.get("mean_ms")))
        for key in ("replicas", "concurrency", "threads", "batch", "process") if old and new else ():
            if old.get(key) != new.get(key):
                rows.append([f"{name}: {key}", str(old.get(key) or "-"), str(new.get(key) or "-"), ""])
    columns = ["before", "after", "change"]
    return [Table(["graph", *columns], whole, 1), Table(["node", *columns], rows, 1)]
