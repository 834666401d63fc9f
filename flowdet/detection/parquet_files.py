"""Rows as Parquet files whose columns have one type in all the files of a folder.

Readers take the columns of a folder from one of its files, and drop or refuse what differs in the others. So
when a column turns up late, or needs a wider type, the earlier files are written again.
"""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from flowdet.files import write_whole
from flowdet.platform.disk import sync

Row = dict[str, Any]

_ALWAYS = {
    "source": pa.string(),
    "index": pa.int64(),
    "name": pa.string(),
    "time": pa.float64(),
    "width": pa.int64(),
    "height": pa.int64(),
    **dict.fromkeys(("x1", "y1", "x2", "y2", "score"), pa.float64()),
    "class": pa.int64(),
    "label": pa.string(),
}
_MOST_KEYS = 64  # a dict with more is a look-up table, and each new key would change the column's type
_DOES_NOT_FIT = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError)


def read_rows(path: Path) -> list[Row]:
    with pq.ParquetFile(path) as file:
        return list(file.read(use_threads=False).to_pylist())


def write_rows(path: Path, rows: Sequence[Row], earlier: Sequence[Path]) -> None:
    """`earlier` are the folder's other files, oldest first. The file is on the drive when this returns."""
    # They are written again from the oldest on, so after a kill the first and the last tell what is left.
    stored = [types for other in (*earlier[:1], *earlier[-1:]) if (types := _stored_types(other))]
    names = dict.fromkeys(name for row in rows for name in row)
    own = {name: _type_of([row.get(name) for row in rows]) for name in names}
    types = dict(_ALWAYS)
    for more in (*stored, own):
        for name, kind in more.items():
            types[name] = _wider(types.get(name, pa.null()), kind)
    if any(before != types for before in stored):
        for other in earlier:
            with contextlib.suppress(FileNotFoundError):  # the disk budget may delete it at any time
                _write(other, read_rows(other), types)
    _write(path, rows, types)
    sync(path.parent)


def _stored_types(path: Path) -> dict[str, pa.DataType] | None:
    try:
        return {field.name: field.type for field in pq.read_schema(path)}
    except FileNotFoundError:
        return None


def _type_of(values: list[Any]) -> pa.DataType:
    try:
        return pa.array(values).type
    except _DOES_NOT_FIT:
        return pa.string()


def _wider(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """The type that holds the values of both. Text holds anything."""
    schemas = [pa.schema({"column": kind}) for kind in (one, other)]
    try:
        kind = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except _DOES_NOT_FIT:
        return pa.string()
    return kind if _is_storable(kind) else pa.string()


def _is_storable(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return 0 < kind.num_fields <= _MOST_KEYS and all(_is_storable(field.type) for field in kind)
    return not pa.types.is_list(kind) or _is_storable(kind.value_type)


def _write(path: Path, rows: Sequence[Row], types: dict[str, pa.DataType]) -> None:
    table = pa.table({name: _column([row.get(name) for row in rows], kind) for name, kind in types.items()})
    content = pa.BufferOutputStream()
    pq.write_table(table, content, compression="zstd", store_schema=False)
    write_whole(path, memoryview(content.getvalue()), before_rename=sync)


def _column(values: list[Any], kind: pa.DataType) -> pa.Array:
    if kind == pa.string():
        values = [one if one is None or isinstance(one, str) else json.dumps(one) for one in values]
    try:
        return pa.array(values, kind)
    except pa.ArrowInvalid:  # whole numbers beyond 2**53, in a column that has fractions elsewhere
        return pa.array(values).cast(kind, safe=False)
