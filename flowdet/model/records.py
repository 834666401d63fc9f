"""DetPost: keeps the cells that could become a box, with no sigmoid and without leaving integers.

A score is objectness times a probability, so a cell whose objectness fails `conf` can never pass it.
Records are [1,1,n,L], a tensor for each head, with rows in the order of anchor, y and x:

- integer maps: the board's layout. The fields, zeros, and in the last six bytes grid x, grid y and anchor
  as 16-bit little-endian numbers;
- float maps: the fields, then grid x, grid y and anchor;
- tables: the row as the model gave it, then its number.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Float thresholds are lowered a little, so that rounding loses no cell. Decoding applies the exact one.
_SLACK = 1 - 1e-5


def logit(probability: float) -> float:
    if not 0 < probability < 1:
        return math.copysign(math.inf, probability - 0.5)
    return math.log(probability / (1 - probability))


def record_length(fields: int, itemsize: int) -> int:
    """L of an integer record: the fields in whole 8-byte words, and a word for the position."""
    per_word = 8 // itemsize
    return -(-fields // per_word) * per_word + per_word


def positions(records: NDArray[Any]) -> NDArray[Any]:
    """Grid x, grid y and anchor of each row [n,L] of a map's records."""
    if records.dtype.kind == "f":
        return records[:, -3:]
    return np.ascontiguousarray(records).view("<u2")[:, -3:]


def _where(passing: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    # Several times as fast as nonzero() on three axes.
    return np.unravel_index(np.flatnonzero(passing), passing.shape)


def integer_records(cells: NDArray[Any], conf: float, scale: float) -> NDArray[Any]:
    """Of a map of quantised logits, [anchor, y, x, field]."""
    threshold = math.floor(min(max(logit(conf) / scale, -(2**16)), 2**16))
    # numpy 2.2 can crash on comparing with a Python integer that the array's type cannot hold.
    fits = np.iinfo(cells.dtype).min <= threshold <= np.iinfo(cells.dtype).max
    anchor, y, x = _where(cells[..., 4] > (threshold if fits else np.int32(threshold)))
    fields = cells.shape[-1]
    rows = np.zeros((len(x), record_length(fields, cells.itemsize)), cells.dtype.newbyteorder("<"))
    rows[:, :fields] = cells[anchor, y, x]
    tail = rows.view("<u2")
    tail[:, -3], tail[:, -2], tail[:, -1] = x, y, anchor
    return rows[None, None]


def dequantised(records: NDArray[Any], fields: int, scale: float) -> NDArray[Any]:
    """A map's integer records as its float ones."""
    rows = records[0, 0]
    return np.hstack([rows[:, :fields] * np.float32(scale), positions(rows)], dtype=np.float32)[None, None]


def float_records(cells: NDArray[Any], conf: float, *, activated: bool) -> NDArray[Any]:
    anchor, y, x = _where(may_pass(cells[..., 4], conf, activated=activated))
    rows = np.empty((len(x), cells.shape[-1] + 3), np.float32)
    rows[:, :-3] = cells[anchor, y, x]
    rows[:, -3], rows[:, -2], rows[:, -1] = x, y, anchor
    return rows[None, None]


def table_records(table: NDArray[Any], best_scores: NDArray[Any], conf: float) -> NDArray[Any]:
    kept = np.flatnonzero(may_pass(best_scores, conf))
    rows = np.empty((len(kept), table.shape[1] + 1), np.float32)
    rows[:, :-1], rows[:, -1] = table[kept], kept
    return rows[None, None]


def may_pass(scores: NDArray[Any], conf: float, *, activated: bool = True) -> NDArray[np.bool_]:
    """Of probabilities, or else of logits. NaN passes, for decoding to report."""
    return ~(scores <= (conf * _SLACK if activated else logit(conf * _SLACK)))
