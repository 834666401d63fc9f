"""report.json: the frame account, the rates, and what limited them."""

from typing import Any

from flowdet.engine.meter import Histogram, NodeTimes
from flowdet.engine.scheduler import Scheduler
from flowdet.engine.state import Stage

VERSION = 1
CORES_FULL = 0.8


def build_report(scheduler: Scheduler, startup_s: float) -> dict[str, Any]:
    meter, account = scheduler.meter, scheduler.ledger.account
    seconds = meter.seconds
    nodes = {name: _node(stage, meter.nodes[name], seconds) for name, stage in scheduler.stages.items()}
    for name, counts in scheduler.plan.tallies.items():
        if name in nodes:
            nodes[name]["counts"] = {**counts, **nodes[name]["counts"]}
    bottleneck, kind = _bottleneck(scheduler, nodes)
    return {
        "version": VERSION,
        "graph": scheduler.plan.name,
        "frames": {
            "read": account.read,
            "done": account.done,
            "dropped": account.dropped,
            "failed": account.failed,
        },
        "failures": list(account.failures),
        "startup_s": round(startup_s, 3),
        "seconds": round(seconds, 6),
        "fps": _rate(meter.frames, seconds),
        "latency_ms": _percentiles(meter.latency),
        "bottleneck": bottleneck,
        "bottleneck_kind": kind,
        "cores": scheduler.cores,
        "shared_memory_bytes": scheduler.pool.resident,
        "nodes": nodes,
    }


def _rate(count: float, seconds: float) -> float:
    return round(count / seconds, 3) if seconds > 0 else 0.0


def _percentiles(histogram: Histogram) -> dict[str, float]:
    return {
        name: round(1000 * histogram.percentile(share), 3) for name, share in (("p50", 0.5), ("p99", 0.99))
    }


def _node(stage: Stage, times: NodeTimes, seconds: float) -> dict[str, Any]:
    frames, working = int(times.total("frames")), times.total("working")
    return {
        "replicas": stage.replicas,
        "device": stage.node.device,
        "frames": frames,
        "fps": _rate(frames, seconds),
        "capacity_fps": _rate(frames * stage.replicas, working),
        "mean_ms": round(1000 * working / frames, 4) if frames else 0.0,
        "busy": min(1.0, _rate(working, seconds * stage.replicas)),
        "restarts": times.restarts,
        "counts": dict(times.tallies),
    }


def _bottleneck(scheduler: Scheduler, nodes: dict[str, dict[str, Any]]) -> tuple[str, str]:
    meter = scheduler.meter
    stages = [stage for stage in scheduler.stages.values() if not stage.side and not stage.node.live]
    stages = stages or list(scheduler.stages.values())

    def total(stage: Stage, attribute: str) -> float:
        return meter.nodes[stage.node.name].total(attribute)

    def device_load(stage: Stage) -> float:
        device = scheduler.plan.devices.get(stage.node.device or "")
        if device is None or not device.slots:
            return 0.0
        return sum(total(s, "working") for s in stages if s.node.device == stage.node.device) / device.slots

    busiest = max(stages, key=lambda stage: total(stage, "working") / stage.replicas)
    fullest = max(stages, key=lambda stage: (device_load(stage), total(stage, "working")))
    if device_load(fullest) >= total(busiest, "working") / busiest.replicas > 0:
        return fullest.node.name, "device"
    if sum(total(stage, "cpu") for stage in stages) > CORES_FULL * scheduler.cores * meter.seconds > 0:
        return max(stages, key=lambda stage: total(stage, "cpu")).node.name, "cores"
    return busiest.node.name, "node"
