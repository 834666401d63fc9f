import typer

from flowdet.cli.arguments import GraphName, Settings


def check(graph: GraphName, settings: Settings = None) -> None:
    """Refuse or accept a graph, without running it."""
    from flowdet.graph.load import load_plan

    plan = load_plan(graph, settings or ())
    for text in plan.notes:
        typer.echo(f"flowdet: {text}", err=True)
    frames = "" if plan.total is None else f", {plan.total} frames"
    print(f"{graph} is fine: {len(plan.nodes)} nodes, {len(plan.edges())} connections{frames}.")
