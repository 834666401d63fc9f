"""The rig file, which `flowdet align` writes and the reader's option `homography` reads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from flowdet.errors import BadFrame, FlowdetError, did_you_mean
from flowdet.files.yaml_tree import Item, read_file, to_yaml
from flowdet.media.alignment.edges import Matrix, Size, resizing
from flowdet.node import note

VERSION = 1
MATRIX_FORM = "three rows of three numbers, such as [[1, 0, 0], [0, 1, 0], [0, 0, 1]]"

_Finite = Annotated[float, Field(allow_inf_nan=False)]
_Row = tuple[_Finite, _Finite, _Finite]
Rows = tuple[_Row, _Row, _Row]
_Length = Annotated[int, Field(ge=1, le=1 << 30)]
_SIZE = (tuple[_Length, _Length], "a width and a height, such as [640, 480]")
_REQUIRED: dict[str, tuple[Any, str]] = {
    "homography": (Rows, MATRIX_FORM),
    "rgb_size": _SIZE,
    "ir_size": _SIZE,
}
_KEYS = ("version", *_REQUIRED, "confidence", "pairs", "other_sizes")
_SAME_ASPECT = 0.01


class Calibration(NamedTuple):
    """How the cameras line up, at one size of their pictures."""

    homography: Rows  # from thermal pixels to colour pixels
    rgb_size: Size
    ir_size: Size


def rig_text(calibrations: Sequence[tuple[Calibration, float, int]]) -> str:
    """Each comes with its confidence, and the number of pairs that it rests on."""
    first, *others = (
        {
            "homography": [[float(f"{value:.8g}") for value in row] for row in one.homography],
            "rgb_size": list(one.rgb_size),
            "ir_size": list(one.ir_size),
            "confidence": round(confidence, 2),
            "pairs": pairs,
        }
        for one, confidence, pairs in calibrations
    )
    heading = (
        "# From `flowdet align`, for read.homography. The matrix maps thermal pixels to colour pixels.\n"
    )
    return heading + to_yaml({"version": VERSION, **first, **({"other_sizes": others} if others else {})})


class Rig:
    """A rig file's calibrations. Raises FlowdetError for a file that is no such thing."""

    def __init__(self, path: Path) -> None:
        self._path = path
        problems: list[str] = []
        root = read_file(path, problems)
        if problems:
            raise FlowdetError(problems[0])
        if not isinstance(root.value, dict) or "version" not in root.value:
            raise FlowdetError(f'{path} is no rig file, as it has no "version". `flowdet align` writes one.')
        if (version := root.value["version"]).value not in (VERSION, str(VERSION)):
            raise FlowdetError(
                f"{version.place.label}: this flowdet reads rig files of version {VERSION}, not"
                f" {version.as_text:.20}. Upgrade it, or run `flowdet align` again."
            )
        others = root.value.get("other_sizes", Item([], root.place))
        entries = others.value if isinstance(others.value, list) else [others]
        self.calibrations = [_calibration(entry) for entry in (root, *entries)]

    def homography(self, rgb_size: Size, ir_size: Size) -> Matrix:
        """For pictures of these sizes. Raises BadFrame where the file cannot tell."""
        for one in self.calibrations:
            if (one.rgb_size, one.ir_size) == (rgb_size, ir_size):
                return np.array(one.homography)
        given = in_words(rgb_size, ir_size)
        for one in self.calibrations:
            if _same_aspect(one.rgb_size, rgb_size) and _same_aspect(one.ir_size, ir_size):
                note(
                    f"{self._path} is for {in_words(one.rgb_size, one.ir_size)}, and is scaled to {given}."
                    " That is right if they are resized, and wrong if they are cropped."
                )
                return resizing(one.rgb_size, rgb_size) @ one.homography @ resizing(ir_size, one.ir_size)
        made_for = " or ".join(in_words(one.rgb_size, one.ir_size) for one in self.calibrations)
        raise BadFrame(
            f"{self._path} is for {made_for}, and cannot be scaled to {given}, another aspect ratio."
            " Run `flowdet align` on these."
        )


def in_words(rgb_size: Size, ir_size: Size) -> str:
    return "{}x{} colour and {}x{} thermal pictures".format(*rgb_size, *ir_size)


def _same_aspect(one: Size, other: Size) -> bool:
    return abs(one[0] * other[1] / (one[1] * other[0]) - 1) <= _SAME_ASPECT


def _calibration(entry: Item) -> Calibration:
    given = entry.value if isinstance(entry.value, dict) else {}
    for key, item in given.items():
        if key not in _KEYS:
            raise FlowdetError(f'{item.place.label}: a rig file has no "{key}". {did_you_mean(key, _KEYS)}')
    values = {}
    for key, (kind, form) in _REQUIRED.items():
        item = given.get(key, Item(None, entry.place))
        try:
            values[key] = TypeAdapter(kind).validate_python(item.plain())
        except ValidationError:
            raise FlowdetError(f'{item.place.label}: "{key}" should be {form}.') from None
    if np.linalg.matrix_rank(values["homography"]) < 3:
        raise FlowdetError(f"{given['homography'].place.label}: this matrix has no inverse.")
    return Calibration(**values)
