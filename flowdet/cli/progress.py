"""Progress on stderr: a bar on a terminal, and plain lines anywhere else."""

import contextlib
import datetime
import sys
from collections import deque
from typing import Any

from flowdet.api import log
from flowdet.api.running import Run
from flowdet.engine.statistics import FrameCounts
from flowdet.profiling.report.build import frame_account

RATE_OVER_S = 5.0


def progress_text(before: FrameCounts, after: FrameCounts, seconds: float, total: int | None) -> str:
    """The rate leaves dropped frames out. The time left counts them, as they use up the input too."""
    read, dropped = after.read - before.read, after.dropped - before.dropped
    text = f"{after.read}{'' if total is None else f'/{total}'} frames, {(read - dropped) / seconds:.1f}/s"
    if total is not None and read:
        text += f", {datetime.timedelta(seconds=round(max(0, total - after.read) * seconds / read))} left"
    lost = (("dropped", after.dropped), ("failed", after.failed))
    return text + "".join(f", {count} {word}" for word, count in lost if count)


class Progress:
    """A watcher for `Run.execute`. Messages go through `tell`, so that they do not tear the bar."""

    def __init__(self) -> None:
        self.on_terminal = log.log_format == "plain" and sys.stderr is not None and sys.stderr.isatty()
        self.bar: Any = None
        self.samples: deque[tuple[float, FrameCounts]] = deque()
        self.due = 0.0
        self.interval = 0.1 if self.on_terminal else 2.0

    def tell(self, text: str) -> None:
        if self.bar:
            with contextlib.suppress(OSError):  # the terminal has closed
                self.bar.console.print(f"flowdet: {text}", markup=False, highlight=False, soft_wrap=True)
        else:
            log.warn(text)

    def __call__(self, run: Run, now: float) -> None:
        if now < self.due or not (statistics := run.scheduler.statistics()).last_done:
            return
        account = statistics.frames
        self.samples.append((now, account))
        self.due = now + self.interval
        while len(self.samples) > 2 and now - self.samples[0][0] > RATE_OVER_S:
            self.samples.popleft()
        if len(self.samples) < 2:
            return
        (then, before), total = self.samples[0], run.plan.total
        text = progress_text(before, account, now - then, total)
        if self.on_terminal:
            with contextlib.suppress(OSError):
                self.draw(text, account.read, total)
        else:
            log.say(text, frames=frame_account(account))
            self.interval = min(1.2 * self.interval, 60.0)  # a log of a long run stays short

    def draw(self, text: str, completed: int, total: int | None) -> None:
        if self.bar is None:
            from rich import console, progress

            columns = (progress.BarColumn(), progress.TextColumn("{task.description}"))
            self.bar = progress.Progress(
                *columns,
                console=console.Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
            )
            self.bar.add_task(text, total=total)
            self.bar.start()
        self.bar.update(self.bar.task_ids[0], description=text, completed=completed, refresh=True)

    def close(self) -> None:
        if self.bar:
            with contextlib.suppress(OSError):
                self.bar.stop()
            self.bar = None
