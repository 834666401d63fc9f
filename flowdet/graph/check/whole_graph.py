"""Checks that need every node: which sources reach each input, and what the nodes compete for."""

from collections.abc import Mapping

from flowdet.graph.check.carried import Carried
from flowdet.graph.check.node_spec import NodeSpec
from flowdet.graph.check.shared_processes import check_shared_processes
from flowdet.graph.plan import MAX_WORKERS, Device, Plan


def check_whole_graph(specs: list[NodeSpec], devices: Mapping[str, Device]) -> None:
    plan = Plan({spec.name: spec.plan for spec in specs}, devices=devices)
    check_shared_processes(plan, {spec.name: spec for spec in specs})
    carried = Carried(plan)
    for spec in specs:
        _check_sources(plan, spec, carried)
        _check_lossy_inputs(plan, spec)
    for spec in reversed(specs):
        carried.pass_needs(spec)
    _check_exclusive_resources(plan, specs)
    _check_worker_count(specs)


def _check_sources(plan: Plan, spec: NodeSpec, carried: Carried) -> None:
    """A node's inputs come from one frame, so each source must reach all those that the node needs."""
    node, sources = spec.plan, plan.sources_of[spec.name]
    sources_at = {}
    for port, outputs in node.inputs.items():
        merged = [source for output in outputs for source in plan.sources_of[output.node]]
        sources_at[port] = set(merged)
        if len(merged) > len(sources_at[port]):
            spec.complain(
                f' merges {", ".join(map(str, outputs))} into "{port}", but they carry the same frames. '
                "A list merges different sources; give these an input each.",
                "inputs",
            )
    if any(found != sources for port, found in sources_at.items() if port not in node.optional):
        origins = "; ".join(f'"{port}" from {", ".join(sorted(found))}' for port, found in sources_at.items())
        spec.complain(
            f" joins frames of different sources: {origins}. Read them with one source, or merge them "
            "into one input with a list.",
            "inputs",
        )
        carried.refused.add(spec.name)
    else:
        carried.preflight(spec)


def _check_lossy_inputs(plan: Plan, spec: NodeSpec) -> None:
    node = spec.plan
    lossy = [port for port, outputs in node.inputs.items() if any(o.node in plan.side_nodes for o in outputs)]
    if not node.lossy and set(lossy) <= set(node.optional):
        for port in lossy:
            spec.complain(
                f' reads "{port}" from a lossy branch, so it would skip whole frames too. Mark it '
                '"lossy" as well, or take "lossy" off the branch.',
                "inputs",
            )


def _check_exclusive_resources(plan: Plan, specs: list[NodeSpec]) -> None:
    owners: dict[str, str] = {}
    for spec in specs:
        sources = _sources_worked_on(plan, spec)
        with spec.reporting_errors("options"):
            for phrase in spec.node.exclusive_resources() if spec.node else ():
                if spec.plan.per_source and len(sources) > 1 and "{source}" not in phrase:
                    spec.complain(f' is "per_source", but only one instance can use {phrase}.', "per_source")
                for resource in (phrase.replace("{source}", source) for source in sources):
                    if (owner := owners.setdefault(resource, spec.name)) != spec.name:
                        spec.complain(
                            f' uses {resource}, as "{owner}" does. Give one of them another.', "options"
                        )
                        break


def _sources_worked_on(plan: Plan, spec: NodeSpec) -> list[str]:
    sources = (plan.nodes[name] for name in sorted(plan.sources_of[spec.name]))
    return [source.name for source in sources if not (spec.plan.traits.skips_stills and source.reads_stills)]


def _check_worker_count(specs: list[NodeSpec]) -> None:
    workers = {spec: 1 if spec.plan.replicas == "auto" else spec.plan.replicas for spec in specs}
    if (total := sum(workers.values())) > MAX_WORKERS:
        largest = max(workers, key=workers.__getitem__)
        largest.complain(
            f" has {workers[largest]} replicas, and the graph {total:,} in all. A run may have "
            f"{MAX_WORKERS:,} workers at most. Use fewer replicas.",
            "replicas",
        )
