"""Checks that need every node: which sources reach each input, and what the nodes compete for."""

from flowdet.errors import FlowdetError
from flowdet.graph.check.node_spec import Draft
from flowdet.graph.parse.keys import MAX_WORKERS
from flowdet.graph.plan import Plan


def check_whole_graph(drafts: list[Draft]) -> None:
    plan = Plan({draft.name: draft.plan for draft in drafts})
    for draft in drafts:
        _check_sources(plan, draft)
        _check_lossy_inputs(plan, draft)
    _check_exclusive_resources(drafts)
    _check_worker_count(drafts)


def _check_sources(plan: Plan, draft: Draft) -> None:
    """A node's inputs come from one frame, so each source must reach all those that the node needs."""
    node, sources = draft.plan, plan.sources_of[draft.name]
    sources_at = {}
    for port, outputs in node.inputs.items():
        merged = [source for output in outputs for source in plan.sources_of[output.node]]
        sources_at[port] = set(merged)
        if len(merged) > len(sources_at[port]):
            draft.complain(
                f' merges {", ".join(map(str, outputs))} into "{port}", but they carry the same frames. '
                "A list merges different sources; give these an input each.",
                "inputs",
            )
    if any(found != sources for port, found in sources_at.items() if port not in node.optional):
        origins = "; ".join(f'"{port}" from {", ".join(sorted(found))}' for port, found in sources_at.items())
        draft.complain(
            f" joins frames of different sources: {origins}. Read them with one source, or merge them "
            "into one input with a list.",
            "inputs",
        )
    elif draft.node and not node.is_source:
        with draft.running_their_code("inputs"):
            for source in sorted(sources):
                try:
                    draft.node.preflight_inputs([port for port in sources_at if source in sources_at[port]])
                except FlowdetError as error:
                    which = f', for the frames of "{source}"' if len(sources) > 1 else ""
                    draft.complain(f"{which}: {error}", "inputs")


def _check_lossy_inputs(plan: Plan, draft: Draft) -> None:
    node = draft.plan
    lossy = [port for port, outputs in node.inputs.items() if any(o.node in plan.side_nodes for o in outputs)]
    if not node.lossy and set(lossy) <= set(node.optional):
        for port in lossy:
            draft.complain(
                f' reads "{port}" from a lossy branch, so it would skip whole frames too. Mark it '
                '"lossy" as well, or take "lossy" off the branch.',
                "inputs",
            )


def _check_exclusive_resources(drafts: list[Draft]) -> None:
    owners: dict[str, str] = {}
    for draft in drafts:
        with draft.running_their_code("options"):
            for resource in draft.node.exclusive_resources() if draft.node else ():
                if (owner := owners.setdefault(resource, draft.name)) != draft.name:
                    draft.complain(
                        f' uses {resource}, as "{owner}" does. Give one of them another.', "options"
                    )


def _check_worker_count(drafts: list[Draft]) -> None:
    workers = {draft: 1 if draft.plan.replicas == "auto" else draft.plan.replicas for draft in drafts}
    if (total := sum(workers.values())) > MAX_WORKERS:
        largest = max(workers, key=workers.__getitem__)
        largest.complain(
            f" has {workers[largest]} replicas, and the graph {total:,} in all. A run may have "
            f"{MAX_WORKERS:,} workers at most. Use fewer replicas.",
            "replicas",
        )
