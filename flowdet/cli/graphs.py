import json
import re
from typing import Annotated

import typer

from flowdet.cli.tables import table
from flowdet.errors import GraphError, did_you_mean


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
