"""/metrics. Totals are counters, so that Prometheus can take rates over any stretch."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from flowdet.engine.scheduling.meter import Histogram
from flowdet.observe.dashboard.monitor import Snapshot
from flowdet.observe.report.reading import together

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
LATENCY_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


def metrics_text(snapshot: Snapshot) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Collector(snapshot))
    return generate_latest(registry)


class _Collector(Collector):
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot

    def collect(self) -> Iterator[Metric]:
        state, whole = self.snapshot.state, self.snapshot.whole
        nodes = state["nodes"]
        totals = {name: together(whole.replicas[name].values()) for name in nodes}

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

        counters: dict[str, tuple[str, dict[str, float]]] = {
            "frames": ("Frames that a node has worked on.", {name: t.frames for name, t in totals.items()}),
            "working_seconds": (
                "Its replicas' time at work.",
                {name: t.working for name, t in totals.items()},
            ),
            "restarts": ("Workers replaced.", {name: node["restarts"] for name, node in nodes.items()}),
        }
        for name, (meaning, values) in counters.items():
            counter = CounterMetricFamily(f"flowdet_node_{name}", meaning, labels=["node"])
            for node, value in values.items():
                counter.add_metric([node], value)
            yield counter
        for name, key, meaning in (
            ("replicas", "replicas", "A node's processes."),
            ("busy_ratio", "busy", "The share of the time that a replica worked, lately."),
            ("queue_frames", "queue", "Frames that were ready for a node and waiting, lately."),
        ):
            gauge = GaugeMetricFamily(f"flowdet_node_{name}", meaning, labels=["node"])
            for node, figures in nodes.items():
                gauge.add_metric([node], figures[key])
            yield gauge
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
