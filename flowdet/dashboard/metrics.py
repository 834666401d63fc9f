"""/metrics. Totals are counters, so that Prometheus can take rates over any stretch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from flowdet.dashboard.monitor import Snapshot
from flowdet.engine.statistics import Histogram
from flowdet.profiling.report.units import MB

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
LATENCY_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
# The metric's kind and name, the node's figure that it shows, and its meaning.
_FOR_EACH_NODE = (
    (CounterMetricFamily, "frames", "frames", "Frames that a node has worked on."),
    (CounterMetricFamily, "working_seconds", "working", "Its replicas' time at work."),
    (CounterMetricFamily, "restarts", "restarts", "Workers replaced."),
    (GaugeMetricFamily, "replicas", "replicas", "A node's processes."),
    (GaugeMetricFamily, "concurrency", "concurrency", "The calls that each can have in hand at once."),
    (GaugeMetricFamily, "busy_ratio", "busy", "The share of the time that a replica worked, lately."),
    (GaugeMetricFamily, "queue_frames", "queue", "Frames that were ready for a node and waiting, lately."),
    (GaugeMetricFamily, "memory_bytes", "memory", "Its replicas' own memory."),
    (
        GaugeMetricFamily,
        "memory_growth_bytes_per_second",
        "growth",
        "How fast that grows, after the warm-up.",
    ),
    (GaugeMetricFamily, "leaking", "leaking", "1 if its memory grows steadily."),
    (GaugeMetricFamily, "trouble", "troubled", "1 while it says that it cannot do its job."),
)
_FOR_EACH_SOURCE = (
    ("incoming_fps", "Frames that a source gives a second, lately."),
    ("fps", "A source's frames done a second, lately."),
    ("up", "1 while a source delivers, and once it has ended."),
)
_OUTCOMES = ("done", "dropped", "failed")


def metrics_text(snapshot: Snapshot) -> bytes:
    return generate_latest(_Collector(snapshot))


@dataclass
class _Collector(Collector):
    snapshot: Snapshot

    def collect(self) -> Iterator[Metric]:
        state, whole = self.snapshot.state, self.snapshot.whole
        nodes = {}
        for node, recent in state["nodes"].items():
            total = whole.nodes[node].total
            nodes[node] = recent | {
                "frames": total.frames,
                "working": total.working,
                "troubled": "trouble" in recent,
                "memory": round(recent["memory_mb"] * MB),
                "growth": round(recent["memory_growth_mb_per_s"] * MB),
            }

        frames = CounterMetricFamily("flowdet_frames", "Frames, by how they ended.", labels=["outcome"])
        for outcome in _OUTCOMES:
            frames.add_metric([outcome], state["frames"][outcome])
        yield frames
        yield GaugeMetricFamily("flowdet_fps", "Frames done a second, lately.", state["fps"])
        yield _latency(whole.latency)
        yield GaugeMetricFamily("flowdet_cores_used", "Cores in use, lately.", state["cores_used"])
        yield GaugeMetricFamily("flowdet_shared_memory_bytes", "Shared memory.", state["shared_memory_bytes"])
        limit = GaugeMetricFamily("flowdet_bottleneck", "What limits the rate.", labels=["node", "cause"])
        limit.add_metric([state["bottleneck"], state["verdict"]["cause"]], 1)
        yield limit
        yield from _sources(state["sources"])

        for kind, name, key, meaning in _FOR_EACH_NODE:
            metric = kind(f"flowdet_node_{name}", meaning, labels=["node"])
            for node, figures in nodes.items():
                metric.add_metric([node], figures[key])
            yield metric
        events = CounterMetricFamily("flowdet_node_events", "What nodes count.", labels=["node", "event"])
        for node, figures in nodes.items():
            for event, count in figures["counts"].items():
                events.add_metric([node, event.encode(errors="replace").decode()], count)
        yield events


def _sources(sources: Mapping[str, Any]) -> Iterator[Metric]:
    meaning = "A source's frames, by how they ended."
    frames = CounterMetricFamily("flowdet_source_frames", meaning, labels=["source", "outcome"])
    gauges = {
        key: GaugeMetricFamily(f"flowdet_source_{key}", meaning, labels=["source"])
        for key, meaning in _FOR_EACH_SOURCE
    }
    for name, source in sources.items():
        for outcome in _OUTCOMES:
            frames.add_metric([name, outcome], source[outcome])
        figures = source | {"up": source["state"] not in ("starting", "down")}
        for key, gauge in gauges.items():
            gauge.add_metric([name], figures[key])
    yield frames
    yield from gauges.values()


def _latency(histogram: Histogram) -> Metric:
    times = histogram.entries()
    buckets = [(str(bound), sum(n for seconds, n in times if seconds <= bound)) for bound in LATENCY_BOUNDS]
    return HistogramMetricFamily(
        "flowdet_latency_seconds",
        "From reading a frame to its end.",
        buckets=[*buckets, ("+Inf", sum(n for _, n in times))],
        sum_value=sum(seconds * n for seconds, n in times),
    )
