"""The routes by which a page finds a run's events. They read nothing but the run folder.

GET events?source=&zone=&label=&since=&until=&before=&limit=

    Every key is optional, and an empty one is no filter. `since` and `until` are included, and are seconds as
    an event's `time` has them: from 1970 for a live camera, from its start for a file. `before` is the `next`
    of the page before. `limit` is 24 unless given, and at most 200. A value that will not do gets 400, with a
    sentence as plain text.

    {"events": [CARD, ...],   the latest first
     "next": "..." or null,   null on the last page
     "total": 668}            how many pass the filters, on all pages

    To renew the cards that it holds, a page asks for the same page again, or for `since` and `until`.

GET choices

    {"source": ["gate", ...], "zone": [...], "label": [...]}

A CARD is the event's line of the log, with these keys added or replaced. An address is relative, and quoted.

    "cursor":     its place in the order; as `before`, it gives the events that are older
    "clip_state": "cutting"; "ready"; "gone", if deleted or never filmed; "waiting", if the run stopped before
                  it was cut, which a resume will do; or "none", if the graph saves no clips
    "clips":      [{"port": "rgb" or "ir", "url": "clips/ID.mp4", "moment_s": 5.2 or null}, ...], the main one
                  first; empty unless ready. `moment_s` is the event's time within that clip
    "clip":       the main clip's address, or null
    "still":      the still's address, or null. It shows the box, on the camera's pictures side by side
    "shape":      {"polygon": [[x, y], ...]} or {"line": [x1, y1, x2, y2]} in shares of one picture, or null
    "size":       [width, height] of the picture that `box` refers to, or null
    "file":       the video's name, if the camera is a file, or else null
"""

import json
import math
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any

from flowdet.dashboard.cards import Cards
from flowdet.dashboard.clips import clip_response
from flowdet.dashboard.event_index import FILTERS, EventIndex, Position, Search, position_of
from flowdet.dashboard.server import Request, Response, Routes
from flowdet.errors import FlowdetError
from flowdet.site.event_files import FOLDER

MOST_ON_A_PAGE = 200


class EventFinder:
    PATHS = ("/events", "/choices", f"/{FOLDER}/*")

    def __init__(self, run_folder: Path, is_going: Callable[[], bool]) -> None:
        self.index = EventIndex(run_folder)
        self._run_folder, self._cards = run_folder, Cards(run_folder, is_going)

    @property
    def routes(self) -> Routes:
        return dict(zip(self.PATHS, (self._events, self._choices, self._clip), strict=True))

    def _events(self, request: Request) -> Response:
        try:
            page = self.index.find(_search(request))
        except FlowdetError as error:
            return Response(f"{error}\n".encode(errors="replace"), status=HTTPStatus.BAD_REQUEST)
        cards = [
            card | {"cursor": _cursor(position_of(event))}
            for event, card in zip(page.events, self._cards.of(page.events), strict=True)
        ]
        return _json({"events": cards, "next": page.next and _cursor(page.next), "total": page.total})

    def _choices(self, request: Request) -> Response:
        return _json(self.index.choices())

    def _clip(self, request: Request) -> Response:
        return clip_response(self._run_folder, request)


def _json(value: Any) -> Response:
    return Response(json.dumps(value).encode(), "application/json")


def _search(request: Request) -> Search:
    query = request.query
    limit = _number(request, "limit")
    if limit is not None and not (limit.is_integer() and 1 <= limit <= MOST_ON_A_PAGE):
        raise FlowdetError(
            f'"limit" takes a whole number from 1 to {MOST_ON_A_PAGE}, not "{query["limit"]}".'
        )
    search = Search(
        {key: query[key] for key in FILTERS if key in query},
        _number(request, "since"),
        _number(request, "until"),
        _position(query["before"]) if "before" in query else None,
    )
    return search._replace(limit=int(limit)) if limit else search


def _number(request: Request, key: str) -> float | None:
    if key not in request.query:
        return None
    try:
        if math.isfinite(number := float(request.query[key])):
            return number
    except ValueError:
        pass
    raise FlowdetError(f'"{key}" takes a number, not "{request.query[key]}".')


def _cursor(position: Position) -> str:
    return f"{position.time!r}_{position.id.hex()}"


def _position(cursor: str) -> Position:
    time, _, name = cursor.partition("_")
    try:
        if name and not math.isnan(float(time)):
            return Position(float(time), bytes.fromhex(name))
    except ValueError:
        pass
    raise FlowdetError(f'"before" takes the "next" of a page, not "{cursor}".')
