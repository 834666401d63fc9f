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
    from flowdet.observe.dashboard.routes import Dashboard

    with contextlib.closing(Dashboard(address, plan, executor)) as dashboard:
        warning = "" if dashboard.server.private else " Anyone who can reach it sees the pictures."
        say(f"the dashboard is at {dashboard.server.url}{warning}")

        def watch(run: Run, now: float) -> None:
            if dashboard.is_due(now):
                dashboard.update(run.scheduler.statistics(now), run.notes, now)

        yield dashboard.plan, [watch]
