"""What the dashboard serves: the page, its state, the newest picture, and /metrics."""

import json
from collections.abc import Iterable
from dataclasses import replace
from html import escape
from http import HTTPStatus
from urllib.parse import quote

from flowdet.engine.executors.executor import Executor
from flowdet.engine.scheduling.statistics import RunStatistics
from flowdet.graph.plan import Plan
from flowdet.graph.render.drawing import svg
from flowdet.observe.dashboard import metrics
from flowdet.observe.dashboard.monitor import Monitor
from flowdet.observe.dashboard.server import Response, Server
from flowdet.observe.dashboard.view import Viewer, with_view
from flowdet.observe.pages import card, page
from flowdet.observe.report.summary import own_nodes
from flowdet.observe.report.verdict import cores_wanted

PICTURE_WAIT_S = 2.0
_STARTING = Response(b"The run is starting.\n", status=HTTPStatus.SERVICE_UNAVAILABLE)
_TILES = {
    "fps": "frames/s",
    "latency": "latency, ms",
    "cores": "cores in use",
    "done": "frames done",
    "dropped": "dropped",
    "failed": "failed",
    "restarts": "restarts",
}
_COLUMNS = ("replicas", "frames/s", "capacity/s", "mean ms", "p99 ms", "busy", "", "queue", "restarts")


class Dashboard:
    """Listens once it is made. Run `plan`, which has the view added, and call `update` when it is due."""

    def __init__(self, address: str, plan: Plan, executor: Executor) -> None:
        self._monitor, self._viewer = Monitor(), Viewer()
        self.plan = with_view(plan, self._viewer, executor.inline) if executor.local else plan
        html = _html(replace(plan, nodes=own_nodes(plan)), bool(self._viewer.sources))
        home = Response(html.encode(errors="replace"), "text/html; charset=utf-8")
        routes = {
            "/": lambda _: home,
            "/state": self._state,
            "/view.jpg": self._view,
            "/metrics": self._metrics,
        }
        self.server = Server(address, routes)

    def is_due(self, now: float) -> bool:
        return now >= self._monitor.due

    def update(self, statistics: RunStatistics, notes: Iterable[str], now: float) -> None:
        if (state := self._monitor.update(statistics, notes, now))["fps"]:
            self._viewer.allow(state["cores"], cores_wanted(state))

    def close(self) -> None:
        self.server.close()

    def _state(self, query: dict[str, str]) -> Response:
        if (snapshot := self._monitor.snapshot) is None:
            return _STARTING
        after = _number(query, "after")
        history = [point for point in snapshot.history if (point["t"] or 0) > after]
        state = snapshot.state | {"history": history, "views": self._viewer.sources}
        return Response(json.dumps(state).encode(), "application/json")

    def _view(self, query: dict[str, str]) -> Response:
        """Waits a little for a picture newer than `after`."""
        source = query.get("source") or next(iter(self._viewer.sources), "")
        if source not in self._viewer.sources:
            return Response(b"There is no such view.\n", status=HTTPStatus.NOT_FOUND)
        picture = self._viewer.picture_after(source, _number(query, "after"), PICTURE_WAIT_S)
        if picture is None:
            return Response(status=HTTPStatus.NO_CONTENT)
        headers = {"X-Number": str(picture.number), "X-Caption": quote(picture.caption, errors="replace")}
        return Response(picture.jpeg, "image/jpeg", headers=headers)

    def _metrics(self, query: dict[str, str]) -> Response:
        snapshot = self._monitor.snapshot
        return Response(metrics.metrics_text(snapshot), metrics.CONTENT_TYPE) if snapshot else _STARTING


def _number(query: dict[str, str], key: str) -> float:
    try:
        return float(query.get(key, 0))
    except ValueError:
        return 0.0


def _html(plan: Plan, has_view: bool) -> str:
    def chart(name: str, title: str, **lines: str) -> str:
        legend = "".join(
            f'<span><i style="background:var(--{hue})"></i>{text}</span>' for hue, text in lines.items()
        )
        return card(title, f'<div class="chart"><canvas id="{name}"></canvas></div>', legend)

    tiles = "".join(
        f'<div class="tile" id="{name}"><span>{label}</span><b>-</b><span>&nbsp;</span></div>'
        for name, label in _TILES.items()
    )
    head = "".join(f"<th>{column}</th>" for column in _COLUMNS)
    nodes = f"<thead><tr><th class=text>node</th>{head}<th class=text>counts</th></tr></thead><tbody></tbody>"
    graph = svg(plan, dict.fromkeys(plan.nodes, " " * len("x16 · 1234/s · 100%")))
    sections = [
        f'<header><h1>{escape(plan.name)}</h1><span id="status">connecting</span>',
        '<span id="elapsed" class="soft"></span></header>',
        '<div id="verdict" class="verdict calm"><strong>Waiting for the first frames.</strong></div>',
        f'<div class="tiles">{tiles}</div><div class="pair{" alone" * (not has_view)}">',
        card("View", '<div id="pictures"></div>', "a sample of the frames", "view") if has_view else "",
        '<div class="column">',
        chart("rates", "Frames a second", blue="done", amber="dropped"),
        chart("latencies", "Latency, ms", blue="p50", red="p99"),
        "</div></div>",
        card("Graph", f'<div id="graph">{graph}</div>', 'replicas · rate · share busy <i class="scale"></i>'),
        '<div class="pair">',
        card("Nodes", f'<div class="scroll"><table id="nodes">{nodes}</table></div>'),
        card("Events", '<ul id="events"></ul>', "failures, restarts and notes"),
        "</div>",
    ]
    return page(f"{plan.name}: flowdet", f'<main class="live">{"".join(sections)}</main>', "dashboard.js")
