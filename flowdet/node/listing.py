"""A source's `items()`, in whichever form it was given, as a sequence of named entries."""

import itertools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from pathlib import PurePath
from typing import Any, NamedTuple


class Entry(NamedTuple):
    name: str
    time: float | None
    item: Any

    @property
    def is_key_frame(self) -> bool:
        """Only for an entry of `seekable_items`."""
        return bool(self.item.get("key_frame"))


class Listing(Sequence[Entry]):
    """Entries are made on demand, so that a million files cost no more than their own list."""

    def __init__(self, items: Iterable[Any], limit: int | None = None) -> None:
        if isinstance(items, Mapping):
            items = ((str(name), item) for name, item in items.items())
        self._items = items if isinstance(items, Sequence) else list(itertools.islice(items, limit))
        self._length = len(self._items) if limit is None else min(limit, len(self._items))
        may_be_cut_off = not isinstance(items, Sequence) and limit is not None
        self.whole_length = None if may_be_cut_off else len(self._items)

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


class LazyList(Sequence[Any]):
    """A list whose items are made when they are asked for, so that a billion cost no memory."""

    def __init__(self, length: int, item_at: Callable[[int], Any]) -> None:
        self._indices, self._item_at = range(min(length, sys.maxsize)), item_at

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._indices[index]
        return list(map(self._item_at, chosen)) if isinstance(chosen, range) else self._item_at(chosen)


def repeated(once: Sequence[Any], times: int) -> Sequence[Any]:
    return LazyList(len(once) * times, lambda index: once[index % len(once)])
