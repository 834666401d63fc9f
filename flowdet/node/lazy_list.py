"""A list whose items are made when they are asked for, so that a billion cost no memory."""

import sys
from collections.abc import Callable, Sequence
from typing import Any


class LazyList(Sequence[Any]):
    def __init__(self, length: int, item_at: Callable[[int], Any]) -> None:
        self._indices, self._item_at = range(min(length, sys.maxsize)), item_at

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._indices[index]
        return list(map(self._item_at, chosen)) if isinstance(chosen, range) else self._item_at(chosen)


def repeated(once: Sequence[Any], times: int) -> Sequence[Any]:
    return LazyList(len(once) * times, lambda index: once[index % len(once)])
