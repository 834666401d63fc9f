"""A node that only waits, as for a slow service."""

from collections.abc import Iterator

from tools.benchmark.contest import Contest, Entrant, Setup, Target
from tools.benchmark.launch import Program

WAITS = Program("waits")


def concurrency(setup: Setup) -> Iterator[Contest]:
    """Many waits at once in one replica, as a coroutine and as plain code, beside a replica for each."""
    count, wait_s, replicas = setup.sized((200, 0.2, 50), (8, 0.01, 2))
    entrants = [
        Entrant(f"{form}, concurrency {calls}", WAITS, {"form": form, "keys": {"concurrency": calls}})
        for calls in (100, 50)
        for form in ("coroutine", "plain")
    ]
    targets = [
        Target(one.name, lambda median, name=one.name: median(name), at_least=200, unit=" frames/s")
        for one in entrants
    ]
    entrants.append(
        Entrant(f"plain, {replicas} replicas", WAITS, {"form": "plain", "keys": {"replicas": replicas}})
    )
    yield Contest(
        f"{count} waits of {wait_s} s", {"count": count, "wait_s": wait_s}, entrants, targets, also=["mib"]
    )
