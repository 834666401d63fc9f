"""The words by which data sets tell colour from thermal, in folder names and at either end of a stem."""

import re
from functools import lru_cache

_THERMAL = frozenset({"ir", "infrared", "thermal", "lwir", "mwir", "nir", "tir", "th", "t", "previewdata"})
_COLOUR = frozenset({"rgb", "vis", "visible", "vi", "co", "color", "colour", "v", "eo"})
_WORD = "|".join(sorted(_THERMAL | _COLOUR, key=len, reverse=True))
_AT_END = re.compile(rf"(?:(?<=.)[_\-. ]|(?<=\d))({_WORD})$", re.IGNORECASE)
_AT_START = re.compile(rf"({_WORD})[_\-. ](?=.)", re.IGNORECASE)


def is_thermal(port: str) -> bool:
    """Whether a port's name, such as `ir` or `left_thermal`, means a thermal camera."""
    return any(word in _THERMAL and len(word) > 1 for word in re.split(r"[^a-z]+", port.lower()))


def split(key: str) -> tuple[str, bool | None]:
    """A key without its modality words, and whether they said thermal (None where there were none)."""
    folder, _, stem = key.rpartition("/")
    folder, thermal = _split_folder(folder)
    if found := _AT_END.search(stem, max(0, len(stem) - 13)) or _AT_START.match(stem):
        stem, thermal = stem[: found.start()] + stem[found.end() :], found[1].lower() in _THERMAL
    return folder + stem, thermal


@lru_cache(maxsize=4096)
def _split_folder(folder: str) -> tuple[str, bool | None]:
    kept, thermal = "", None
    for part in filter(None, folder.split("/")):
        if part.lower() in _THERMAL | _COLOUR:
            thermal = part.lower() in _THERMAL
        else:
            kept += part + "/"
    return kept, thermal
