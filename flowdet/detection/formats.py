"""One frame's results as text, in each format. No files here, so the same frame gives the same bytes."""

import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import PurePath
from typing import Any

import numpy as np

from flowdet.detection.detections import as_numpy, checked, masks_of
from flowdet.detection.masks import Size, as_run_lengths
from flowdet.errors import FlowdetError
from flowdet.node import Frame

STANDARD = ("box", "score", "class", "label")
_CORNERS = ("x1", "y1", "x2", "y2")
CSV_COLUMNS = ("source", "index", "name", "time", "width", "height", *_CORNERS, *STANDARD[1:])
MOT_ORIGIN = 1  # MOTChallenge calls the top-left pixel 1, 1

# Spreadsheets run a cell that starts so, in its full-width form too.
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")


@dataclass(frozen=True)
class FrameResult:
    frame: Frame
    width: int | None
    height: int | None
    rows: list[dict[str, Any]]


def rows_of(detections: Any, picture: Size | None = None) -> list[dict[str, Any]]:
    """A dict of columns as a list of rows, in values that JSON can hold."""
    table: Mapping[str, Any] = checked(detections, every_column=True)
    if (masks := masks_of(table)) is not None:
        table = {**table, "mask": as_run_lengths(masks, table["box"], picture)}
    columns = {"box": plain(table["box"].astype(np.float64).round(3))}
    for name in dict.fromkeys([*(name for name in STANDARD if name in table), *table]):
        if name != "box":
            values = table[name]
            try:
                columns[_key(name)] = plain(values if isinstance(values, np.ndarray) else list(values))
            except FlowdetError as error:
                raise FlowdetError(f'The column "{name}" cannot be written. {error}') from None
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def plain(value: Any) -> Any:
    if type(value) in (str, int, bool) or value is None:
        return value
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "iubU":
            return value.tolist()
        if value.dtype.kind == "f" and value.dtype.itemsize < 8:
            value = value.astype(bytes).astype(np.float64)  # 0.9, not 0.8999999761581421
        if value.dtype == np.float64 and np.isfinite(value).all():
            return value.tolist()
        return plain(value.tolist())
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [inner if type(inner) is str else plain(inner) for inner in value]
    if isinstance(value, Mapping):
        if value.keys() == {"size", "counts"} and isinstance(value["counts"], bytes):  # pycocotools' own text
            value = {**value, "counts": value["counts"].decode("latin-1")}
        return {_key(key): plain(inner) for key, inner in value.items()}
    if isinstance(value, int):  # such as an IntEnum
        return int(value)
    if isinstance(value, str):
        return str.__str__(value)  # an enum's value, where str() would give its name
    if isinstance(value, bytes | bytearray):
        return value.hex()
    if isinstance(value, PurePath | set | frozenset | complex | date | timedelta):
        return str(value)
    if hasattr(value, "__array__"):
        return plain(as_numpy(value))
    raise FlowdetError(
        f"JSON cannot hold a {type(value).__qualname__}. Convert it to numbers, strings, lists or dicts."
    )


def _key(key: Any) -> str:
    return str(plain(key) if isinstance(key, int | str) else key)


def record_of(result: FrameResult) -> dict[str, Any]:
    frame = result.frame
    identity = {"source": frame.source, "index": frame.index, "name": frame.name, "time": plain(frame.time)}
    return {**identity, "width": result.width, "height": result.height, "detections": result.rows}


def jsonl_text(result: FrameResult) -> str:
    return json.dumps(record_of(result)) + "\n"


def _whole(result: FrameResult) -> list[dict[str, Any]]:
    """The rows that a format of numbers alone can hold."""
    return [row for row in result.rows if None not in row["box"]]


def yolo_text(result: FrameResult) -> str:
    """class, centre x, centre y, width and height as shares of the image, then the score."""
    width, height = result.width, result.height
    if not width or not height:
        raise FlowdetError(
            'The yolo format needs the image\'s size: connect the writer\'s input "geometry" or "image".'
        )
    lines = []
    for row in _whole(result):
        x1, y1, x2, y2 = row["box"]
        shares = ((x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height)
        lines.append(_numbers(row, " ".join(f"{share:.6f}" for share in shares)))
    return "".join(lines)


def board_text(result: FrameResult) -> str:
    """class, left, top, width and height in pixels, then the score."""
    return "".join(_numbers(row, " ".join(f"{v:.3f}" for v in _xywh(row))) for row in _whole(result))


def mot_text(result: FrameResult, origin: int = MOT_ORIGIN) -> str:
    """MOTChallenge's frame, id, left, top, width, height, score and three unused columns.

    Boxes of no track are left out of a tracker's results. With no tracker, every id is -1, as in det.txt.
    """
    lines = []
    for row in _whole(result):
        track = row.get("track", row.get("track_id", -1))
        if track is not None and not (isinstance(track, int | float) and track == int(track)):
            raise FlowdetError(f"The mot format needs whole numbers as track ids, but one is {track!r:.40}.")
        if track is not None and (track >= 0 or row.keys().isdisjoint(("track", "track_id"))):
            left, top, width, height = _xywh(row)
            box = ",".join(f"{value:.3f}" for value in (left + origin, top + origin, width, height))
            score = row.get("score")
            score = 1 if score is None else score
            lines.append(f"{result.frame.index + 1},{int(track)},{box},{score:.6f},-1,-1,-1\n")
    return "".join(lines)


def _numbers(row: dict[str, Any], box: str) -> str:
    score = row.get("score")
    return f"{int(row.get('class') or 0)} {box} {1 if score is None else score:.6f}\n"


def _xywh(row: dict[str, Any]) -> list[float]:
    x1, y1, x2, y2 = row["box"]
    return [x1, y1, round(x2 - x1, 3), round(y2 - y1, 3)]


def coco_entries(
    result: FrameResult, image_id: int | str | None, categories: Mapping[str, Any] | None
) -> list[str]:
    """Without an annotation file's ids, a name of digits is its number, as in COCO's own images."""
    name = result.frame.name
    if image_id is None:
        image_id = int(name) if name.isascii() and name.isdigit() and len(name) < 19 else name
    entries = []
    for row in _whole(result):
        category = (
            row.get("class", 0) if categories is None else categories.get(str(row.get("label")).casefold())
        )
        if category is not None:
            entry = {
                "image_id": image_id,
                "category_id": category,
                "bbox": _xywh(row),
                "score": row.get("score", 1),
            }
            more = {"source": result.frame.source, "name": name, **row}
            match row.get("keypoints"):
                case [[_, _, _], *_] as points:  # COCO has them in one flat list
                    more["keypoints"] = [number for point in points for number in point]
            match row.get("mask"):
                case {"size": _, "counts": _}:
                    more["segmentation"] = more.pop("mask")
            entries.append(
                json.dumps(entry | {k: v for k, v in more.items() if k not in (*entry, "box", "class")})
            )
    return entries


def table_rows(result: FrameResult) -> list[dict[str, Any]]:
    """A row a box, with the CSV's columns. A column whose name is taken gets a "_" after it."""
    start = record_of(result)
    del start["detections"]
    rows = []
    for row in result.rows:
        cells = start | dict(zip(_CORNERS, row["box"], strict=True))
        for name, value in row.items():
            if name != "box":
                while name in cells:
                    name += "_"
                cells[name] = value
        rows.append(cells)
    return rows


def csv_header(extras: list[str]) -> str:
    names = [f"{name}_" if name in (*CSV_COLUMNS, "more") else name for name in extras]
    cells = [name if name.isidentifier() else _cell(name) for name in (*CSV_COLUMNS, *names, "more")]
    return "\ufeff" + ",".join(cells) + "\r\n"  # without the mark, Excel does not read UTF-8


def csv_rows(result: FrameResult, extras: list[str]) -> str:
    """Columns that turn up after the header was written go into the last one, as JSON."""
    frame = result.frame
    start = (frame.source, frame.index, frame.name, plain(frame.time), result.width, result.height)
    lines = []
    for row in result.rows:
        late = {name: value for name, value in row.items() if name not in STANDARD and name not in extras}
        cells = (*start, *row["box"], *(row.get(name) for name in (*STANDARD[1:], *extras)), late or None)
        lines.append(",".join(map(_cell, cells)) + "\r\n")
    return "".join(lines)


def _cell(value: Any) -> str:
    if value is None or isinstance(value, int | float):
        return "" if value is None else str(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return '"' + ("'" if _FORMULA.match(text) else "") + text.replace('"', '""') + '"'


@dataclass(frozen=True)
class ResultFormat:
    suffix: str
    text: Callable[[FrameResult], str] | None  # None if it depends on earlier frames: ResultFiles makes it
    folder: str | None = None  # holds a file for each frame; without it, all frames go into one file
    file_per_source: bool = False  # the folder holds a file for each source instead


FORMATS = {
    "jsonl": ResultFormat(".jsonl", jsonl_text),
    "yolo": ResultFormat(".txt", yolo_text, folder="labels"),
    "board": ResultFormat(".txt", board_text, folder="board"),
    "coco": ResultFormat(".coco.json", None),
    "csv": ResultFormat(".csv", None),
    "mot": ResultFormat(".txt", mot_text, folder="mot", file_per_source=True),
    "parquet": ResultFormat(".parquet", None),
}
