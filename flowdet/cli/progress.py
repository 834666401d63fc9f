"""Progress on stderr: a bar on a terminal, and plain lines anywhere else."""

import contextlib
import datetime
import sys
from collections import deque
from typing import Any

from flowdet.api.running import Run, say

RATE_OVER_S = 5.0


class Progress:
    """A watcher for `Run.execute`. Messages go through `tell`, so that they do not tear the bar."""

    def __init__(self) -> None:
        self.on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self.bar: Any = None
        self.samples: deque[tuple[float, int]] = deque()
        self.due = 0.0
        self.interval = 0.1 if self.on_terminal else 2.0

    def tell(self, text: str) -> None:
        if self.bar:
            with contextlib.suppress(OSError):  # the terminal has closed
                self.bar.console.print(f"flowdet: {text}", markup=False, highlight=False, soft_wrap=True)
        else:
            say(text)

    def __call__(self, run: Run, now: float) -> None:
        if now < self.due or not (statistics := run.scheduler.statistics()).last_done:
            return
        account = statistics.frames
        self.samples.append((now, account.done + account.failed))
        self.due = now + self.interval
        while len(self.samples) > 2 and now - self.samples[0][0] > RATE_OVER_S:
            self.samples.popleft()
        if len(self.samples) < 2:
            return
        (then, before), (_, after) = self.samples[0], self.samples[-1]
        rate, total = (after - before) / (now - then), run.plan.total
        text = f"{account.read}{'' if total is None else f'/{total}'} frames, {rate:.1f}/s"
        if total is not None and rate:
            text += f", {datetime.timedelta(seconds=round(max(0, total - account.read) / rate))} left"
        text += "".join(
            f", {n} {word}" for word, n in (("dropped", account.dropped), ("failed", account.failed)) if n
        )
        if self.on_terminal:
            with contextlib.suppress(OSError):
                self.draw(text, account.read, total)
        else:
            say(text)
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
