from pathlib import Path
from typing import Annotated

import typer

from flowdet.cli.tables import table
from flowdet.errors import FlowdetError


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
