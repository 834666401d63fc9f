"""Describes node types from their own classes: for `flowdet nodes`, the docs and the JSON Schema."""

import ast
import contextlib
import inspect
import itertools
import json
import textwrap
from typing import Any

from pydantic import PydanticUserError

from flowdet.graph.classes import find_target
from flowdet.graph.parse.keys import FORMAT_VERSION, BatchKeys, DeviceKeys, GraphKeys, NodeKeys
from flowdet.graph.parse.shipped import shipped_parts
from flowdet.node import Node
from flowdet.node_classes import node_class
from flowdet.nodes import BUILT_IN
from flowdet.options import REQUIRED, Option, options_of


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
    """The prose, and the graph fragment that ends it."""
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


_REFERENCE = {"type": "string", "pattern": r"\$\{[^}]+\}"}


def _or_reference(schema: Any) -> Any:
    """A param may stand for any value, at any depth."""
    if isinstance(schema, dict):
        schema = dict(schema)
        for key in ("items", "additionalProperties"):
            if isinstance(schema.get(key), dict):
                schema[key] = _or_reference(schema[key])
        for key in ("anyOf", "prefixItems"):
            if key in schema:
                schema[key] = [_or_reference(inner) for inner in schema[key]]
    return {"anyOf": [schema, _REFERENCE, {"type": "null"}]}


def _object(cls: type, **more: Any) -> dict[str, Any]:
    docs, properties = option_docs(cls), {}
    for name, option in options_of(cls).items():
        try:
            schema = option.adapter.json_schema()
        except PydanticUserError:
            schema = {}
        properties[name] = _or_reference({} if "$defs" in schema else schema) | {
            "description": docs.get(name, "")
        }
    return {"type": ["object", "null"], "properties": properties | more, "additionalProperties": False}


def json_schema() -> dict[str, Any]:
    def mapping(values: Any, description: str) -> dict[str, Any]:
        return {"type": ["object", "null"], "additionalProperties": values, "description": description}

    port = {"type": ["string", "array", "null"], "items": {"type": "string"}}
    node = _object(
        NodeKeys,
        type={
            "description": "A built-in, FILE.py:NAME, package.module:NAME, or a sub-graph's file.",
            "anyOf": [{"enum": [*BUILT_IN, *shipped_parts()]}, {"type": "string"}],
        },
        inputs=mapping(port, "port: node.port. A list merges sources."),
        options=mapping(True, "The node's options, or a sub-graph's params."),
        when=_or_reference({"type": "boolean"}) | {"description": "False leaves the node out."},
        batch=_or_reference({"anyOf": [{"type": "integer", "minimum": 1}, _object(BatchKeys)]}),
    )
    node["allOf"] = [
        {
            "if": {"type": "object", "properties": {"type": {"const": name}}, "required": ["type"]},
            "then": {"description": summary(cls), "properties": {"options": _object(cls)}},
        }
        for name, cls in built_in_classes().items()
    ]
    graph = _object(
        GraphKeys,
        version={"const": FORMAT_VERSION},
        description={"type": "string"},
        extends={"type": "string", "description": "A graph to start from: a file, or one that ships."},
        include=mapping(mapping(port, "Its inputs."), "Sub-graphs whose nodes and params join this graph."),
        params=mapping(True, "Defaults for ${name} references; the command line may set them."),
        devices=mapping(_object(DeviceKeys), "Where nodes run."),
        nodes=mapping(node, "Each node runs as a process. With extends, null removes one."),
        inputs={"type": "array", "items": {"type": "string"}, "description": "A sub-graph's inputs."},
        outputs=mapping({"type": "string"}, "A sub-graph's outputs."),
    )
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "flowdet graph", **graph}
