from pathlib import Path
from typing import Annotated

import typer

from flowdet.cli.arguments import GraphName, Settings
from flowdet.errors import GraphError


def draw(
    graph: GraphName,
    settings: Settings = None,
    form: Annotated[
        str | None,
        typer.Option("--format", metavar="mermaid|dot|svg", help="By default from -o, else mermaid."),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A file, in place of stdout.")] = None,
) -> None:
    """Draw a graph as Mermaid, DOT or SVG."""
    from flowdet.graph.load import load_plan
    from flowdet.graph.render import drawing

    forms = {"mermaid": drawing.mermaid, "dot": drawing.dot, "svg": drawing.svg}
    suffix = output.suffix.lower() if output else ""
    form = (form or {"": "mermaid", ".mmd": "mermaid", ".gv": "dot"}.get(suffix, suffix[1:])).lower()
    if form not in forms:
        raise GraphError(f'cannot draw as "{form}". Give --format mermaid, dot or svg.')
    picture = forms[form](drawing.with_groups_folded(load_plan(graph, settings or (), this_machine=False)))
    if output:
        output.write_text(picture, "utf-8")
    else:
        print(picture, end="")
