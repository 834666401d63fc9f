"""The run folder: choosing it, holding it against other runs, and deciding whether it can be resumed."""

import contextlib
import glob
import itertools
import json
import os
import time
from pathlib import Path
from typing import Any

from flowdet.api.disk_budget import DiskBudget
from flowdet.engine.resume import journal
from flowdet.engine.resume.choices import with_earlier_choices
from flowdet.engine.resume.fingerprint import InputDigests, fingerprint
from flowdet.engine.resume.recorder import UNSYNCED, CheckpointRecorder, last_recorded
from flowdet.engine.resume.restart import plan_restart
from flowdet.engine.scheduling.progress import Checkpoint
from flowdet.errors import FlowdetError, GraphError
from flowdet.files import write_whole, writing
from flowdet.files.text import some
from flowdet.graph.plan import Plan
from flowdet.platform.disk import lock_folder, sync, with_slashes

RUNS = Path("runs")
CHANGES = "changes.jsonl"
CHANGES_VERSION = 1
_SPARE_BYTES = 16 << 10
_FOLDERS = ("pictures", "labels", "board", "video", "recordings")
_OF_EVAL = ("metrics.json", "precision-recall.svg")
_OF_PROFILE = ("profile.json", "profile.html", "trace.json", "timings.yaml")
_RECORDS = (journal.NAME, UNSYNCED.format("*"), "report.json", "graph.yaml", CHANGES)
# Where any of these is there already, or a file that a node declares, a run could write over something.
_OUTPUTS = (*_RECORDS, *_OF_EVAL, *_OF_PROFILE, "detections*", *_FOLDERS)


class RunFolder:
    def __init__(self, plan: Plan, out: Path | None, resume: bool) -> None:
        """Raises GraphError, having changed nothing, if the run cannot go there."""
        if resume and out is None:
            raise GraphError("--resume needs --out, the folder of the run to continue.")
        self.inputs = InputDigests(plan)
        self.start = Checkpoint()
        self.notes: list[str] = []
        self._lock = -1
        try:
            self.shown = _new_folder(plan.name) if out is None else out
            self.path = self.shown.absolute()
            self.path.mkdir(parents=True, exist_ok=True)
            self._take_lock()
            facts = fingerprint(plan)
            changes = []
            if resume and (self.path / journal.NAME).exists():
                changes = self._check_resume(plan, facts)
            else:
                self._check_unused(resume, plan.file_patterns)
            self.disk_budget = disk_budget_for(plan, self.path)
            if self.disk_budget:
                self.disk_budget.trim()  # before anything is written, since the disk may be full
            if changes:
                self._record_changes(changes)
            live = any(node.live for node in plan.nodes.values())
            self.recorder = CheckpointRecorder(self.path, facts, self.inputs, live)
            self.recorder.commit(self.start, has_data=resume)
            write_whole(self.path / "graph.yaml", plan.to_yaml().encode(errors="backslashreplace"))
        except OSError as error:
            self._unlock()
            reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise GraphError(
                f"cannot write to {out or RUNS}: {reason}. Choose another folder with --out."
            ) from None
        except FlowdetError as error:
            self._unlock()
            raise GraphError(str(error)) from None

    def write_report(self, report: dict[str, Any], last: bool) -> None:
        """Earlier reports end in blanks, so that on a full disk the last can take their place."""
        path = self.path / "report.json"
        content = json.dumps(report, indent=2).encode() + b"\n"
        with writing(path):
            try:
                if last:
                    write_whole(path, content, before_rename=sync)
                else:
                    with contextlib.suppress(PermissionError):  # on Windows, a program has it open
                        write_whole(path, content + b" " * _SPARE_BYTES)
            except OSError:
                if not last or len(content) > path.stat().st_size:
                    raise
                with path.open("r+b") as file:
                    file.write(content)
                    file.truncate()

    def close(self) -> None:
        self.recorder.join()
        self._unlock()

    def _unlock(self) -> None:
        if self._lock >= 0:
            os.close(self._lock)
            self._lock = -1

    def _take_lock(self) -> None:
        try:
            self._lock = lock_folder(self.path)
        except BlockingIOError:
            raise FlowdetError(
                f"another run is using {self.shown}. Wait for it, or choose another folder with --out."
            ) from None

    def _check_unused(self, resume: bool, declared: list[str]) -> None:
        matches = (glob.iglob(one, root_dir=self.path, recursive=True) for one in (*_OUTPUTS, *declared))
        # A pattern that ends in ** matches its own folder too, with a slash at the end.
        found = next((name for names in matches for name in names if os.path.basename(name)), None)
        if found and resume:
            raise FlowdetError(
                f"{self.shown} has no {journal.NAME} to resume from. Run again in a new folder."
            )
        if found == journal.NAME:
            raise FlowdetError(
                f"{self.shown} holds an earlier run. Continue it with --resume, or "
                "choose another folder with --out."
            )
        if found:
            raise FlowdetError(
                f"{self.shown} already holds {with_slashes(found)}. Choose another folder with --out."
            )

    def _check_resume(self, plan: Plan, facts: dict[str, object]) -> list[str]:
        """Returns what has changed in the graph."""
        restart = plan_restart(plan, facts, last_recorded(self.path, facts), self.inputs)
        if restart.refusals:
            listed = "".join(f"\n  - {reason}" for reason in restart.refusals)
            raise FlowdetError(
                f"cannot resume {self.shown}:{listed}\nMend that, or run again in a new folder."
            )
        self.start, self.notes = restart.checkpoint, restart.warnings
        return restart.changes

    def _record_changes(self, changes: list[str]) -> None:
        entry = {
            "version": CHANGES_VERSION,
            "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "from_index": self.start.positions,
            "changes": changes,
        }
        with (self.path / CHANGES).open("a") as file:
            print(json.dumps(entry), file=file)
        self.notes.append(f"the graph has changed, as {CHANGES} records: {some(changes)}.")


def disk_budget_for(plan: Plan, folder: Path) -> DiskBudget | None:
    traits = [node.traits for node in plan.nodes.values()]
    return DiskBudget(folder, plan.disk, traits, _RECORDS) if plan.disk else None


def plan_to_resume(plan: Plan, out: Path) -> Plan:
    try:
        before = last_recorded(out).graph
    except FlowdetError:
        return plan  # RunFolder says what is wrong with the journal
    return with_earlier_choices(plan, before)


def _new_folder(graph: str) -> Path:
    RUNS.mkdir(exist_ok=True)
    stem = f"{graph}-{time.strftime('%Y%m%d-%H%M%S')}"
    for number in itertools.count(1):
        folder = RUNS / (stem if number == 1 else f"{stem}-{number}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    return folder
