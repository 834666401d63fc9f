"""What the dashboard serves: the page, its state, pictures, events and clips, /metrics and /healthz."""

import json
import threading
import time
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

from flowdet.api.plans import Plan
from flowdet.dashboard import clips, metrics
from flowdet.dashboard.access import Token
from flowdet.dashboard.events import EventFinder
from flowdet.dashboard.monitor import Monitor, Snapshot
from flowdet.dashboard.page import dashboard_html
from flowdet.dashboard.server import Request, Response, Routes, Server
from flowdet.dashboard.view import Viewer, with_view
from flowdet.engine.statistics import RunStatistics
from flowdet.profiling.report.verdict import cores_wanted

PICTURE_WAIT_S = 2.0
INDEXED_FIRST_BYTES = 50e6  # a longer log is indexed while the run starts, as no camera is watched until then
UNANSWERED_S = 10.0  # a snapshot this old means that the supervisor itself is held up
_STARTING = Response(b"The run is starting.\n", status=HTTPStatus.SERVICE_UNAVAILABLE)

NEXT_REQUEST_S = 3.0  # within which a page that has just loaded, or a program that polls, asks again
MAX_DELAY_AT_EXIT_S = 5.0  # the longest that readers may hold up the end of the process


class Dashboard:
    """Listens once it is made. Run `plan`, which has the view added; `update` it when due, then `finish`."""

    def __init__(self, address: str, plan: Plan, out: Path | None, *, inline: bool, local: bool) -> None:
        """`inline`: the nodes run in this process. `local`: they all run on this machine."""
        self.folder: Path | None = None  # the run's, once it has one
        self._monitor, self._viewer, self._broadcast = Monitor(inline), Viewer(), Broadcast()
        self.plan = with_view(plan, self._viewer, inline) if local else plan
        self._html = dashboard_html(plan, self._viewer.sources).encode(errors="replace")
        routes: dict[str, Callable[[Request], Response]] = {
            "/": self._page,
            "/state": self._state,
            "/stream": self._stream,
            "/view.jpg": self._view,
            "/next.jpg": self._next_view,
            "/metrics": self._metrics,
            "/healthz": self._health,
        }
        if out:
            routes |= self._event_routes(out.absolute())
        else:
            routes |= dict.fromkeys(EventFinder.PATHS, lambda request: _STARTING)
        self.server = Server(address, routes, Token(out))

    def settle_in(self, folder: Path) -> None:
        """The run has its folder. Raises OSError if the token cannot be kept there."""
        if not self.folder:
            self.server.routes = {**self.server.routes, **self._event_routes(folder)}
        self.server.token.keep_in(folder)

    def _event_routes(self, folder: Path) -> Routes:
        self.folder, finder = folder, EventFinder(folder, is_going=lambda: not self._broadcast.ended)
        if finder.index.log_bytes() <= INDEXED_FIRST_BYTES:
            finder.index.load()
        else:
            threading.Thread(target=finder.index.load, name="event index", daemon=True).start()
        return finder.routes

    def is_due(self, now: float) -> bool:
        return now >= self._monitor.due

    def update(
        self, statistics: RunStatistics, notes: Collection[str], at_work: Mapping[str, float], now: float
    ) -> None:
        snapshot = self._monitor.update(statistics, notes, at_work, now)
        self._broadcast.publish(snapshot)
        sources = snapshot.state["sources"]
        self._viewer.awaited = [name for name in self._viewer.sources if sources[name]["incoming_fps"]]
        if snapshot.state["fps"]:
            self._viewer.allow(snapshot.state["cores"], cores_wanted(snapshot.state))

    def finish(self, statistics: RunStatistics, report: Mapping[str, Any]) -> None:
        self._broadcast.publish(self._monitor.finish(statistics, report, time.monotonic()), last=True)

    def close(self) -> None:
        try:
            self._broadcast.close()
        finally:
            self.server.close()

    def _page(self, request: Request) -> Response:
        self._broadcast.expect_a_reader()
        return Response(self._html, "text/html; charset=utf-8")

    def _state(self, request: Request) -> Response:
        if self._broadcast.snapshot is None:
            return _STARTING
        after = request.number("after")
        body = (self._json(snapshot, after) for snapshot in self._broadcast.follow(once=True))
        return Response(body, "application/json")

    def _stream(self, request: Request) -> Response:
        """Server-sent events. A page that polled would miss the last state, as the process then ends."""

        def messages() -> Generator[bytes, None, None]:
            after = 0.0
            for snapshot in self._broadcast.follow():
                yield b"data: " + self._json(snapshot, after) + b"\n\n"
                after = snapshot.state["elapsed_s"]

        return Response(messages(), "text/event-stream", headers={"X-Accel-Buffering": "no"})

    def _json(self, snapshot: Snapshot, after: float) -> bytes:
        more = {
            "history": [point for point in snapshot.history if (point["t"] or 0) > after],
            "views": self._viewer.sources,
            "clips": clips.newest_events(self.folder) if self.folder else [],
        }
        return json.dumps(snapshot.state | more).encode()

    def _view(self, request: Request) -> Response:
        source = request.query.get("source") or next(iter(self._viewer.sources), "")
        if source not in self._viewer.sources:
            return Response(b"There is no such view.\n", status=HTTPStatus.NOT_FOUND)
        return self._picture({source: request.number("after")})

    def _next_view(self, request: Request) -> Response:
        """Of any source: a browser opens only six connections, too few for each camera to have its own.

        The query gives the number of each picture that the page shows, by its source's place in `views`.
        """
        sources = self._viewer.sources
        return self._picture({source: request.number(str(place)) for place, source in enumerate(sources)})

    def _picture(self, shown: Mapping[str, float]) -> Response:
        picture = self._viewer.picture_after(shown, PICTURE_WAIT_S)
        if picture is None:
            return Response(status=HTTPStatus.NO_CONTENT)
        headers = {
            "X-Number": str(picture.number),
            "X-Source": quote(picture.source, errors="replace"),
            "X-Caption": quote(picture.caption, errors="replace"),
            "X-Age": f"{time.monotonic() - picture.drawn_at:.1f}",
        }
        return Response(picture.jpeg, "image/jpeg", headers=headers)

    def _metrics(self, request: Request) -> Response:
        snapshot = self._broadcast.snapshot
        return Response(metrics.metrics_text(snapshot), metrics.CONTENT_TYPE) if snapshot else _STARTING

    def _health(self, request: Request) -> Response:
        if (snapshot := self._broadcast.snapshot) is None:
            return _STARTING
        causes, age = snapshot.unhealthy, time.monotonic() - snapshot.taken_at
        if age > UNANSWERED_S:
            causes = [*causes, f"The supervisor has not answered for {age:.0f} s."]
        text = "".join(f"{line}\n" for line in causes or ["ok"]).encode(errors="replace")
        return Response(text, status=HTTPStatus.SERVICE_UNAVAILABLE if causes else HTTPStatus.OK)


class Broadcast:
    """Hands each snapshot from the supervisor's thread to the server's, and sees that the last arrives."""

    def __init__(self) -> None:
        self.snapshot: Snapshot | None = None
        self.ended = False
        self._changed = threading.Condition()
        self._followers = 0
        self._expected_until = 0.0

    def publish(self, snapshot: Snapshot, last: bool = False) -> None:
        with self._changed:
            self.snapshot, self.ended = snapshot, last
            self._changed.notify_all()

    def expect_a_reader(self) -> None:
        self._expected_until = time.monotonic() + NEXT_REQUEST_S

    def follow(self, once: bool = False) -> Iterator[Snapshot]:
        """Each new snapshot up to the last. One counts as delivered when the next is asked for."""
        sent = None
        with self._changed:
            self._followers += 1
            self._expected_until = time.monotonic() + NEXT_REQUEST_S if once and not self.ended else 0.0
        try:
            while True:
                with self._changed:
                    while self.snapshot is sent and not self.ended:
                        self._changed.wait()
                    if self.snapshot is sent or self.snapshot is None:
                        return
                    sent = self.snapshot
                yield sent
                if once:
                    return
        finally:
            with self._changed:
                self._followers -= 1
                self._changed.notify_all()

    def close(self) -> None:
        """Returns at once if nobody is looking."""
        with self._changed:
            self.ended = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._expected_until, self._expected_until - time.monotonic())
            self._changed.wait_for(lambda: not self._followers, MAX_DELAY_AT_EXIT_S)
