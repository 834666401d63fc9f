"""Changes values in a YAML text in place, so that its comments, order and spacing stay as they were."""

import json
import re
from collections.abc import Iterator

import yaml

from flowdet.errors import FlowdetError
from flowdet.files.yaml_tree import Item, parse, read_scalar

_MOST_EDITS = 1000
_AFTER_KEY = re.compile(r"\s*:(?:[ \t]+&[^\s,\]}]+)?")  # with the value's anchor, which must stay
_ALIAS = re.compile(r"\s*\*[^\s,\]}]+")
_PLAIN_ANYWHERE = re.compile(r"[\w./][\w./-]*")
_PLAIN_IN_A_BLOCK = re.compile(r"[\w./$][^#:\n]*(?<!\s)")

Edit = tuple[int, int, str]  # start, end, and the text to put in between


def edit_yaml(text: str, wanted: Item) -> str:
    """Edits `text` until it parses as `wanted`.

    The text is parsed again after each edit. An edit under an anchor also changes its aliases, and later
    edits must set those back.
    """
    text = re.sub(r"(?m)\t[ \t]*(?=#|$)", " ", text)  # PyYAML's own scanner stops at these tabs
    for _ in range(_MOST_EDITS):
        now = parse(text, wanted.place, [])
        try:
            positions = next(yaml.compose_all(text, yaml.BaseLoader))
        except yaml.YAMLError:
            break
        if not isinstance(positions, yaml.MappingNode):
            break
        if (edit := next(_edits(text, positions, now, wanted), None)) is None:
            return text
        text = text[: edit[0]] + edit[2] + text[edit[1] :]
    raise FlowdetError(f"{wanted.place.label} cannot be edited in place.")


def _edits(text: str, mapping: yaml.MappingNode, now: Item, wanted: Item) -> Iterator[Edit]:
    written = {key.value: (key, value) for key, value in mapping.value}
    indent = None if mapping.flow_style else " " * mapping.value[0][0].start_mark.column
    for name in now.value | wanted.value:
        # A key that comes through "<<" cannot be removed, but null sets it back to its default.
        old, new = now.value.get(name), wanted.value.get(name, Item(None, wanted.place))
        if old and _spell(old, None) == _spell(new, None):
            continue
        if name not in written:
            yield _append(text, mapping, _spell_key(name) + _spell(new, indent), indent)
            continue
        key, value = written[name]
        colon = _AFTER_KEY.match(text, key.end_mark.index)
        start = colon.end() if colon else key.end_mark.index
        if alias := _ALIAS.match(text, start):
            yield start, alias.end(), _spell(new, indent)
        elif old and isinstance(value, yaml.MappingNode) and _keeps_keys(value, new):
            yield from _edits(text, value, old, new)
        else:
            yield start, max(start, _end(text, value)), _spell(new, indent)


def _keeps_keys(mapping: yaml.MappingNode, new: Item) -> bool:
    return isinstance(new.value, dict) and all(key.value in ("<<", *new.value) for key, _ in mapping.value)


def _append(text: str, mapping: yaml.MappingNode, entry: str, indent: str | None) -> Edit:
    end = _end(text, mapping)
    if indent is not None:
        return end, end, f"\n{indent}{entry}"
    before = text[: end - 1].rstrip(" ")
    comma = "" if before.rstrip().endswith(("{", ",")) else ", "
    return len(before), len(before), comma + entry


def _end(text: str, node: yaml.Node) -> int:
    """Where a value ends. PyYAML counts the blank lines and comments after a block as part of it."""
    lines = text[: node.end_mark.index].split("\n")
    while len(lines) > 1 and lines[-1].lstrip()[:1] in ("", "#"):
        lines.pop()
    return len("\n".join(lines))


def _spell_key(name: str) -> str:
    return f"{name if _PLAIN_ANYWHERE.fullmatch(name) else json.dumps(name, ensure_ascii=False)}:"


def _spell(item: Item, indent: str | None) -> str:
    """The text that follows a key's colon. `indent` is the key's, or None inside brackets."""
    value = item.value
    if isinstance(value, dict) and value and indent is not None:
        indent += "  "
        return "".join(f"\n{indent}{_spell_key(key)}{_spell(inner, indent)}" for key, inner in value.items())
    if isinstance(value, dict):
        return f" {{{', '.join(_spell_key(key) + _spell(inner, None) for key, inner in value.items())}}}"
    if isinstance(value, list):
        return f" [{','.join(_spell(inner, None) for inner in value).lstrip()}]"
    if not isinstance(value, str):
        return f" {item.text or json.dumps(value)}"
    # Text that was not quoted stays so where it can: only then is a,b read as a list.
    plain = _PLAIN_IN_A_BLOCK if indent is not None and item.text else _PLAIN_ANYWHERE
    unquoted = plain.fullmatch(value) and isinstance(read_scalar(value), str)
    return f" {value if unquoted else json.dumps(value, ensure_ascii=False)}"
