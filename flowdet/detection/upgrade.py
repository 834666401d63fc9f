"""All that the built-in nodes know about runs which earlier releases began, in the order of the releases.

The nodes reach it through the contract: from `restore`, and as their `resume_options`. So a subclass or a
wrapper of a built-in node is upgraded too. The engine calls `upgrade_graph` when it reads an old journal.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

# Runs of 0.1

_ALWAYS_CENTRED = ("yolov8", "yolov10")


def writer_state(state: Mapping[str, Any], layout: list[Any]) -> dict[str, Any]:
    """0.1 had no file for each source, and no run could go on with another layout.

    0.2 counted MOT's pixels from 0. A run that has begun such files goes on so, lest its boxes jump.
    """
    mot_origin = 0 if state.get("source_files") else 1
    return {"source_files": [], "layout": layout, "mot_origin": mot_origin, **state}


def video_state(state: Mapping[str, Any], own_key: str, folder: str) -> dict[str, Any]:
    """0.1 stored only the sources. Every file was the node's own, and the folder could not change."""
    return {own_key: [folder, {}], **state}


def padding_options(identity: Mapping[str, str], *, key: str, family: str) -> dict[str, str]:
    """0.1 did not record the padding, and centred the pictures of only two families."""
    return {} if key in identity or family in _ALWAYS_CENTRED else {"pad": "corner"}


def auto_model_options(identity: Mapping[str, str], *, key: str, int8: bool | None) -> dict[str, str]:
    """0.1 did not record the network that `auto` stood for, which was dod-n."""
    from flowdet.model.files import fastest_form  # A run of a user's own nodes loads no model code.

    return {} if key in identity else {"model": fastest_form("dod-n", int8)}


# Runs of 0.2 and before

Graph = Mapping[str, Mapping[str, Any]]  # the facts of each node, as the journal records them

NOW_FROM_INPUT = {"detpost": ("model", "family", "conf"), "nms": ("model", "family", "anchors")}
"""The options that the shipped graphs gave these nodes, which now learn the same through their ports."""

SINGLE_MODEL, _OLD_SINGLE_MODEL = "dod-t-rgb", "dod-n-rgb"  # the default of the graph `single`

_INPUTS = "the inputs"
_NEW_INPUTS = {"hold": ("changed", "geometry"), "track": ("geometry",)}  # which `site` connects
_DEFAULT_CONF = 0.25
_REDUCED_PIXELS = (
    'node "{name}" was not given the original size of the pictures that reduce_to made smaller, so the '
    "results so far can be in the wrong pixels. This flowdet would add results in the file's own pixels"
)
_CUT_TOO_EARLY = (
    'node "{name}" dropped boxes below its conf of {own}, although "{nms}" has a conf of {lower}, so the '
    "results so far lack them. This flowdet would keep those boxes"
)


def upgrade_graph(stored: dict[str, dict[str, Any]], today: Graph) -> dict[str, str]:
    """Brings `stored` to today's form. Returns, by node, why today's results would not match the run's."""
    faults = dict(_boxes_cut_too_early(stored))
    faults |= _connect_original_sizes(stored, today)
    for name in stored.keys() & today.keys():
        _connect_new_inputs(stored[name], today[name])
        _connect_facts_of_cameras(stored[name], today[name], _of_type("camera", stored))
        _allow_filling_in(stored[name], today[name])
        _drop_options_now_from_input(name, stored, today[name])
        _rename_default_model(stored[name], today[name])
    return faults


def _rename_default_model(facts: dict[str, Any], today: Mapping[str, Any]) -> None:
    """The command that began the run names another model today. `single_model_options` undoes that."""
    key = _option("model")
    if (facts.get(key), today.get(key)) == (_OLD_SINGLE_MODEL, SINGLE_MODEL):
        facts[key] = SINGLE_MODEL


def single_model_options(identity: Mapping[str, str], *, key: str) -> dict[str, str]:
    """A run of `single` that did not record its network began with the default of 0.2."""
    return {} if key in identity else {"model": _OLD_SINGLE_MODEL}


def _connect_new_inputs(facts: dict[str, Any], today: Mapping[str, Any]) -> None:
    for port in _NEW_INPUTS.get(facts["the type"], ()):
        if port in today[_INPUTS]:
            facts[_INPUTS][port] = today[_INPUTS][port]


def _connect_facts_of_cameras(
    facts: dict[str, Any], today: Mapping[str, Any], cameras: Sequence[str]
) -> None:
    """A camera gave every picture whole, so the check connected neither its `size` nor its `wanted_by`."""
    carriers = [[camera, output] for camera in cameras for output in ("size", "wanted_by")]
    for port in today[_INPUTS].keys() & {"original", "geometry", "wanted_by"}:
        if all(output in carriers for output in [*facts[_INPUTS].get(port, ()), *today[_INPUTS][port]]):
            facts[_INPUTS][port] = today[_INPUTS][port]


def _allow_filling_in(facts: dict[str, Any], today: Mapping[str, Any]) -> None:
    """In `site`, the npu makes the black picture that the nodes before it made. The results are the same."""
    key = _option("fill_in")
    if facts["the type"] == "npu" and today.get(key):
        facts[key] = today[key]
        if "geometry" in today[_INPUTS]:
            facts[_INPUTS]["geometry"] = today[_INPUTS]["geometry"]


def _boxes_cut_too_early(stored: Graph) -> Iterator[tuple[str, str]]:
    """detpost kept to its own threshold, however low that of the nms after it was."""
    for name in _of_type("detpost", stored):
        for nms in _of_type("nms", _readers(name, "records", stored)):
            own, lower = _conf(stored[name]), _conf(stored[nms])
            if lower < own:
                yield name, _CUT_TOO_EARLY.format(name=name, own=own, nms=nms, lower=lower)


def _connect_original_sizes(stored: dict[str, dict[str, Any]], today: Graph) -> dict[str, str]:
    """A reader's output `size` had to be connected by hand. Returns the faults where that was missing."""
    reducing = {name for name, facts in stored.items() if facts.get(_option("reduce_to"))}
    reducing.intersection_update(_of_type("reader", stored) + _of_type("camera", stored))
    behind = set(reducing)
    faults = {}
    for name, facts in stored.items():  # in topological order
        inputs = facts[_INPUTS]
        if not any(node in behind for outputs in inputs.values() for node, _ in outputs):
            continue
        behind.add(name)
        connected_now = {
            port: outputs
            for port, outputs in today.get(name, facts)[_INPUTS].items()
            if port in ("original", "geometry") and port not in inputs
        }
        if facts["the type"] == "preprocess":
            is_wrong = "original" not in inputs and bool(_readers(name, "geometry", stored))
        else:
            is_wrong = bool(connected_now)
        if is_wrong:
            faults[name] = _REDUCED_PIXELS.format(name=name)
        inputs |= connected_now
    return faults


def _drop_options_now_from_input(
    name: str, stored: dict[str, dict[str, Any]], today: Mapping[str, Any]
) -> None:
    """A graph that still gives such an option is compared as before. Another model shows at the npu."""
    facts = stored[name]
    for option in NOW_FROM_INPUT.get(facts["the type"], ()):
        key = _option(option)
        if key in facts and key not in today and _is_redundant(name, option, stored):
            value = facts.pop(key)
            if option == "model":
                facts.pop(f"the file {value}", None)
                facts.pop("the network of auto", None)


def _is_redundant(name: str, option: str, stored: Graph) -> bool:
    facts = stored[name]
    if option == "conf":  # Only an nms applies a threshold of its own.
        readers = _readers(name, "records", stored)
        return _conf(facts) == _DEFAULT_CONF or len(_of_type("nms", readers)) == len(readers)
    if option == "anchors":
        key = _option(option)
        return all(stored[node].get(key) == facts[key] for node, _ in facts[_INPUTS]["records"])
    return True


def _option(name: str) -> str:
    return f'the option "{name}"'


def _conf(facts: Mapping[str, Any]) -> float:
    conf = facts.get(_option("conf"))
    return _DEFAULT_CONF if conf is None else float(conf)


def _of_type(node_type: str, graph: Graph) -> list[str]:
    return [name for name, facts in graph.items() if facts["the type"] == node_type]


def _readers(node: str, output: str, graph: Graph) -> Graph:
    return {
        name: facts
        for name, facts in graph.items()
        if any([node, output] in outputs for outputs in facts[_INPUTS].values())
    }


def track_state(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """0.2 knew neither the picture's size nor how long a track had stood."""
    if state["version"] > 1:
        return state
    rests = []
    for x, y, log_width, log_height, *_ in state["tracker"]["tracks"]:
        across, down = math.exp(log_width) / 2, math.exp(log_height) / 2
        rests.append([[x - across, y - down, x + across, y + down]])
    return {**state, "size": None, "tracker": {**state["tracker"], "rests": rests}}


def zones_state(stored: Sequence[Any]) -> Sequence[Any]:
    """For one source. 0.2 kept only each track's last box, and ended an event's id with a number."""
    if len(stored) > 3:
        return stored
    (index, time), (tracks, counts), own_zones = stored
    now = [index, time, time or 0.0]
    followed = [[track, _followed_track(old, now)] for track, old in tracks]
    watch = {"tracks": followed, "untracked": [], "counts": counts, "now": now, "size": [0, 0]}
    return [index, time], watch, own_zones, [track for track, _ in tracks]


def _followed_track(old: Mapping[str, Any], now: Sequence[Any]) -> list[Any]:
    when = [now[0], old["time"], old["time"] or 0.0]
    last = [when, old["box"], old["feet"], old["label"], None]
    history = {
        "last": last,
        "rest": [old["feet"] * 2],
        "boxes": 2,
        "unseen_s": old["unseen_s"],
        "votes": {} if old["label"] is None else {old["label"]: 1.0},
    }
    standings = (
        {
            name: {key: one[key] for key in ("side", "armed", "through")} | {"entered_s": one["entered"]}
            for name, one in old[kind].items()
        }
        for kind in ("polygons", "lines")
    )
    return [history, last, *standings]
