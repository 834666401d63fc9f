"""A contest's outcome, as plain values and as Markdown."""

import statistics
from typing import Any

from tools.benchmark.contest import Absent, Contest, Entrant, Target


def outcome(contest: Contest) -> dict[str, Any]:
    return {
        "title": contest.title,
        "entrants": {
            one.name: {"rounds": one.rounds, "form": one.form, "skipped": one.skipped, "failed": one.failed}
            for one in contest.entrants
        },
        "targets": [_judged(contest, target) for target in contest.targets],
    }


def _judged(contest: Contest, target: Target) -> dict[str, Any]:
    low, high = target.at_least, target.at_most
    bound = f"at least {low:g}" if low is not None else f"at most {high:g}" if high is not None else ""
    judged = {"text": target.text, "unit": target.unit, "bound": bound, "value": None}
    try:
        value = target.value(contest.median)
    except Absent as absent:
        return judged | {"verdict": f"not measured, without {absent}"}
    met = (low is None or value >= low) and (high is None or value <= high)
    return judged | {"value": value, "verdict": "" if not bound else "met" if met else "MISSED"}


def markdown(contest: Contest) -> str:
    header = ["", contest.unit, "lowest to highest", *contest.also, "arrived", "best form"]
    rows = [_row(contest, entrant) for entrant in contest.entrants if entrant.values(contest.figure)]
    lines = [f"### {contest.title}", "", *_table(header, rows), ""]
    for entrant in contest.entrants:
        if entrant.skipped:
            lines.append(f"- {entrant.name} was skipped: {entrant.skipped}.")
        elif entrant.failed:
            lines.append(f"- {entrant.name} FAILED: {entrant.failed.splitlines()[0].rstrip(':')}.")
    for judged in outcome(contest)["targets"]:
        figure = "" if judged["value"] is None else _number(judged["value"]) + judged["unit"]
        bound = judged["bound"] and f"target {judged['bound']}{judged['unit']}"
        lines.append(f"- {judged['text']}: " + "; ".join(filter(None, [figure, bound, judged["verdict"]])))
    return "\n".join(lines) + "\n"


def _row(contest: Contest, entrant: Entrant) -> list[str]:
    values = entrant.values(contest.figure)
    others = [entrant.values(figure) for figure in contest.also]
    return [
        entrant.name,
        _number(statistics.median(values)),
        f"{_number(min(values))} to {_number(max(values))}",
        *(_number(statistics.median(other)) if other else "" for other in others),
        f"{sum(entrant.values('arrived')):,} of {sum(entrant.values('sent')):,}",
        ", ".join(f"{key}={value}" for key, value in (entrant.form or {}).items()),
    ]


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _table(header: list[str], rows: list[list[str]]) -> list[str]:
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]
