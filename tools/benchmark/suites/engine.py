"""The engine alone, with nodes that do next to nothing. These need no data."""

from collections.abc import Iterator

from tools.benchmark.contest import Contest, Entrant, Setup, Target, ratio
from tools.benchmark.launch import Program

FRAME = 640 * 640 * 4  # one packed tensor
LARGE = 3840 * 2160 * 3

FLOWDET = Program("chain_flowdet")
QUEUE = Program("chain_queue")
QUEUE_AS_IT_COMES = Program("chain_queue", tuned_malloc=False)
DORA = Program("chain_dora", ("dora", "dora_cli"), outside=True, isolated=True, lossy=True, locks_memory=True)
ICEORYX2 = Program("chain_iceoryx2", ("iceoryx2",), outside=True, isolated=True)


def _job(setup: Setup, size: int, **more: object) -> dict[str, object]:
    return {"size": size, "seconds": setup.sized(1.2, 0.4), "processes": 3, "in_place": False} | more


def _entrants(depth: int, windows: list[int]) -> list[Entrant]:
    return [
        Entrant("flowdet", FLOWDET),
        Entrant("dora-rs", DORA, forms=[{"window": window} for window in windows]),
        Entrant("iceoryx2", ICEORYX2, {"depth": depth}, [{"nap_s": 0}, {"nap_s": 5e-5}]),
    ]


def transport(setup: Setup) -> Iterator[Contest]:
    """1.6 MB, 64 B and 24 MB through three processes."""
    yield Contest(
        "1.6 MB through three processes, a fresh array each",
        _job(setup, FRAME),
        [
            *_entrants(8, [4, 8]),
            Entrant("Queue", QUEUE, {"depth": 8}),
            Entrant("Queue as it comes", QUEUE_AS_IT_COMES, {"depth": 8}),
            Entrant("flowdet, written in place", FLOWDET, {"in_place": True}),
        ],
        [
            ratio("flowdet", "Queue", at_least=30),
            ratio("flowdet", "Queue as it comes", at_least=20),
            ratio("flowdet", "dora-rs", at_least=2),
            ratio("flowdet", "iceoryx2"),
        ],
        unit="messages/s",
    )
    yield Contest(
        "64 B through three processes",
        _job(setup, 64),
        [
            *_entrants(128, [32, 64]),
            Entrant("Queue", QUEUE, {"depth": 128}),
            Entrant("flowdet, one shared process", FLOWDET, {"keys": {"process": "all"}}),
        ],
        [
            ratio("flowdet", "dora-rs", at_least=1.5),
            ratio("flowdet", "Queue"),
            ratio("flowdet", "iceoryx2"),
            ratio("flowdet, one shared process", "Queue", at_least=1),
        ],
        unit="messages/s",
    )
    yield Contest(
        "24 MB through three processes, written in place",
        _job(setup, LARGE, in_place=True, seconds=setup.sized(1.5, 1)),
        _entrants(4, [2, 4]),
        [ratio("flowdet", "dora-rs", at_least=2), ratio("flowdet", "iceoryx2")],
        unit="messages/s",
    )


def latency(setup: Setup) -> Iterator[Contest]:
    """One hop of 1.6 MB at 100 frames/s."""
    yield Contest(
        "One hop of 1.6 MB at 100 frames/s, from a finished array to the next node's hands",
        _job(setup, FRAME, processes=2, rate=100, seconds=setup.sized(2, 0.4)),
        [Entrant("flowdet", FLOWDET), Entrant("dora-rs", DORA, {"window": 50})],
        [ratio("flowdet", "dora-rs", at_most=1.1)],
        figure="p50_ms",
        unit="p50_ms",
        also=["p99_ms"],
    )


def overhead(setup: Setup) -> Iterator[Contest]:
    """What timing and tracing add to a task."""
    yield Contest(
        "Microseconds that timing and tracing add to a task",
        {"seconds": setup.sized(2, 0.3)},
        [Entrant("flowdet", Program("overhead"))],
        [
            Target("timing", lambda median: median("flowdet"), at_most=5, unit=" us"),
            Target("with tracing", lambda median: median("flowdet", "tracing_us"), at_most=20, unit=" us"),
        ],
        figure="timing_us",
        unit="timing_us",
        also=["tracing_us", "task_us"],
    )


def scale(setup: Setup) -> Iterator[Contest]:
    """Ten times the frames, and ten times the nodes."""
    few = setup.sized(5000, 500)
    yield Contest(
        "Ten times the frames: peak memory (PSS) of all processes, 64 kB through three",
        _job(setup, 64 << 10, memory=True),
        [Entrant(f"{count} frames", FLOWDET, {"count": count}) for count in (few, 10 * few)],
        [ratio(f"{10 * few} frames", f"{few} frames", at_most=1.1)],
        figure="mib",
        unit="MiB",
        once=True,
    )
    yield Contest(
        "Ten times the nodes: 64 B through a chain",
        _job(setup, 64, seconds=setup.sized(1.5, 1)),
        [Entrant(f"{count} nodes", FLOWDET, {"processes": count}) for count in (3, 30)],
        [
            Target("a hop among 3 nodes", lambda median: 1e6 / median("3 nodes") / 3, unit=" us"),
            Target("a hop among 30 nodes", lambda median: 1e6 / median("30 nodes") / 30, unit=" us"),
            Target("30 nodes / 3", lambda median: median("3 nodes") / median("30 nodes") / 10, at_most=1.5),
        ],
        unit="messages/s",
    )
