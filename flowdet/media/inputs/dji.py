"""DJI's names, such as DJI_20230101120000_0001_W: a time, a shot number and a lens.

Each lens stamps its own time, so a shot's files may be seconds apart. The number alone will not do
either, as it starts again with each flight.
"""

import re
from collections import defaultdict
from datetime import datetime

# The wide view covers what the thermal camera sees; the zoomed one may not.
_COLOUR_LENSES = ("V", "W", "WIDE", "D", "Z", "ZOOM")
_THERMAL_LENSES = ("T", "THRM", "MS_NIR")
_LENSES = (*_COLOUR_LENSES, *_THERMAL_LENSES)
_LENS = re.compile(rf"(DJI_(?:\d{{14}}_)?\d+)_({'|'.join(_LENSES)})(?![^\W_])(?=[^/]*$)", re.IGNORECASE)
_TIME = re.compile(r"(?<=DJI_)\d{14}(?=_\d+[^/]*$)", re.IGNORECASE)
_MOST_SECONDS_APART = 5


def split(name: str) -> tuple[str, bool] | None:
    """A name without its lens, and whether that is thermal."""
    if found := _LENS.search(name):
        return name[: found.end(1)] + name[found.end() :], found[2].upper() in _THERMAL_LENSES
    return None


def lens_rank(path: str) -> int:
    """Of a shot's files, the one with the lowest rank is paired."""
    return _LENSES.index(found[2].upper()) if (found := _LENS.search(path)) else 0


class ShotNames:
    """Spells all files of a shot, given without their lenses, with the time of the first one seen."""

    def __init__(self) -> None:
        self._seen: defaultdict[str, dict[datetime, str]] = defaultdict(dict)

    def __call__(self, name: str) -> str:
        if not (found := _TIME.search(name)):
            return name
        try:
            time = datetime.strptime(found[0], "%Y%m%d%H%M%S")
        except ValueError:
            return name
        shots = self._seen[name[: found.start()] + name[found.end() :]]
        nearest = min(shots, key=lambda seen: abs(seen - time), default=time)
        if abs(nearest - time).total_seconds() > _MOST_SECONDS_APART:
            nearest = time
        return shots.setdefault(nearest, name)
