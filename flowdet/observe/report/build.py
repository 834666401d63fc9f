"""report.json: the frame account, the rates, and what limited them, over the whole run."""

from typing import Any

from flowdet.engine.scheduling.scheduler import Scheduler
from flowdet.observe.report.reading import take_reading
from flowdet.observe.report.summary import summarise

VERSION = 1


def build_report(scheduler: Scheduler, startup_s: float) -> dict[str, Any]:
    return {
        "version": VERSION,
        "graph": scheduler.plan.name,
        "frames": frame_account(scheduler),
        "failures": list(scheduler.ledger.account.failures),
        "startup_s": round(startup_s, 3),
        "shared_memory_bytes": scheduler.pool.peak,
        **summarise(scheduler, take_reading(scheduler)),
    }


def frame_account(scheduler: Scheduler) -> dict[str, int]:
    account = scheduler.ledger.account
    return {"read": account.read, "done": account.done, "dropped": account.dropped, "failed": account.failed}
