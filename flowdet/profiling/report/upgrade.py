"""Turns a report or a profile that an earlier release wrote into today's form, where it is read."""

from typing import Any

from flowdet.profiling.report.units import MB


def upgrade_summary(summary: dict[str, Any]) -> None:
    """Adds the figures that were not there yet. Of memory, the profiles of 0.1 have only `memory_bytes`."""
    _add_missing(summary, leaks=[], spare_memory_mb=None)
    supervisor = summary["supervisor"]
    _add_missing(supervisor, upkeep_cores=0, memory_mb=_memory_mb(supervisor))
    for node in summary["nodes"].values():
        _add_missing(node, process=None, leaking=False, concurrency=1, failed=0, crashes=0)
        for one in (node, *node.get("by_replica", ())):
            _add_missing(one, peak_memory_mb=_memory_mb(one) or 0, memory_growth_mb_per_s=None)
    for edge in summary["edges"]:
        _add_missing(edge, in_process=False)


def _memory_mb(figures: dict[str, Any]) -> float | None:
    return figures["memory_bytes"] / MB if "memory_bytes" in figures else None


def _add_missing(figures: dict[str, Any], **defaults: Any) -> None:
    for key, value in defaults.items():
        figures.setdefault(key, value)
