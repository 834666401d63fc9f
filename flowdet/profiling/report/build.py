"""report.json: the frame account, the rates, and what limited them, over the whole run."""

from dataclasses import asdict
from typing import Any

from flowdet.engine.statistics import FrameCounts, RunStatistics
from flowdet.profiling.report.summary import per, summarise

VERSION = 1


def build_report(statistics: RunStatistics, startup_s: float) -> dict[str, Any]:
    return {
        "version": VERSION,
        "graph": statistics.plan.name,
        "frames": frame_account(statistics.frames),
        "sources": source_accounts(statistics),
        "failures": list(statistics.failures),
        "startup_s": round(startup_s, 3),
        "shared_memory_bytes": statistics.peak_memory_bytes,
        **summarise(statistics),
    }


def frame_account(counts: FrameCounts) -> dict[str, int]:
    return {"read": counts.read, **asdict(counts)}


def source_accounts(statistics: RunStatistics) -> dict[str, dict[str, Any]]:
    return {
        name: {
            **frame_account(source.frames),
            "fps": per(source.done, statistics.seconds),
            **({"down": source.down} if source.down else {}),
        }
        for name, source in statistics.sources.items()
    }
