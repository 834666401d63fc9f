"""How the rate grows with readers and replicas, and how far one supervisor carries."""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

from flowdet.graph.load import load_plan
from flowdet.profiling.simulation.simulator import simulate
from flowdet.profiling.simulation.timings import measured_timings
from flowdet.profiling.tuning.tuner import timed_run
from tools.benchmark.contest import Contest, Entrant, Setup, Target
from tools.benchmark.launch import Program
from tools.benchmark.plot import Series, plot

STEADY = Program("steady")
NUMBERS = f"{Path(__file__).parents[1] / 'programs/steady.py'}:Numbers"
STAGES = 4


def scaling(setup: Setup) -> Iterator[Contest]:
    """The rate of dod against its readers and replicas, up to the cores, beside the prediction."""
    assert setup.data
    pairs = setup.data / "layouts/M3FD"
    settings = [f"rgb={pairs / 'Vis'}", f"ir={pairs / 'Ir'}", "draw=false", "npu.threads=1"]
    counts = sorted({*(2**power for power in range(setup.cores.bit_length())), setup.cores})
    seconds, grid = setup.sized(3, 0.1), list(itertools.product(counts, counts))
    layouts = {(r, n): [f"read.replicas={r}", f"npu.replicas={n}"] for r, n in setup.sized(grid, grid[-1:])}
    timings = measured_timings(timed_run(load_plan("dod", [*settings, "*.replicas=1"]), 2 * seconds))
    entrants = {}
    for place, layout in layouts.items():
        expected = {"predicted": simulate(load_plan("dod", settings + layout), timings)["fps"]}
        entrants[place] = Entrant(" ".join(layout), STEADY, {"layout": layout, "expected": expected})
    names = [entrant.name for entrant in entrants.values()]

    def error(median, name):
        return abs(100 * (median(name, "predicted") / median(name) - 1))

    contest = Contest(
        f"dod on {setup.cores} cores, predicted from a profile with one of each node",
        {"graph": "dod", "settings": settings, "seconds": seconds},
        list(entrants.values()),
        [
            Target(
                "the largest error", lambda median: max(error(median, n) for n in names), at_most=7, unit="%"
            )
        ],
        also=["predicted", "cores_used"],
    )
    yield contest
    series: dict[str, dict[str, tuple[float, float]]] = {}
    for (readers, replicas), entrant in entrants.items():
        if entrant.values("rate"):
            pair = (contest.median(entrant.name), contest.median(entrant.name, "predicted"))
            series.setdefault(f"{readers} reader(s)", {})[str(replicas)] = pair
    _save(setup, "scaling", series, contest.title, "replicas of npu", "frames/s", "predicted")


def supervisor(setup: Setup) -> Iterator[Contest]:
    """64 sleeping workers against their limit, and the rate of tasks at which one supervisor stops."""
    replicas, sleeps = setup.sized(16, 2), setup.sized((80, 40, 20, 10, 5, 2, 1), (5,))
    nodes = {"numbers": {"type": NUMBERS}}
    for number in range(STAGES):
        nodes[f"sleep{number}"] = {"type": "delay", "inputs": {"value": [*nodes][-1]}, "replicas": replicas}
    limits = {ms: 1000 * replicas / ms for ms in sleeps}
    entrants = [
        Entrant(f"{ms} ms", STEADY, {"layout": [f"sleep*.ms={ms}"], "expected": {"limit": limit}})
        for ms, limit in limits.items()
    ]
    names = [entrant.name for entrant in entrants]

    def share(median, name):
        return 100 * median(name) / median(name, "limit")

    def most_tasks(median, least_share):
        return max((median(n, "tasks_per_s") for n in names if share(median, n) >= least_share), default=0)

    contest = Contest(
        f"{STAGES * replicas} workers that sleep, in {STAGES} stages behind one source",
        {"graph": {"nodes": nodes}, "settings": [], "seconds": setup.sized(4, 0.3)},
        entrants,
        [
            Target(f"of the limit at {names[0]}", lambda median: share(median, names[0]), 97, unit="%"),
            Target("the most within 3% of the limit", lambda median: most_tasks(median, 97), unit=" tasks/s"),
            Target("the most of all", lambda median: most_tasks(median, 0), unit=" tasks/s"),
        ],
        also=["limit", "tasks_per_s", "supervisor_cores", "cores_used"],
        once=True,
    )
    yield contest
    ran = [entrant.name for entrant in entrants if entrant.values("rate")]
    points = {name: (contest.median(name), contest.median(name, "limit")) for name in ran}
    _save(setup, "supervisor", {"measured": points}, contest.title, "each sleep", "frames/s", "the limit")


def sampling(setup: Setup) -> Iterator[Contest]:
    """What the profile's sampling of stacks adds to a busy worker."""
    works = ("plain_python", "native_calls")
    yield Contest(
        "Sampling the stack of a worker that is always busy: the time that it adds",
        {"seconds": setup.sized(40, 0.1)},
        [Entrant(work, Program("sampling"), {"work": work}) for work in works],
        [Target(work, lambda median, work=work: median(work), at_most=3, unit="%") for work in works],
        figure="time_%",
        unit="time_%",
        also=["cpu_%", "samples"],
        once=True,
    )


def _save(setup: Setup, name: str, series: dict[str, Series], *labels: str) -> None:
    if any(series.values()):
        setup.plots.mkdir(parents=True, exist_ok=True)
        (path := setup.plots / f"{name}.svg").write_text(plot(*labels, series))
        print(f"The plot is {path}.", file=sys.stderr)
