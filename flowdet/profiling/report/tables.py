"""A summary as rows and sentences, which the terminal and profile.html both show."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from operator import itemgetter
from pathlib import PurePath
from typing import Any, NamedTuple

from flowdet.profiling.report.outcome import crash_counts
from flowdet.profiling.report.summary import Summary
from flowdet.profiling.report.units import MB, figure, growth, size

NOTICEABLE_MS = 2.0  # a first frame that is quicker than this is not worth a remark


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    text_columns: int  # how many columns, from the left, hold text and not figures


class NodeRow(NamedTuple):
    node: str
    replica: int | None  # None in the row of the whole node
    times: Mapping[str, Any]


def node_rows(summary: Summary) -> Iterator[NodeRow]:
    """Each node, followed by its replicas if it has several."""
    for name, node in summary["nodes"].items():
        yield NodeRow(name, None, node)
        if node["replicas"] > 1:
            yield from (NodeRow(name, number, one) for number, one in enumerate(node.get("by_replica", ())))


def node_table(summary: Summary) -> Table:
    """A column is there only if some node has something to say in it."""
    nodes, crashes = summary["nodes"].values(), crash_counts(summary)
    has_map = any("items" in node for node in nodes)
    labels, waits = ["device"], ["input", "room"]
    if any(node["waiting"]["device"] for node in nodes):
        waits.append("device")
    if any(node["process"] for node in nodes):
        labels.append("process")
        waits.append("process")

    def cells(row: NodeRow) -> dict[str, str]:
        times, is_node = row.times, row.replica is None
        threads = f" x{times['threads']}t" if times.get("threads", 1) > 1 else ""
        found = {"node": row.node if is_node else f"  #{row.replica}"}
        found |= {key: times.get(key) or "" for key in labels}
        found["replicas"] = f"{times.get('replicas', '')}{threads}"
        if any(node["concurrency"] > 1 for node in nodes):
            found["concurrency"] = str(times.get("concurrency", ""))
        if crashes:
            found["crashes"] = str(crashes.get(row.node, "")) if is_node else ""
        found["frames/s"] = figure(times["fps"])
        found["capacity/s"] = "-" if times["mean_ms"] <= 0.001 else figure(times["capacity_fps"])
        if has_map:
            found["items a frame"] = figure(times["items"]) if "items" in times else ""
            found["ms a frame"] = figure(times["mean_ms"])
        unit = "/item" if "items" in summary["nodes"][row.node] else ""
        found |= {f"{share} ms": figure(times[f"{share}_ms"]) + unit for share in ("p50", "p99")}
        shares = time_shares(times)
        found["working"] = f"{shares['working']:.0%}"
        found |= {f"for {what}": f"{shares.get(what, 0):.0%}" for what in ("core", *waits)}
        found["cores"] = f"{times['cores_used']:.2f}"
        if summary["supervisor"]["memory_mb"] is not None:
            found["memory"], found["growth"] = _memory_cells(times)
        return found

    rows = [cells(row) for row in node_rows(summary)]
    return Table(list(rows[0]), [list(row.values()) for row in rows], 1 + len(labels))


def map_sentence(summary: Summary) -> str:
    """Empty if no node has a `map`."""
    sentences = [
        f'"{name}" maps over {figure(node["items"])} items a frame, at '
        f"{figure(node['mean_ms'] / node['items'])} ms an item."
        for name, node in summary["nodes"].items()
        if node.get("items")
    ]
    rule = "Figures marked /item are for one item, and the others for whole frames."
    return " ".join([*sentences, rule]) if sentences else ""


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
    text += "." if node["samples"] >= 50 else ", too few to be exact."
    return f"{text} {node['why_no_lines']}" if node.get("why_no_lines") else text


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
    if (first := nodes[coldest]["first_ms"]) > max(NOTICEABLE_MS, 1.5 * nodes[coldest]["p99_ms"]):
        text += f'"{coldest}" took {figure(first)} ms for its first frame. '
    text += f"The figures cover {profile['steady_frames']} frames in {profile['seconds']:.2f} s"
    if profile["steady_frames"] >= 50:
        return f"{text}."
    if profile.get("error") or profile["frames"]["failed"] > profile["frames"]["done"]:
        return f"{text}, too few to be exact."  # more input would not help
    return f"{text}, too few to be exact: give it more input, as a reader's option repeat does."
