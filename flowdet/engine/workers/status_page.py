"""A few words of shared memory for each worker: the task in hand, and since when.

A "done" can die with its sender, and a hung worker sends nothing. These words are always current, so a
crash or a hang is blamed on the right frame. Each has one writer, so there is no lock.
"""

from flowdet.graph.plan import MAX_WORKERS
from flowdet.platform.shared_memory import SharedMemory

ROWS = MAX_WORKERS
_WORDS = 8  # a cache line for each worker
SIZE = (ROWS + 1) * _WORDS * 8


class StatusPage:
    def __init__(self, memory: SharedMemory, create: bool = False) -> None:
        if create:
            memory.add_segment(0, SIZE)
        self._words = memoryview(memory.map(0, SIZE, writable=True)).cast("d")

    def close(self) -> None:
        self._words.release()

    def begin(self, row: int, task: int, now: float) -> None:
        self._words[row * _WORDS + 1] = now
        self._words[row * _WORDS] = task

    def enter(self, row: int, member: int, now: float) -> None:
        """Says which of the worker's nodes is beginning to work."""
        self._words[row * _WORDS + 1] = now
        self._words[row * _WORDS + 2] = member

    def current_member(self, row: int) -> int:
        return int(self._words[row * _WORDS + 2])

    def end(self, row: int) -> None:
        self._words[row * _WORDS] = 0

    def current_task(self, row: int) -> tuple[int, float]:
        """The id of the task in hand, or 0 between tasks, and when the last task began."""
        return int(self._words[row * _WORDS]), self._words[row * _WORDS + 1]

    @property
    def stopping(self) -> bool:
        """Set by the supervisor, so that queued tasks are not begun."""
        return bool(self._words[ROWS * _WORDS])

    @stopping.setter
    def stopping(self, value: bool) -> None:
        self._words[ROWS * _WORDS] = value
