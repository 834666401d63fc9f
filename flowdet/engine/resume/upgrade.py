"""Turns a journal that an earlier release wrote into today's form. No other part of the engine knows those.

There is one step for each version of the journal, and they run in order. What the built-in nodes stored is
upgraded by their own module, which `flowdet.nodes` names. The folder is not changed here: a resumed run
writes its journal anew, in today's version.

    version 1   flowdet 0.1
    version 2   flowdet 0.2
    version 3   between 0.2 and the next release
"""

import base64
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from flowdet import nodes
from flowdet.engine.resume.fingerprint import CODE, FAULT, ITEMS, MAP
from flowdet.engine.wire.values import pack_value, unpack_value
from flowdet.redaction import without_credentials

Graph = dict[str, dict[str, Any]]  # the facts of each node in a fingerprint
Entry = dict[str, Any]

_OPTION = re.compile(r'the option "(.*)"')


def upgrade(version: int, stored: Graph, lines: list[Entry], today: Mapping[str, Mapping[str, Any]]) -> Entry:
    """Changes `stored`, and gives the journal's lines joined into one. `today` is the graph to resume."""
    # Up to version 3, a line has every source's counts and positions, and each changed snapshot whole.
    entry = lines[-1] | {
        "failures": [failure for line in lines for failure in line["failures"]],
        "snapshots": {name: state for line in lines for name, state in line["snapshots"].items()},
    }
    for step in _STEPS[version - 1 :]:
        step(stored, entry, today)
    return entry


def _from_version_1(stored: Graph, entry: Entry, today: Mapping[str, Mapping[str, Any]]) -> None:
    entry |= {"frames": _counts_by_source(entry), "node_positions": {}, "failures_ahead": [], "closed": {}}
    # Neither a node's code nor its map was recorded, so they are taken to be unchanged.
    for name in stored.keys() & today.keys():
        stored[name] |= {fact: today[name][fact] for fact in (CODE, MAP)}


def _from_version_2(stored: Graph, entry: Entry, today: Mapping[str, Mapping[str, Any]]) -> None:
    # When 0.2 resumed a run of 0.1, it kept the old snapshot of a source that gave no further frame.
    for name, snapshot in entry["snapshots"].items():
        is_source = name in stored and not stored[name]["the inputs"]
        if is_source and name not in entry["inputs"] and ITEMS not in stored[name]:  # so not a listing
            entry["snapshots"][name] = _with_bookmark(snapshot, entry["positions"].get(name, 0))
    for name, fault in nodes.upgrades().upgrade_graph(stored, today).items():
        stored[name][FAULT] = fault


def _from_version_3(stored: Graph, entry: Entry, today: Mapping[str, Mapping[str, Any]]) -> None:
    entry["snapshots"] = {name: base64.b64decode(state) for name, state in entry["snapshots"].items()}
    for facts in stored.values():  # Fewer credentials were starred out then.
        options = {found[1]: facts[fact] for fact in facts if (found := _OPTION.fullmatch(fact))}
        facts |= {f'the option "{name}"': value for name, value in without_credentials(options).items()}


_STEPS = (_from_version_1, _from_version_2, _from_version_3)


def _counts_by_source(entry: Entry) -> dict[str, list[int]]:
    """Version 1 has totals only. Its drops, and failures past those listed, are shared out in proportion."""
    _, dropped, failed = entry["frames"]
    listed = Counter(failure["source"] for failure in entry["failures"])
    counts = {
        name: {"done": read - listed[name], "dropped": 0, "failed": listed[name]}
        for name, read in entry["positions"].items()
    }
    cameras = [one for name, one in counts.items() if name not in entry["inputs"] | entry["snapshots"]]
    for ending, amount, among in (
        ("dropped", dropped, cameras),
        ("failed", failed - listed.total(), [*counts.values()]),
    ):
        rest = sum(one["done"] for one in among)
        for one in among:
            share = round(amount * one["done"] / rest) if rest else 0
            amount, rest = amount - share, rest - one["done"]
            one["done"] -= share
            one[ending] += share
    return {name: list(one.values()) for name, one in counts.items()}


def _with_bookmark(snapshot: str, position: int) -> str:
    """0.1 stored a source as a pair: whether its state gives the last frame again, and that state."""
    state = base64.b64decode(snapshot)
    saved = unpack_value(state)
    if isinstance(saved, dict):
        return snapshot
    bookmark = (state, position - bool(saved[0]))
    return base64.b64encode(pack_value({"bookmark": bookmark, "probe": None})).decode()
