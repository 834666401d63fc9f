"""Telling the families of detectors apart by what they give for one test picture.

Shape alone misleads. The number of rows shows how many candidates each cell has, and the values show
whether boxes are pixels, offsets or fractions. What that leaves open is asked for, never guessed.
"""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from flowdet.errors import FlowdetError, OptionError
from flowdet.vision.heads import STRIDES, Axes, Family

_PYRAMIDS = (STRIDES, (8, 16, 32, 64), (4, 8, 16, 32), (16, 32), (4, 8, 16))
_MAP_FAMILIES = ("yolov5-raw", "yolov5-sigmoid")


@dataclass(frozen=True)
class Layout:
    family: Family
    heads: tuple[str, ...]
    depth: int
    strides: tuple[int, ...] = STRIDES
    axes: Axes = "nchw"
    anchors_per_cell: int | None = None


@dataclass(frozen=True)
class Evidence:
    name: str
    size: tuple[int, int]
    outputs: dict[str, NDArray[Any]]
    family: Family | None = None  # as the user or the file states it
    end_to_end: bool = False
    classes: int | None = None  # how many names the file has

    @property
    def shapes(self) -> str:
        return ", ".join(str(list(output.shape)).replace(" ", "") for output in self.outputs.values())

    def ask(self, doubt: str) -> NoReturn:
        raise OptionError("family", f"{self.name} gives {self.shapes}, {doubt}")

    def refuse(self) -> NoReturn:
        if self.family:
            self.ask(f"which is not what a {self.family} model gives. Leave family out, or correct it.")
        raise FlowdetError(
            f"{self.name} gives {self.shapes}, which is no detector layout that flowdet knows (YOLOv5, v7, "
            "v8, v10, 11, 26, YOLOX). Run it with the `onnx` node, and decode it in a node of your own."
        )


def layout_of(evidence: Evidence) -> Layout:
    tables = [name for name, output in evidence.outputs.items() if output.ndim == 3]
    if evidence.family in _MAP_FAMILIES or not tables:
        return _maps(evidence)
    # Older YOLOv5 exports give the raw maps beside the table. Anything else beside it is masks or the like.
    if len(tables) > 1 or any(output.ndim not in (3, 5) for output in evidence.outputs.values()):
        evidence.refuse()
    return _table(evidence, tables[0])


def _maps(evidence: Evidence) -> Layout:
    maps = {name: output for name, output in evidence.outputs.items() if output.ndim != 3}
    places: tuple[tuple[Axes, int, int], ...] = (("nchw", 4, 2), ("nhwc", 4, 1), ("nahwf", 5, 2))
    for axes, rank, first in places:
        if not maps or any(output.ndim != rank for output in maps.values()):
            continue
        strides = {name: _stride(evidence.size, out.shape[first : first + 2]) for name, out in maps.items()}
        rest = {out.shape[1:first] + out.shape[first + 2 :] for out in maps.values()}
        if all(strides.values()) and len(set(strides.values())) == len(maps) and len(rest) == 1:
            cell = rest.pop()
            heads = tuple(sorted(maps, key=strides.__getitem__))
            if cell[-1] >= 6:
                return Layout(
                    _activation(evidence, list(maps.values())),
                    heads,
                    depth=int(np.prod(cell)),
                    strides=tuple(strides[name] for name in heads),
                    axes=axes,
                    anchors_per_cell=cell[0] if rank == 5 else None,
                )
    return evidence.refuse()


def _stride(size: tuple[int, int], grid: tuple[int, ...]) -> int:
    return next((s for s in (4, 8, 16, 32, 64, 128) if grid == (-(-size[0] // s), -(-size[1] // s))), 0)


def _activation(evidence: Evidence, maps: list[NDArray[Any]]) -> Family:
    if evidence.family:
        return evidence.family if evidence.family in _MAP_FAMILIES else evidence.refuse()
    low, high = min(output.min() for output in maps), max(output.max() for output in maps)
    if low < -1e-3 or high > 1 + 1e-3:
        return "yolov5-raw"
    if low == high:
        evidence.ask("which may be logits or probabilities. Set family=yolov5-raw or family=yolov5-sigmoid.")
    return "yolov5-sigmoid"


def _pyramid(size: tuple[int, int], rows: int, *per_cell: int) -> tuple[int, ...] | None:
    for strides in _PYRAMIDS:
        cells = sum(-(-size[0] // stride) * -(-size[1] // stride) for stride in strides)
        if rows / cells in per_cell:
            return strides
    return None


def _table(evidence: Evidence, name: str) -> Layout:
    table = evidence.outputs[name][0]
    rows, columns = table.shape
    anchor_free = _pyramid(evidence.size, rows, 1)
    anchored = None if anchor_free else _pyramid(evidence.size, rows, 3, 2, 4)
    transposed = _pyramid(evidence.size, columns, 1)
    if (anchored or anchor_free) and rows > columns:  # the number of fields fits a small grid by chance
        transposed = None
    family = evidence.family or _table_family(evidence, table, transposed, anchored, anchor_free)
    fits = {
        "yolov8": rows >= 5 and (transposed or not (anchored or anchor_free)),
        "yolov10": columns == 6,
        "yolox": columns >= 6 and anchor_free,
    }
    if not fits.get(family, columns >= 6 and not transposed):
        evidence.refuse()
    strides = STRIDES if family == "yolov10" else transposed or anchored or anchor_free or STRIDES
    return Layout(family, (name,), rows if family == "yolov8" else columns, strides)


def _table_family(
    evidence: Evidence, table: NDArray[Any], transposed: object, anchored: object, anchor_free: object
) -> Family:
    """The last three are true where the number of columns, or of rows, is that of such a grid."""
    rows, columns = table.shape
    by_columns = transposed or (not (anchored or anchor_free) and evidence.classes == rows - 4)
    reach = float(np.abs(table[:4] if by_columns else table[:, :4]).max(initial=0))
    ranked = columns == 6 and reach and np.all(table[:, 5] == table[:, 5].round())
    family: Family
    if columns == 6 and (evidence.end_to_end or (ranked and (rows == 300 or not (anchored or anchor_free)))):
        family = "yolov10"
    elif by_columns:
        family = "yolov8"
    elif anchor_free and reach < 16:  # offsets within a cell, and logarithms of sizes
        return "yolox"
    elif anchor_free:
        evidence.ask(
            "as both YOLOv6 and a YOLOX with its decoding do, and they need different input. "
            "Set family=yolov5 (RGB, 0 to 1) or family=yolox-decoded (BGR, 0 to 255)."
        )
    elif anchored or (columns > 6 and reach >= 16 and evidence.classes == columns - 5):
        family = "yolov5"
    else:
        evidence.ask(
            "which does not show how to read it. If boxes are in pixels, set family=yolov5 (rows of "
            "cxcywh, objectness, classes), yolov8 (columns of cxcywh, classes) or yolov10 (rows of xyxy, "
            "score, class)."
        )
    if 0 < reach <= 2:
        evidence.ask(
            "with boxes from 0 to 1, as RT-DETR's are, which flowdet does not decode. "
            f"If they are pixels after all, set family={family}."
        )
    return family
