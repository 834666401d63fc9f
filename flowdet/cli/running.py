"""Runs a plan for a command: progress while it goes, then the closing table and any error."""

import contextlib
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from flowdet.api.log import say
from flowdet.api.running import Run, Watcher
from flowdet.cli import STARTED
from flowdet.cli.progress import Progress
from flowdet.cli.tables import table
from flowdet.engine.executors.executor import Executor
from flowdet.engine.resume.journal import NAME as JOURNAL
from flowdet.graph.plan import Plan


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
    with contextlib.closing(Progress()) as progress:
        run = Run(plan, executor, out, resume=resume, trace=trace, began=STARTED, tell=progress.tell)
        report = run.execute([*watchers] if quiet else [*watchers, progress])
    if report["error"]:
        if not quiet and report["frames"]["done"]:
            say(f"stopping after {report['frames']['done']} frames, whose results are in {report['folder']}")
        say(report["error"], "error")
    return run, report


def closing_text(report: dict[str, Any]) -> str:
    frames, latency = report["frames"], report["latency_ms"]
    rows = [
        (
            name,
            node["device"] or "",
            node["replicas"],
            node["frames"],
            f"{node['mean_ms']:.2f}",
            f"{node['capacity_fps']:.1f}",
            f"{node['busy']:.0%}",
            node["restarts"],
        )
        for name, node in report["nodes"].items()
    ]
    header = ("node", "device", "replicas", "frames", "mean ms", "capacity/s", "busy", "restarts")
    lines = [table(header, rows, text_columns=2), ""]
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
