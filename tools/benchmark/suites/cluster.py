"""The Ray executor on one machine, and the costs from which its rate on many is projected."""

from collections.abc import Iterator

from tools.benchmark.contest import Contest, Entrant, Median, Setup, Target, ratio
from tools.benchmark.launch import Program
from tools.benchmark.suites.detection import GRAPH, pairs_job

ON_RAY = Program("graph", ("ray",), isolated=True)
DRIVER = Program("ray_driver", ("ray",), isolated=True)


def ray(setup: Setup) -> Iterator[Contest]:
    """`--executor ray` against the process executor, and a projection to 10 and 100 machines."""
    one_machine = Contest(
        "dod on one machine, no drawing",
        pairs_job(setup, 64 * setup.cores),
        [Entrant("process", GRAPH), Entrant("ray", ON_RAY, {"executor": "ray"})],
        [ratio("ray", "process", at_least=0.85)],
        also=["startup_s", "boxes"],
    )
    yield one_machine

    def ceiling(median: Median) -> float:
        """The driver's supervisor and the writer have one core each."""
        return 1000 / max(median("driver"), median("driver", "writer_ms"))

    def projected(machines: int) -> Target:
        return Target(
            f"PROJECTION, not measured: {machines} such machines and a driver",
            lambda median: min(machines * one_machine.median("ray"), ceiling(median)),
            unit=" frames/s",
        )

    yield Contest(
        "What a frame costs the driver, with the machine's nodes stubbed",
        pairs_job(setup, 4000, quick_frames=400),
        [Entrant("driver", DRIVER)],
        [
            projected(10),
            projected(100),
            Target("PROJECTION: the driver's ceiling", ceiling, unit=" frames/s"),
        ],
        figure="driver_ms",
        unit="driver_ms",
        also=["writer_ms", "reply_bytes"],
        once=True,
    )
