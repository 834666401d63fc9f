"""The words by which data sets tell colour from thermal, in folder names and at either end of a stem."""

import re
import unicodedata
from functools import lru_cache

from flowdet.media.inputs import dji

_THERMAL = frozenset({"ir", "infrared", "thermal", "lwir", "mwir", "nir", "tir", "th", "t", "previewdata"})
_COLOUR = frozenset({"rgb", "vis", "visible", "vi", "co", "color", "colour", "v", "eo"})
_WORD = "|".join(sorted(_THERMAL | _COLOUR, key=len, reverse=True))
_AT_END = re.compile(rf"(?:(?<=.)[_\-. ]|(?<=\d))({_WORD})$", re.IGNORECASE)
_AT_START = re.compile(rf"({_WORD})[_\-. ](?=.)", re.IGNORECASE)
_ANYWHERE = re.compile(rf"(?<![a-z])(?=[a-z]{{2}})({_WORD})(?![a-z])")


def is_thermal(port: str) -> bool:
    """Whether a port's name, such as `ir` or `left_thermal`, means a thermal camera."""
    return any(word in _THERMAL and len(word) > 1 for word in re.split(r"[^a-z]+", port.lower()))


def strip_words(name: str) -> tuple[str, bool | None]:
    """A folder's or column's name without modality words or punctuation, and whether they said thermal.

    That is None where there were no such words, or both kinds.
    """
    said = {word in _THERMAL for word in _ANYWHERE.findall(name.lower())}
    return re.sub(r"[\W_]", "", _ANYWHERE.sub("", name.lower())), said.pop() if len(said) == 1 else None


def composed(key: str) -> str:
    """Joins accents to their letters, as a Mac stores them apart."""
    return key if key.isascii() else unicodedata.normalize("NFC", key)


def split(key: str) -> tuple[str, bool | None]:
    """A key without its modality words, and whether they said thermal (None where there were none)."""
    folder, _, stem = key.rpartition("/")
    folder, thermal = _split_folder(folder)
    if shot := dji.split(stem):
        stem, thermal = shot
    elif found := _AT_END.search(stem, max(0, len(stem) - 13)) or _AT_START.match(stem):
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
