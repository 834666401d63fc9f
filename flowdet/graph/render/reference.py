"""Describes node types from their own classes: for `flowdet nodes` and the docs."""

import ast
import contextlib
import inspect
import itertools
import json
import textwrap

from flowdet.graph.classes import find_target
from flowdet.node import Node
from flowdet.node.classes import node_class
from flowdet.node.options import REQUIRED, Option, options_of
from flowdet.nodes import BUILT_IN


def summary(cls: type) -> str:
    return " ".join(inspect.cleandoc(cls.__doc__ or "").split("\n\n")[0].split())


def option_docs(cls: type) -> dict[str, str]:
    """The string under each option, which Python itself does not keep."""
    docs = {}
    for base in reversed(cls.__mro__):
        with contextlib.suppress(OSError, TypeError, SyntaxError):
            body = getattr(ast.parse(textwrap.dedent(inspect.getsource(base))).body[0], "body", [])
            for statement, following in itertools.pairwise(body):
                match statement, following:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(
                        value=ast.Constant(value=str(text))
                    ):
                        docs[name] = " ".join(text.split())
    return docs


def _default(option: Option) -> str:
    return "required" if option.default is REQUIRED else json.dumps(option.default, default=str)


def _ports(cls: type[Node], side: str) -> str:
    names = getattr(cls, side)
    optional = cls.optional if side == "inputs" and isinstance(cls.optional, tuple) else ()
    if not isinstance(names, str | tuple | list):
        return "depend on the options"
    names = dict.fromkeys([*([names] if isinstance(names, str) else names), *optional])
    return ", ".join(f"{name} (optional)" if name in optional else name for name in names) or "none"


def _split_doc(cls: type) -> tuple[str, str]:
    """Splits a class's docstring into its prose and the example of a graph at its end."""
    paragraphs = inspect.cleandoc(cls.__doc__ or "").split("\n\n")
    first = next((n for n, text in enumerate(paragraphs) if "  type: " in text), len(paragraphs))
    return "\n\n".join(paragraphs[:first]), textwrap.dedent("\n\n".join(paragraphs[first:]))


def as_text(name: str, cls: type[Node]) -> str:
    prose, example = _split_doc(cls)
    parts = [f"{name}: {prose}", f"inputs:  {_ports(cls, 'inputs')}\noutputs: {_ports(cls, 'outputs')}"]
    docs = option_docs(cls)
    lines = []
    for option in options_of(cls).values():
        lines.append(f"  {option.name}: {_default(option)}")
        lines += textwrap.wrap(
            docs.get(option.name, ""), 100, initial_indent=" " * 6, subsequent_indent=" " * 6
        )
    parts += ["options:\n" + "\n".join(lines)] if lines else []
    parts += ["example:\n" + textwrap.indent(example, "  ")] if example else []
    return "\n\n".join(parts)


def as_markdown(name: str, cls: type[Node]) -> str:
    prose, example = _split_doc(cls)
    parts = [f"## {name}", prose, f"Inputs: {_ports(cls, 'inputs')}. Outputs: {_ports(cls, 'outputs')}."]
    parts += [f"```yaml\n{example}\n```"] if example else []
    docs = option_docs(cls)
    rows = [
        f"| `{option.name}` | `{_default(option)}` | {docs.get(option.name, '').replace('|', '&#124;')} |"
        for option in options_of(cls).values()
    ]
    parts += ["\n".join(["| Option | Default | Meaning |", "|---|---|---|", *rows])] if rows else []
    return "\n\n".join(parts)


def built_in_classes() -> dict[str, type[Node]]:
    return {name: node_class(find_target(name)) for name in BUILT_IN}
