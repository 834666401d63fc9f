"""Puts a dashboard on a run."""

import contextlib
from collections.abc import Iterator

from flowdet.api.log import say
from flowdet.api.running import Run, Watcher
from flowdet.engine.executors.executor import Executor
from flowdet.graph.plan import Plan


@contextlib.contextmanager
def watched(plan: Plan, address: str | None, executor: Executor) -> Iterator[tuple[Plan, list[Watcher]]]:
    """The plan to run and the watchers to run it with. An address that will not do refuses the run."""
    if address is None:
        yield plan, []
        return
    from flowdet.dashboard.routes import Dashboard

    dashboard = Dashboard(address, plan, inline=executor.inline, local=executor.local)
    with contextlib.closing(dashboard):
        warning = "" if dashboard.server.private else " Anyone who can reach it sees the pictures and clips."
        say(f"the dashboard is at {dashboard.server.url}{warning}")
        seen: Run | None = None

        def watch(run: Run, now: float) -> None:
            nonlocal seen
            seen, dashboard.folder = run, run.folder.path
            if dashboard.is_due(now):
                dashboard.update(run.scheduler.statistics(now), run.notes, _nodes_at_work(executor), now)

        yield dashboard.plan, [watch]
        if seen:
            dashboard.finish(seen.scheduler.statistics(), seen.report())


def _nodes_at_work(executor: Executor) -> dict[str, float]:
    """Since when each has been in its oldest call. Of a shared process, only the node whose turn it is."""
    newest_first = sorted(executor.running_tasks(), key=lambda running: -running[2])
    return {executor.node_at_work(worker).name: since for worker, _, since in newest_first}
