"""Which nodes might share a process, and where a shared process might be split."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from flowdet.graph.check.shared_processes import mistakes_of_sharing
from flowdet.graph.plan import Device, NodePlan, Plan
from flowdet.profiling.report.processes import by_process, calls_in_hand
from flowdet.profiling.report.summary import Summary

ProcessKeys = dict[str, str | None]  # {"nms.process": "post"}


def joins(plan: Plan, summary: Summary) -> Iterator[ProcessKeys]:
    """Layouts with fewer processes. The one that joins the most nodes comes last."""
    nodes = summary["nodes"]
    busy = {name: calls_in_hand(node) for name, node in nodes.items()}
    rules: list[Callable[[list[str]], bool]] = [
        lambda names: sum(busy[name] for name in names) <= max(busy.values()) / 2,  # far from being the limit
        lambda names: all(plan.nodes[name].stateless for name in names),  # the process can have replicas
        lambda names: not _has_branches(plan, names),  # parallel branches stay parallel
        lambda names: True,
    ]
    return filter(None, (_process_keys(plan, _joined(plan, rule)) for rule in rules))


def join_across_devices(plan: Plan) -> ProcessKeys:
    """Joins as many nodes as possible, removing `device` keys to do so. Empty if none must be removed.

    Only a device without `cpus` or `slots` is removed, as such a device is just a label in the profile.
    """
    labelled = [name for name, node in plan.nodes.items() if plan.devices.get(node.device or "") == Device()]
    bare = replace(plan, nodes={**plan.nodes, **{n: replace(plan.nodes[n], device=None) for n in labelled}})
    groups = _joined(bare, lambda names: True)
    mixed = (names for names in groups if len({plan.nodes[name].device for name in names}) > 1)
    removed_devices = {f"{name}.device": None for names in mixed for name in names if name in labelled}
    return _process_keys(plan, groups) | removed_devices if removed_devices else {}


def splits(plan: Plan, summary: Summary) -> Iterator[dict[str, str | int | None]]:
    """Splits a busy process into halves of equal work, or takes out its heaviest node to be replicated."""
    for heaviest, process in by_process(summary["nodes"]).items():
        names = process["members"]
        if len(names) == 1 or process["busy"] <= 0.6:
            continue
        work = list(itertools.accumulate(summary["nodes"][name]["busy"] for name in names))
        middle = min(range(1, len(names)), key=lambda cut: abs(2 * work[cut - 1] - work[-1]))
        yield {**_process_keys(plan, [names[:middle], names[middle:]])}
        at = names.index(heaviest)
        apart = _process_keys(plan, [names[:at], [heaviest], names[at + 1 :]])
        yield {**apart}
        if plan.nodes[heaviest].stateless and plan.nodes[heaviest].replicas != "auto":
            yield {**apart, f"{heaviest}.replicas": 2 * process["replicas"]}


def _joined(plan: Plan, is_wanted: Callable[[list[str]], bool]) -> list[tuple[str, ...]]:
    """Joins pairs of nodes for as long as `is_wanted` and `flowdet check` allow.

    Connected nodes are tried first, and then nodes that feed the same node.
    """
    free = {name for name, node in plan.nodes.items() if _may_join(plan, node)}
    feeding = {name: [one for one in node.upstream if one in free] for name, node in plan.nodes.items()}
    pairs = [(one, name) for name, before in feeding.items() if name in free for one in before]
    pairs += [pair for before in feeding.values() for pair in itertools.pairwise(before)]
    processes = plan.processes
    # Two passes, as a join that would make a cycle may be allowed once the nodes in between have joined.
    for pair in pairs * 2:
        both = [names for names in processes if not set(pair).isdisjoint(names)]
        joined = [name for names in both for name in names]
        if len(both) == 2 and free.issuperset(joined) and is_wanted(joined):
            groups = [joined, *(names for names in processes if names not in both)]
            label = {name: names[0] for names in groups for name in names}
            tried = replace(
                plan, nodes={n: replace(node, process=label[n]) for n, node in plan.nodes.items()}
            )
            if not any(mistakes_of_sharing(tried)):
                processes = tried.processes
    return [names for names in processes if names not in plan.processes]


def _may_join(plan: Plan, node: NodePlan) -> bool:
    """A crash restarts every node of a process, so only a node that loses nothing by that may join."""
    loses_nothing = node.stateless or node.snapshots or node.traits.ordered_if_unread
    return (
        loses_nothing
        and node.name not in plan.side_nodes
        and not node.group
        and node.concurrency == 1
        and "process" not in node.options
    )


def _has_branches(plan: Plan, names: list[str]) -> bool:
    """Whether any two of them could work on one frame at the same time."""
    in_order = [name for name in plan.nodes if name in names]
    return any(one not in plan.nodes[other].upstream for one, other in itertools.pairwise(in_order))


def _process_keys(plan: Plan, groups: Sequence[Sequence[str]]) -> ProcessKeys:
    """The `process` keys that must change. A group keeps its process's name, or takes its first node's."""
    moved = {name for names in groups for name in names}
    taken = {node.process for name, node in plan.nodes.items() if name not in moved} | {None}
    keys: ProcessKeys = {}
    for names in groups:
        process = None
        if len(names) > 1:
            own = (plan.nodes[name].process for name in names)
            fresh = (names[0] + "_" * n for n in itertools.count())
            taken.add(process := next(one for one in itertools.chain(own, fresh) if one not in taken))
        keys |= {f"{name}.process": process for name in names if plan.nodes[name].process != process}
    return keys
