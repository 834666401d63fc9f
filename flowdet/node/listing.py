"""A source's `items()`, in whichever form it was given, as a sequence of named entries."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from pathlib import PurePath
from typing import Any, NamedTuple


class Entry(NamedTuple):
    name: str
    time: float | None
    item: Any


class Listing(Sequence[Entry]):
    """Entries are made on demand, so that a million files cost no more than their own list."""

    def __init__(self, items: Iterable[Any], limit: int | None = None) -> None:
        if isinstance(items, Mapping):
            items = ((str(name), item) for name, item in items.items())
        self._items = items if isinstance(items, Sequence) else list(itertools.islice(items, limit))
        self._length = len(self._items) if limit is None else min(limit, len(self._items))
        cut_off = not isinstance(items, Sequence) and limit is not None
        self.whole_length = None if cut_off else len(self._items)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Entry:  # type: ignore[override]
        if not 0 <= index < self._length:
            raise IndexError(index)
        item = self._items[index]
        if isinstance(item, Entry):
            return item
        if type(item) is tuple and len(item) == 2 and isinstance(item[0], str):
            return Entry(item[0], None, item[1])
        if isinstance(item, Mapping):
            time = item.get("time")
            return Entry(str(item.get("name", index)), float(time) if isinstance(time, Real) else None, item)
        if isinstance(item, PurePath):
            return Entry(item.stem, None, item)
        return Entry(str(item if isinstance(item, str | int) else index), None, item)
