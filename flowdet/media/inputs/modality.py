"""The words by which data sets tell colour from thermal, in folder names and at either end of a stem."""

import os
import re
import unicodedata
from functools import lru_cache
from pathlib import Path

from flowdet.errors import FlowdetError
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


def counterpart(path: str, thermal: bool) -> str | None:
    """The same place for the other camera: images/infrared/val for images/visible/val, or images_ir/val."""
    place = Path(path)
    for part in [place, *place.parents][:4]:
        rest, said = strip_words(part.name)
        if said == thermal or not os.access(part.parent, os.R_OK):
            return None
        if said is None and not thermal:  # images_vis beside images is more likely a visualisation
            continue
        siblings = (name for name in os.listdir(part.parent) if strip_words(name) == (rest, thermal))
        found = sorted(str(part.with_name(name) / place.relative_to(part)) for name in siblings if part.name)
        found = list(filter(os.path.exists, found))
        if len(found) > 1:
            key = "val_ir" if thermal else "val_rgb"
            raise FlowdetError(
                f"{' and '.join(found)} could each go with {path}."
                f" Name one in the data.yaml, by a key like {key}."
            )
        if found:
            return found[0]
    return None
