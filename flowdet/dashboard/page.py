"""The pages of the dashboard and of `flowdet view`, without figures or events. Their scripts fill them in."""

from collections.abc import Sequence
from dataclasses import replace
from html import escape

from flowdet.api.plans import Plan, svg, with_groups_folded
from flowdet.profiling.pages import asset, card, page
from flowdet.profiling.report.summary import own_nodes

_TILES = {
    "fps": "frames/s",
    "latency": "latency, ms",
    "cores": "cores in use",
    "done": "frames done",
    "dropped": "dropped",
    "failed": "failed",
    "restarts": "restarts",
}
_SOURCE_COLUMNS = ("source", "state", "incoming/s", "finished/s", "dropped/s", "done", "dropped", "failed")
_NODE_COLUMNS = (
    *("node", "replicas", "frames/s", "capacity/s", "mean ms", "p99 ms", "busy", "", "queue"),
    *("memory MB", "growth MB/min", "restarts", "counts"),
)
_TEXT_COLUMNS = ("source", "state", "node", "counts")
_EVENT_SCRIPTS = ("elements.js", "event_words.js", "player.js", "event_list.js")
_SCROLL_CUE = '<p class="more" hidden>Scroll sideways for more →</p>'
_WIDEST_CAPTION = "x16 · 123/s · 100%"


def dashboard_html(plan: Plan, views: Sequence[str]) -> str:
    """`views` are the sources that have a picture."""
    tiles = "".join(
        f'<div class="tile" id="{name}"><span>{label}</span><b>-</b><span>&nbsp;</span></div>'
        for name, label in _TILES.items()
    )
    charts = _chart("rates", "Frames a second", blue="done", amber="dropped")
    charts += _chart("latencies", "Latency, ms", blue="p50", red="p99")
    sections = [
        f'<header><h1>{escape(plan.name)}</h1><span id="status" role="status">connecting</span>',
        '<span id="elapsed" class="soft"></span><b id="failures" class="bad"></b></header>',
        '<ul id="warnings" role="alert" hidden></ul>',
        '<div id="verdict" class="verdict waiting"><strong>Waiting for the first frames.</strong> ',
        '<span id="advice"></span><pre id="error" hidden></pre></div>',
        f'<div class="tiles">{tiles}</div>',
        card("View", '<div id="pictures"></div>', "a sample of the frames; tap to enlarge", "view")
        if views
        else "",
        f'<div id="charts">{charts}</div>',
        _events_card(),
        card("Sources", _table("sources", _SOURCE_COLUMNS) + _SCROLL_CUE),
        card("Graph", _graph(plan) + _SCROLL_CUE, 'replicas · rate · load <i class="scale"></i>'),
        card("Nodes", _table("nodes", _NODE_COLUMNS) + _SCROLL_CUE),
        card("Failures, restarts and notes", '<ul id="events" tabindex="0"></ul>'),
    ]
    layout = "beside" if 1 <= len(views) <= 2 else "stacked"
    body = f'<main class="{layout}">{"".join(sections)}</main>'
    return _page(plan.name, body, scripts=["dashboard.js"], styles=["dashboard.css"])


def events_html(name: str) -> str:
    """The page without its live parts. `name` is its heading."""
    return _page(name, f"<main><header><h1>{escape(name)}</h1></header>{_events_card()}</main>")


def _page(name: str, body: str, scripts: Sequence[str] = (), styles: Sequence[str] = ()) -> str:
    return page(f"{name}: flowdet", body, _assets(*_EVENT_SCRIPTS, *scripts), _assets("events.css", *styles))


def _assets(*names: str) -> str:
    return "".join(asset(name, "flowdet.dashboard") for name in names)


def _events_card() -> str:
    return card("Events", _assets("events.html"), "the newest first; tap one to play it", "clips")


def _chart(name: str, title: str, **lines: str) -> str:
    legend = "".join(
        f'<span><i style="background:var(--{hue})"></i>{text}</span>' for hue, text in lines.items()
    )
    return card(title, f'<div class="chart"><canvas id="{name}"></canvas></div>', legend)


def _table(name: str, columns: Sequence[str]) -> str:
    head = "".join(f"<th{' class=text' * (column in _TEXT_COLUMNS)}>{column}</th>" for column in columns)
    return (
        f'<div class="scroll"><table id="{name}"><thead><tr>{head}</tr></thead><tbody></tbody></table></div>'
    )


def _graph(plan: Plan) -> str:
    drawn = with_groups_folded(replace(plan, nodes=own_nodes(plan)))
    return f'<div id="graph">{svg(drawn, dict.fromkeys(drawn.nodes, " " * len(_WIDEST_CAPTION)))}</div>'
