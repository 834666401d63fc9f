"""Writes docs/reference/nodes.md from the built-in nodes' own docstrings: python -m tools.node_reference"""

from pathlib import Path

from flowdet.graph.render.reference import as_markdown, built_in_classes

PAGE = Path(__file__).parent.parent / "docs/reference/nodes.md"
HEAD = """<!-- Written by tools/node_reference.py from the nodes' docstrings. -->
# Built-in nodes

`flowdet nodes TYPE` prints the same for one type, or for a node of your own.
"""


def page() -> str:
    classes = built_in_classes()
    index = " · ".join(f"[{name}](#{name})" for name in classes)
    return (
        "\n\n".join([f"{HEAD}\n{index}", *(as_markdown(name, cls) for name, cls in classes.items())]) + "\n"
    )


if __name__ == "__main__":
    PAGE.write_text(page())
