"""The commands that describe a graph or a node without running it."""

import json
import re
from pathlib import Path
from typing import Annotated

import typer

from flowdet.cli.arguments import GraphName, Settings
from flowdet.cli.output_files import Overwrite, check_output, save
from flowdet.cli.tables import table
from flowdet.errors import FlowdetError, GraphError, did_you_mean


def check(graph: GraphName, settings: Settings = None) -> None:
    """Refuse or accept a graph, without running it."""
    from flowdet.graph.load import load_plan

    plan = load_plan(graph, settings or ())
    for text in plan.notes:
        typer.echo(f"flowdet: {text}", err=True)
    counts = {"node": len(plan.nodes), "connection": len(plan.edges()), "frame": plan.total}
    parts = (f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items() if count is not None)
    print(f"{graph} is fine: {', '.join(parts)}.")


def draw(
    graph: GraphName,
    settings: Settings = None,
    form: Annotated[
        str | None,
        typer.Option("--format", metavar="mermaid|dot|svg", help="By default from -o, else mermaid."),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A file, in place of stdout.")] = None,
    overwrite: Overwrite = False,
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
        check_output(output, overwrite, picture.encode())
        save(output, picture.encode())
    else:
        print(picture, end="")


def graphs(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the graphs that ship, or print one to start from."""
    from flowdet.graph.parse.shipped import description_of, shipped_graphs

    shipped = shipped_graphs()
    if name is None:
        print(table(("graph", "what it does"), [(n, description_of(p)) for n, p in shipped.items()], 2))
        return
    if name not in shipped:
        raise GraphError(f'no graph named "{name}" ships with flowdet. {did_you_mean(name, shipped)}')
    # A copy runs from any folder, so it must say where the shipped node files are.
    folder = shipped[name].parent
    text = shipped[name].read_text("utf-8")
    print(
        re.sub(r"type: ([\w-]+\.py:\w+)", lambda m: f"type: {json.dumps(str(folder / m[1]))}", text), end=""
    )


def nodes(
    kind: Annotated[str | None, typer.Argument(metavar="[TYPE]", help="A built-in, or FILE.py:NAME.")] = None,
) -> None:
    """List the node types, or describe one."""
    from flowdet.graph import classes
    from flowdet.graph.parse.shipped import description_of, shipped_parts
    from flowdet.graph.render import reference
    from flowdet.node.classes import node_class
    from flowdet.nodes import BUILT_IN

    parts = shipped_parts()
    if kind in parts:
        print(parts[kind].read_text("utf-8"), end="")
    elif kind:
        target = classes.find_target(classes.absolute_type(kind, Path.cwd()))
        print(reference.as_text(kind, node_class(target)))
    else:
        rows = []
        for name in BUILT_IN | classes.plugins():
            try:
                rows.append((name, reference.summary(node_class(classes.find_target(name)))))
            except FlowdetError as error:  # one broken package should not hide the rest
                rows.append((name, f"cannot be used: {error}"))
        rows += [(name, f"A sub-graph. {description_of(path)}") for name, path in parts.items()]
        print(table(("type", "what it does"), rows, text_columns=2))


def schema() -> None:
    """Print the JSON Schema of graph files, for editors."""
    from flowdet.graph.render.schema import json_schema

    print(json.dumps(json_schema(), indent=2))
