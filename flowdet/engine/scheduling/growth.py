"""When to give a node with `replicas: auto` more of them, and how many."""

import math
from collections.abc import Collection

from flowdet.engine.scheduling.pacing import READER_HEADROOM, pace_s
from flowdet.engine.scheduling.state import SourceState, Station

PATIENCE_S = 0.1
TOO_QUICK_S = 0.0002  # such a node queues because its signals are batched, not because it is slow


class Growth:
    """Adds replicas to a node that has been behind without a break for a while."""

    def __init__(self, sources: Collection[SourceState], cores: int, only_files: bool) -> None:
        stations = dict.fromkeys(visit.station for source in sources for visit in source.route)
        self._sources = sources
        self._working = [station for station in stations if not station.side and not station.node.live]
        self._cores, self._only_files = cores, only_files
        self._behind_since: dict[Station, float | None] = dict.fromkeys(
            station for station in stations if station.replicas < station.most_replicas
        )

    def wanted(self, now: float) -> list[tuple[Station, int]]:
        """The stations that should grow now, each with its new number of replicas."""
        if not self._behind_since:
            return []
        grown = []
        pace, best_pace = pace_s(self._working, self._cores), self._best_pace()
        for station, since in self._behind_since.items():
            needed = math.ceil(READER_HEADROOM * station.mean_s / station.node.concurrency / best_pace)
            if station.replicas >= station.most_replicas or not _is_behind(station, pace, needed):
                self._behind_since[station] = None
            elif since is None:
                self._behind_since[station] = now
            elif now - since >= PATIENCE_S:
                grown.append((station, min(self._next_size(station, needed), station.most_replicas)))
        return grown

    def _best_pace(self) -> float:
        """The seconds between frames once every node has all that it may. Endless until that is known."""
        if not any(source.measured for source in self._sources):
            return math.inf
        return max(pace_s(self._working, self._cores, fully_grown=True), 1e-6)

    def _next_size(self, station: Station, needed: int) -> int:
        if station.node.seekable:
            return needed
        replicas = 2 * station.replicas
        # Files come as fast as they are taken, so they need not wait for each doubling to be set up.
        while self._only_files and replicas < needed:
            replicas *= 2
        return replicas


def _is_behind(station: Station, pace: float, needed: int) -> bool:
    if not all(worker.ready for worker in station.workers):
        return False
    # A wider window admits a burst, which queues even at a node that is far from being the limit.
    if 0 < station.mean_s < max(TOO_QUICK_S, station.capacity * pace / 2):
        return False
    if station.node.seekable:  # A video's frames are admitted only as they are read, so none queue.
        return needed > station.replicas
    return station.queued + sum(len(worker.calls) for worker in station.workers) > station.capacity
