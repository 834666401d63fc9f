"""/metrics. Totals are counters, so that Prometheus can take rates over any stretch."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from flowdet.engine.scheduling.statistics import Histogram
from flowdet.observe.dashboard.monitor import Snapshot

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
LATENCY_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
# The metric's kind and name, the node's figure that it shows, and its meaning.
_FOR_EACH_NODE = (
    (CounterMetricFamily, "frames", "frames", "Frames that a node has worked on."),
    (CounterMetricFamily, "working_seconds", "working", "Its replicas' time at work."),
    (CounterMetricFamily, "restarts", "restarts", "Workers replaced."),
    (GaugeMetricFamily, "replicas", "replicas", "A node's processes."),
    (GaugeMetricFamily, "busy_ratio", "busy", "The share of the time that a replica worked, lately."),
    (GaugeMetricFamily, "queue_frames", "queue", "Frames that were ready for a node and waiting, lately."),
)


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
            nodes[node] = recent | {"frames": total.frames, "working": total.working}

        frames = CounterMetricFamily("flowdet_frames", "Frames, by how they ended.", labels=["outcome"])
        for outcome in ("done", "dropped", "failed"):
            frames.add_metric([outcome], state["frames"][outcome])
        yield frames
        yield GaugeMetricFamily("flowdet_fps", "Frames done a second, lately.", state["fps"])
        yield _latency(whole.latency)
        yield GaugeMetricFamily("flowdet_cores_used", "Cores in use, lately.", state["cores_used"])
        yield GaugeMetricFamily("flowdet_shared_memory_bytes", "Shared memory.", state["shared_memory_bytes"])
        limit = GaugeMetricFamily("flowdet_bottleneck", "What limits the rate.", labels=["node", "cause"])
        limit.add_metric([state["bottleneck"], state["verdict"]["cause"]], 1)
        yield limit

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


def _latency(histogram: Histogram) -> Metric:
    times = histogram.entries()
    buckets = [(str(bound), sum(n for seconds, n in times if seconds <= bound)) for bound in LATENCY_BOUNDS]
    return HistogramMetricFamily(
        "flowdet_latency_seconds",
        "From reading a frame to its end.",
        buckets=[*buckets, ("+Inf", sum(n for _, n in times))],
        sum_value=sum(seconds * n for seconds, n in times),
    )
