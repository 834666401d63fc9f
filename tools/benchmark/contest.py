"""Entrants take turns, round after round, so that a slow minute of the machine falls on all of them."""

import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tools.benchmark.launch import Failed, Figures, Launcher, Program


@dataclass(frozen=True)
class Setup:
    """What a suite is told."""

    data: Path | None
    cores: int
    quick: bool
    plots: Path
    against: Path | None = None  # another checkout

    def sized(self, full: Any, quick: Any) -> Any:
        return quick if self.quick else full


@dataclass
class Entrant:
    name: str
    program: Program
    job: dict[str, Any] = field(default_factory=dict)
    forms: Sequence[dict[str, Any]] = ({},)  # settings to try in the first round; the best runs the rest
    form: dict[str, Any] | None = None
    rounds: list[Figures] = field(default_factory=list)
    skipped: str | None = None
    failed: str | None = None

    def values(self, figure: str) -> list[float]:
        return [] if self.failed else [one[figure] for one in self.rounds if figure in one]


Median = Callable[..., float]  # of an entrant's name, and a figure if not the contest's own


@dataclass(frozen=True)
class Target:
    text: str
    value: Callable[[Median], float]
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "x"


def ratio(ours: str, theirs: str, **bound: float) -> Target:
    return Target(f"{ours} / {theirs}", lambda median: median(ours) / median(theirs), **bound)


class Absent(Exception):
    """A target needs an entrant that did not run."""


@dataclass
class Contest:
    title: str
    job: dict[str, Any]
    entrants: list[Entrant]
    targets: list[Target]
    figure: str = "rate"
    unit: str = "frames/s"
    also: Sequence[str] = ()  # further figures to print
    once: bool = False  # its figure hardly varies, so one round is enough

    def median(self, name: str, figure: str | None = None) -> float:
        entrant = next(one for one in self.entrants if one.name == name)
        if not (values := entrant.values(figure or self.figure)):
            raise Absent(name)
        return statistics.median(values)

    def add_twins(self, checkout: Path) -> None:
        """Enters each of flowdet's entrants again, as another checkout has it."""
        for entrant in [one for one in self.entrants if one.name.startswith("flowdet")]:
            program = replace(entrant.program, checkout=checkout)
            twin = replace(entrant, name=f"{entrant.name} ({checkout.name})", program=program, rounds=[])
            self.entrants.insert(self.entrants.index(entrant) + 1, twin)
            self.targets.append(ratio(entrant.name, twin.name))

    def hold(self, launcher: Launcher, rounds: int) -> None:
        for entrant in self.entrants:
            entrant.skipped = entrant.skipped or launcher.lack(entrant.program)
        for number in range(1 if self.once else rounds):
            for entrant in self.entrants[:: -1 if number % 2 else 1]:
                if not entrant.skipped and not entrant.failed:
                    self._turn(launcher, entrant)

    def _turn(self, launcher: Launcher, entrant: Entrant) -> None:
        tried, failure = [], ""
        for form in entrant.forms if entrant.form is None else [entrant.form]:
            try:
                figures = launcher.run(entrant.program, self.job | entrant.job | form)
                if self.figure not in figures:
                    raise Failed("too little arrived to time it")
            except Failed as error:
                failure = str(error)
                print(f"  {entrant.name} {form or ''} failed: {failure}", file=sys.stderr)
            else:
                print(f"  {entrant.name} {form or ''}: {figures[self.figure]:.4g}", file=sys.stderr)
                tried.append((figures, form))
        if not tried:
            entrant.failed = failure
            return
        best = max if self.figure == "rate" else min
        figures, entrant.form = best(tried, key=lambda one: one[0][self.figure])
        entrant.rounds.append(figures)
