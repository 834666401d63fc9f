"""A node's flame graph, as nested HTML: each function is as wide as its time, with its callees below it."""

from collections import defaultdict
from collections.abc import Mapping
from html import escape
from pathlib import PurePath

from flowdet.engine.statistics import Stack
from flowdet.engine.wire.messages import Call
from flowdet.profiling.profile.hot_spots import ENGINE, function_of

NARROWEST = 0.003  # of the node's time


def flame_html(stacks: Mapping[Stack, float]) -> str:
    whole = sum(stacks.values())
    shares = [(stack or (ENGINE,), seconds / whole) for stack, seconds in stacks.items()]
    return f'<div class="flame">{_row(shares, 1.0)}</div>'


def _row(stacks: list[tuple[Stack, float]], caller_share: float) -> str:
    below: defaultdict[Call, list[tuple[Stack, float]]] = defaultdict(list)
    for stack, share in stacks:
        if stack:
            below[function_of(stack[0])].append((stack[1:], share))
    shares = {call: sum(share for _, share in inner) for call, inner in below.items()}
    boxes = [
        _box(call, share, caller_share, _row(below[call], share))
        for call, share in sorted(shares.items(), key=lambda pair: -pair[1])
        if share >= NARROWEST
    ]
    return f'<div class="calls">{"".join(boxes)}</div>' if boxes else ""


def _box(call: Call, share: float, caller_share: float, callees: str) -> str:
    place = f", {PurePath(call.file).name}:{call.line}" if call.file else ""
    hue = 15 + sum(map(ord, PurePath(call.file).name)) % 9 * 5  # one colour for each file
    return (
        f'<div class="call" style="width:{share / caller_share:.2%}">'
        f'<button style="--hue:{hue}" title="{escape(call.function + place)}: {share:.1%}">'
        f"{escape(call.function)} <small>{share:.0%}</small></button>{callees}</div>"
    )
