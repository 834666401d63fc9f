"""The JSON Schema of graph files, made from the classes that check them.

Any value may also be a `${param}`, or null. A keyword such as `minimum` or `pattern` applies only to
values of its own type, so a list of types is enough. Only a choice of fixed values needs `anyOf`.
"""

from typing import Any

from pydantic import PydanticUserError

from flowdet.graph.parse.keys import BatchKeys, DeviceKeys, GraphKeys, NodeKeys
from flowdet.graph.parse.shipped import shipped_parts
from flowdet.graph.plan import FORMAT_VERSION
from flowdet.graph.render.reference import built_in_classes, option_docs, summary
from flowdet.node.options import options_of

Schema = dict[str, Any]

_PARAM = r"\$\{[^}]+\}"
_OR_PARAM: Schema = {"type": ["object", "string", "null"], "pattern": _PARAM}  # in place of a whole mapping


def json_schema() -> Schema:
    built_ins = built_in_classes()
    graph = _keys_of(
        GraphKeys,
        version={"const": FORMAT_VERSION},
        description={"type": "string"},
        extends={"type": "string", "description": "A graph to start from: a file, or one that ships."},
        include=_mapping(_ref("inputs"), "Sub-graphs whose nodes and params become this graph's."),
        params=_mapping(True, "Defaults for ${name} references; the command line may set them."),
        devices=_mapping(_ref("device"), "Where nodes run."),
        nodes=_mapping(_ref("node"), "Each node runs as a process. Null removes an inherited one."),
        inputs={"type": "array", "items": {"type": "string"}, "description": "A sub-graph's inputs."},
        outputs=_mapping({"type": "string"}, "A sub-graph's outputs."),
    )
    node = _keys_of(
        NodeKeys,
        type={
            "description": "A built-in, FILE.py:NAME, package.module:NAME, or a sub-graph.",
            "type": "string",
            "examples": [*built_ins, *shipped_parts()],
        },
        inputs=_ref("inputs"),
        options=_mapping(True, "The node's options, or a sub-graph's params.") | _OR_PARAM,
        each_options=_mapping(True, "Options from the entry of `each`, laid over `options`.") | _OR_PARAM,
        when={"description": "False leaves the node out.", **_or_param({"type": "boolean"})},
        each={
            "description": "On a source: name: value for each source to make, or a file of those lines.",
            "type": ["object", "string"],
            "minProperties": 1,
        },
        batch=_or_param({"anyOf": [{"type": "integer", "minimum": 1}, {"type": "object"}]})
        | {"properties": _keys_of(BatchKeys)["properties"], "additionalProperties": False},
    )
    node["allOf"] = [
        {
            "if": {"type": "object", "properties": {"type": {"const": name}}, "required": ["type"]},
            "then": {"properties": {"options": _ref(f"{name}-options")}},
        }
        for name in built_ins
    ]
    port = {"type": ["string", "array", "null"], "items": {"type": "string"}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "flowdet graph",
        **graph,
        "$defs": {
            "param": {"description": "A ${param}, or null.", "type": ["string", "null"], "pattern": _PARAM},
            "inputs": _mapping(port, "port: node.port. A list merges sources."),
            "device": _keys_of(DeviceKeys),
            "node": node,
            **{
                f"{n}-options": {"description": summary(cls), **_keys_of(cls), **_OR_PARAM}
                for n, cls in built_ins.items()
            },
        },
    }


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _mapping(values: Schema | bool, description: str) -> Schema:
    return {"description": description, "type": ["object", "null"], "additionalProperties": values}


def _keys_of(cls: type, **others: Schema) -> Schema:
    docs, properties = option_docs(cls), {}
    for name, option in options_of(cls).items():
        try:
            schema = option.adapter.json_schema()
        except PydanticUserError:
            schema = {}
        properties[name] = {
            "description": docs.get(name, ""),
            **_or_param({} if "$defs" in schema else schema),
        }
    return {"type": ["object", "null"], "properties": others | properties, "additionalProperties": False}


def _or_param(schema: Schema) -> Schema:
    """Pydantic's schema of a value, widened so that it and its parts may be params."""
    forms = [
        _with_parts_widened(form) for form in schema.get("anyOf", [schema]) if form.get("type") != "null"
    ]
    types = [form.get("type") for form in forms]
    if None in types:
        return {}
    if len(set(types)) < len(types) or any("enum" in form or "const" in form for form in forms):
        return {"anyOf": [*forms, _ref("param")]}
    merged = {key: value for form in forms for key, value in form.items() if key not in ("type", "pattern")}
    any_text = "string" in types or "array" in types  # a list may be written as a,b
    return {"type": [*dict.fromkeys([*types, "string", "null"])], **merged} | (
        {} if any_text else {"pattern": _PARAM}
    )


def _with_parts_widened(form: Schema) -> Schema:
    form = dict(form)
    if members := form.pop("prefixItems", None):  # a tuple
        form["items"] = members[0] if members.count(members[0]) == len(members) else {}
    return form | {
        key: _or_param(form[key])
        for key in ("items", "additionalProperties")
        if isinstance(form.get(key), dict)
    }
