"""Runs a plan for a command: progress and the dashboard while it goes, then the closing table.

Progress goes to stderr, as a bar on a terminal and as plain lines anywhere else.
"""

import contextlib
import datetime
import itertools
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from flowdet.api import log
from flowdet.api.log import say
from flowdet.api.running import Run, Watcher
from flowdet.cli import STARTED
from flowdet.cli.tables import table
from flowdet.engine.executors.executor import Executor
from flowdet.engine.resume.journal import NAME as JOURNAL
from flowdet.engine.statistics import FrameCounts
from flowdet.graph.plan import Plan
from flowdet.profiling.report.outcome import node_troubles
from flowdet.profiling.report.summary import frame_account

RATE_OVER_S = 5.0


def run_plan(
    plan: Plan,
    executor: Executor,
    out: Path | None,
    *,
    resume: bool = False,
    quiet: bool = False,
    trace: bool = False,
    watchers: Iterable[Watcher] = (),
) -> tuple[Run, dict[str, Any]]:
    """The caller prints the rest, and exits with `run.exit_status`."""
    node_modules = (node.import_path.rpartition(":")[0] for node in plan.nodes.values())
    with log.showing_records(node_modules), contextlib.closing(Progress()) as progress:
        run = Run(plan, executor, out, resume=resume, trace=trace, began=STARTED, tell=progress.tell)
        report = run.execute([*watchers] if quiet else [*watchers, progress])
    if report["error"]:
        if not quiet and report["frames"]["done"]:
            say(f"stopping after {report['frames']['done']} frames, whose results are in {report['folder']}")
        say(report["error"], "error")
    for sentence in node_troubles(report):
        say(sentence, "error")
    return run, report


def closing_text(report: dict[str, Any]) -> str:
    frames, latency = report["frames"], report["latency_ms"]
    # A device with neither slots nor CPUs is only a label, which changes nothing in a run.
    devices = {name for name, device in report["devices"].items() if device["slots"] or device["cpus"]}
    rows = [
        [
            name,
            node["device"] if node["device"] in devices else "",
            f"{node['replicas']} x {node['concurrency']}" if node["concurrency"] > 1 else node["replicas"],
            node["frames"],
            f"{node['mean_ms']:.2f}",
            f"{node['capacity_fps']:.1f}",
            f"{node['busy']:.0%}",
            node["restarts"],
        ]
        for name, node in report["nodes"].items()
    ]
    header = ["node", "device", "replicas", "frames", "mean ms", "capacity/s", "busy", "restarts"]
    has_devices = any(row[1] for row in rows)
    if not has_devices:
        for row in (header, *rows):
            del row[1]
    lines = [table(header, rows, text_columns=2 if has_devices else 1), ""]
    for name, node in report["nodes"].items():
        if node["counts"]:
            lines.append(f"{name}: " + ", ".join(f"{word} {count}" for word, count in node["counts"].items()))
    for name, source in report["sources"].items():
        if len(report["sources"]) > 1:
            counts = "{read} read: {done} done, {dropped} dropped, {failed} failed.".format(**source)
            lines.append(f"{name}: {counts}" + (f" It is down: {source['down']}" if "down" in source else ""))
    lines.append(account_text(frames))
    if report["fps"]:
        lines.append(
            f"{report['fps']:.1f} frames/s over {report['seconds']:.1f} s; latency {latency['p50']:.1f} ms "
            f"(p99 {latency['p99']:.1f})."
        )
        lines.append(report["verdict"]["text"])
    return "\n".join([*lines, *report["leaks"], outputs_text(Path(report["folder"]))])


def account_text(frames: dict[str, int]) -> str:
    return "{read} frames read: {done} done, {dropped} dropped, {failed} failed.".format(**frames)


def outputs_text(folder: Path) -> str:
    paths = sorted(itertools.islice(folder.glob("[!.]*"), 12))
    listed = [f"  {path}{'/' if path.is_dir() else ''}" for path in paths if path.name != JOURNAL]
    return "\n".join(["Results:", *listed])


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


@contextlib.contextmanager
def watched(
    plan: Plan, address: str | None, executor: Executor, out: Path | None
) -> Iterator[tuple[Plan, list[Watcher]]]:
    """The plan to run and the watchers to run it with. An address that will not do refuses the run."""
    if address is None:
        yield plan, []
        return
    from flowdet.dashboard.routes import Dashboard

    dashboard = Dashboard(address, plan, out, inline=executor.inline, local=executor.local)
    with contextlib.closing(dashboard):
        log.say_with_secret(f"the dashboard is at {dashboard.server.url}{dashboard.server.warning}")
        seen: Run | None = None

        def watch(run: Run, now: float) -> None:
            nonlocal seen
            if not seen:
                try:
                    dashboard.settle_in(run.folder.path)
                except OSError as error:
                    log.warn(f"the dashboard's token cannot be kept for the next start: {error.strerror}.")
            seen = run
            if dashboard.is_due(now):
                dashboard.update(run.scheduler.statistics(now), run.notes, _nodes_at_work(executor), now)

        yield dashboard.plan, [watch]
        if seen:
            dashboard.finish(seen.scheduler.statistics(), seen.report())


def _nodes_at_work(executor: Executor) -> dict[str, float]:
    """Since when each has been in its oldest call. Of a shared process, only the node whose turn it is."""
    newest_first = sorted(executor.running_tasks(), key=lambda running: -running[2])
    return {executor.node_at_work(worker).name: since for worker, _, since in newest_first}
