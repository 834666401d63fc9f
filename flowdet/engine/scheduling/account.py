"""The frame account: how each source's frames ended."""

from dataclasses import dataclass, field, replace

from flowdet.engine.scheduling.state import Flight
from flowdet.engine.statistics import Failure, FrameCounts

MAX_FAILURES_LISTED = 1000


@dataclass
class Account:
    sources: dict[str, FrameCounts] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)

    @property
    def done(self) -> int:
        return sum(counts.done for counts in self.sources.values())

    @property
    def dropped(self) -> int:
        return sum(counts.dropped for counts in self.sources.values())

    @property
    def failed(self) -> int:
        return sum(counts.failed for counts in self.sources.values())

    @property
    def read(self) -> int:
        return sum(counts.read for counts in self.sources.values())

    def enter(self, flight: Flight) -> None:
        counts = self.sources[flight.feed.name]
        if flight.failure and len(self.failures) < MAX_FAILURES_LISTED:
            self.failures.append(failure_of(flight))
        if flight.closer:  # it was not read, so it is in no count
            return
        if flight.failure:
            counts.failed += 1
        elif flight.dropped:
            counts.dropped += 1
        else:
            counts.done += 1

    def copy(self) -> "Account":
        return Account({name: replace(counts) for name, counts in self.sources.items()}, self.failures[:])


def failure_of(flight: Flight) -> Failure:
    assert flight.failure
    node, reason = flight.failure
    return Failure(name=flight.name, node=node, reason=reason, source=flight.feed.name, index=flight.index)
