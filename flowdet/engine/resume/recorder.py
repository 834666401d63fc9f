"""Keeps a run's journal true through kills and power cuts.

The journal must never point past the data. So a thread takes a checkpoint, syncs the run folder, and only
then writes that checkpoint. The journal therefore lags, which costs a run over files a little rework.

That lag would cost a camera the results written meanwhile. So a run with live sources also writes each
checkpoint at once to a second, unsynced journal. That is as good as the files themselves for as long as the
machine stays up, and is named after this boot so that it is ignored afterwards.
"""

import threading
from pathlib import Path
from typing import Any

from flowdet.engine.resume import journal
from flowdet.engine.resume.fingerprint import InputDigests
from flowdet.engine.resume.journal import Journal, Recorded, read_journal
from flowdet.engine.resume.syncing import FolderSync
from flowdet.engine.scheduling.progress import Checkpoint
from flowdet.errors import FlowdetError
from flowdet.files import writing
from flowdet.platform.machine import boot_id

SYNC_EVERY_S = 0.5
SYNC_COST = 0.1  # the share of a core that syncing may take, however many files there are
UNSYNCED = ".journal-{}.jsonl"


def last_recorded(folder: Path, today: dict[str, Any] | None = None) -> Recorded:
    unsynced = folder / UNSYNCED.format(boot_id())
    return read_journal(unsynced if unsynced.exists() else folder / journal.NAME, today)


class CheckpointRecorder:
    """Its methods are for one thread, the supervisor's."""

    def __init__(self, folder: Path, graph: dict[str, Any], inputs: InputDigests, live: bool) -> None:
        self._inputs = inputs
        self._folder = folder
        self._sync_folder = FolderSync(folder)
        self._journal = Journal(folder / journal.NAME, graph, synced=True)
        self._unsynced = Journal(folder / UNSYNCED.format(boot_id()), graph, synced=False) if live else None
        # The newest checkpoint that is yet to be synced.
        self._waiting: tuple[Checkpoint, dict[str, str]] | None = None
        self._thread: threading.Thread | None = None
        self._sync_at = 0.0
        self._error: FlowdetError | None = None

    def record(self, checkpoint: Checkpoint) -> None:
        """Returns quickly. The checkpoint reaches the synced journal later, through `tick`."""
        self._waiting = (checkpoint, self._inputs.up_to(checkpoint.positions))
        if self._unsynced:
            self._unsynced.write(*self._waiting)

    def tick(self, now: float) -> None:
        """Starts a sync if one is due, and raises the error of an earlier one. Call it after `record`."""
        if self._thread and self._thread.is_alive():
            return
        if self._error:
            raise self._error
        if self._waiting and now >= self._sync_at:
            (checkpoint, inputs), self._waiting = self._waiting, None
            self._sync_at = now + max(SYNC_EVERY_S, self._sync_folder.cost_s / SYNC_COST)
            self._thread = threading.Thread(
                target=self._commit_in_background,
                args=(checkpoint.copy(), inputs),
                name="journal",
                daemon=True,
            )
            self._thread.start()

    def commit(self, checkpoint: Checkpoint, has_data: bool = True) -> None:
        """Returns once the data and the checkpoint are on the disk. A new run has no data yet."""
        self.join()
        self._waiting = None
        write = self._commit if has_data else self._journal.write
        write(checkpoint, self._inputs.up_to(checkpoint.positions))
        with writing(self._folder):
            for path in self._folder.glob(UNSYNCED.format("*")):
                path.unlink()
        if self._unsynced:
            self._unsynced.restart()

    def join(self) -> None:
        if self._thread:
            self._thread.join()

    def _commit(self, checkpoint: Checkpoint, inputs: dict[str, str]) -> None:
        with writing(self._folder):
            self._sync_folder()
        self._journal.write(checkpoint, inputs)

    def _commit_in_background(self, checkpoint: Checkpoint, inputs: dict[str, str]) -> None:
        try:
            self._commit(checkpoint, inputs)
        except FlowdetError as error:
            self._error = error
