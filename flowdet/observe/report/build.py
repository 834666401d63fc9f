"""report.json: the frame account, the rates, and what limited them, over the whole run."""

from dataclasses import asdict
from typing import Any

from flowdet.engine.scheduling.scheduler import Scheduler
from flowdet.engine.scheduling.state import Feed
from flowdet.observe.report.reading import take_reading
from flowdet.observe.report.summary import per, summarise

VERSION = 1
SILENT_S = 10.0  # a live source that is silent for this long, and for ten of its usual gaps, is down


def build_report(scheduler: Scheduler, startup_s: float) -> dict[str, Any]:
    return {
        "version": VERSION,
        "graph": scheduler.plan.name,
        "frames": frame_account(scheduler),
        "sources": source_accounts(scheduler),
        "failures": list(scheduler.ledger.account.failures),
        "startup_s": round(startup_s, 3),
        "shared_memory_bytes": scheduler.pool.peak,
        **summarise(scheduler, take_reading(scheduler)),
    }


def frame_account(scheduler: Scheduler) -> dict[str, int]:
    account = scheduler.ledger.account
    return {"read": account.read, "done": account.done, "dropped": account.dropped, "failed": account.failed}


def source_accounts(scheduler: Scheduler) -> dict[str, dict[str, Any]]:
    """A camera that was taken out of the graph keeps its counts."""
    meter, accounts = scheduler.meter, {}
    for name, counts in scheduler.ledger.account.sources.items():
        account = {"read": counts.read, **asdict(counts), "fps": per(meter.frames_of[name], meter.seconds)}
        down = name in scheduler.feeds and _why_down(scheduler.feeds[name], scheduler)
        accounts[name] = account | ({"down": down} if down else {})
    return accounts


def _why_down(feed: Feed, scheduler: Scheduler) -> str | None:
    first_read = scheduler.meter.first_read
    if feed.down or not feed.stage.node.live or feed.ended or first_read is None:
        return feed.down
    if feed.next_index >= scheduler.feeding.limit:
        return None
    if not feed.frames_read:
        return "it has given no frame."
    silence = scheduler.feeding.asked_until - feed.last_read_at
    usual = (feed.last_read_at - first_read) / feed.frames_read
    return f"it has given no frame for {silence:.0f} s." if silence > max(SILENT_S, 10 * usual) else None
