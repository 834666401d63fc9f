"""What the formats of text lines share: a file's lines as fields, and tracks sorted into their frames."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from flowdet.errors import FlowdetError
from flowdet.files.text import read_lines
from flowdet.media.labels import sequences, shapes

Line = tuple[str, list[str]]  # where it is, and its fields
_LINES_TRIED = 20


class LabelFile(NamedTuple):
    path: Path
    lines: list[Line]

    @property
    def first_lines(self) -> list[Line]:
        """Enough to tell the format by. Those of another length are left for its reader to refuse."""
        return [line for line in self.lines[:_LINES_TRIED] if len(line[1]) == len(self.lines[0][1])]


def read_file(path: Path) -> LabelFile:
    lines = [(f"{path}:{count}", fields) for count, line in read_lines(path) if (fields := _fields(line))]
    return LabelFile(path, lines)


def _fields(line: str) -> list[str]:
    """Commas part the fields only where nothing else does, since they may be decimal commas."""
    line = line.partition("#")[0].replace('"', " ")
    fields = [field.strip(",") for field in re.split(r"[\s;|]+", line)]
    if sum(map(bool, fields)) < 5:
        fields = re.split(r"[\s;|,]+", line)
    return [field for field in fields if field]


def as_numbers(fields: list[str]) -> list[float]:
    """Nothing, unless every field is a number."""
    try:
        return [shapes.number(field, "") for field in fields]
    except FlowdetError:
        return []


def is_name(field: str) -> bool:
    return not as_numbers([field])


def require_fields(line: Line, kind: str, lengths: Sequence[int]) -> Line:
    where, fields = line
    if len(fields) not in lengths:
        wanted = f"{lengths[0]} to {lengths[-1]}" if len(lengths) > 1 else lengths[0]
        raise FlowdetError(f"{where}: a {kind} label has {wanted} fields, but this line has {len(fields)}.")
    return line


def tracks_by_frame(files: Mapping[str, LabelFile], first: int = 1) -> dict[str, list[Line]]:
    """Each file is a sequence, whose lines start with a frame's number. The format counts from `first`."""
    frames: defaultdict[str, list[Line]] = defaultdict(list)
    paths: dict[str, Path] = {}
    for path, lines in files.values():
        sequence = sequences.sequence_of(path)
        if paths.setdefault(sequence, path) != path:
            raise FlowdetError(f'{paths[sequence]} and {path} both label "{sequence}". Name one of them.')
        numbers = [_frame_number(line) for line in lines]
        start = 0 if 0 in numbers else first  # Some converters count from 0 in any format.
        for number, line in zip(numbers, lines, strict=True):
            frames[sequences.frame_key(sequence, number - start + 1)].append(line)
    return frames


def _frame_number(line: Line) -> int:
    where, fields = line
    number = shapes.number(fields[0], where)
    if number < 0 or not number.is_integer():
        raise FlowdetError(f"{where}: the line should start with a frame's number, not with {number:g}.")
    return int(number)
