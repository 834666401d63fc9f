"""The spellings under which two ports' keys may match. The one that pairs the most files wins.

Keys are tried as they are, then without modality words, then without whatever else sets all of one
port's names apart.
"""

import os
import re
from collections.abc import Callable, Iterator

from flowdet.media.inputs import dji, modality

Keys = list[list[str]]  # for each port, for each of its files


def best_keys(keys_as_listed: Keys) -> Keys:
    best: Keys = []
    most, complete = -1, min(map(len, keys_as_listed))
    for keys in _candidates([list(map(modality.composed, names)) for names in keys_as_listed]):
        if len(keys) == 1:
            return keys
        if (count := len(set(keys[0]).intersection(*keys[1:]))) > most:
            best, most = keys, count
        if most == complete:
            break
    return best


def _candidates(keys: Keys) -> Iterator[Keys]:
    def each(change: Callable[[str], str], source: Keys) -> Keys:
        return [list(map(change, names)) for names in source]

    yield keys
    plain = each(lambda key: modality.split(key)[0], keys)
    yield _with_shot_times(plain)
    yield _with_shot_times(_without_port_words(plain))
    stems = each(lambda key: key.rpartition("/")[2], plain)
    if all(len(set(names)) == len(names) for names in stems) and _at_most_one_has_folders(plain):
        yield _with_shot_times(stems)


def _with_shot_times(keys: Keys) -> Keys:
    """Gives all files of a DJI shot one time, whatever order the folder lists them in."""
    shot_name = dji.ShotNames()
    spelled = {key: shot_name(key) for names in keys for key in sorted(names) if "dji_" in key.lower()}
    return [[spelled.get(key, key) for key in names] for names in keys]


def _at_most_one_has_folders(keys: Keys) -> bool:
    """Otherwise the folders count: set00/1 is no partner for set01/1."""
    return sum(any("/" in key for key in names) for names in keys) <= 1


def _without_port_words(keys: Keys) -> Keys:
    """Drops a last folder, first word or last word that is in all keys of a port, but not of the others."""
    for pattern in (r"[^/]+/(?=[^/]+$)", r"(?<![^/])[^\W\d_]+[_\-. ]?(?=[^/]+$)", r"[_\-. ]?[^\W\d_]+\d?$"):
        mark = re.compile(pattern)
        marks = [{found[0] if (found := mark.search(key)) else "" for key in names} for names in keys]
        several = all(len(names) > 1 for names in keys)
        if several and all(len(one) == 1 for one in marks) and len(set.union(*marks)) > 1:
            keys = [[mark.sub("", key, count=1) or os.path.basename(key) for key in names] for names in keys]
    return keys
