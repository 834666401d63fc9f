"""A plan as a picture: Mermaid, DOT, or SVG that needs no other program.

Nodes are grouped by device, and within that by the process that they share.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from html import escape

from flowdet.graph.plan import NodePlan, Plan, Port

MOST_SOURCES_DRAWN = 4


def with_groups_folded(plan: Plan) -> Plan:
    """For drawing only: one box for a source with many entries under `each`."""
    groups = {group: names for group, names in plan.groups.items() if len(names) > MOST_SOURCES_DRAWN}
    box_of = {name: group for group, names in groups.items() for name in names}
    nodes: dict[str, NodePlan] = {}
    for name, node in plan.nodes.items():
        if group := box_of.get(name):
            kind = f"{len(groups[group])} sources, each {node.type.rpartition(':')[2]}"
            nodes.setdefault(group, replace(node, name=group, type=kind))
        else:
            inputs = {
                port: tuple(dict.fromkeys(Port(box_of.get(one.node, one.node), one.name) for one in outputs))
                for port, outputs in node.inputs.items()
            }
            nodes[name] = replace(node, inputs=inputs)
    return replace(plan, nodes=nodes)


def caption(node: NodePlan) -> str:
    """The type and the keys that shape the node, as in "npu x2, batch 4"."""
    kind = node.type.rpartition(":")[2]
    copies = "" if node.replicas == 1 else " x auto" if node.replicas == "auto" else f" x{node.replicas}"
    return (
        kind
        + copies
        + (f", concurrency {node.concurrency}" if node.concurrency > 1 else "")
        + (f", batch {node.batch}" if node.batch > 1 else "")
        + (", lossy" if node.lossy else "")
        + (f", map {' '.join(node.map)}" if node.map else "")
        + (", per source" if node.per_source else "")
    )


def by_device(plan: Plan) -> dict[str | None, list[NodePlan]]:
    groups: defaultdict[str | None, list[NodePlan]] = defaultdict(list)
    for node in plan.nodes.values():
        groups[node.device].append(node)
    return groups


def _nested(
    plan: Plan, box: Callable[[NodePlan], str], enclose: Callable[[str, str], tuple[str, str]]
) -> list[str]:
    """A line for each node, nested in its process and its device.

    `enclose(id, title)` gives the lines that open and close the outline of a process or a device.
    """

    def enclosed(lines: list[str], key: str, title: str) -> list[str]:
        first, last = enclose(key, title)
        return [first, *(f"  {line}" for line in lines), last]

    drawn = []
    for number, (device, nodes) in enumerate(by_device(plan).items()):
        lines = [box(node) for node in nodes if not node.process]
        for inner, process in enumerate(dict.fromkeys(node.process for node in nodes if node.process)):
            members = [box(node) for node in nodes if node.process == process]
            lines += enclosed(members, f"{number}_{inner}", f"process {process}")
        drawn += lines if device is None else enclosed(lines, str(number), device_title(plan, device))
    return [f"  {line}" for line in drawn]


def device_title(plan: Plan, name: str) -> str:
    device = plan.devices[name]
    slots = f", {device.slots} slot{'s' * (device.slots > 1)}" if device.slots else ""
    return name + slots + (f", cpus {' '.join(map(str, device.cpus))}" if device.cpus else "")


def mermaid(plan: Plan) -> str:
    def quoted(text: str) -> str:
        return '"' + escape(text).replace("&quot;", "#quot;").replace("\n", "<br/>") + '"'

    # The ids are numbers, because Mermaid reserves words and a node may be named "end" or "graph".
    key = {name: f"n{number}" for number, name in enumerate(plan.nodes)}
    lines = ["flowchart LR"]
    lines += _nested(
        plan,
        lambda node: f"{key[node.name]}[{quoted(node.name + chr(10) + caption(node))}]",
        lambda number, title: (f"subgraph d{number}[{quoted(title)}]", "end"),
    )
    for output, reader in plan.edges():
        arrow = "-.->" if reader.node in plan.side_nodes else "-->"
        lines.append(f"  {key[output.node]} {arrow}|{quoted(output.name)}| {key[reader.node]}")
    return "\n".join(lines) + "\n"


def dot(plan: Plan) -> str:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    lines = [f"digraph {quoted(plan.name)} {{", "  rankdir=LR;", "  node [shape=box, style=rounded];"]
    lines += _nested(
        plan,
        lambda node: f"{quoted(node.name)} [label={quoted(node.name + chr(10) + caption(node))}];",
        lambda number, title: (f"subgraph cluster_{number} {{ label={quoted(title)};", "}"),
    )
    for output, reader in plan.edges():
        style = ", style=dashed" if reader.node in plan.side_nodes else ""
        lines.append(
            f"  {quoted(output.node)} -> {quoted(reader.node)} [label={quoted(output.name)}{style}];"
        )
    return "\n".join([*lines, "}"]) + "\n"


_BOX_H, _ROW, _GAP, _MARGIN, _TITLE = 44, 58, 46, 14, 22
_PAGE_GAP = 26
_PROCESS = "#2a7f9e"
_BANDS = ("#e8f0fb", "#e9f6ec", "#fdf1e0", "#f3ebf8")


def svg(plan: Plan, captions: Mapping[str, str] | None = None) -> str:
    """A band for each device, and a column for each distance from the sources.

    Each node is a `<g data-node="NAME">`, so that a page can colour it and rewrite its `.caption`.
    Only pages pass `captions`. A page must fit a screen, so long names are then cut and the columns closer.
    """
    labels = {name: _shortened(name) if captions else name for name in plan.nodes}
    gap = _PAGE_GAP if captions else _GAP
    captions = {name: caption(node) for name, node in plan.nodes.items()} | dict(captions or {})
    column: dict[str, int] = {}
    for name, node in plan.nodes.items():
        column[name] = max((column[before] + 1 for before in node.upstream), default=0)
    box_w = max(96, *(max(8 * len(labels[name]), round(6.2 * len(captions[name]))) + 16 for name in labels))
    width = 2 * _MARGIN + (max(column.values()) + 1) * (box_w + gap) - gap

    bands, boxes, place, top = [], [], {}, 0
    for number, (device, nodes) in enumerate(by_device(plan).items()):
        used: defaultdict[int, int] = defaultdict(int)
        for node in nodes:
            x, y = _MARGIN + column[node.name] * (box_w + gap), top + _TITLE + used[column[node.name]] * _ROW
            used[column[node.name]] += 1
            place[node.name] = (x, y + _BOX_H // 2)
            boxes.append(_box(node.name, labels[node.name], captions[node.name], x, y, box_w))
            if node.process:
                boxes.append(_process_label(node.process, x, y))
        height = _TITLE + max(used.values()) * _ROW
        if device is not None:
            bands.append(
                f'<rect class="band" y="{top}" width="{width}" height="{height - 4}" rx="8" '
                f'fill="{_BANDS[number % len(_BANDS)]}"/><text class="device" x="{_MARGIN}" y="{top + 15}" '
                f'font-size="11" fill="#556">{escape(device_title(plan, device))}</text>'
            )
        top += height

    arrows = []
    for output, reader in plan.edges():
        (x1, y1), (x2, y2) = place[output.node], place[reader.node]
        x1 += box_w
        path = f"M{x1},{y1}C{x1 + gap / 2},{y1} {x2 - gap / 2},{y2} {x2},{y2}"
        if x2 - x1 > gap:  # the arrow passes other columns, so it runs in the gap under its first row
            below, out, back = y1 + _ROW / 2, x1 + gap / 2, x2 - gap / 2
            path = (
                f"M{x1},{y1}C{out},{y1} {out},{below} {x1 + gap},{below}"
                f"H{x2 - gap}C{back},{below} {back},{y2} {x2},{y2}"
            )
        dashes = ' stroke-dasharray="5 4"' if reader.node in plan.side_nodes else ""
        process = plan.nodes[reader.node].process
        if process and process == plan.nodes[output.node].process:
            dashes += f' stroke="{_PROCESS}" stroke-width="2"'
        arrows.append(f'<path d="{path}"{dashes}><title>{escape(f"{output} to {reader}")}</title></path>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {top}" width="{width}" height="{top}" '
        'font-family="system-ui, sans-serif"><defs><marker id="tip" viewBox="0 0 8 8" refX="8" refY="4" '
        'markerWidth="6" markerHeight="6" orient="auto"><path d="M0,0L8,4L0,8z" '
        'fill="#778"/></marker></defs>\n'
        + "\n".join(
            [*bands, '<g class="edges" fill="none" stroke="#778" marker-end="url(#tip)">', *arrows, "</g>"]
        )
        + "\n".join(["", *boxes, "</svg>\n"])
    )


def _shortened(name: str) -> str:
    """Both ends are kept, as the names of a sub-graph's nodes differ at either."""
    return name if len(name) <= 14 else f"{name[:7]}…{name[-6:]}"


def _process_label(process: str, x: int, y: int) -> str:
    """A process's nodes need not lie side by side, so each node is labelled with the process."""
    return (
        f'<text class="process" x="{x + 4}" y="{y + _BOX_H + 9}" font-size="9" fill="{_PROCESS}">'
        f"process {escape(process)}</text>"
    )


def _box(name: str, label: str, text: str, x: int, y: int, width: int) -> str:
    middle = x + width / 2
    title = f"<title>{escape(name)}</title>" if label != name else ""
    return (
        f'<g data-node="{escape(name)}" text-anchor="middle">{title}'
        f'<rect x="{x}" y="{y}" width="{width}" height="{_BOX_H}" rx="7" fill="#fff" stroke="#445"/>'
        f'<text x="{middle}" y="{y + 19}" font-size="13" font-weight="600" fill="#112">{escape(label)}</text>'
        f'<text class="caption" x="{middle}" y="{y + 35}" font-size="11" '
        f'fill="#445">{escape(text)}</text></g>'
    )
