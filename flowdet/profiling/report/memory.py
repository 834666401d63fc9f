"""Each node's memory in a summary, the nodes that leak, and whether more replicas would fit."""

from collections.abc import Mapping, Sequence
from typing import Any

from flowdet.engine.statistics import MemoryUse
from flowdet.profiling.report.processes import by_process
from flowdet.profiling.report.units import size

MB = 1e6


def memory_figures(replicas: Sequence[MemoryUse], sharers: int = 1) -> dict[str, Any]:
    """The nodes that share a process get equal parts, as the system counts only the whole."""
    return {
        "memory_mb": round(sum(use.bytes for use in replicas) / sharers / MB, 1),
        "peak_memory_mb": round(sum(use.peak_bytes for use in replicas) / sharers / MB, 1),
        "memory_growth_mb_per_s": round(sum(use.bytes_per_s for use in replicas) / sharers / MB, 4),
        "leaking": any(use.leaking for use in replicas),
    }


def leak_sentences(nodes: Mapping[str, Any]) -> list[str]:
    sentences = []
    for name, node in by_process(nodes).items():
        if node["leaking"] and node["memory_growth_mb_per_s"]:  # a simulation knows of no rate
            members = ", ".join(f'"{one}"' for one in node["members"])
            who = f'One of {members}, in the process "{node["process"]}",' if node["process"] else f'"{name}"'
            sentences.append(
                f"{who} seems to leak memory: it holds {size(node['memory_mb'] * MB)}, and gains "
                f"{size(node['memory_growth_mb_per_s'] * MB)} a second."
            )
    return sentences
