"""Which labels belong to which frame, and which of their classes to which of a model's. Both go by name."""

import re
import shlex
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from flowdet.errors import FlowdetError, did_you_mean
from flowdet.files.text import some
from flowdet.media.labels import Labels
from flowdet.media.labels.lookup import plain

# Names that public data sets give to the same class.
_SYNONYMS = (
    {"person", "people", "pedestrian", "human"},
    {"bicycle", "bike", "cycle"},
    {"motorcycle", "motorbike", "motor"},
    {"car", "vehicle"},
    {"airplane", "aeroplane", "plane"},
)


@dataclass(frozen=True)
class ClassMatch:
    scored: list[str]
    of_label: dict[str, int]  # a class of the labels -> its place in `scored`
    of_model: dict[str, int]
    only_in_labels: list[str]
    only_in_model: list[str]


def _folded(name: str) -> str:
    return re.sub(r"[\s_\0-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def likely_mapping(in_labels: Iterable[str], in_model: Sequence[str]) -> str:
    """A sentence that offers --map for the classes that seem to be the same, or nothing."""

    def alike(label: str, name: str) -> bool:
        both = {_folded(label).removesuffix("s"), _folded(name).removesuffix("s")}
        return len(both) == 1 or any(both <= words for words in _SYNONYMS)

    pairs = [f"{label}={name}" for label in in_labels for name in in_model if alike(label, name)]
    return f"Did you mean --map {shlex.quote(','.join(pairs))}?" if pairs else ""


def match_classes(labels: Labels, names: Sequence[str], mapping: Mapping[str, str]) -> ClassMatch:
    """`mapping` renames classes on both sides, so that it can also merge some."""
    known = [*labels.classes, *names]
    for old in mapping:
        if _folded(old) not in map(_folded, known):
            raise FlowdetError(
                f'The class mapping renames "{old}", which is no class. {did_you_mean(old, set(known))}'
            )
    renamed = {_folded(old): new for old, new in mapping.items()}

    def called(name: str) -> str:
        return renamed.get(_folded(name), name)

    def label_called(name: str) -> str:
        by_number = labels.numbered and _folded(name) not in renamed and int(name) < len(names)
        return called(names[int(name)] if by_number else name)

    in_labels = {name: _folded(label_called(name)) for name in labels.classes}
    shown = {_folded(called(name)): called(name) for name in names}
    scored = [key for key in shown if key in in_labels.values()]
    if not scored:
        raise FlowdetError(
            f"No class of the labels ({some(labels.classes, 12) or 'they have none'}) is one of the model's"
            f" ({some(list(names), 12) or 'nothing was detected'}). "
            + (likely_mapping(labels.classes, names) or "Match them with --map LABEL=MODEL.")
        )
    return ClassMatch(
        [shown[key] for key in scored],
        {name: scored.index(key) for name, key in in_labels.items() if key in scored},
        {name: scored.index(_folded(called(name))) for name in names if _folded(called(name)) in scored},
        [name for name, key in in_labels.items() if key not in scored],
        [name for name in names if _folded(called(name)) not in scored],
    )


def match_frames(labels: Labels, names: Iterable[str]) -> dict[str, str | None]:
    """Each frame's name -> its key in the labels, or None."""
    keys = labels.find_all(names)
    owners: dict[str, str] = {}
    for name, key in keys.items():
        if key is not None and plain(owners.setdefault(key, name)) != plain(name):
            raise FlowdetError(
                f'The frames "{owners[key]}" and "{name}" both match the labels "{key}".'
                " Point at a folder of labels that has the same subfolders as the images."
            )
    if not owners:
        raise FlowdetError(
            f"No frame has labels. The frames are named like {some(list(keys), 3) or 'nothing'},"
            f" and the labels like {some(list(labels.images), 3) or 'nothing'}."
        )
    return keys
