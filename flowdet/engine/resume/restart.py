"""Decides whether a run may go on in its folder, and from where.

A run over files must give the outputs of an unbroken one, so nothing that its frames reach may change. A
camera's frames are never worked on again, so what only they reach may change freely.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from flowdet.engine.resume.fingerprint import InputDigests, differences
from flowdet.engine.resume.journal import Recorded
from flowdet.engine.scheduling.progress import Checkpoint
from flowdet.graph.plan import Plan

Fingerprint = dict[str, Any]


class Restart(NamedTuple):
    checkpoint: Checkpoint
    refusals: list[str]
    changes: list[str]  # those that are allowed
    warnings: list[str]


def plan_restart(plan: Plan, graph: Fingerprint, recorded: Recorded, inputs: InputDigests) -> Restart:
    """`graph` is the plan's fingerprint."""
    before, checkpoint = recorded.graph, recorded.checkpoint.copy()
    refusals = changes = list(differences(before, graph))
    old_sources = _sources(before)
    old_files = {
        name
        for name in old_sources
        if name in recorded.inputs
        or name in checkpoint.snapshots
        or "the number of input items" in before["nodes"][name]
    }
    files = [name for name, node in plan.nodes.items() if node.is_source and not node.live]
    if old_files != old_sources and any(node.live for node in plan.nodes.values()):
        refusals = list(differences(_reached_by(old_files, before), _reached_by(files, graph)))
        for name, facts in before["nodes"].items():
            if name not in plan.nodes or _class_name(plan.nodes[name].type) != _class_name(facts["the type"]):
                checkpoint.snapshots = {
                    key: own for key, own in checkpoint.snapshots.items() if key.partition("/")[0] != name
                }
    _rename_states(plan, before, checkpoint)
    refusals = refusals or [
        f'the input that "{source}" had read has changed, in its names, sizes or dates'
        for source, digest in recorded.inputs.items()
        if inputs.up_to(checkpoint.positions).get(source) != digest
    ]
    return Restart(
        checkpoint,
        [*refusals, *_nodes_without_snapshots(plan, checkpoint)],
        changes,
        list(_seen_again(plan, checkpoint)),
    )


def _reached_by(sources: Iterable[str], graph: Fingerprint) -> Fingerprint:
    """The part of a graph that the frames of these sources pass through."""
    reached: dict[str, Any] = {name: graph["nodes"][name] for name in sources}
    for name, facts in graph["nodes"].items():  # in topological order
        inputs = {
            port: own
            for port, outputs in facts["the inputs"].items()
            if (own := [output for output in outputs if output[0] in reached])
        }
        if inputs:
            reached[name] = facts | {"the inputs": inputs}
    return graph | {"nodes": reached}


def _rename_states(plan: Plan, before: Fingerprint, checkpoint: Checkpoint) -> None:
    """Where `per_source` has been turned on or off, a node that had one source keeps its state."""
    for key in list(checkpoint.snapshots):
        name, slash, _ = key.partition("/")
        if name in plan.nodes and name in before["nodes"] and plan.nodes[name].per_source != bool(slash):
            state = checkpoint.snapshots.pop(key)
            sources = [one for one in _sources(before) if name in _reached_by([one], before)["nodes"]]
            if len(sources) == 1:
                checkpoint.snapshots[name if slash else f"{name}/{sources[0]}"] = state


def _sources(graph: Fingerprint) -> set[str]:
    return {name for name, facts in graph["nodes"].items() if not facts["the inputs"]}


def _class_name(node_type: str) -> str:
    return node_type.rpartition(":")[2]


def _nodes_without_snapshots(plan: Plan, checkpoint: Checkpoint) -> Iterator[str]:
    for node in plan.nodes.values() if checkpoint.positions else ():
        if not node.survives_death and node.name not in plan.side_nodes:
            excuse = "" if node.is_source else f", or accept a fresh start with {node.name}.retries=2"
            remedy = f"give it snapshot() and restore(){excuse}"
            yield f'node "{node.name}" cannot go back to where it was: {remedy}'


def _seen_again(plan: Plan, checkpoint: Checkpoint) -> Iterator[str]:
    """A camera's node cannot go back, yet the nodes after it need its outputs for the files' last frames."""
    for name, positions in checkpoint.node_positions.items():
        for source, position in positions.items():
            again = position - checkpoint.positions.get(source, 0) - checkpoint.closed.get(source, 0)
            if again > 0 and name in plan.nodes and name not in plan.sinks:
                yield (
                    f'node "{name}" also serves a live source, so it cannot go back. It gets {again} '
                    f'frame(s) of "{source}" a second time, and its state will count them twice.'
                )
