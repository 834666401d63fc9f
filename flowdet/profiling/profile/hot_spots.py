"""From a node's sampled stacks to the functions and lines where its time goes."""

import functools
import linecache
import sysconfig
import warnings
from collections import defaultdict
from pathlib import Path, PurePath
from types import CodeType
from typing import Any

from flowdet.engine.statistics import Inside
from flowdet.engine.wire.messages import Call
from flowdet.profiling.report.summary import per
from flowdet.redaction import hide_secrets

MOST_LISTED = 20
ENGINE = Call("(flowdet, passing values)", "", 0, 0)
NO_LINES = (
    "No lines are shown, because {}. Slow code that calls nothing may count for the next function to run."
)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_FLOWDET = Path(__file__).parents[2]


def hot_spots(inside: Inside, mean_ms: float) -> dict[str, Any]:
    """Time in a library is charged to the node's line that called it, as that is what a user can change."""
    lines: defaultdict[Call, float] = defaultdict(float)
    functions: defaultdict[Call, float] = defaultdict(float)
    with_callees: defaultdict[Call, float] = defaultdict(float)
    for stack, seconds in inside.stacks.items():
        own = [call for call in stack if _library(call.file) in (None, _library(stack[0].file))] or [ENGINE]
        if own[-1].file:
            lines[own[-1]._replace(first_line=0)] += seconds
        functions[function_of(own[-1])] += seconds
        for function in set(map(function_of, own)):
            with_callees[function] += seconds
    whole = sum(inside.stacks.values())

    def described(call: Call, seconds: float) -> dict[str, Any]:
        place = {"function": call.function, "file": call.file, "line": call.line}
        return place | {"share": per(seconds, whole), "ms": per(seconds * mean_ms, whole)}

    parts = _largest(inside.parts)
    hot_lines = [] if inside.why_no_lines else _largest(lines)
    return {
        "samples": inside.samples,
        "functions": [
            described(call, seconds) | {"share_with_callees": per(with_callees[call], whole)}
            for call, seconds in _largest(functions)
        ],
        "lines": [described(call, seconds) | {"source": _source(call)} for call, seconds in hot_lines],
        "why_no_lines": NO_LINES.format(inside.why_no_lines) if inside.why_no_lines else None,
        "parts": [
            {"name": name, "share": per(ms, sum(inside.parts.values())), "ms": round(ms, 3)}
            for name, ms in parts
        ],
    }


def function_of(call: Call) -> Call:
    """The call with its line set to the function's first, so that all lines of a function are equal."""
    first = call.first_line or _first_line(call)
    return call._replace(first_line=first, line=first)


def _first_line(call: Call) -> int:
    """py-spy gives only the running line, so its function is looked up in the source. 0 without one."""
    name = call.function.rpartition(".")[2]
    firsts = (first for first, last in _functions_in(call.file).get(name, ()) if first <= call.line <= last)
    return max(firsts, default=0)


@functools.lru_cache(maxsize=256)
def _functions_in(file: str) -> dict[str, list[tuple[int, int]]]:
    """The first and last lines of a file's functions, by their names."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            codes = [compile("".join(linecache.getlines(file)), file, "exec", dont_inherit=True)]
    except (SyntaxError, ValueError):
        return {}
    found = defaultdict(list)
    while codes:
        code = codes.pop()
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        last = max((line or 0 for _, _, line in code.co_lines()), default=0)
        found[code.co_name].append((code.co_firstlineno, last))
    return found


def _largest(amounts: Any) -> list[tuple[Any, float]]:
    return sorted(amounts.items(), key=lambda pair: -pair[1])[:MOST_LISTED]


def _library(file: str) -> str | None:
    """The installed package that a file belongs to, or None for the user's own code."""
    path = PurePath(file)
    if path.is_relative_to(_FLOWDET):
        return "flowdet"
    for folder, package in zip(path.parts, path.parts[1:], strict=False):
        if folder in ("site-packages", "dist-packages"):
            return package
    return "python" if file.startswith((_STANDARD_LIBRARY, "<")) else None


def _source(call: Call) -> str:
    return hide_secrets(linecache.getline(call.file, call.line).strip())[:160]
