"""The one YAML reader: a tree in which every value remembers where, and how, it was written.

The tree is built from PyYAML's events, because its loader reads YAML 1.1 (`no` is false, `010` is eight),
lets a repeated key win, and expands aliases without limit.
"""

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from flowdet.errors import FlowdetError, GraphError
from flowdet.files.text import read_text

MAX_BYTES = 1 << 20
MAX_DEPTH = 40
_MOST_OPEN_BRACKETS = 1000  # far over MAX_DEPTH, as brackets in comments and strings count too
MAX_VALUES = 200_000  # after aliases and params are expanded


@dataclass(frozen=True)
class Place:
    label: str  # "graphs/mine.yaml:14"
    folder: Path  # what a relative path written here is relative to


@dataclass(frozen=True)
class Item:
    """A value, and where it came from."""

    value: Any  # a scalar, a list of Items or a dict of them
    place: Place
    text: str | None = None  # an unquoted scalar as it was spelled, for an option that wants a string
    from_shell: bool = False  # a setting or an environment variable, where "null" may be meant as text
    param: str | None = None  # the name of the param that gave this value
    used_at: Place | None = None  # where that param was referred to

    @property
    def key_place(self) -> Place:
        """Where the key of this value was written, which differs from `place` if a param gave the value."""
        return self.used_at or self.place

    @property
    def as_text(self) -> str:
        """A scalar as it was spelled, so that a name such as 010 or 1.10 is not taken for a number."""
        return self.text if self.text is not None else str(self.plain())

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        return self.value


_WORDS = {
    spelling: value
    for word, value in {"null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
} | {"": None, "~": None}
_PLAIN_TAGS = ("!", ":str", ":int", ":float", ":bool", ":map", ":seq")
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_BASED = re.compile(r"0o[0-7]{1,100}|0x[0-9a-fA-F]{1,100}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")


def read_scalar(text: str) -> Any:
    """An unquoted scalar by YAML 1.2's core schema."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _BASED.fullmatch(text):
        return int(text, 0)
    if _FLOAT.fullmatch(text):
        return float(text)
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    return text


def from_python(value: Any, place: Place) -> Item:
    if isinstance(value, Item):
        return value
    if isinstance(value, Mapping):
        return Item({key: from_python(inner, place) for key, inner in value.items()}, place)
    if isinstance(value, list):
        return Item([from_python(inner, place) for inner in value], place)
    return Item(value, place)


def from_text(text: str, place: Place) -> Item:
    """A value from the command line or the environment, where nothing is quoted and "#" is no comment."""
    if text[:1] in ("[", "{"):
        with contextlib.suppress(GraphError):  # a path such as "[old] frames/" is not YAML, and stays text
            return replace(_TreeBuilder(text, place, [], line_numbers=False).document(), text=text)
    return Item(read_scalar(text), place, text, from_shell=True)


def read_file(path: Path, problems: list[str], label: str | None = None) -> Item:
    """Raises GraphError if the file cannot be parsed; adds lesser mistakes to `problems`."""
    label = label or str(path)
    try:
        text = read_text(path, MAX_BYTES)
    except FlowdetError as error:
        raise GraphError(str(error).replace(str(path), label)) from None
    return parse(text, Place(label, path.absolute().parent), problems)


def parse(text: str, place: Place, problems: list[str], *, ignore_tags: bool = False) -> Item:
    """`ignore_tags` is for files that other programs wrote, with tags such as !!python/tuple."""
    return _TreeBuilder(text, place, problems, ignore_tags=ignore_tags).document()


def assign(target: Item | None, path: Sequence[str], item: Item) -> Item:
    """A copy of `target` with the value at `path` replaced."""
    if not path:
        return item
    if target is None or not isinstance(target.value, dict):
        target = Item({}, item.place)
    inner = assign(target.value.get(path[0]), path[1:], item)
    return replace(target, value=target.value | {path[0]: inner}, text=None)


class _TreeBuilder:
    def __init__(
        self,
        text: str,
        place: Place,
        problems: list[str],
        line_numbers: bool = True,
        ignore_tags: bool = False,
    ) -> None:
        # A tab on an otherwise empty line, or before a comment, means nothing but stops PyYAML.
        self.text = re.sub(r"(?m)^[ \t]+(?=#|$)", "", text) if "\t" in text else text
        self.place = place
        self.problems = problems
        self.line_numbers = line_numbers
        self.ignore_tags = ignore_tags
        self.anchors: dict[str, tuple[Item, int]] = {}  # each anchor's item and its number of values
        self.value_count = 0
        self.events: Iterator[Any] = yaml.parse(self.text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))

    def document(self) -> Item:
        # PyYAML takes quadratic time over brackets that never close, so they are counted before it starts.
        depths = itertools.accumulate(1 if mark in "[{" else -1 for mark in re.findall(r"[][{}]", self.text))
        if max(depths, default=0) > _MOST_OPEN_BRACKETS:
            raise GraphError(
                f"{self.place.label}: values may nest {MAX_DEPTH} deep at most. Close the brackets."
            )
        documents = []
        try:
            for event in self.events:
                if isinstance(event, yaml.NodeEvent):
                    documents.append(self.build(event, 0))
        except yaml.MarkedYAMLError as error:
            raise GraphError(self.explain(error)) from None
        except (yaml.YAMLError, UnicodeError) as error:
            reason = str(error).splitlines()[0]
            raise GraphError(f"{self.place.label}: this is not YAML: {reason}.") from None
        documents = [document for document in documents if document.value is not None]
        if len(documents) > 1:
            raise GraphError(f'{documents[1].place.label}: a second document starts here. Remove the "---".')
        return documents[0] if documents else Item(None, self.at(0))

    def explain(self, error: yaml.MarkedYAMLError) -> str:
        mark = error.problem_mark or error.context_mark
        number = mark.line if mark else 0
        line = (self.text.splitlines()[number:] or [""])[0]
        if "\t" in line[: len(line) - len(line.lstrip())]:
            return f"{self.at(number).label}: YAML cannot be indented with tabs. Use spaces."
        if odd := re.search(r"(?m)(^ *|:)\u00a0", self.text):
            number = self.text.count("\n", 0, odd.end())
            advice = "This line holds a no-break space; retype its spaces."
        elif line.startswith("```"):
            advice = "Remove the Markdown fence."
        elif re.search(r"[{\[][^\"']*\$\{", line):
            advice = 'Inside {...} or [...], quote a reference: "${name}".'
        elif re.search(r'"[^"]*\\', line):
            advice = "Put a path with backslashes in single quotes."
        else:
            opened = error.context_mark
            since = f" from line {opened.line + 1}" if opened and opened.line != number else ""
            advice = f"Check the indentation, quotes and brackets{since}."
        return f"{self.at(number).label}: this is not valid YAML: {error.problem}. {advice}"

    def at(self, line: int) -> Place:
        return Place(f"{self.place.label}:{line + 1}", self.place.folder) if self.line_numbers else self.place

    def build(self, event: Any, depth: int) -> Item:
        place = self.at(event.start_mark.line)
        if depth > MAX_DEPTH:
            raise GraphError(f"{place.label}: values may nest {MAX_DEPTH} deep at most. Flatten this one.")
        before = self.value_count
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise GraphError(f'{place.label}: "*{event.anchor}" has no anchor above it. Quote a glob.')
            item, size = self.anchors[event.anchor]
            self.count(size, place)
            return item
        self.count(1, place)
        if event.tag and not event.tag.endswith(_PLAIN_TAGS) and not self.ignore_tags:
            raise GraphError(f"{place.label}: this file cannot use the tag {event.tag}. Write a plain value.")
        if isinstance(event, yaml.ScalarEvent):
            quoted = event.style or (event.tag or "").endswith(":str")
            item = Item(event.value, place) if quoted else Item(read_scalar(event.value), place, event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            item = Item(list(self.children(depth)), place)
        else:
            item = Item(self.mapping(list(self.children(depth))), place)
        if event.anchor:
            self.anchors[event.anchor] = (item, self.value_count - before)
        return item

    def count(self, values: int, place: Place) -> None:
        self.value_count += values
        if self.value_count > MAX_VALUES:
            raise GraphError(
                f"{place.label}: the file expands to over {MAX_VALUES:,} values. Use fewer aliases."
            )

    def children(self, depth: int) -> Iterator[Item]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield self.build(event, depth + 1)

    def mapping(self, children: list[Item]) -> dict[str, Item]:
        own: dict[str, Item] = {}
        merged: dict[str, Item] = {}
        for key, item in zip(children[::2], children[1::2], strict=True):
            name = key.text if key.text is not None else key.value
            if not isinstance(name, str):
                self.problems.append(f"{key.place.label}: a key must be a name, not a list or a mapping.")
            elif key.text == "<<" and item.value == "${each}":
                raise GraphError(
                    f'{key.place.label}: "<<" merges mappings only. Remove it, and write '
                    'each_options: ${each} beside "options".'
                )
            elif key.text == "<<":
                for base in item.value if isinstance(item.value, list) else [item]:
                    if isinstance(base.value, dict):
                        merged = base.value | merged
                    else:
                        self.problems.append(f'{key.place.label}: "<<" merges mappings only.')
            elif name in own:
                self.problems.append(
                    f'{key.place.label}: "{name}" is already set at {own[name].place.label}. '
                    "Remove or rename one of them."
                )
            else:
                own[name] = replace(item, place=key.place)
        return merged | own


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    style = None if isinstance(read_scalar(text), str) else "'"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def to_yaml(value: Any) -> str:
    """YAML that reads back the same by version 1.1 and 1.2."""
    return yaml.dump(
        value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110
    )
