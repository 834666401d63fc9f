"""The option `zones`: named polygons and lines, in shares of the picture."""

import json
import math
import zlib
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import cv2
import numpy as np
from numpy.typing import NDArray

from flowdet.errors import OptionError, did_you_mean
from flowdet.node import Fact, Need

OWN_ZONES: Fact[dict[str, Any]] = Fact("own zones")
"""The option `zones` of the camera whose output this is, so that the labels in it can be checked."""

KNOWN_LABELS: Need[dict[str, list[str]]] = Need(
    "known labels", lambda each: dict(ChainMap(*each)), default={}
)
"""For each camera whose own zones name a label that it can never see, the labels that it can.

Only the camera knows where its zones were written, so it is the camera that refuses them.
"""

_KEYS = ("polygon", "line", "sources", "labels", "min_score", "min_dwell_s")
_EXAMPLE = "{polygon: [[0, 0.5], [0.4, 0.5], [0.4, 1]]} or {line: [0.5, 0, 0.5, 1]}"


@dataclass(frozen=True)
class Zone:
    name: str
    points: NDArray[np.float64]  # [n,2]; a line has two
    sources: Sequence[str] | None  # None for all
    labels: Sequence[str] | None
    min_score: float = 0
    min_dwell_s: float = 0

    @property
    def is_line(self) -> bool:
        return len(self.points) == 2

    @property
    def digest(self) -> int:
        """It changes when the zone is edited."""
        rules = self.points.tolist(), self.labels, self.min_score, self.min_dwell_s
        return zlib.crc32(json.dumps(rules).encode())

    def is_on(self, source: str) -> bool:
        return self.sources is None or source in self.sources

    def admits(self, label: str | None, score: float | None, stayed_s: float) -> bool:
        """Whether such a track counts here, when it has been inside, or over the line, for that long."""
        is_wanted = self.labels is None or label in self.labels
        return is_wanted and (score is None or score >= self.min_score) and stayed_s >= self.min_dwell_s


def read_zones(option: Mapping[str, Any]) -> list[Zone]:
    return [_read_zone(name, entry) for name, entry in option.items()]


def read_own_zones(source: str, option: Mapping[str, Any] | None) -> list[Zone]:
    """The zones that are written under one camera."""
    zones = read_zones(option or {})
    for zone in zones:
        if zone.sources not in (None, [source]):
            _refuse(zone.name, f'is written under "{source}", so it cannot name other cameras.', "sources")
    return [replace(zone, sources=[source]) for zone in zones]


def zones_on(source: str, shared: Sequence[Zone], own: Mapping[str, Any] | None) -> list[Zone]:
    """A camera's own zones take the place of the shared ones that name no source."""
    if own is None:
        return [zone for zone in shared if zone.is_on(source)]
    return read_zones(own) + [
        zone for zone in shared if source in (zone.sources or ()) and zone.name not in own
    ]


def check_names(zones: Sequence[Zone], labels: Mapping[str, Sequence[str] | None]) -> None:
    """Refuses a zone that could never make an event. `labels` is as `Node.preflight_sources` has it."""
    for zone in zones:
        for position, source in enumerate(zone.sources or ()):
            if source not in labels:
                advice = did_you_mean(source, labels)
                _refuse(
                    zone.name, f'names "{source}", which is no camera here. {advice}', "sources", position
                )
        possible = [own for source, own in labels.items() if zone.is_on(source)]
        known = {label for own in possible for label in own or ()}
        for position, label in enumerate(() if None in possible else zone.labels or ()):
            if label not in known:
                advice = did_you_mean(label, known)
                _refuse(
                    zone.name, f'names "{label}", which no detection is called. {advice}', "labels", position
                )


def _refuse(zone: str, fault: str, *within: str | int) -> NoReturn:
    raise OptionError("zones", f'the zone "{zone}" {fault}', (zone, *within))


def _read_zone(name: str, entry: Any) -> Zone:
    for key in entry if isinstance(entry, Mapping) else ():
        if key not in _KEYS:
            _refuse(name, f'has no key "{key}". {did_you_mean(key, _KEYS)}', key)
    if not isinstance(entry, Mapping) or ("polygon" in entry) == ("line" in entry):
        _refuse(name, f"needs either a polygon or a line, such as {_EXAMPLE}.")
    points = _line(name, entry["line"]) if "line" in entry else _polygon(name, entry["polygon"])
    return Zone(
        name,
        points,
        _names(name, entry, "sources"),
        _names(name, entry, "labels"),
        _amount(name, entry, "min_score", 1, "a score from 0 to 1"),
        _amount(name, entry, "min_dwell_s", math.inf, "a number of seconds, 0 or more"),
    )


def _amount(name: str, entry: Mapping[str, Any], key: str, most: float, wanted: str) -> float:
    if (value := entry.get(key)) is None:
        return 0
    if not _are_numbers([value], 1) or not 0 <= value <= most:
        _refuse(name, f"has {value!r:.60} for {key}. Give {wanted}.", key)
    return float(value)


def _line(name: str, numbers: Any) -> NDArray[np.float64]:
    if not _are_numbers(numbers, 4):
        _refuse(name, f"needs four numbers for its line, [x1, y1, x2, y2], but has {numbers!r:.60}.", "line")
    ends = np.array([_in_picture(name, end, "line") for end in (numbers[:2], numbers[2:])], np.float64)
    if (ends[0] == ends[1]).all():
        _refuse(name, "has a line of no length. Move one of its ends.", "line")
    return ends


def _polygon(name: str, points: Any) -> NDArray[np.float64]:
    corners = np.array(list(_corners(name, points)), np.float32)
    if len(corners) < 3:
        _refuse(name, f"has {len(corners)} point(s). Give a polygon three or more, or use a line.", "polygon")
    if cv2.contourArea(cv2.convexHull(corners)) < 1e-7:
        _refuse(name, "has all its points on one line, so nothing can be in it. Move one.", "polygon")
    return np.array(points, np.float64)


def _corners(name: str, points: Any) -> Iterator[Sequence[float]]:
    for position, point in enumerate(points if isinstance(points, list | tuple) else [points]):
        if not _are_numbers(point, 2):
            _refuse(name, f"has {point!r:.60} for a point. Write [[x, y], [x, y], ...].", "polygon", position)
        yield _in_picture(name, point, "polygon", position)


def _are_numbers(value: Any, count: int) -> bool:
    is_list = isinstance(value, list | tuple) and len(value) == count
    return is_list and all(isinstance(one, int | float) and not isinstance(one, bool) for one in value)


def _in_picture(name: str, point: Sequence[float], *within: str | int) -> Sequence[float]:
    if not all(0 <= share <= 1 for share in point):
        advice = "Give shares of its width and height, from 0 to 1, not pixels."
        _refuse(name, f"has the point {list(point)}, which is outside the picture. {advice}", *within)
    return point


def _names(name: str, entry: Mapping[str, Any], key: str) -> list[str] | None:
    if (value := entry.get(key)) is None:
        return None
    if not (names := list(value) if isinstance(value, list | tuple) else [value]):
        _refuse(
            name, f'has no {key}, so nothing can happen in it. Name some, or leave "{key}" out for all.', key
        )
    return [str(one) for one in names]
