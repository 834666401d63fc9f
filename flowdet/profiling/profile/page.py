"""profile.html. All but the timeline is plain HTML, so it reads without scripts too."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import PurePath
from typing import Any

from flowdet.engine.statistics import RunStatistics, Span, Stack
from flowdet.engine.wire.messages import Call
from flowdet.graph.plan import Plan
from flowdet.graph.render.drawing import svg
from flowdet.profiling.pages import asset, card, page
from flowdet.profiling.profile.hot_spots import ENGINE, function_of
from flowdet.profiling.profile.mishaps import MishapLog
from flowdet.profiling.profile.timeline import cut_sentence, timeline_data
from flowdet.profiling.report import comparison, tables
from flowdet.profiling.report.outcome import crash_counts, first_line, trouble_sentences
from flowdet.profiling.report.summary import Summary
from flowdet.profiling.report.tables import Table
from flowdet.profiling.report.units import figure, size

HOT_SPOTS = 8
NOTES_SHOWN = 5
_TIME_LABELS = {
    "working": "working",
    "core": "waiting for a core",
    "input": "for input",
    "room": "for room",
    "device": "for a device",
    "process": "for its process",
}
_MEANING_OF_LOAD = {"cores": "share of the run's CPU time", "window": "share of a frame's time"}
_TIMELINE = (
    '<div class="tools"><input id="find" type="search" placeholder="Find a frame by name or number" '
    'aria-label="Find a frame by name or number"><button id="failed" class="bad">Next failed</button>'
    '<button id="crashed" class="bad">Next crash</button>'
    '<button id="closer" aria-label="Zoom in">+</button>'
    '<button id="further" aria-label="Zoom out">&minus;</button><button id="all">All</button></div>'
    '<div id="tooltip" role="status"></div><canvas id="timeline"></canvas><canvas id="overview"></canvas>'
)

NARROWEST_CALL = 0.003  # of the node's time


def profile_html(
    whole: RunStatistics,
    profile: Summary,
    spans: Sequence[Span],
    mishaps: MishapLog,
    before: Summary | None = None,
) -> str:
    plan = whole.plan
    legend = "".join(f'<span><i class="{part}"></i>{words}</span>' for part, words in _TIME_LABELS.items())
    meaning_of_load = _MEANING_OF_LOAD.get(profile["verdict"]["cause"], "load")
    crossings = tables.crossing_table(profile)
    sections = [
        _head(profile),
        _comparison(before, profile) if before else "",
        card(
            "Load",
            _graph(plan, profile),
            f'replicas · time a frame · {meaning_of_load} <i class="scale"></i>',
        ),
        card("Nodes", _node_table(profile) + _remark(tables.map_sentence(profile), "items"), legend),
        _hot_spot_card(whole, profile),
        card(
            "Timeline",
            _remark(cut_sentence(whole, spans, mishaps), "cut") + _TIMELINE,
            "A lane for each replica and concurrent call, a colour for each frame, red if it failed. "
            "Drag to move; Ctrl and scroll to zoom.",
            "tasks",
        ),
        '<div class="pair">',
        card("Edges", _table(tables.edge_table(profile), "edges"), "queue: values made and not yet taken up"),
        card("Between devices", _table(crossings, "crossings"), "what a board would copy")
        if crossings.rows
        else "",
        "</div>",
    ]
    for_script = timeline_data(whole, profile, spans, mishaps) | {
        "loads": {name: node["load"] for name, node in profile["nodes"].items()},
        "bottleneck": profile["bottleneck"],
        "crashedNodes": list(crash_counts(profile)),
    }
    data = json.dumps(for_script, separators=(",", ":")).replace("<", "\\u003c")
    body = f'<main>{"".join(sections)}</main><script type="application/json" id="data">{data}</script>'
    return page(f"{plan.name}: profile", body, asset("profile.js"), asset("profile.css"))


def _head(profile: Summary) -> str:
    frames, latency = profile["frames"], profile["latency_ms"]
    tiles = [
        ("frames/s", figure(profile["fps"]), "in the steady state"),
        ("latency, ms", figure(latency["p50"]), f"p99 {figure(latency['p99'])}"),
        (
            "cores in use",
            f"{min(profile['cores_used'], profile['cores']):.1f} of {profile['cores']}",
            f"supervisor {profile['supervisor']['cores_used']:.2f}",
        ),
        ("frames done", str(frames["done"]), f"{frames['dropped']} dropped, {frames['failed']} failed"),
        ("shared memory", size(profile["shared_memory_bytes"]), f"window {profile['window']}"),
    ]
    notes = profile["notes"][:NOTES_SHOWN]
    if more := len(profile["notes"]) - len(notes):
        notes.append(f"profile.json has {more} more of these notes.")
    command = profile["advice"].get("command")
    return (
        f'<header><h1>{escape(profile["graph"])}</h1><span class="soft">flowdet profile</span></header>'
        + _trouble(profile)
        + f'<div id="verdict" class="verdict"><strong>{escape(profile["verdict"]["text"])}</strong>'
        + "".join(f'<p class="bad">{escape(text)}</p>' for text in profile["leaks"])
        + f'<p id="advice">{escape(profile["advice"]["text"])}</p>'
        + (f'<code id="command">{escape(command)}</code>' if command else "")
        + '</div><div class="tiles">'
        + "".join(
            f'<div class="tile"><span>{label}</span><b>{escape(value)}</b><span>{escape(detail)}</span></div>'
            for label, value, detail in tiles
        )
        + "</div>"
        + "".join(
            f'<p class="soft remark">{escape(text)}</p>'
            for text in [tables.warm_up_sentence(profile), *notes]
        )
    )


def _trouble(profile: Summary) -> str:
    content = "".join(f"<p>{escape(text)}</p>" for text in trouble_sentences(profile))
    if not content:
        return ""
    error = profile["error"] or ""
    if first_line(error) != error:
        content += f"<details><summary>The whole error</summary><pre>{escape(error)}</pre></details>"
    if profile["frames"]["failed"] or crash_counts(profile):
        content += '<a id="to-mishap" href="#tasks">Show in the timeline</a>'
    return f'<div id="trouble" class="verdict" role="alert">{content}</div>'


def _remark(text: str, name: str) -> str:
    return f'<p id="{name}" class="note">{escape(text)}</p>' if text else ""


def _graph(plan: Plan, profile: Summary) -> str:
    """The drawing, and for a screen that is too narrow for it, the same boxes as a list."""
    captions, boxes, crashes = {}, [], crash_counts(profile)
    for name, node in profile["nodes"].items():
        items = f" for {node['items']:.3g} items" if "items" in node else ""
        captions[name] = f"x{node['replicas']} · {figure(node['mean_ms'])} ms{items} · {node['load']:.0%}"
        senders = ", ".join(dict.fromkeys(plan.nodes[name].upstream))
        boxes.append(
            f'<li class="{_marks(profile, name)}" style="--load:{node["load"]}"><b>{escape(name)}</b>'
            + ("<em>crashed</em>" if name in crashes else "")
            + f"<span>{captions[name]}</span>"
            + (f"<small>after {escape(senders)}</small>" if senders else "")
            + "</li>"
        )
    return f'<div id="graph">{svg(plan, captions)}</div><ol id="loads">{"".join(boxes)}</ol>'


def _marks(profile: Summary, name: str) -> str:
    """The classes of a node's box or row."""
    marks = {"limit": name == profile["bottleneck"], "crashed": name in crash_counts(profile)}
    return " ".join(mark for mark, applies in marks.items() if applies)


def _hot_spot_card(whole: RunStatistics, profile: Summary) -> str:
    """The hot spots of each node. The limiting node comes first, and its section is unfolded."""
    sections: list[str] = []
    for name, node in sorted(profile["nodes"].items(), key=lambda pair: pair[0] != profile["bottleneck"]):
        if lists := tables.hot_spot_tables(node, HOT_SPOTS):
            stacks = whole.nodes[name].inside.stacks
            sections.append(
                f'<details data-node="{escape(name)}"{"" if sections else " open"}><summary>'
                f'<b>{escape(name)}</b> <span class="soft">{tables.samples_sentence(node)}</span></summary>'
                f'{_flame_graph(stacks) if stacks else ""}<p class="soft"></p>'
                f'<div class="lists">{"".join(map(_table, lists))}</div></details>'
            )
    if unseen := [name for name, node in profile["nodes"].items() if not (node["samples"] or node["parts"])]:
        sections.append(f'<p class="soft">No sample fell in {escape(", ".join(unseen))}.</p>')
    hint = "A function is as wide as its time, with those that it calls below it. Click one to zoom."
    return card("Inside the nodes", "".join(sections), hint, "inside")


def _comparison(before: Summary, after: Summary) -> str:
    whole, nodes = comparison.comparison_tables(before, after)
    both = _table(whole, "graph-change") + _table(nodes, "node-change")
    return card(
        "Compared with the earlier run",
        _remark(comparison.names_sentence(before, after), "runs")
        + _remark(comparison.prediction_sentence(before, after), "prediction")
        + f'<div id="comparison">{both}</div>',
    )


def _table(table: Table, name: str = "", extra: Sequence[str] = (), classes: Sequence[str] = ()) -> str:
    filled = {
        n for row in table.rows for n, cell in enumerate(row) if cell
    }  # an empty column only takes room

    def cells(tag: str, row: Sequence[str]) -> str:
        arrows = name in ("edges", "crossings")
        texts = (
            escape(cell.replace(" -> ", " → ").replace(" > ", " → ") if arrows else cell) for cell in row
        )
        # On a narrow screen the header is hidden, and each cell shows its own label.
        return "".join(
            f'<{tag} data-label="{escape(table.header[n])}"'
            f"{' class=text' if n < table.text_columns else ''}>{text}</{tag}>"
            for n, text in enumerate(texts)
            if n in filled
        )

    rows = "".join(
        f'<tr class="{classes[n] if classes else ""}">{cells("td", row)}{extra[n] if extra else ""}</tr>'
        for n, row in enumerate(table.rows)
    )
    extra_header = "<th></th>" if extra else ""
    head = f"<thead><tr>{cells('th', table.header)}{extra_header}</tr></thead>"
    attributes = f" id={name}" if name else ""
    return f'<div class="scroll"><table{attributes}>{head}<tbody>{rows}</tbody></table></div>'


def _node_table(profile: Summary) -> str:
    rows = list(tables.node_rows(profile))
    classes = [_marks(profile, row.node) if row.replica is None else "replica" for row in rows]
    table = tables.node_table(profile)
    for row, cells in zip(rows, table.rows, strict=True):
        if row.replica is not None:  # its node's row may be off the screen
            cells[0] = f"{row.node} #{row.replica}"
    return _table(table, "nodes", [_time_bar(row.times) for row in rows], classes)


def _time_bar(times: Mapping[str, Any]) -> str:
    shares = tables.time_shares(times)
    bars = "".join(f'<i class="{part}" style="width:{share:.1%}"></i>' for part, share in shares.items())
    return f'<td class="bar"><div class="split">{bars}</div></td>'


def _flame_graph(stacks: Mapping[Stack, float]) -> str:
    """A node's flame graph: each function is as wide as its time, with its callees below it."""
    whole = sum(stacks.values())
    shares = [(stack or (ENGINE,), seconds / whole) for stack, seconds in stacks.items()]
    return f'<div class="flame">{_flame_row(shares, 1.0)}</div>'


def _flame_row(stacks: list[tuple[Stack, float]], caller_share: float) -> str:
    below: defaultdict[Call, list[tuple[Stack, float]]] = defaultdict(list)
    for stack, share in stacks:
        if stack:
            below[function_of(stack[0])].append((stack[1:], share))
    shares = {call: sum(share for _, share in inner) for call, inner in below.items()}
    boxes = [
        _flame_box(call, share, caller_share, _flame_row(below[call], share))
        for call, share in sorted(shares.items(), key=lambda pair: -pair[1])
        if share >= NARROWEST_CALL
    ]
    return f'<div class="calls">{"".join(boxes)}</div>' if boxes else ""


def _flame_box(call: Call, share: float, caller_share: float, callees: str) -> str:
    place = f", {PurePath(call.file).name}:{call.line}" if call.file else ""
    hue = 15 + sum(map(ord, PurePath(call.file).name)) % 9 * 5  # one colour for each file
    return (
        f'<div class="call" style="width:{share / caller_share:.2%}">'
        f'<button style="--hue:{hue}" title="{escape(call.function + place)}: {share:.1%}">'
        f"{escape(call.function)} <small>{share:.0%}</small></button>{callees}</div>"
    )
